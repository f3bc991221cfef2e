"""Mirrors of tuples, lists, dicts, sets and deques.

An argument is copied whole, since its structure is part of the signature. A captured list or dict
is read only as far as the code looks, so that a growing history or a large table costs nothing. So
is a long list of numbers among the arguments, which is one array for as long as it is only read,
and a long dict of numbers or strings.
"""

from __future__ import annotations

import builtins
import copy
from collections import Counter, OrderedDict, UserList, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from tracejit.ir import Value
from tracejit.tracing.array import ArrayTracer, Tracer, as_array, static, to_number
from tracejit.tracing.array.coercion import LongList, takes_array
from tracejit.tracing.capture import number_lists
from tracejit.tracing.capture.constants import is_constant, same
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role, Script
from tracejit.tracing.capture.tables import (
    Collection,
    Export,
    Table,
    contents,
    refill,
    storage,
)

CONTAINERS = frozenset({tuple, list, dict, set, deque, OrderedDict, defaultdict, Counter})
# Python has `frozendict` from 3.15 on.
FROZEN_MAPPINGS = (MappingProxyType, getattr(builtins, "frozendict", MappingProxyType))
_LARGE = 64  # items of a container that is not read whole for its length, or for a few items
_CONSTRUCTORS = "array", "asarray", "asanyarray", "ascontiguousarray"


def mirror_elements(capture: Capture, items: Any, place: Place) -> list[Any]:
    """The mirror of each element of a sequence, whose type is already guarded."""
    script = capture.script
    if place.role is not Role.ARGUMENT and all(map(is_constant, items)):
        frozen = list(items)
        place = capture.watch(frozen, place)
        if place.role is not Role.CHANGING:
            listed = place.code if type(items) is list else f"[*{place.code}]"
            capture.pin(frozen, place)
            script.require(script.call(same, listed, script.constant(frozen)))
            return list(frozen)
    keys = getattr(type(items), "_fields", range(len(items)))
    return [
        capture.mirror(item, Place(code, place.named(key), place.role))
        for key, item, code in zip(keys, items, script.unpack(place.code, items), strict=True)
    ]


def fill(capture: Capture, original: Any, place: Place, private: Any) -> None:
    """Copy all of a list, dict, deque or set into the empty `private`."""
    script, held, source = capture.script, original, place
    if type(original) not in CONTAINERS:  # the user's subclass, whose methods must not run here
        held = contents(original)
        source = place._replace(code=script.read(script.call(contents, place.code), held))
    if isinstance(original, defaultdict):
        factory = original.default_factory
        private.default_factory = capture.mirror_attribute(place, "default_factory", factory)
        capture.forbid_change(private, "default_factory", place.named("default_factory"))
    if isinstance(original, deque):
        script.require(f"{place.code}.maxlen == {script.constant(original.maxlen)}")
        deque.__init__(private, (), original.maxlen)
    if isinstance(original, dict):
        table, kind = Table(capture, held, place, private), storage(original)
        if held is not original:
            table.source, table.present = source.code, script.call(contents, place.code)
            table.store = script.call(kind.__setitem__, place.code, "{}", "{}")
            table.delete = script.call(kind.__delitem__, place.code, "{}")
        capture.share(original, table).load_all()
        return
    if type(held) is deque:  # another thread may change it while it is walked
        held = held.copy()
    read = script.read_if_needed(f"[*{source.code}]", [*held])
    if isinstance(original, set):
        refill(private, capture.mirror_keys(held, source))
    else:
        refill(private, mirror_elements(capture, held, source))
    Collection(capture, place, private, read)


def mirror_container(capture: Capture, original: Any, place: Place) -> Any:
    kind, script = type(original), capture.script
    script.require_type(place, original)
    if kind is tuple:
        return capture.remember(original, place, tuple(mirror_elements(capture, original, place)))
    if kind is list and (place.role is not Role.ARGUMENT or _table(capture, original, place)):
        return capture.remember(original, place, CapturedList(capture, original, place))
    is_lazy = kind is dict and (place.role is not Role.ARGUMENT or _is_lookup(capture, original))
    if is_lazy and all(map(is_constant, original)):
        return capture.remember(original, place, CapturedDict(capture, original, place))
    private = kind()
    fill(capture, original, place, capture.remember(original, place, private))
    return private


def _is_lookup(capture: Capture, items: dict[Any, Any]) -> bool:
    """Whether a dict is a long table of numbers or strings, and not a tree of parameters."""
    is_long = len(items) >= number_lists.LONG and Inputs.of(capture.trace).packs_arguments
    return is_long and all(map(is_constant, items.values()))


def _table(capture: Capture, items: list[Any], place: Place) -> Any:
    """The array and the form of a long list whose numbers are run-time values, or None."""
    may_pack = place.role is Role.ARGUMENT and Inputs.of(capture.trace).packs_arguments
    if len(items) < number_lists.LONG or not may_pack or capture.trace.hints.compares_identity:
        return None
    return number_lists.as_table(items)


