"""Operators and ufuncs on unions: one formula for the value, one for the tag, and no guard."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.tracing.array.protocol import POWER_OPERATOR, Tracer
from tracejit.tracing.array.registry import call, rule
from tracejit.tracing.array.tracer import NumberTracer, ScalarTracer
from tracejit.tracing.array.unions import (
    COMPLEX,
    FLOAT,
    INT,
    NUMPY,
    UNION_OPERATOR,
    UnionTracer,
    bound_of,
    narrowest,
    resolved,
    tags_of,
    widened,
    widest,
)
from tracejit.tracing.core.contents import INT_TOO_LARGE
from tracejit.tracing.core.state import current_trace

COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_LOGIC = {np.bitwise_and, np.bitwise_or, np.bitwise_xor}
_DIVISIONS = {np.divide, np.floor_divide, np.remainder}
_ON_COMPLEX = {np.add, np.subtract, np.multiply, np.divide, np.negative, np.positive, np.power}
_ON_COMPLEX |= {np.equal, np.not_equal}
# These give the same number for an int as for the equal float.
_SAME_VALUE = _ON_COMPLEX | _DIVISIONS | {np.absolute, np.maximum, np.minimum, np.square}
HAS_FORMULA = _SAME_VALUE | COMPARISONS | _LOGIC


@rule(UNION_OPERATOR)
def _operator(ufunc: np.ufunc, *operands: Any) -> Any:
    if (result := operate(ufunc, operands, by_numpy=False)) is not None:
        return result
    left, right = operands[0], operands[-1]
    if type(left) is complex and right.tags <= {INT, FLOAT, FLOAT | NUMPY}:  # Python's job in all
        return NumberTracer(right.wide)._operate(ufunc, left, NumberTracer(right.wide))
    exact = list(map(resolved, operands))
    return next(x for x in exact if isinstance(x, Tracer))._operate(ufunc, *exact)


def _require_exact(union: UnionTracer, estimate: Value) -> None:
    """Guard that an int is not rounded by the float that holds it, and that none wraps around."""
    limit = 2.0**63 - 4096 if union.wide.dtype.kind == "i" else 2.0**53
    if union.bound >= limit and narrowest(union.tags) & FLOAT == INT:
        is_float = _has(union.tag, NUMPY if union.wide.dtype.kind == "i" else FLOAT & ~INT)
        _require(is_float, ops.apply("less", ops.apply("absolute", estimate), limit))


def require_exact_float(value: Value) -> None:
    """Guard that `value` equals the int that it was converted from."""
    _require(ops.constant(False), ops.apply("less", ops.apply("absolute", value), 2.0**53))


def operate(ufunc: np.ufunc, operands: Sequence[Any], by_numpy: bool) -> Any:
    """The result of an operator or a ufunc on numbers. None if it takes their exact types."""
    each = list(map(tags_of, operands))
    added = _added_tag(ufunc, operands, each, by_numpy)
    is_left_to_python = not by_numpy and COMPLEX in each[0] and FLOAT | NUMPY in each[-1]
    if added is None or is_left_to_python:
        return None
    current_trace().locate()
    added |= NUMPY * by_numpy
    kept = NUMPY if ufunc in COMPARISONS else COMPLEX | NUMPY
    tags = frozenset(widest(frozenset(some)) & kept | added for some in itertools.product(*each))
    numbers = [_strong(x) for x in operands]
    value = call(POWER_OPERATOR if ufunc is np.power else ufunc, *numbers).value
    if len(tags) == 1 and min(tags) & NUMPY:
        return ScalarTracer(value)
    tag = joint_tag(operands, added, kept)
    result = UnionTracer(value, tag, tags, _bound(ufunc, operands))
    if ufunc not in COMPARISONS | _LOGIC:
        _keep_pythons_rules(result, ufunc, operands, numbers)
    return result if len(tags) > 1 else result.widened()


def _added_tag(
    ufunc: np.ufunc, operands: Sequence[Any], each: list[frozenset[int]], by_numpy: bool
) -> int | None:
    """What the result's tag has beyond its operands'. None if no one formula serves all types."""
    if not all(each) or any(type(x) is int and abs(x) > 2**53 for x in operands):
        return None
    low, high = (widest(frozenset(map(end, each))) & COMPLEX for end in (narrowest, widest))
    if high == COMPLEX and ufunc not in _ON_COMPLEX:
        return None
    if ufunc in COMPARISONS:
        return 0
    if ufunc in _LOGIC:
        return 0 if high <= INT else None
    if ufunc not in _SAME_VALUE or not low:  # Python adds bools as ints, and NumPy does not
        return None
    last = operands[-1]
    if ufunc is np.power and type(last) is int and last < 0 and INT | NUMPY not in each[0]:
        return None if high == COMPLEX or by_numpy else FLOAT
    is_whole_power = (type(last) is int and last >= 0) or (high < COMPLEX and bound_of(last) == 0)
    if ufunc is np.power and (low == INT or high == COMPLEX) and not is_whole_power:
        return None  # the type of the result depends on the signs
    return FLOAT if ufunc is np.divide else 0


def _strong(x: Any) -> Any:
    """`x` as a NumPy scalar, unless it is a constant."""
    return ScalarTracer(widened(x).value) if isinstance(x, Tracer) else x


def joint_tag(operands: Sequence[Any], added: int, kept: int = COMPLEX | NUMPY) -> Value:
    """The operands' tags, as far as they are `kept`, or-ed together and with `added`."""
    unions = [x for x in operands if type(x) is UnionTracer]
    for x in operands:
        added |= 0 if type(x) is UnionTracer else min(tags_of(x)) & kept
    tag = functools.reduce(lambda a, b: ops.apply("bitwise_or", a, b), (x.tag for x in unions))
    if kept == NUMPY:
        tag = ops.apply("bitwise_and", tag, kept)
    if added & ~(narrowest(unions[0].tags) & kept):
        tag = ops.apply("bitwise_or", tag, added)
    return tag


