"""What a library's object holds, found by walking it, and whether a call changed any of that."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tracejit.tracing.array import Tracer
from tracejit.tracing.capture.constants import is_constant, same
from tracejit.tracing.capture.functions import cell_contents
from tracejit.tracing.capture.tables import contents, refill
from tracejit.tracing.libraries import policy

_MAX_WORK = 1000  # for the search for a shared element, which then answers that there may be one
_LONG = 64  # items, beyond which a container that starts with a constant is taken to hold no array


def parts(roots: Iterable[Any], whole: bool = True) -> Iterator[Any]:
    """Each object that `roots` reach, up to the user's objects and the libraries' exports.

    Unless `whole`, it only looks for arrays, and takes no time for long tables of numbers.
    """
    pending, seen = list(roots), {}
    while pending:
        item = pending.pop()
        if id(item) in seen or (type(item) is not tuple and _is_inert(item)):
            continue
        seen[id(item)] = item
        yield item
        if not is_traced(item) and not policy.is_random(item):
            pending += _held(item, whole)


def arrays_in(roots: Iterable[Any]) -> list[Any]:
    """Rows of structured arrays count, since they are views."""
    found = (x for x in parts(roots, whole=False) if issubclass(type(x), np.ndarray | np.void))
    return [np.asarray(item) for item in found]


def is_view(result: Any, held: list[Any], written: list[Any]) -> bool:
    """Whether `result` cannot have been computed from the `written` ones of the `held` arrays.

    It cannot if it is made of views of those, and of shapes and names.
    """
    if is_constant(result):
        if type(result) is tuple:
            return all(type(length) is int for length in result)
        is_count = type(result) is int and all(array.dtype.kind in "fc" for array in written)
        return is_count or type(result) is str or isinstance(result, np.dtype)
    memories, found = {id(memory_of(array)) for array in held}, arrays_in([result])
    return bool(found) and all(id(memory_of(array)) in memories for array in found)


def overlap(first: Any, second: Any) -> bool:
    return bool(np.may_share_memory(first, second, max_work=_MAX_WORK))  # type: ignore[arg-type]


def memory_of(array: Any) -> Any:
    """The object that owns an array's memory."""
    chain = [array]
    while True:
        base = array.obj if type(array) is memoryview else getattr(array, "base", None)
        if base is None or any(base is link for link in chain):  # Cython's views form a cycle
            return array
        chain.append(array := base)


def is_traced(item: Any) -> bool:
    """Whether `item` is the user's or the trace's, so that no library made it."""
    return type(item).__module__.startswith("tracejit.") or policy.is_users(item)


class Holdings:
    """What some objects hold now. The caches that a library fills when it reads do not count."""

    def __init__(self, roots: Iterable[Any], with_contents: bool) -> None:
        self._saved: list[tuple[Any, Any]] = []
        self._attributes: set[int] = set()
        self.opaque: list[Any] = []
        for item in parts(roots):
            kind = type(item)
            if is_traced(item) or policy.is_global_generator(item):
                continue
            if issubclass(kind, np.ndarray | np.void):
                if with_contents:
                    self._saved.append((np.asarray(item), np.array(item)))
            elif issubclass(kind, dict | list | set):
                self._saved.append((item, contents(item)))
            elif policy.is_opaque(kind):
                self.opaque.append(item)
            if kind is not dict and type(getattr(item, "__dict__", None)) is dict:
                self._attributes.add(id(vars(item)))
                self._saved.append((vars(item), dict(vars(item))))

    def have_changed(self, may_fill: bool) -> bool:
        """With `may_fill`, an attribute that had no value before is taken for a cache."""
        for item, before in self._saved:
            if id(item) in self._attributes:
                names = [name for name in {**item, **before} if not policy.is_cache(name)]
                names = [name for name in names if not may_fill or before.get(name) is not None]
                if not all(_is_equal(item.get(name), before.get(name)) for name in names):
                    return True
            elif not _is_equal(item if isinstance(item, np.ndarray) else contents(item), before):
                return True
        return False

    def shares_with(self, other: Any) -> bool:
        mine = {id(_owner(item)) for item, _ in self._saved}
        return any(
            id(_owner(part)) in mine or id(getattr(part, "__dict__", None)) in mine
            for part in parts([other])
            if not is_traced(part)
        )

    def restore(self) -> None:
        for item, before in self._saved:
            if isinstance(item, np.ndarray):
                if item.flags.writeable and item.shape == before.shape:
                    item[...] = before
            else:
                refill(item, before)


def _owner(item: Any) -> Any:
    return memory_of(np.asarray(item)) if isinstance(item, np.ndarray | np.void) else item


def _is_inert(item: Any) -> bool:
    if issubclass(type(item), Tracer) or type(item).__module__.startswith("tracejit."):
        return False
    if is_constant(item) or issubclass(type(item), type | ModuleType):
        return True
    return callable(item) and not is_traced(item) and policy.is_named(item)


def _held(item: Any, whole: bool) -> Iterable[Any]:
    kind = type(item)
    if issubclass(kind, np.ndarray):
        inside = item.ravel().tolist() if whole and item.dtype == object else []
        return [*inside, *getattr(item, "__dict__", {}).values()]
    if kind is np.broadcast:  # the collector sees into neither of these
        return item.iters
    if kind is np.flatiter:
        return [item.base]
    if kind is FunctionType:
        return item.__closure__ or ()
    if kind is CellType:
        return [cell_contents(item)]
    if kind is MethodType:
        return [item.__self__, item.__func__]
    named = getattr(item, "__dict__", {})
    held = [part for name, part in named.items() if not policy.is_cache(name)]
    if issubclass(kind, dict | list | tuple | set):
        items = dict.values(item) if isinstance(item, dict) else item
        is_table = not whole and len(items) > _LONG and is_constant(next(iter(items)))
        return held if is_table else [*held, *items]
    shown = {id(named), *map(id, named.values())}  # the collector sees either, by Python's version
    return [*held, *(part for part in gc.get_referents(item) if id(part) not in shown)]


def _is_equal(now: Any, before: Any) -> bool:
    if now is before:
        return True
    if is_traced(now) or is_traced(before):
        return False
    if isinstance(now, np.ndarray) and isinstance(before, np.ndarray):
        is_alike = (now.shape, now.dtype) == (before.shape, before.dtype)
        return is_alike and now.tobytes() == before.tobytes()
    if isinstance(now, dict) and isinstance(before, dict):
        return now.keys() == before.keys() and all(_is_equal(now[k], before[k]) for k in now)
    if type(now) is type(before) and isinstance(now, list | tuple):
        return len(now) == len(before) and all(map(_is_equal, now, before))
    return is_constant(before) and same(now, before)