def elements(items: Any, indices: Iterable[Any]) -> list[Any]:
    """`items` at these indices. Numbers of one type are a table, and need no guard on an index."""
    kinds = {item.__class__ for item in items} if isinstance(items, list | tuple) else set()
    kind = kinds.pop() if len(kinds) == 1 else object
    if kind is int and not all(type(x) is not int or abs(x) < 2**63 for x in items):
        kind = object
    if kind not in (int, float) and not issubclass(kind, np.floating | np.integer):
        return [items[index] for index in indices]
    table = as_array(list(items))
    return [to_number(table[k], kind) if kind in (int, float) else table[k] for k in indices]


def element(items: Any, index: Any) -> Any:
    is_traced = isinstance(index, Tracer) and not index.ndim and index.dtype.kind in "iu"
    is_plain = type(items) in (list, tuple)  # a subclass may have its own way to index
    return elements(items, [index])[0] if is_traced and is_plain else items[index]


class _StandIn:
    """`type(x)(items)` in a library's code, as in `dataclasses.asdict`, makes a plain container."""

    _kind: type

    def __new__(cls, *args: Any) -> Any:
        return super().__new__(cls) if len(args) > 1 else cls._kind(*args)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._kind


class ListStandIn(_StandIn, UserList[Any], LongList):
    """Its `data` is a real list, which code that needs one is given."""

    _kind = list

    def length(self) -> Any:
        """An int, or a tracer of one."""
        raise NotImplementedError

    def held(self) -> list[Any]:
        """The objects that code can reach through it."""
        return self.data

    def has_rows(self) -> bool:
        """Whether its items are the rows of an array, so that a traced index costs nothing."""
        return False

    def argument_of(self, function: Any) -> Any:
        return self.data

    def expression(self, script: Script, export: Export) -> str:
        """The script's code for a new list of its items."""
        return f"[{', '.join(map(export, self))}]"

    def __copy__(self) -> Any:
        return self[:]

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(self.data, memo)


class CapturedList(ListStandIn):
    """Appending, and reading the length or a few items, leave the rest of the list unread."""

    def __init__(self, capture: Capture, original: list[Any], place: Place) -> None:
        self._capture, self._original, self.place = capture, original, place
        self._appended: Any = []
        self._private: list[Any] | None = None
        self._conditions: list[str] = []
        self._items: dict[int, Any] = {}
        self._table = _table(capture, original, place)
        capture.copies.append(self)

    @property
    def data(self) -> list[Any]:
        if self._private is None:
            self._private = []
            fill(self._capture, self._original, self.place, self._private)
            self._private += self._appended
            self._appended = []
        return self._private

    @data.setter
    def data(self, items: list[Any]) -> None:
        self.data[:] = items

    def append(self, item: Any) -> None:
        (self._appended if self._private is None else self._private).append(item)

    def extend(self, items: Iterable[Any]) -> None:
        for item in list(items):
            self.append(item)

    def append_to(self, stand_in: Callable[[list[Any]], Any]) -> bool:
        """Keep what is appended in a stand-in, which undoes its own changes, if that can be."""
        if self._private is None and type(self._appended) is list:
            self._appended = stand_in(self._appended)
        return type(self._appended) is not list

    def logged_appends(self) -> list[Any]:
        """Those that no stand-in looks after."""
        return list(self._appended if type(self._appended) is list else self._appended.held())

    def __getitem__(self, index: Any) -> Any:
        is_integer = isinstance(index, Tracer) and not index.ndim and index.dtype.kind in "iu"
        is_inside = type(index) is int and -len(self._original) <= index < len(self._original)
        if (is_integer or is_inside) and self.has_rows():
            return self.item(index)
        if isinstance(index, Tracer):
            return element(self.data, index)
        if self._private is not None or type(index) is not int:
            return self.data[index]
        if index == -1 and self:
            return self._appended[-1] if self._appended else self._read(index)
        is_few = len(self._items) < _LARGE < len(self._original)
        return self._read(index) if is_inside and index >= 0 and is_few else self.data[index]

    def has_rows(self) -> bool:
        return self.is_table() and self._table[0].ndim == len(self._table[1].kinds) == 1

    def item(self, index: Any) -> Any:
        if not self.has_rows():
            return self[index]
        (kind,), number = self._table[1].kinds, ArrayTracer(self._numbers)[index]
        return to_number(number, kind) if kind in (bool, int, float) else number

    def length_test(self) -> Callable[[], bool]:
        count = len(self._original)
        return lambda: self.length() == count

    def argument_of(self, function: Any) -> Any:
        if not self.is_table() or not takes_array(function) or function is np.fromiter:
            return self.data
        return self if function.__name__ in _CONSTRUCTORS else ArrayTracer(self._numbers)

    def for_conversion(self, dtype: Any) -> Any:
        """NumPy checks that each number of a list fits an integer dtype, and casts an array's."""
        if not self.is_table():
            return self.data
        is_unchecked = dtype is None or np.dtype(dtype).kind in "bfc"
        is_cast = is_unchecked or np.dtype(dtype) == self._table[1].dtype
        return ArrayTracer(self._numbers) if is_cast else self.data

    def is_table(self) -> bool:
        """Whether it is still as it was passed. Another name could have changed one of its rows."""
        is_plain = self._private is None and type(self._appended) is list and not self._appended
        if not (self._table and is_plain) or self._items:
            return False
        if not self._table[1].has_lists:
            return True
        lists = (x for x in self._capture.copies if isinstance(x, Collection | CapturedList))
        return not self._capture.trace.speculative and not any(x.changes() for x in lists)

    @cached_property
    def _numbers(self) -> Value:
        script, (table, form) = self._capture.script, self._table
        code = script.call(number_lists.table_of, self.place.code, script.constant(form))
        place = self.place._replace(code=script.read(code, table))
        return Inputs.of(self._capture.trace).small(table, place).value

    def length(self) -> Any:
        """Like any captured number, this is a run-time value once it is seen to change."""
        if self._private is not None:
            return len(self._private)
        found = self._first_length
        added = len(self._appended) if type(self._appended) is list else self._appended.length()
        return found if type(added) is int and not added else found + added

    @cached_property
    def _first_length(self) -> Any:
        count, place = len(self._original), self.place
        if place.role is Role.ARGUMENT:  # its length is part of the signature
            self._capture.script.require(f"len({place.code}) == {count}")
            return count
        code = self._capture.script.read(f"len({place.code})", count)
        self._conditions.append(f"len({place.code}) == {code}")
        return self._capture.mirror(count, Place(code, f"len({place.label})", place.role))

    def _read(self, index: int) -> Any:
        if index not in self._items:
            item, place = self._original[index], self.place
            code = self._capture.script.read(f"{place.code}[{index}]", item)
            is_there = f"len({place.code}) > {max(index, 0)}"
            self._conditions.append(f"{is_there} and {place.code}[{index}] is {code}")
            place = Place(code, place.named(index), place.role)
            self._items[index] = self._capture.mirror(item, place)
        return self._items[index]

    def __len__(self) -> int:
        is_known = self.place.role is Role.ARGUMENT and type(self._appended) is list
        return self.length() if is_known else len(self.data)

    def __bool__(self) -> bool:
        if self._private is not None or self._appended:
            return bool(self._private or self._appended)
        self._capture.script.require(("" if self._original else "not ") + self.place.code)
        return bool(self._original)

    def __iter__(self) -> Iterator[Any]:
        if self.has_rows():
            self._capture.trace.trace_loops_once(f"`{self.place.label}` is a long list")
        return iter(self.data)

    def changes(self) -> list[Any]:
        is_final = not self._capture.trace.speculative
        has_rows = type(self._appended) is not list and self._appended.has_rows()
        return [self._appended] if is_final and has_rows else self.logged_appends()

    def statements(self, export: Export) -> Iterable[str]:
        if self.changes():
            yield f"{self.place.code}.extend({export(self._appended)})"

    def conditions(self, export: Export) -> Iterable[str]:
        return self._conditions


