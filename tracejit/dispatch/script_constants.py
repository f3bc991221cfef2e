"""Compares the constants of two scripts that have the same text.

Each trace makes some of them anew: a list of keys, a bound method, a closure that tests a guard.
Those are alike if they are built alike from the same objects. Whatever is not known here is unlike.
"""

from __future__ import annotations

import gc
from functools import partial
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodType
from typing import Any

import numpy as np

from tracejit.tracing.capture.script import Script

_ATOMS = (int, float, complex, bool, str, bytes, type(None), type(...))
_DEEPEST = 12


def differing_numbers(old: dict[str, Any], script: Script) -> set[str] | None:
    """The names of the constants that differ, if all are plain data such as a size or a slice."""
    new = script.constants
    if old.keys() != new.keys():
        return None
    if any(old[name] is not new[name] for name in script.by_identity):
        return None
    names = {name for name, item in new.items() if not _are_alike(old[name], item, _DEEPEST)}
    return names if all(is_plain(new[name]) for name in names) else None


def is_plain(item: Any) -> bool:
    if type(item) in (tuple, list, slice):
        return all(map(is_plain, _parts(item) or ()))
    return type(item) in _ATOMS


def _are_alike(a: Any, b: Any, depth: int) -> bool:
    if a is b:
        return True
    if type(a) is not type(b) or not depth:
        return False
    if type(a) in _ATOMS or isinstance(a, np.number | np.dtype):
        return repr(a) == repr(b)  # 0.0 is not -0.0
    if type(a) is BuiltinMethodType:
        return bool(a == b)  # one function, bound to one object
    first, second = _parts(a), _parts(b)
    if first is None or second is None or len(first) != len(second):
        return False
    return all(_are_alike(x, y, depth - 1) for x, y in zip(first, second, strict=True))


def _parts(item: Any) -> list[Any] | None:
    """All that an object is made of, for the kinds that tracing makes."""
    kind = type(item)
    if kind in (tuple, list):
        return list(item)
    if kind is slice:
        return [item.start, item.stop, item.step]
    if kind is MappingProxyType:
        return list(map(id, gc.get_referents(item)))
    if kind is MethodType:
        return [item.__func__, id(item.__self__)]
    if kind is partial:
        return [item.func, item.args, *item.keywords.items()]
    if kind is FunctionType and item.__globals__.get("__name__", "").startswith("tracejit."):
        cells = [gc.get_referents(cell) for cell in item.__closure__ or ()]
        return [item.__code__, item.__defaults__, item.__kwdefaults__, *cells]
    return None
