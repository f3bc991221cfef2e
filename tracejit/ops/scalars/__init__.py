"""The table of scalar functions, a module for each family. Importing this fills it."""

from tracejit.ops.scalars import arithmetic, elementary

__all__ = ["arithmetic", "elementary"]
