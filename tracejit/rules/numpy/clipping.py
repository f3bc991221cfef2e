"""`clip`, whose bounds may be absent, or Python ints beyond the array's dtype."""

from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ops.primitive import INDEX
from tracejit.ops.reductions import identity
from tracejit.tracing.array import (
    ArrayTracer,
    NumberTracer,
    call,
    deliver,
    promote,
    result_type,
    rule,
    to_value,
)
from tracejit.tracing.array.coercion import operand
from tracejit.tracing.array.masks import keeps_masks
from tracejit.tracing.array.registry import ABSENT
from tracejit.tracing.array.ufuncs import elementwise_result


@rule(np.clip)
def clip(
    a: Any,
    a_min: Any = ABSENT,
    a_max: Any = ABSENT,
    out: Any = None,
    *,
    min: Any = ABSENT,
    max: Any = ABSENT,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if (a_min is ABSENT) != (a_max is ABSENT):
        raise TypeError("clip() needs both of 'a_min' and 'a_max', or neither")
    if a_min is not ABSENT and (min is not ABSENT or max is not ABSENT):
        raise ValueError("Passing `min` or `max` with `a_min` and `a_max` is forbidden.")
    bounds = (min, max) if a_min is ABSENT else (a_min, a_max)
    low, high = (None if bound is ABSENT else bound for bound in bounds)
    return _clip_method(a, low, high, out, dtype=dtype, casting=casting)


@rule(np.ndarray.clip)
def _clip_method(
    a: Any,
    min: Any = None,
    max: Any = None,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    a = a if isinstance(a, ArrayTracer) else call(np.asarray, a)
    return deliver(_clipped(a if dtype is None else a.astype(dtype), min, max), out, casting)


@keeps_masks
def _clipped(a: Any, low: Any, high: Any) -> Any:
    bounds = [
        None if bound is None else _within_dtype(operand(bound), a.dtype, end)
        for bound, end in ((low, "maximum"), (high, "minimum"))
    ]
    given = [bound for bound in bounds if bound is not None]
    dtype = result_type(a, *given)
    if dtype.kind == "c":
        a = a.astype(dtype) if low is None else call(np.maximum, a.astype(dtype), low)
        return a if high is None else call(np.minimum, a, high)
    filled = [
        identity(end, dtype) if bound is None else bound
        for bound, end in zip(bounds, ("maximum", "minimum"), strict=True)
    ]
    return elementwise_result(ops.apply("clip", *promote(a, *filled)), [a, *given])


def _within_dtype(bound: Any, dtype: np.dtype[Any], combine: str) -> Any:
    """A Python int beyond the end of an integer dtype bounds nothing, and is no error."""
    if dtype.kind not in "iu" or bound.__class__ is not int:
        return bound
    unbounded = int(identity(combine, dtype))
    if type(bound) is int:
        is_beyond = bound <= unbounded if combine == "maximum" else bound >= unbounded
        return None if is_beyond else bound
    limit = min(unbounded, np.iinfo(INDEX).max)
    return NumberTracer(ops.apply(combine, to_value(bound), limit))
