"""Operations that only move traced elements, such as `loc`, `merge`, `unstack` and `sel`.

The library runs on a copy in which each traced element is a *code*: a complex number whose
imaginary part counts the elements. Wherever a code lands, the graph gathers that element. Any
other number in the result is data, or a filler such as NaN.

    values  [a, b, c]  ->  codes [1j, 2j, 3j]  -> shift ->  [nan, 1j, 2j]  ->  [nan, a, b]
"""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.tracing.array import Tracer, as_array, to_number
from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.columns import Cells, Column, Unfit
from tracejit.tracing.labelled.data import Datum, mapped
from tracejit.tracing.labelled.kinds import Kind
from tracejit.tracing.labelled.operations import as_data, example, lift, mirrored
from tracejit.tracing.labelled.stand_in import StandIn


class _Found(NamedTuple):
    """`positions` count through the `sources` that are used, and are -1 where `rest` applies."""

    sources: tuple[int, ...]
    is_whole: bool
    has_rest: bool
    positions: Any
    rest: Any


def moved(
    function: Any, values: Sequence[Any], options: Any = ((), {}), every: bool = False
) -> Any:
    """`function(*values, *options[0], **options[1])`. With `every`, data have codes too."""
    args, kwargs = as_data(options, getattr(function, "name", "a method of pandas or xarray"))
    coder = _Coder(every)
    pairs = mapped(coder.encode, list(values))
    codes, samples = (mapped(operator.itemgetter(k), pairs) for k in range(2))
    sample = Datum.of(function, *samples, *args, **kwargs)
    sample.real  # noqa: B018 (the errors are those that real values would give)
    return coder.decode(Datum.of(function, *codes, *args, **kwargs), sample)


class _Pair(NamedTuple):
    codes: Any
    sample: Any


class _Coder:
    def __init__(self, every: bool) -> None:
        self._every = every
        self._sources: list[Column] = []
        self._probes: list[Datum] = []
        self._starts = [1]

    def encode(self, item: Any) -> _Pair:
        if not (self._every and type(item) is StandIn):
            with contextlib.suppress(Unfit):
                return _Pair(*[lift(item)] * 2)
        if isinstance(item, Tracer):
            codes = self._codes(Column(item))
            return _Pair(codes if item.ndim else complex(codes.real), example(item))
        if type(item) is not StandIn or item._kind in (Kind.MASKED, Kind.OTHER):
            raise Unfit
        pairs = [self._encode_column(item._kind, column) for column in item._parts.stored]
        if item._kind in kinds.VECTORS:
            return pairs[0]
        return _Pair(*(item._built(arrays) for arrays in zip(*pairs, strict=True)))

    def _encode_column(self, kind: Kind, column: Column) -> _Pair:
        if type(column) is Cells:
            pairs = zip(*map(self.encode, column.items), strict=True)
            return _Pair(*(Datum.of(_objects, list(items)) for items in pairs))
        if column.data and not (self._every and column.type[0] is not None):
            return _Pair(column.data, column.data)
        return _Pair(self._codes(column), example(column, kind))

    def _codes(self, column: Column) -> Datum:
        start, shape = self._starts[-1], column.shape
        self._sources.append(column)
        self._starts.append(start + int(np.prod(shape)))
        column.probes.append(Datum(1j * np.arange(start, self._starts[-1]).reshape(shape)))
        self._probes.append(column.probes[-1])
        return column.probes[-1]

    def decode(self, result: Datum, sample: Datum) -> Any:
        real = result.real
        kind = kinds.kind_of(real)
        if type(real) in (tuple, list):
            count = result.view(len).pinned()
            pairs = [[x.view(_item, k) for x in (result, sample)] for k in range(count)]
            return type(real)(itertools.starmap(self.decode, pairs))
        if isinstance(real, complex):
            return self._number(result, sample)
        if type(real) is np.ndarray:
            return self._column(result, sample.real, sample).values()
        if kind is Kind.OTHER:
            return mirrored(result)
        coded = StandIn(kind, result)
        if kind is Kind.FRAME and real.shape[1] > 1 and len(self._sources) == 1:
            dtypes = {*real.dtypes, *sample.real.dtypes}
            if dtypes == {np.dtype(complex), np.dtype(float)} and self._sources[0].shape[1:]:
                matrix = result.view(np.asarray)
                return coded._holding(self._column(matrix, np.zeros(0), sample))
        columns = []
        for k, column in enumerate(coded._parts.columns):
            assert column.data is not None
            array = sample.view(kinds.array_of, k)
            is_data = getattr(column.data.real.dtype, "char", "") not in ("D", "O")
            columns.append(column if is_data else self._column(column.data, array.real, array))
            if not is_data:
                column.retire()
        return coded._holding(columns)

    def _number(self, result: Datum, sample: Datum) -> Any:
        code = result.view(_imaginary_part).pinned()
        if not code:
            return mirrored(Datum.of(_as_number, result, type(sample.real)))
        number = int(np.searchsorted(self._starts, code, "right")) - 1
        source = self._sources[number]
        place = tuple(map(int, np.unravel_index(code - self._starts[number], source.shape)))
        if source.missing is not None and source.missing[place]:
            return kinds.pandas().NA
        value, wanted = source.values()[place], type(sample.real)
        return value.astype(wanted) if issubclass(wanted, np.generic) else to_number(value, wanted)

    def _column(self, codes: Datum, like: Any, samples: Datum) -> Column:
        """`like` has the dtype that the real array would have."""
        dtype, starts = kinds.numbers_in(like).dtype, tuple(self._starts)
        is_numeric = isinstance(dtype, np.dtype) and dtype.kind in "biufc"
        found = Datum.of(_find, codes, starts, is_numeric)
        used, is_whole, has_rest = found.view(_summary).pinned()
        sources = [self._sources[k] for k in used]
        if not sources:
            return Column(data=Datum.of(_as_numbers, codes, like.dtype) if is_numeric else codes)
        if not is_numeric:
            if codes.real.ndim != 1:
                raise Unfit("whose result mixes text and traced values")
            count = codes.view(len).pinned()
            return Cells(
                [self.decode(codes.view(_item, k), samples.view(_item, k)) for k in range(count)]
            )
        has_mask = kinds.is_nullable(like)
        if (
            is_whole
            and sources[0].type == (dtype, has_mask)
            and sources[0].shape == codes.real.shape
        ):
            codes.view(np.shape).pinned()
            column = sources[0].copy()
            column.copy_of = sources[0]
        else:
            positions = array(found.view(_item, 3))
            places = np.maximum(positions, 0) if has_rest else positions
            values = _joined([x.values() if has_mask else x.filled() for x in sources])[places]
            missing = _joined([_mask(x) for x in sources])[places] if has_mask else None
            if has_rest:
                rest = array(found.view(_item, 4))
                if has_mask:
                    missing = np.where(positions < 0, np.isnan(rest), missing)
                    rest = np.where(missing, 0, rest)
                values = np.where(positions < 0, rest.astype(dtype), values)
            column = Column(as_array(values, dtype), missing)
        column.probes.append(codes)
        is_plain = len(sources) == 1 and not (has_rest or has_mask or self._every)
        if is_plain and np.may_share_memory(codes.real, self._probes[used[0]].real):
            column.probes += sources[0].probes
            column.view = sources[0], lambda: array(found.view(_item, 3))
        return column


