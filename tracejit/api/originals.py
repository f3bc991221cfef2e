"""Takes the structure of a tree out of a trace, and into one.

Traced code sees mirrors of the user's classes and objects, and each trace has its own.
"""

from collections.abc import Callable
from typing import Any

from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.libraries.proxies import original_of
from tracejit.tracing.trees import Structure


def original(item: Any) -> Any:
    """The real object behind a mirror, under a guard. None for one that was made while tracing."""
    capture = Capture.current()
    if origin := capture.origins.get(id(item)):
        capture.script.require(f"{origin.code} is {capture.script.constant(origin.original)}")
        return origin.original
    return original_of(item) if is_constant(item) or original_of(item) is not item else None


def as_real(structure: Structure) -> Structure:
    return _converted(structure, lambda item: item if (real := original(item)) is None else real)


def as_mirrored(structure: Structure) -> Structure:
    capture = Capture.current()
    return _converted(structure, lambda item: capture.mirror(item, capture.script.fixed(item)))


def _converted(structure: Structure, convert: Callable[[Any], Any]) -> Structure:
    if structure.keys is None:
        return structure._replace(detail=convert(structure.detail))
    plain = structure.kind in (None, tuple, list, dict)
    return structure._replace(
        kind=structure.kind if plain else convert(structure.kind),
        children=tuple(_converted(child, convert) for child in structure.children),
    )
