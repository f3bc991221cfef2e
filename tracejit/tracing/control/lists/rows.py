"""The buffers that hold a list of numbers, of arrays of one shape, or of sequences of those."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.primitive import Array
from tracejit.tracing.array import Cell, Flavour, Tracer, unions
from tracejit.tracing.array.masks import lengths_of
from tracejit.tracing.array.views import Position, Selection, Span, whole_spans
from tracejit.tracing.control.kinds import Kind, common_kind, converted
from tracejit.tracing.control.stores import ListCell

HOLE = -1  # the tag of a `None`, as in `[None] * n`
_LONGEST_ITEM = 32  # parts, each of which gets a buffer
GiveUp = Callable[[str], NoReturn]
_UNLIKE = "it makes a list whose items are not numbers, or arrays, of one type and shape"


class Form:
    """What all items are. `nesting` is None for a leaf, or a sequence's class and its parts'."""

    def __init__(self, item: Any, give_up: GiveUp) -> None:
        self.nesting, self._give_up = _nesting(item), give_up
        self.kinds = [self._common(leaf, leaf) for leaf in leaves_of(item)]

    def widened(self, item: Any) -> Form:
        """One that holds `item` too. It is this very one, if that does."""
        if _nesting(item) != self.nesting:
            self._give_up(_UNLIKE)
        pairs = zip(self.kinds, leaves_of(item), strict=True)
        kinds = [self._common(kind.example(), leaf) for kind, leaf in pairs]
        if kinds == self.kinds:
            return self
        wider = Form(item, self._give_up)
        wider.kinds = kinds
        return wider

    def _common(self, a: Any, b: Any) -> Kind:
        kind = common_kind(a, b, self._give_up)
        if kind is None or kind.layout or lengths_of(b):
            self._give_up(_UNLIKE)
        return kind.unbounded()


class Rows:
    """Each leaf of the items has a cell of `contents` and one of `tags`, with a row for each item.

    Tags are dead code unless the types of the items differ, or the list `has_holes`.
    """

    def __init__(
        self, form: Form, buffers: Sequence[tuple[Value, Value]], born: int, has_holes: bool
    ) -> None:
        self.form, self.has_holes = form, has_holes
        self.contents, self.tags = ([ListCell(pair[k]) for pair in buffers] for k in range(2))
        for cell in self.cells:
            cell.born = born

    @classmethod
    def of(cls, items: Sequence[Any], form: Form, capacity: int, born: int) -> Rows:
        has_holes = any(item is None for item in items)
        blank = [None] * len(form.kinds)
        rows = {id(x): blank if x is None else leaves_of(x) for x in _distinct(items)}
        buffers = [
            _filled([rows[id(item)][k] for item in items], kind, capacity)
            for k, kind in enumerate(form.kinds)
        ]
        return cls(form, buffers, born, has_holes)

    @property
    def cells(self) -> list[Cell]:
        return [*self.contents, *self.tags]

    @property
    def capacity(self) -> int:
        return self.tags[0].value.shape[0]

    def remade(self, form: Form, capacity: int, value_of: Callable[[Cell], Value]) -> Rows:
        buffers = [
            (
                _padded(ops.convert(value_of(contents), kind.type.dtype), capacity),
                _padded(value_of(tags), capacity),
            )
            for kind, contents, tags in zip(form.kinds, self.contents, self.tags, strict=True)
        ]
        return Rows(form, buffers, self.tags[0].born, self.has_holes)

    def read(self, index: Position) -> list[Any]:
        """The leaves of one item."""
        return [
            kind.wrap([_row(cell, index).read(cell.value) for cell in cells])
            for kind, *cells in zip(self.form.kinds, self.contents, self.tags, strict=True)
        ]

    def tag(self, index: Position) -> Value:
        return _row(self.tags[0], index).read(self.tags[0].value)

    def write(self, index: Position, item: Any) -> None:
        for leaf, contents, tags in zip(leaves_of(item), self.contents, self.tags, strict=True):
            value = converted(leaf, contents.value.dtype)
            for cell, new in ((contents, value), (tags, _tag(leaf))):
                cell.store(_row(cell, index).write(cell.value, new))


def form_of(items: Sequence[Any], added: Sequence[Any], give_up: GiveUp) -> Form:
    """Of `items`, which may have holes, and of what is to be `added`."""
    found = {type(x) if _is_small_number(x) else id(x): x for x in _distinct(items)}
    found.pop(id(None), None)
    if not (found or added):
        raise IndexError("list index out of range")
    first, *others = *found.values(), *added
    form = Form(first, give_up)
    for item in others:
        form = form.widened(item)
    return form


def assembled(nesting: Any, parts: Iterator[Any]) -> Any:
    if nesting is None:
        return next(parts)
    items = [assembled(inner, parts) for inner in nesting[1]]
    return items if nesting[0] is list else tuple.__new__(nesting[0], items)


def leaves_of(item: Any) -> list[Any]:
    return [x for part in item for x in leaves_of(part)] if _is_nested(item) else [item]


def lists_in(item: Any) -> list[list[Any]]:
    inner = [x for part in item for x in lists_in(part)] if _is_nested(item) else []
    return [item, *inner] if type(item) is list else inner


def real_items(
    nesting: Any, flavours: Sequence[Flavour | None], count: int, *buffers: Array
) -> list[Any]:
    """What a call gives back, from the contents and then the tags. A union has no flavour."""
    tags = [x[:count].tolist() for x in buffers[len(flavours) :]]
    columns: list[Any] = []
    for flavour, rows, own in zip(flavours, buffers, tags, strict=False):
        if flavour is Flavour.ARRAY:
            columns.append([rows[k, ...].copy() for k in range(count)])
        elif flavour is None:
            columns.append([unions.real_number(rows[k], max(x, 0)) for k, x in enumerate(own)])
        else:
            columns.append(rows[:count].tolist() if flavour is Flavour.PYTHON else rows[:count])
    return [
        None if tag == HOLE else assembled(nesting, iter(parts))
        for tag, *parts in zip(tags[0], *columns, strict=True)
    ]


def _nesting(item: Any) -> Any:
    return (type(item), list(map(_nesting, item))) if _is_nested(item) else None


def _is_nested(item: Any) -> bool:
    is_tuple = issubclass(type(item), tuple) and not getattr(item, "__dict__", None)
    return (is_tuple or type(item) is list) and 0 < len(item) <= _LONGEST_ITEM


def _distinct(items: Sequence[Any]) -> list[Any]:
    return list({id(item): item for item in items}.values())


def _is_small_number(x: Any) -> bool:
    """Whether its class says all that a merge would ask of it."""
    return type(x) in (int, float, bool) and abs(x) < 2**53


def _row(cell: Cell, index: Position) -> Selection:
    shape = cell.value.shape
    return Selection((Span(index, 1, 1), *whole_spans(shape[1:])), tuple(range(1, len(shape))))


def _code(leaf: Any) -> int:
    return HOLE if leaf is None else min(unions.tags_of(leaf), default=0)


def _tag(leaf: Any) -> Value:
    is_union = type(leaf) is unions.UnionTracer
    return leaf.tag if is_union else ops.constant(_code(leaf), unions.TAG)


def _filled(column: Sequence[Any], kind: Kind, capacity: int) -> tuple[Value, Value]:
    shape, dtype = kind.type

    def contents(leaf: Any) -> Value:
        return ops.full(shape, 0, dtype) if leaf is None else converted(leaf, dtype)

    distinct = _distinct(column)
    if len(distinct) <= 1:
        leaf = distinct[0] if distinct else None
        tags = ops.broadcast(_tag(leaf), (capacity,))
        return ops.broadcast(contents(leaf), (capacity, *shape)), tags
    if shape or any(isinstance(leaf, Tracer) for leaf in distinct):
        values, tags = (
            ops.concatenate([ops.reshape(x, (1, *x.shape)) for x in map(part, column)], 0)
            for part in (contents, _tag)
        )
    else:
        values = ops.constant(np.array([0 if x is None else x for x in column], dtype))
        tags = ops.constant(np.array(list(map(_code, column)), unions.TAG))
    return _padded(values, capacity), _padded(tags, capacity)


def _padded(rows: Value, capacity: int) -> Value:
    spare = capacity - rows.shape[0]
    if not spare:
        return rows
    return ops.concatenate([rows, ops.full((spare, *rows.shape[1:]), 0, rows.dtype)], 0)
