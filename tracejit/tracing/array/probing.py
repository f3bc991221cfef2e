"""Asks a library how its results lie in memory, and which operands it overwrites with them.

Both decide where a later write lands, and both depend on the options, on the operands' strides and
on the library's release. So once the composite has given the values, the real function runs on
small sample arrays that are laid out like the operands, and the tracers take on what it gave:

    scipy.linalg.cholesky(a)                      # Fortran order, so its ravel() is a copy
    scipy.linalg.cho_solve(c, b, overwrite_b=1)   # b itself, if b is in Fortran order

If the samples do not suit the function, the layout is unknown: see `layout.UnknownStride`.
"""

import functools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tracejit.ir import Shape, dense_strides
from tracejit.ops.primitive import Array
from tracejit.tracing.array.layout import (
    UnknownStride,
    explicit,
    is_contiguous,
    layout_of,
    stride_order,
    unknown_stride,
)
from tracejit.tracing.array.masks import MaskedTracer
from tracejit.tracing.array.registry import RULES, Rule
from tracejit.tracing.array.tracer import ArrayTracer, Tracer
from tracejit.tracing.core.refusal import attempt
from tracejit.tracing.core.state import Dependence, current_trace

_LARGE = 1024  # elements of an operand or a result, beyond which the samples are shrunk
_SHORT = 4  # the longest length that shrinking keeps
_OPTIONS = (type(None), type(...), bool, int, float, complex, str, np.generic, np.dtype, type)
_CHOOSE_BY_SIZE = {"convolve", "correlate", "nanmedian"}  # their method, so are not shrunk
_PROBED: set[Rule] = set()


class _Operand(NamedTuple):
    number: int
    shape: Shape
    strides: tuple[float, ...]
    dtype: np.dtype[Any]
    writable: bool


class _Option(NamedTuple):
    kind: type  # keeps 1, 1.0 and True apart in the cache
    value: Any


class _Items(NamedTuple):
    kind: type
    items: tuple[Any, ...]


class _Result(NamedTuple):
    """`home` is the number of an operand that it is, or is a corner of, perhaps `transposed`."""

    shape: Shape
    strides: tuple[float, ...]
    dtype: np.dtype[Any]
    is_view: bool
    home: int | None = None
    transposed: bool = False


class _OpaqueArgumentError(Exception):
    """A function or an object, for which there is no sample."""


def probe_layouts(*functions: Any) -> None:
    """Make the rule of each function give its results the library's own layout."""
    for function in functions:
        if RULES[function] not in _PROBED:
            RULES[function] = _probed(function, RULES[function])
            _PROBED.add(RULES[function])


def with_own_layout(composite: Rule) -> Rule:
    """Exempt a rule from probing, as one must be if its function does not check its arguments."""
    _PROBED.add(composite)
    return composite


def _probed(function: Any, composite: Rule) -> Rule:
    @functools.wraps(composite)
    def probed(*args: Any, **options: Any) -> Any:
        return laid_out_as(function, composite(*args, **options), args, options)

    return probed


def laid_out_as(function: Any, result: Any, args: Any, options: dict[str, Any]) -> Any:
    """`result`, with the layout and the aliasing of `function(*args, **options)`."""
    parts = list(_leaves(result))
    if not any(type(x) is ArrayTracer and x.ndim for x in parts):
        return result
    operands: list[Any] = []
    try:
        call = _describe((tuple(args), tuple(options.items())), operands)
    except _OpaqueArgumentError:
        return result
    sizes = [x.size for x in (*parts, *operands) if type(x) in (ArrayTracer, np.ndarray)]
    sizes += [x.dense.size for x in operands if type(x) is MaskedTracer]
    shrinks = max(sizes) > _LARGE and function.__name__ not in _CHOOSE_BY_SIZE
    found = _probe(function, call, shrinks)
    if found is None or len(found) != len(parts):
        found = (None,) * len(parts)
    strides = (x.layout for x in operands if isinstance(x, ArrayTracer))
    unknown = next(filter(None, map(unknown_stride, strides)), None)
    placed = [_placed(x, real, operands, unknown) for x, real in zip(parts, found, strict=True)]
    return _rebuilt(result, iter(placed))


