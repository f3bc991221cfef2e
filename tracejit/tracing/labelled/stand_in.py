"""What traced code holds in place of an object of pandas or xarray, or a masked or text array.

It has the whole object as a datum, or its parts as in `kinds`, or both. It computes nothing: each
use goes to `Operations`. Its own members begin with an underscore so as not to hide a column.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracejit.ir import current_builder
from tracejit.tracing.array import as_array, to_number
from tracejit.tracing.array.coercion import LongList
from tracejit.tracing.array.compounds import Labelled
from tracejit.tracing.array.registry import LabelledCalls
from tracejit.tracing.array.tracer import PYTHON_TYPES
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.columns import Column, Ledger, Unfit
from tracejit.tracing.labelled.data import Datum
from tracejit.tracing.labelled.kinds import Kind
from tracejit.tracing.labelled.snapshots import are_alike, private_copy
from tracejit.tracing.trees import Abstract

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
ARITHMETIC += ["and", "or", "xor"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
UNARY = ["neg", "pos", "abs", "invert"]
_columns = operator.attrgetter("columns")
FEW_COLUMNS = 16  # beyond which a frame's columns are not worth reading one by one


class Operations(LabelledCalls):
    def method(self, owner: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def attribute(self, owner: Any, name: str) -> Any:
        raise NotImplementedError

    def pinned(self, owner: Any) -> Any:
        """The real object, under guards on all of it."""
        raise NotImplementedError


class Parts:
    """A DataFrame of one dtype may be held as a `matrix`, of which its columns are then views."""

    def __init__(
        self, coordinates: Datum, header: Datum, columns: Sequence[Column] | Column
    ) -> None:
        self.coordinates, self.header = coordinates, header
        self.matrix = columns if isinstance(columns, Column) else None
        self._columns = None if isinstance(columns, Column) else list(columns)

    @property
    def columns(self) -> list[Column]:
        if self._columns is None:
            assert self.matrix is not None
            self._columns = [Column.within(self.matrix, k) for k in range(self.matrix.shape[1])]
        return self._columns

    @property
    def stored(self) -> list[Column]:
        return [self.matrix] if self.matrix else self.columns


class StandIn(Labelled, LongList):
    """`_home` is the builder in which it was made, or None if a transform made it."""

    __pandas_priority__ = 5000
    __hash__ = None  # type: ignore[assignment]
    _kind: Kind
    _whole: Datum | None
    _split: Parts | None
    _home: Any
    __getitem__: Callable[..., Any]
    __delitem__: Callable[..., Any]
    __contains__: Callable[..., bool]
    __len__: Callable[..., int]

    def __init__(self, kind: Kind, whole: Datum | None, parts: Parts | None = None) -> None:
        vars(self).update(_kind=kind, _whole=whole, _split=parts, _home=current_builder())
        if whole is not None and parts is None and not whole.is_live:
            Ledger.current().unsplit[id(whole)] = whole

    @property
    def _parts(self) -> Parts:
        if self._split is None:
            whole = self._whole
            assert whole is not None
            if self._kind is Kind.OTHER:
                raise Unfit(f"beside a {type(whole.real).__name__}")
            if not whole.is_live:  # else it was guarded where it was found
                whole.view(type).pinned()
            header = whole.view(_columns if self._kind is Kind.FRAME else kinds.header_of)
            has_several = self._kind in (Kind.FRAME, Kind.DATASET)
            count = kinds.count_of(self._kind, header.pinned() if has_several else None)
            columns = [Column(data=whole.view(kinds.reader(self._kind), k)) for k in range(count)]
            vars(self)["_split"] = Parts(whole.view(kinds.coordinates_of), header, columns)
            Ledger.current().unsplit.pop(id(whole), None)
        assert self._split is not None
        return self._split

    @property
    def _column(self) -> Column:
        (column,) = self._parts.columns
        return column

    def _datum(self) -> Datum | None:
        parts = self._split
        if parts is None or (self._whole and all(x.is_intact() for x in parts.stored)):
            return self._whole
        data = [column.data for column in parts.stored]
        return None if None in data else self._built(data)

    def _built(self, arrays: Sequence[Any]) -> Datum:
        """The real object with other arrays, one for each of those that are stored."""
        parts = self._parts
        given = arrays[0] if parts.matrix else list(arrays)
        return Datum.of(kinds.build, self._kind, parts.coordinates, parts.header, given)

    def _holding(self, columns: Sequence[Column] | Column) -> StandIn:
        parts = self._parts
        return StandIn(self._kind, None, Parts(parts.coordinates, parts.header, columns))

    def _like(self, values: Any, missing: Any = None) -> StandIn:
        """With the same labels, and these values as its one array or its matrix."""
        if self._kind is not Kind.FRAME:
            return self._holding([Column(values, missing)])
        if missing is None:
            return self._holding(Column(values))
        pairs = zip(values.T, missing.T, strict=True)
        return self._holding([Column(x.copy(), mask.copy()) for x, mask in pairs])

    def _dense(self) -> Column:
        """All of its values as one array."""
        parts = self._parts
        if self._kind is Kind.DATASET:
            raise Unfit("of a Dataset")
        if self._kind is not Kind.FRAME or parts.matrix:
            return parts.stored[0]
        if not parts.columns:
            raise Unfit("with no columns")
        if (matrix := self._whole_matrix()) is not None:
            return Column(matrix.tracer())
        values = np.stack([column.values() for column in parts.columns]).T
        if all(column.missing is None for column in parts.columns):
            return Column(values)
        masks = [np.isnan(x.values()) if x.missing is None else x.missing for x in parts.columns]
        return Column(values, np.stack(masks).T)

    def _whole_matrix(self) -> Datum | None:
        """Of a DataFrame, if its values are better read as one input than column by column."""
        whole, columns = self._datum(), self._parts.columns
        if whole is None or len(columns) < 2:
            return None
        if whole.is_live and whole.view(_is_one_block).pinned():
            return whole.view(_to_numpy)
        if len(columns) <= FEW_COLUMNS:
            return None
        is_plain = all(dtype is not None and not mask for dtype, mask in (x.type for x in columns))
        return (
            Datum.of(_to_numpy, whole, np.result_type(*[x.type[0] for x in columns]))
            if is_plain
            else None
        )

    def recipe(self) -> tuple[Callable[..., Any], Sequence[Any]]:
        parts = self._split
        if self._whole and (parts is None or all(x._loads for x in parts.stored)) and self._datum():
            return private_copy, [_Exported(self._datum())]
        assert parts is not None
        arrays = [
            _Exported(x.data) if x.data and x._loads else (x.values(), x.missing)
            for x in parts.stored
        ]
        labels = _Exported(parts.coordinates), _Exported(parts.header)
        return _assembled(self._kind, bool(parts.matrix)), [*labels, *arrays]

    def held(self) -> Sequence[Any]:
        stored = self._split.stored if self._split and not self._datum() else []
        return [column.values() for column in stored if not column.data]

    def argument_of(self, function: Any) -> Any:
        return Operations.current().method(self, "__array__", (), {})

    def indexed(self) -> tuple[int, Callable[[Any], Any], Callable[[], Any]] | None:
        if self._kind is not Kind.SERIES or self._column.type[0] is None or self._column.type[1]:
            return None
        values = self._column.values()
        cls = PYTHON_TYPES.get(values.dtype.kind, int)
        return len(values), lambda position: to_number(values[position], cls), lambda: self

    def flattened(self) -> tuple[list[Any], Any]:
        stored = [] if self._kind is Kind.OTHER else self._parts.stored
        pairs = [(x.values(), x.missing) for x in stored if x.type[0] is not None]
        if not pairs:
            refuse(
                f"hands a {self.__class__.__name__} with no numbers in it to a transform",
                "Let the function read it from outside, in place of taking it as an argument.",
            )
        return [x for pair in pairs for x in pair if x is not None], _Shell(self)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        if self._whole is not None and self._kind in (Kind.OTHER, *kinds.VECTORS):
            return self._whole.view(type).pinned()
        return kinds.class_of(self._kind)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return Operations.current().attribute(self, name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(Operations.current().pinned(self), dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return Capture.current().library(function)(*args, **kwargs)

    def __iter__(self) -> Iterator[Any]:
        return iter(Operations.current().method(self, "__iter__", (), {}))

    def __reversed__(self) -> Iterator[Any]:
        return reversed(list(self))

    def __copy__(self) -> Any:
        return self.copy(deep=False) if self._kind in (*kinds.TABLES, *kinds.GRIDS) else self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        refuse(f"pickles a {self.__class__.__name__}", "Do that outside the compiled function.")


class _Shell:
    """All of a stand-in but its numbers. It is equal to another that has the same labels."""

    def __init__(self, model: StandIn) -> None:
        self._model, self._parts = model, model._parts
        self._types = [(x.shape, *x.type) for x in self._parts.stored]

    def __call__(self, leaves: Sequence[Any]) -> Any:
        """One array with other axes than the labels, as a Jacobian has, stays an array."""
        model, parts, remaining = self._model, self._parts, iter(leaves)
        shapes = [x.type.shape if type(x) is Abstract else np.shape(x) for x in leaves]
        wanted = [
            shape
            for shape, dtype, has_mask in self._types
            if dtype is not None
            for _ in range(1 + has_mask)
        ]
        is_one_array = len(leaves) == 1 and model._kind not in (Kind.FRAME, Kind.DATASET)
        if is_one_array and shapes != wanted:
            return leaves[0]
        if shapes != wanted or not all(isinstance(x, np.ndarray | np.generic) for x in leaves):
            refuse(
                f"maps over, or carries through a loop, a {model.__class__.__name__}",
                "Pass its values, as `to_numpy` or `filled` gives them.",
            )

        def take() -> Any:
            return Ledger.current().forbid_writes(as_array(next(remaining)))

        columns = [
            old if dtype is None else Column(take(), take() if has_mask else None)
            for old, (_, dtype, has_mask) in zip(parts.stored, self._types, strict=True)
        ]
        held = columns[0] if parts.matrix else columns
        rebuilt = StandIn(model._kind, None, Parts(parts.coordinates, parts.header, held))
        vars(rebuilt)["_home"] = None
        return rebuilt

    def _data(self) -> list[Any]:
        parts, has_several = self._parts, self._model._kind is not Kind.SERIES
        texts = [x.data for x in parts.stored if x.type[0] is None]
        return [parts.coordinates, *[parts.header] * has_several, *texts]

    def __eq__(self, other: Any) -> bool:
        if type(other) is not _Shell or self._model._kind is not other._model._kind:
            return False
        pairs = itertools.zip_longest(self._data(), other._data())
        return all(a and b and (a is b or a.joint(are_alike, b).pinned()) for a, b in pairs)

    def __hash__(self) -> int:
        return hash(self._model._kind)


class _Exported(Labelled):
    """A datum on its way out of the trace."""

    def __init__(self, datum: Any) -> None:
        self.datum = datum

    def code(self) -> str:
        return self.datum.code()

    def recipe(self) -> tuple[Callable[..., Any], Sequence[Any]]:
        real = self.datum.pinned()
        return lambda: real, []


def _assembled(kind: Kind, is_matrix: bool) -> Callable[..., Any]:
    def array(given: Any) -> Any:
        if type(given) is not tuple:
            return private_copy(given)
        return given[0] if given[1] is None else kinds.with_mask(kind, *given)

    def assemble(coordinates: Any, header: Any, *given: Any) -> Any:
        arrays = list(map(array, given))
        labels = [x.view() if kinds.kind_of(x) is Kind.INDEX else x for x in (coordinates, header)]
        return kinds.build(kind, labels[0], labels[1], arrays[0] if is_matrix else arrays)

    return assemble


def _is_one_block(frame: Any) -> bool:
    dtype = frame._get_column_array(0).dtype
    return frame._mgr.is_single_block and isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _to_numpy(frame: Any, dtype: Any = None) -> Any:
    return frame.to_numpy(dtype)


def _forward(name: str, convert: Any = None) -> Any:
    def method(self: StandIn, *args: Any) -> Any:
        result = Operations.current().method(self, name, args, {})
        return convert(result) if convert else result

    return method


def _on_real(function: Any) -> Any:
    return lambda self, *args: function(Operations.current().pinned(self), *args)


for _name in (
    *(f"{side}{name}" for name in ARITHMETIC for side in ("", "r", "i")),
    *(*COMPARISONS, *UNARY, "getitem", "setitem", "delitem", "setattr", "round"),
):
    setattr(StandIn, f"__{_name}__", _forward(f"__{_name}__"))
for _name, _convert in {"len": int, "contains": bool, "bool": bool, "int": int}.items():
    setattr(StandIn, f"__{_name}__", _forward(f"__{_name}__", _convert))
for _function in (repr, str, format, float, operator.index):
    setattr(StandIn, f"__{_function.__name__}__", _on_real(_function))


def is_stand_in(item: Any, *among: Kind) -> bool:
    return type(item) is StandIn and (not among or item._kind in among)


def series(coordinates: Datum, name: Any, column: Column) -> StandIn:
    header = name if type(name) is Datum else Datum(name)
    return StandIn(Kind.SERIES, None, Parts(coordinates, header, [column]))
