"""What a `for` runs over, as a count and a formula for the item of any pass.

`range(n)` would ask for the value of a traced `n`, and a `zip` cannot tell its length. So in the
head of a `for`, such calls give an `Indexed`. It never reaches the user's code.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ops.primitive import INDEX
from tracejit.tracing.array import ArrayTracer, NumberTracer, Tracer, length, to_number, to_value
from tracejit.tracing.array.compounds import Labelled
from tracejit.tracing.array.unions import INT, NUMPY, UnionTracer
from tracejit.tracing.capture.containers import CapturedList, ListStandIn, elements
from tracejit.tracing.control.barriers import callee, made
from tracejit.tracing.control.loops.groups import Groups
from tracejit.tracing.core.state import current_trace
from tracejit.tracing.libraries.proxies import original_of

Int = Any  # an int, or a NumberTracer of one
_LARGEST = 2**62
_SHORTEST_TABLE = 32  # items of a list; a shorter one is unrolled


class Indexed(NamedTuple):
    """
    counts  The lengths of the loops that it amounts to, outermost first. None is negative.
    at      The item, given an index into each of those.
    real    Makes what Python would run over, which guards any traced bound.
    lists   For each list that it runs over, a test that the list has not changed.
    is_range
            Whether it is a `range`, and not an iterator.
    """

    counts: Sequence[Int]
    at: Callable[..., Any]
    real: Callable[[], Any]
    lists: Sequence[Callable[[], bool]] = ()
    is_range: bool = False

    @property
    def count(self) -> Int:
        return functools.reduce(operator.mul, self.counts)

    def left(self, position: int) -> Int:
        return unchecked("subtract", self.count, position) if position else self.count

    def item(self, position: Int) -> Any:
        return self.at(*self.indices(position))

    def indices(self, position: Int) -> list[Int]:
        indices = []
        for count in reversed(self.counts[1:]):
            indices.append(unchecked("remainder", position, count))
            position = unchecked("floor_divide", position, count)
        return [position, *reversed(indices)]

    def position(self, indices: Sequence[Int]) -> Int:
        total = indices[0]
        for count, index in zip(self.counts[1:], indices[1:], strict=True):
            total = unchecked("add", unchecked("multiply", total, count), index)
        return total


def unchecked(name: str, x: Int, y: Int) -> Int:
    """Arithmetic on positions, which can neither overflow nor divide by zero."""
    if type(x) is int and type(y) is int:
        return int(getattr(np, name)(x, y))
    if type(y) is int and (name, y) in (("add", 0), ("multiply", 1)):
        return x
    return NumberTracer(ops.apply(name, to_value(x, INDEX), to_value(y, INDEX)))


def lazily(function: Any) -> Any:
    """What to call in place of `function`, whose result only a `for` or another such call gets."""
    describe = _CALLS.get(id(original_of(function)))
    return functools.partial(_call, describe, function) if describe else function


def lazily_with(function: Any) -> Any:
    """The same, for a call whose arguments may come from `lazily`."""
    return functools.partial(_call, _CALLS.get(id(original_of(function))), function)


def indexed(items: Any) -> Indexed | None:
    kind = type(items)
    if kind is Indexed:
        return items
    if kind is range:
        return _range(lambda: items, items.start, items.stop, items.step)
    if issubclass(kind, Labelled) and (found := items.indexed()):
        return Indexed([found[0]], found[1], found[2])
    if isinstance(items, ArrayTracer) and items.ndim:
        return Indexed([known(length(items))], items.__getitem__, lambda: items)
    if kind in (list, tuple) or (kind is CapturedList and not items.has_rows()):
        return _table(items.data if kind is CapturedList else items, lambda: items)
    if issubclass(kind, ListStandIn) and (items.has_rows() or len(items) >= _SHORTEST_TABLE):
        return Indexed([items.length()], items.item, lambda: items, [items.length_test()])
    return None


def real(items: Any) -> Any:
    return items.real() if type(items) is Indexed else items


def known(number: Int) -> Int:
    """As an int, if no call that this trace serves could make it another."""
    is_fixed = type(number) is not int and current_trace().is_fixed(number.value)
    return int(current_trace().peek(number.value)) if is_fixed else number


def index_of(key: Any) -> Int:
    """As a list takes it."""
    try:
        return integer(key)
    except _Unsuited:
        return operator.index(key)


def _call(describe: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    def make() -> Any:
        return made(callee(function)(*map(real, args), **kwargs))

    try:
        described = describe and describe(make, *args, **kwargs)
    except _Unsuited:
        described = None
    return described or make()


class _Unsuited(Exception):
    """The real call decides what to make of these arguments."""


def integer(x: Any) -> Int:
    if type(x) is UnionTracer:
        x = x.widened() if x.tags <= {INT, INT | NUMPY} else x.settled()
    if isinstance(x, Tracer) and not x.ndim and x.dtype.kind in "iu":
        x = known(to_number(x, int))
        if type(x) is not int:
            return x
    if not isinstance(x, Tracer) and isinstance(x, int | np.integer) and abs(int(x)) < _LARGEST:
        return int(x)
    raise _Unsuited


def _all_indexed(parts: Iterable[Any]) -> list[Indexed]:
    found = [indexed(part) for part in parts]
    if not found or not all(found):
        raise _Unsuited
    return [x for x in found if x]


def _at_least_zero(count: Int) -> Int:
    return max(count, 0) if type(count) is int else unchecked("maximum", count, 0)


def _range(make: Any, *bounds: Any, **options: Any) -> Indexed | None:
    if options or not 1 <= len(bounds) <= 3:
        return None
    try:
        start, stop, step = map(integer, (*[0] * (len(bounds) == 1), *bounds, 1)[:3])
    except _Unsuited:
        return None
    if type(step) is not int:
        ops.check((step != 0).value, ValueError, "range() arg 3 must not be zero")
    elif not step:
        return None
    if type(step) is int and abs(step) == 1:
        low, high = (start, stop)[::step]
        count = high if type(low) is int and not low else high - low
    else:
        count = -((start - stop) // step)

    def at(k: Int) -> Int:
        return unchecked("add", unchecked("multiply", k, step), start)

    return Indexed([_at_least_zero(count)], at, make, is_range=True)


def _table(items: Sequence[Any], make: Any) -> Indexed | None:
    """Plain numbers of one type, arrays of unequal lengths, or tuples of those."""
    if len(items) < _SHORTEST_TABLE:
        return None
    kinds, fixed = set(map(type, items)), list(items)

    def is_unchanged() -> bool:
        return len(items) == len(fixed) and all(map(operator.is_, items, fixed))

    lists = [is_unchanged] if type(items) is list else []
    if kinds == {tuple} and len(set(map(len, items))) == 1:
        columns = [_table(column, None) for column in zip(*items, strict=True)]
        parts = [x for x in columns if x]
        if not parts or len(parts) < len(columns):
            return None
        return Indexed([len(items)], lambda k: tuple(x.at(k) for x in parts), make, lists)
    if table := Groups.table_of(items):
        return Indexed(
            [len(items)], lambda k: fixed[k] if type(k) is int else table.item(k), make, lists
        )
    is_wide = kinds == {int} and not -_LARGEST < min(items) <= max(items) < _LARGEST
    if len(kinds) > 1 or is_wide or not kinds <= {int, float, np.int64, np.float64, np.float32}:
        return None

    def at(k: Int) -> Any:
        return fixed[k] if type(k) is int else elements(fixed, [k])[0]

    return Indexed([len(items)], at, make, lists)


def _enumerate(make: Any, *args: Any, **options: Any) -> Indexed:
    given = [*args, *options.values()]
    if not args or len(given) > 2 or options.keys() - {"start"}:
        raise _Unsuited
    (items,), start = _all_indexed(args[:1]), integer((*given, 0)[1])

    def at(*indices: Int) -> Any:
        position = items.position(indices)
        return position if type(start) is int and not start else position + start, items.at(
            *indices
        )

    return Indexed(items.counts, at, make, items.lists)


def _zip(make: Any, *args: Any, **options: Any) -> Indexed:
    parts = _all_indexed(args)
    counts = [x.count for x in parts]
    is_even = all(type(x) is int and x == counts[0] for x in counts)
    if options.keys() - {"strict"} or (options.get("strict") and not is_even):
        raise _Unsuited
    count = functools.reduce(functools.partial(unchecked, "minimum"), counts)
    return Indexed([count], lambda k: tuple(x.item(k) for x in parts), make, _lists(parts))


def _reversed(make: Any, *args: Any, **options: Any) -> Indexed:
    if options or len(args) != 1 or (type(args[0]) is Indexed and not args[0].is_range):
        raise _Unsuited
    (items,) = _all_indexed(args)
    last = unchecked("subtract", items.count, 1)
    return Indexed(
        items.counts, lambda k: items.at(unchecked("subtract", last, k)), make, items.lists
    )


def _pairwise(make: Any, *args: Any, **options: Any) -> Indexed:
    """It holds on to an item for a pass, so that item must be a copy or a view as it was then."""
    if options or len(args) != 1:
        raise _Unsuited
    (items,) = _all_indexed(map(_unchanging, args))
    count = _at_least_zero(unchecked("subtract", items.count, 1))

    def at(k: Int) -> Any:
        return items.item(k), items.item(unchecked("add", k, 1))

    return Indexed([count], at, make, items.lists)


def _product(make: Any, *args: Any, **options: Any) -> Indexed:
    repeat = options.get("repeat", 1)
    if options.keys() - {"repeat"} or type(repeat) is not int:
        raise _Unsuited
    parts = _all_indexed(list(map(_unchanging, args)) * repeat)

    def at(*indices: Int) -> Any:
        return tuple(x.item(k) for x, k in zip(parts, indices, strict=True))

    return _nested([x.count for x in parts], at, make, _lists(parts))


def _unchanging(items: Any) -> Any:
    """For a function that reads its argument ahead of the body, which may write to it."""
    is_range = type(items) is not Indexed or items.is_range
    if not is_range or (isinstance(items, ArrayTracer) and items.ndim == 1):
        raise _Unsuited
    return items


def _ndindex(make: Any, *args: Any, **options: Any) -> Indexed:
    shape = args[0] if len(args) == 1 and type(args[0]) is tuple else args
    counts = list(map(integer, shape))
    if options or not counts or any(type(n) is int and n < 0 for n in counts):
        raise _Unsuited
    for count in counts:
        if type(count) is not int:
            ops.check((count >= 0).value, ValueError, "negative dimensions are not allowed")
    return _nested(counts, lambda *indices: indices, make)


def _ndenumerate(make: Any, *args: Any, **options: Any) -> Indexed:
    if options or len(args) != 1 or type(args[0]) is not ArrayTracer or not args[0].ndim:
        raise _Unsuited
    return _nested(args[0].shape, lambda *indices: (indices, args[0][indices]), make)


def _nested(counts: Sequence[Int], at: Any, make: Any, lists: Any = ()) -> Indexed:
    if math.prod(n for n in counts if type(n) is int) >= _LARGEST:
        raise _Unsuited
    return Indexed(counts, at, make, lists)


def _lists(parts: Sequence[Indexed]) -> list[Callable[[], bool]]:
    return [items for part in parts for items in part.lists]


_CALLS: dict[int, Callable[..., Indexed | None]] = {
    id(range): _range,
    id(enumerate): _enumerate,
    id(zip): _zip,
    id(reversed): _reversed,
    id(itertools.pairwise): _pairwise,
    id(itertools.product): _product,
    id(np.ndindex): _ndindex,
    id(np.ndenumerate): _ndenumerate,
}