class CapturedDict(_StandIn, MutableMapping[Any, Any]):
    """Reading or storing one key leaves the others unread."""

    _kind = dict

    def __init__(self, capture: Capture, original: dict[Any, Any], place: Place) -> None:
        known = capture.shared(original, place)
        self._table = known or capture.share(original, Table(capture, original, place, {}))

    @property
    def data(self) -> dict[Any, Any]:
        self._table.load_all()
        return self._table.private

    def __getitem__(self, key: Any) -> Any:
        table, known = self._table, static(key)
        if not is_constant(known):
            return self.data[known]
        table.load(known)
        return table.private[known]

    def __setitem__(self, key: Any, item: Any) -> None:
        self._table.private[static(key)] = item

    def __delitem__(self, key: Any) -> None:
        del self.data[static(key)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.data)

    def __reversed__(self) -> Iterator[Any]:
        return reversed(self.data)

    def __len__(self) -> int:
        table = self._table
        if len(table.original) <= _LARGE or not self._has_its_keys():
            return len(self.data)
        table.capture.script.require(f"len({table.source}) == {len(table.original)}")
        return len(table.original)

    def __bool__(self) -> bool:
        table = self._table
        if not (table.original and self._has_its_keys()):
            return bool(self.data)
        table.capture.script.require(table.source)
        return True

    def _has_its_keys(self) -> bool:
        """Whether the copy is partial, and the code has added no key and deleted none."""
        table = self._table
        is_plain = type(table.original) is dict and not table.complete
        return is_plain and dict.keys(table.private) == table.loaded.keys()

    def __or__(self, other: Any) -> Any:
        return self.data | dict(other)

    def __ror__(self, other: Any) -> Any:
        return other | self.data

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self

    def __repr__(self) -> str:
        return repr(self.data)

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(self.data, memo)

    def popitem(self) -> Any:
        return self.data.popitem()

    def copy(self) -> dict[Any, Any]:
        return dict(self.data)

    __copy__ = copy
    fromkeys = dict.fromkeys
