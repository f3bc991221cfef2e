"""Lists of flags, one for each operand or result: picking by them, and combining them."""

from collections.abc import Iterable
from typing import TypeVar

from tracejit.ops.primitive import Flags

Item = TypeVar("Item")


def select(items: Iterable[Item], flags: Flags) -> list[Item]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def spread(items: Iterable[Item], flags: Flags) -> list[Item | None]:
    """The inverse of `select`, with None where there is no flag."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def only(items: Iterable[Item | None], flags: Flags) -> list[Item | None]:
    """The items, with None in place of those that have no flag."""
    return [item if flag else None for item, flag in zip(items, flags, strict=True)]


def either(first: Flags, second: Flags) -> list[bool]:
    return [a or b for a, b in zip(first, second, strict=True)]


def both(first: Flags, second: Flags) -> list[bool]:
    return [a and b for a, b in zip(first, second, strict=True)]
