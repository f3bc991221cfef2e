"""Tells whether a function that must be pure, such as the body of a scan, has changed anything."""

from collections.abc import Iterable
from typing import Any

from tracejit.tracing.control.journal import Journal


class Snapshot:
    """Of all that `roots` reach, and of all that is captured."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._journal = Journal(forbid=lambda reason: None, is_thorough=True)
        self._journal.expose(roots)

    def has_changed(self) -> bool:
        return self._journal.changes() != {}