def _bound(ufunc: np.ufunc, operands: Sequence[Any]) -> float:
    bounds = list(map(bound_of, operands))
    if ufunc in COMPARISONS:
        return 1
    if ufunc is np.power:
        is_small = type(operands[1]) is int and 0 <= operands[1] <= 8 and bounds[0] < 1e30
        return bounds[0] ** operands[1] if is_small else math.inf
    if ufunc is np.divide or math.inf in bounds:
        return math.inf
    if ufunc in (np.multiply, np.square):
        return bounds[0] * bounds[-1]
    return math.inf if ufunc is np.floor_divide else sum(bounds)


def _keep_pythons_rules(
    result: UnionTracer, ufunc: np.ufunc, operands: Sequence[Any], numbers: Sequence[Any]
) -> None:
    """Where the operands are Python's numbers or ints, they raise and round unlike `wide`."""
    may_be_python = not narrowest(result.tags) & NUMPY
    divisor = numbers[-1]
    if may_be_python and ufunc in _DIVISIONS and (isinstance(divisor, Tracer) or divisor == 0):
        is_defined = call(np.not_equal, divisor, 0).value
        is_defined = ops.apply("bitwise_or", is_defined, _has(result.tag, NUMPY))
        ops.check(is_defined, ZeroDivisionError, "division by zero")
    if may_be_python and ufunc is np.power and result.bound == math.inf:
        is_usual = call(np.isfinite, ScalarTracer(result.wide)) | ~call(np.isfinite, numbers[0])
        _require(_has(result.tag, NUMPY), is_usual.value)
    if narrowest(result.tags) & FLOAT != INT:
        return
    if result.wide.dtype.kind == "i":
        floats = [call(np.multiply, x, 1.0) for x in numbers]
        _require_exact(result, call(ufunc, *floats).value)
        return
    _require_exact(result, result.wide)
    keeps_sign = any(type(x) is int and x > 0 for x in operands[ufunc is not np.multiply :])
    if ufunc in (np.negative, np.multiply, np.floor_divide, np.remainder) and not keeps_sign:
        is_float = _has(result.tag, FLOAT & ~INT)  # an int has no -0.0
        zero = ops.apply("where", is_float, ops.constant(-0.0), ops.constant(0.0))
        result.wide = ops.apply("add", result.wide, ops.convert(zero, result.wide.dtype))


def _has(tag: Value, bits: int) -> Value:
    return ops.apply("not_equal", ops.apply("bitwise_and", tag, bits), 0)


def _require(either: Value, other: Value) -> None:
    """A call for which neither holds is traced again, eagerly, and so with guards for merges."""
    trace, holds = current_trace(), ops.apply("bitwise_or", either, other)
    if trace.hints.eager:
        ops.check(holds, OverflowError, INT_TOO_LARGE)
    else:
        trace.assume(holds)
