"""`save` and `load`. `manifest` describes a tree, and `archive` holds that and its arrays."""

from tracejit.storage.archive import load, save

__all__ = ["load", "save"]
