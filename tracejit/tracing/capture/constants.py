"""Values that cannot change, and a strict equality for them: 1, 1.0 and True differ, as do 0.0
and -0.0."""

import enum
import struct
from collections.abc import Iterator
from decimal import Context
from operator import is_
from types import FunctionType
from typing import Any

import numpy as np

from tracejit.tracing.core.user_code import is_user_module

NUMBERS = (int, float, complex)

_ATOMS = frozenset({*NUMBERS, bool, str, bytes, range, type(None), type(...), type(NotImplemented)})
_FROZEN_MODULES = frozenset({"datetime", "decimal", "fractions", "re", "typing"})
_PANDAS_VALUES = frozenset(
    {"BaseOffset", "ExtensionDtype", "Interval", "NAType", "NaTType", "Period", "Timedelta"}
    | {"Timestamp"}
)
_BITS = struct.Struct("d").pack
_MAKE_MEMBERS = frozenset({"__init__", "__new__", "__new_member__", "_new_member_"})


def is_constant(item: Any) -> bool:
    kind = type(item)
    if kind in _ATOMS:
        return True
    if kind is tuple or kind is frozenset:
        return all(map(is_constant, item))
    if kind is slice:
        return is_constant((item.start, item.stop, item.step))
    if issubclass(kind, enum.Enum):
        return is_plain_enumeration(kind)
    if issubclass(kind, np.generic | np.dtype):
        return not issubclass(kind, np.void)
    package = str(kind.__module__).partition(".")[0]
    if package == "pandas":
        return not _PANDAS_VALUES.isdisjoint(base.__name__ for base in kind.__mro__)
    return package in _FROZEN_MODULES and kind is not Context


def same(found: Any, expected: Any) -> bool:
    """Whether `found` is like `expected`, which is a constant or a list or set of constants."""
    kind = type(expected)
    if type(found) is not kind:
        return False
    if kind in (tuple, list, set, frozenset):
        if len(found) != len(expected):
            return False
        return all(map(is_, found, expected)) or all(map(same, found, expected))
    if kind in (int, str, bytes):
        return bool(found == expected)
    if kind is float:
        return _BITS(found) == _BITS(expected)
    if isinstance(expected, complex | np.inexact):
        return np.asarray(found).tobytes() == np.asarray(expected).tobytes()
    # Equal values may still differ: in a range's step, a time's zone or its unit.
    return repr(found) == repr(expected) and bool(found == expected or expected != expected)


def own_attributes(owner: Any) -> dict[str, Any]:
    """What a class or a member of an enumeration holds, without Python's bookkeeping."""
    members = getattr(owner, "_member_map_", ()) if isinstance(owner, type) else ()
    return {
        name: item
        for name, item in vars(owner).items()
        if not (is_bookkeeping(name) or name in members)
    }


def is_bookkeeping(name: str) -> bool:
    return (name.startswith("_") and name.endswith("_")) or name == "_abc_impl"


def class_attributes(kind: type) -> Iterator[tuple[type, str, Any]]:
    """What a class has from the user's classes among its bases, the farthest first."""
    for owner in reversed(kind.__mro__):
        if is_user_module(owner.__module__):
            yield from ((owner, *pair) for pair in own_attributes(owner).items())


def is_plain_enumeration(kind: Any) -> bool:
    """Whether it has no code of the user's, and holds nothing that can change."""
    if not is_user_module(kind.__module__):
        return True
    held = [item for member in kind.__members__.values() for item in vars(member).values()]
    held += [item for _, _, item in class_attributes(kind) if not hasattr(item, "__get__")]
    return not enumeration_methods(kind) and all(map(_is_inert, held))


def _is_inert(item: Any) -> bool:
    if type(item) in (tuple, frozenset):
        return all(map(_is_inert, item))
    return isinstance(item, enum.Enum | enum.EnumType) or is_constant(item)


def enumeration_methods(kind: type) -> dict[str, Any]:
    """The user's methods and properties, by name."""
    found = {}
    for owner in reversed(kind.__mro__):
        for name, item in vars(owner).items() if is_user_module(owner.__module__) else ():
            inner = [getattr(item, key, None) for key in ("fget", "func", "__wrapped__")]
            functions = [f for f in (item, *inner) if type(f) is FunctionType]
            if name not in _MAKE_MEMBERS and any(is_user_module(f.__module__) for f in functions):
                found[name] = item
    return found