def array(datum: Datum) -> Any:
    """A tracer of a datum that is an array of numbers."""
    return as_array(datum.real) if datum.is_fixed else datum.tracer()


def _mask(column: Column) -> Any:
    absent = column.absent()
    return as_array(np.zeros(column.shape, bool)) if absent is None else absent


def _joined(arrays: Sequence[Any]) -> Any:
    flat = [x.reshape(-1) for x in arrays]
    return flat[0] if len(flat) == 1 else np.concatenate(flat)


def _item(items: Any, key: Any) -> Any:
    return items[key]


def _summary(found: _Found) -> Any:
    return found[:3]


def _imaginary_part(number: Any) -> int:
    return int(np.nan_to_num(number.imag)) if isinstance(number, complex) else 0


def _as_number(number: complex, cls: type) -> Any:
    return cls(number.real) if issubclass(cls, np.generic | int | float) else cls()


def _as_complex(codes: Any, is_numeric: bool) -> Any:
    if codes.dtype != object:
        return np.asarray(codes, complex)
    wanted = (complex, float, int, np.number, np.bool_) if is_numeric else complex
    numbers = [x if isinstance(x, wanted) else np.nan for x in codes.flat]
    return np.array(numbers, complex).reshape(codes.shape)


def _as_numbers(codes: Any, dtype: Any) -> Any:
    numbers = _as_complex(codes, True).real
    if isinstance(dtype, np.dtype):
        return numbers.astype(dtype)
    return kinds.pandas().array(numbers, dtype)


def _find(codes: Any, starts: tuple[int, ...], is_numeric: bool) -> _Found:
    numbers = _as_complex(codes, is_numeric)
    counted = np.nan_to_num(numbers.imag).astype(np.int64)
    owners = np.searchsorted(starts, counted, "right") - 1
    used = np.flatnonzero(np.bincount(owners.ravel() + 1, minlength=1)[1:])
    sizes, shifts = np.diff(starts)[used], np.zeros(len(starts), np.int64)
    shifts[used] = np.cumsum(sizes) - sizes - np.take(starts, used)
    positions = np.where(owners < 0, -1, counted + shifts[owners])
    is_whole = len(used) == 1 and np.array_equal(positions.ravel(), np.arange(sizes[0]))
    has_rest = bool((owners < 0).any())
    rest = np.array(numbers.real) if has_rest else None
    return _Found(tuple(used.tolist()), is_whole, has_rest, positions, rest)


def _objects(items: list[Any]) -> Any:
    return np.fromiter(items, object, len(items))