def _placed(
    x: Any, real: _Result | None, operands: list[Any], unknown: UnknownStride | None
) -> Any:
    if type(x) is not ArrayTracer or not x.ndim or not x.size or unknown_stride(x.layout):
        return x
    shares = any(isinstance(y, ArrayTracer) and y.cell is x.cell for y in operands)
    if shares and (real is None or real.is_view):
        return x
    if real is None or len(real.shape) != x.ndim or 0 in real.shape or unknown:
        if unknown and real and real.home is not None:
            unknown.observe()  # it may overwrite an operand
        return ArrayTracer(x.value, (unknown or UnknownStride(),) * x.ndim)
    home: Any = None if real.home is None else operands[real.home]
    if isinstance(home, ArrayTracer) and home.writable:
        home = home.T if real.transposed else home
        home = home if home.shape == x.shape else home[tuple(map(slice, x.shape))]
        if home.value is not x.value:
            home.write(x.value)
        return home
    strides = real.strides if real.shape == x.shape else rescaled(real.shape, real.strides, x.shape)
    if real.dtype != x.dtype:  # the samples' eigenvalues are real, and so every other number
        strides = dense_strides(x.shape, stride_order(strides))
    return ArrayTracer(x.value, None if is_contiguous(x.shape, strides) else strides)


def _leaves(result: Any) -> Iterator[Any]:
    if type(result) is list or issubclass(type(result), tuple):
        for item in result:
            yield from _leaves(item)
    else:
        yield result


def _rebuilt(result: Any, leaves: Iterator[Any]) -> Any:
    if type(result) is list or issubclass(type(result), tuple):
        items = [_rebuilt(item, leaves) for item in result]
        return getattr(result, "_make", type(result))(items)
    return next(leaves)


def _describe(x: Any, operands: list[Any]) -> Any:
    """A hashable description of an argument. Its arrays are appended to `operands`."""
    if isinstance(x, np.ndarray):
        if isinstance(x, ArrayTracer):
            shape = x.dense.shape if type(x) is MaskedTracer else x.shape  # with no guard
            strides, writable = None if unknown_stride(x.layout) else x.layout, x.writable
        else:
            shape, strides, writable = x.shape, layout_of(x), x.flags.writeable
        operands.append(x)
        return _Operand(len(operands) - 1, shape, explicit(shape, strides), x.dtype, writable)
    if isinstance(x, Tracer):
        x = _sample_number(x)
    if isinstance(x, float) and math.isfinite(x) and not x.is_integer():
        x = type(x)(math.copysign(0.5, x))  # so that a loop over constants probes once
    if isinstance(x, _OPTIONS):
        return _Option(type(x), x)
    if isinstance(x, list | tuple | range):
        kind = list if isinstance(x, list) else tuple
        return _Items(kind, tuple([_describe(item, operands) for item in x]))
    raise _OpaqueArgumentError


def _sample_number(x: Tracer) -> Any:
    """An axis or a flag keeps its value, which the composite has guarded. Data needs none."""
    trace, sample = current_trace(), np.array(0.5 if x.dtype.kind in "fc" else 2, x.dtype)
    is_cheap = x.value.node is None or trace.dependence(x.value) is Dependence.CONSTANT
    if x.dtype.kind in "biu" and is_cheap:
        return x._from_concrete(attempt(lambda: np.asarray(trace.peek(x.value)), lambda _: sample))
    return x._from_concrete(sample)


@functools.lru_cache(maxsize=1024)
def _probe(function: Any, call: _Items, shrinks: bool) -> tuple[_Result | None, ...] | None:
    """Each leaf of the real result, for the first samples that the function accepts."""
    for lengths in [_short_lengths(call), {}] if shrinks else [{}]:
        for fill in _FILLS:
            samples: list[Array] = []
            args, options = _sample(call, lengths, fill, samples)
            try:
                with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                    result = function(*args, **dict(options))
            except Exception:
                continue
            return tuple([_observe(x, samples) for x in _leaves(result)])
    return None


