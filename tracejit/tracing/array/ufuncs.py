"""A call to any ufunc: promotion, `out`, `where`, `dtype`, memory order and masked operands.

NumPy itself picks the loop. What is left for each ufunc is to compute on values of that loop's
dtypes, which `ufunc_rule` takes as a function.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.elementwise import Map
from tracejit.ops.prefixes import Lengths, prefix
from tracejit.ops.primitive import BOOL, INDEX
from tracejit.ops.shapes import broadcast_shapes
from tracejit.tracing.array import unions
from tracejit.tracing.array.coercion import destination, operand, supported, to_value
from tracejit.tracing.array.lengths import Padded, spread, stretched_to
from tracejit.tracing.array.masks import (
    MaskedTracer,
    align_selections,
    dense_of,
    lengths_of,
    restricted,
)
from tracejit.tracing.array.orders import strides_for
from tracejit.tracing.array.protocol import PYTHON_NUMBERS
from tracejit.tracing.array.registry import rule
from tracejit.tracing.array.tracer import PYTHON_TYPES, ArrayTracer, NumberTracer, ScalarTracer
from tracejit.tracing.array.union_arithmetic import COMPARISONS, operate
from tracejit.tracing.array.unions import UnionTracer

Compute = Callable[..., Any]
LoopDtypes = tuple[np.dtype[Any], ...]

_TYPED = frozenset({ArrayTracer, ScalarTracer})
_PLAIN = _TYPED | {NumberTracer, np.float64, *PYTHON_NUMBERS}


def ufunc_rule(ufunc: np.ufunc, compute: Compute | None = None) -> None:
    """Register a ufunc. `compute` maps values to a value, or a tuple of them, in the loop's dtypes.

    By default it is the scalar function of the same name.
    """
    rule(ufunc)(functools.partial(_trace_ufunc, ufunc, compute or Map(ufunc.__name__)))


def elementwise_result(value: Value, operands: Sequence[Any], order: Any = "K") -> Any:
    if not value.shape:
        return ScalarTracer(value)
    return ArrayTracer(value, strides_for(order, value.shape, operands) if value.ndim > 1 else None)


def condition(where: Any) -> Value:
    """The value of a `where` argument."""
    value = to_value(where, None if hasattr(where, "dtype") else BOOL)
    if value.dtype != BOOL:
        raise TypeError(f"Cannot cast array data from {value.dtype!r} to dtype('bool')")
    return value


def _trace_ufunc(ufunc: np.ufunc, compute: Compute, *args: Any, **options: Any) -> Any:
    """Long loops spend their time here, so a call with nothing special in it takes a short way."""
    is_plain = ufunc.nout == 1 and len(args) == ufunc.nin and _PLAIN.issuperset(map(type, args))
    if options or not is_plain:
        if UnionTracer in map(type, args):
            is_bare = not options and len(args) == ufunc.nin
            if is_bare and (result := operate(ufunc, args, by_numpy=True)) is not None:
                return result
            args = (*_without_unions(ufunc, args[: ufunc.nin]), *args[ufunc.nin :])
        return _trace_with_options(ufunc, compute, args, **options)
    return elementwise_result(_compute(ufunc, compute, args, (None,)), args)


def _without_unions(ufunc: np.ufunc, args: Sequence[Any]) -> list[Any]:
    """The types of unions are guarded only if they decide which loop NumPy takes."""
    operands = list(map(operand, args))
    low, high = (
        _find_loop(ufunc, None, "same_kind", *map(_weak_or_dtype, end), *[None] * ufunc.nout)
        for end in unions.extremes(operands)
    )
    is_wide = all(dtype.type in unions.TAGS for dtype in low + high)
    is_alike = low == high or (is_wide and (ufunc in COMPARISONS or unions.shares_dtype()))
    return list(map(unions.widened if is_alike else unions.settled, operands))


def _trace_with_options(
    ufunc: np.ufunc,
    compute: Compute,
    args: Sequence[Any],
    *,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: Any = "K",
    subok: bool = True,
    signature: Any = None,
) -> Any:
    if not ufunc.nin <= len(args) <= ufunc.nargs or (out is not None and len(args) > ufunc.nin):
        raise TypeError(f"{ufunc.__name__}() takes {ufunc.nin} inputs and {ufunc.nout} outputs")
    operands = [operand(x) for x in args[: ufunc.nin]]
    given = args[ufunc.nin :] or (out if isinstance(out, tuple) else [out])
    outs = [None if x is None or x is ... else destination(x) for x in given]
    outs += [None] * (ufunc.nout - len(outs))
    if dtype is not None:
        signature = (None,) * ufunc.nin + (supported(dtype),) * ufunc.nout
    kept = None if where is True else condition(where)

    # An integer power checks its exponents, and must not see those that a mask leaves out.
    checks = ufunc is np.power and _has_integer_exponents(operands)
    if checks and kept is not None:
        operands[1] = ArrayTracer(ops.apply("where", kept, operands[1].value, 0))
    lazy = kept is None and (not checks or bool(lengths_of(operands[1])))
    are_prefixes = all(type(x) is not MaskedTracer or lengths_of(x) for x in (*operands, *outs))
    masked, targets, lengths = None, outs, dict[int, Value]()
    if lazy and are_prefixes and (masked := align_selections(operands)):
        operands, lengths = masked.operands, dict(masked.kept)
        compute = functools.partial(_on_padded, compute, lengths)
    elif lazy and not (checks or are_prefixes or ArrayTracer in map(type, outs)):
        masked = align_selections([*operands, *outs])
        if masked:
            operands, targets = masked.operands[: ufunc.nin], masked.operands[ufunc.nin :]

    out_dtypes = tuple(None if x is None else x.dtype for x in outs)
    computed = _compute(ufunc, compute, operands, out_dtypes, signature, casting)
    results = []
    values = [computed] if type(computed) is Value else computed
    for value, target, result in zip(values, targets, outs, strict=True):
        if target is not None:
            _store(Padded(value, lengths), target, kept)
        elif masked:
            result = restricted(elementwise_result(value, operands, order), masked.kept)
        else:
            value = value if kept is None else ops.apply("where", kept, value, 0)
            result = (
                ArrayTracer(value) if out is ... else elementwise_result(value, operands, order)
            )
        results.append(result)
    return results[0] if ufunc.nout == 1 else tuple(results)


def _has_integer_exponents(operands: Sequence[Any]) -> bool:
    integers = all(np.dtype(_weak_or_dtype(x)).kind in "biu" for x in operands)
    return integers and isinstance(operands[1], ArrayTracer)


def _on_padded(compute: Compute, lengths: Lengths, *values: Value) -> Any:
    shape = broadcast_shapes(*[value.shape for value in values])
    return compute(*[spread(value, shape, lengths) for value in values])


def _store(new: Padded, out: ArrayTracer, kept: Value | None) -> None:
    if not out.writable:
        raise ValueError("output array is read-only")
    value, lengths = new.value, lengths_of(out) if kept is None else {}
    if new.lengths or lengths:
        out = dense_of(out)
        value = stretched_to(new, out.shape, lengths)
    value = ops.convert(value, out.dtype)
    if kept is not None:
        value = ops.apply("where", kept, value, out.value)
    if value.shape != out.shape and np.broadcast_shapes(value.shape, out.shape) != out.shape:
        raise ValueError(
            f"non-broadcastable output operand with shape {out.shape} "
            f"doesn't match the broadcast shape {np.broadcast_shapes(value.shape, out.shape)}"
        )
    out.write(prefix(ops.broadcast(value, out.shape), lengths))


def _compute(
    ufunc: np.ufunc,
    compute: Compute,
    operands: Sequence[Any],
    outs: tuple[Any, ...],
    signature: Any = None,
    casting: str = "same_kind",
) -> Any:
    kinds = [x.dtype if type(x) in _TYPED else _weak_or_dtype(x) for x in operands]
    loop = _find_loop(ufunc, signature, casting, *kinds, *outs)
    if ufunc in COMPARISONS and loop[0].kind in "iu" and any(kind is int for kind in kinds):
        operands = [_comparable(x, loop[0]) for x in operands]
        loop = _find_loop(ufunc, signature, casting, *map(_weak_or_dtype, operands), *outs)
    return compute(*map(to_value, operands, loop))


def _weak_or_dtype(x: Any) -> Any:
    """A dtype, or the type of a Python number, which is how `resolve_dtypes` takes weak ones."""
    kind = type(x)
    if kind is NumberTracer:
        kind = PYTHON_TYPES[x.dtype.kind]
    if kind is float or kind is int or kind is complex:
        return kind
    return BOOL if kind is bool else x.dtype


def _comparable(x: Any, dtype: np.dtype[Any]) -> Any:
    """A Python int may be compared with an array whose dtype cannot hold it."""
    if type(x) is NumberTracer:
        return ScalarTracer(x.value)
    if type(x) is not int or np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:
        return x
    return np.float64(math.inf if x > 0 else -math.inf)


# Typed, because the dtype float64 is equal to the type float.
@functools.lru_cache(maxsize=None, typed=True)
def _find_loop(ufunc: np.ufunc, signature: Any, casting: Any, *kinds: Any) -> LoopDtypes:
    if ufunc in COMPARISONS and kinds[0] is int and kinds[1] is int:
        kinds = (INDEX, INDEX, *kinds[2:])
    fixed = {} if signature is None else {"signature": signature}
    return tuple(map(supported, ufunc.resolve_dtypes(kinds, casting=casting, **fixed)))
