"""`save` and `load`.

Reading order: `archive` (the file), `manifest` (the description of a tree in it), then `records`.
"""

from tracejit.storage.archive import load, save

__all__ = ["load", "save"]