def _short_lengths(call: _Items) -> dict[int, int]:
    """A small number for each long length and large whole-number option, in the same order."""
    pending: list[Any] = [call]
    numbers = set[int]()
    while pending:
        item = pending.pop()
        if isinstance(item, _Items):
            pending += item.items
        elif isinstance(item, _Operand):
            numbers.update(item.shape)
        elif item.kind is int:
            numbers.add(item.value)
    long = sorted(n for n in numbers if n > _SHORT)
    return {n: k for k, n in enumerate(long, _SHORT + 1)}


def _sample(
    item: Any, lengths: dict[int, int], fill: Callable[[Shape], Any], samples: list[Array]
) -> Any:
    if isinstance(item, _Items):
        return item.kind(_sample(part, lengths, fill, samples) for part in item.items)
    if isinstance(item, _Option):
        return lengths.get(item.value, item.value) if item.kind is int else item.value
    shape = tuple(lengths.get(n, n) for n in item.shape)
    steps = [int(step) * item.dtype.itemsize for step in rescaled(item.shape, item.strides, shape)]
    array = strided_zeros(shape, item.dtype, steps)
    if item.dtype.kind in "fc":
        array[...] = fill(shape)
    elif shape[-1:] > (1,):  # these may be pivots, which LAPACK does not check: keep them in range
        array[...] = np.greater_equal(fill(shape), 1)
    array.flags.writeable = item.writable
    samples.append(array)
    return array


def strided_zeros(shape: Shape, dtype: np.dtype[Any], steps: list[int]) -> Array:
    """`steps` are in bytes."""
    spans = [step * max(n - 1, 0) for step, n in zip(steps, shape, strict=True)]
    memory = np.zeros(sum(map(abs, spans)) + dtype.itemsize, np.uint8)
    return np.ndarray(shape, dtype, memory, -sum(min(span, 0) for span in spans), steps)


def _increasing(shape: Shape) -> Array:
    size = math.prod(shape)
    return np.arange(1, size + 1).reshape(shape) / (size + 1)


def _definite(shape: Shape) -> Array:
    """Matrices of full rank with no zero, which are positive definite if they are square."""
    if len(shape) < 2:
        return _increasing(shape)
    rows, columns = np.indices(shape[-2:])
    return np.where(rows == columns, 1, 0.5 / (1 + rows + columns))


_FILLS: list[Callable[[Shape], Any]] = [
    _definite,
    _increasing,
    np.ones,
    np.zeros,
    lambda shape: 1 / max((*shape[:1], 1)),  # probabilities
    lambda shape: 100,
]


def _observe(x: Any, samples: list[Array]) -> _Result | None:
    if not isinstance(x, np.ndarray):
        return None
    is_view = any(np.may_share_memory(sample, x) for sample in samples)
    found = _Result(x.shape, explicit(x.shape, layout_of(x)), x.dtype, is_view)
    for number, sample in enumerate(samples if is_view else ()):
        for view in (sample, sample.T) if sample.ndim == x.ndim else ():
            corner: Any = (*map(slice, x.shape), ...)
            if _memory(view[corner]) == _memory(x):
                return found._replace(home=number, transposed=view is not sample)
    return found


def _memory(x: Array) -> tuple[Any, ...]:
    return x.ctypes.data, x.dtype, x.shape, x.squeeze().strides


def rescaled(old_shape: Shape, old_strides: tuple[float, ...], shape: Shape) -> tuple[float, ...]:
    """Strides for `shape` with the order, the directions and the gaps of the old ones."""
    strides, old_reach, reach = [0.0] * len(shape), 1.0, 1.0
    for axis in reversed(stride_order(old_strides)):
        step = old_strides[axis]
        if shape[axis] < 2:
            strides[axis] = reach
        elif step:
            strides[axis] = math.copysign(reach * (1 if abs(step) == old_reach else 2), step)
            old_reach, reach = abs(step) * old_shape[axis], abs(strides[axis]) * shape[axis]
    return tuple(strides)
