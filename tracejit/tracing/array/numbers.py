"""Python numbers that are known only at run time: their operators, and conversions to them.

They keep Python's errors. An int is held in 64 bits, and raises OverflowError rather than wrap.
"""

import operator
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.linalg.lengths import multiply, with_curvature
from tracejit.ops.primitive import BOOL, INDEX
from tracejit.ops.shapes import uniform_value
from tracejit.tracing.array.coercion import check_not_nan, require, result_type, to_value
from tracejit.tracing.array.masks import MaskedTracer
from tracejit.tracing.array.protocol import POWER_OPERATOR, PYTHON_OPERATOR
from tracejit.tracing.array.registry import call, rule
from tracejit.tracing.array.tracer import (
    PYTHON_TYPES,
    ArrayTracer,
    NumberTracer,
    ScalarTracer,
    Tracer,
)
from tracejit.tracing.array.unions import UnionTracer, settled, widened
from tracejit.tracing.array.wide_integers import unrounded
from tracejit.tracing.core.contents import INT_TOO_LARGE
from tracejit.tracing.core.state import Dependence, current_trace

FLOAT, COMPLEX = np.dtype(np.float64), np.dtype(np.complex128)

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_WIDEST = {"b": BOOL, "i": INDEX, "u": INDEX, "f": FLOAT, "c": COMPLEX}
_KINDS = {python_type: kind for kind, python_type in PYTHON_TYPES.items()}
_INFINITE = "cannot convert float infinity to integer"
_DIVISIONS = {"divide", "floor_divide", "remainder"}
_MAY_OVERFLOW = {"add", "subtract", "multiply", "negative", "absolute", "floor_divide"}
_ON_BOOLS = {"bitwise_and", "bitwise_or", "bitwise_xor"}
_ON_INTEGERS = _ON_BOOLS | {"invert", "left_shift", "right_shift"}
_INEQUALITIES = {"less", "less_equal", "greater", "greater_equal"}
_COMPARISONS = _INEQUALITIES | {"equal", "not_equal"}
_ORDERS = _INEQUALITIES | {"floor_divide", "remainder"}


def to_number(x: Tracer, kind: type) -> Any:
    """`float(x)`, and the same for int, bool and complex, as a run-time value with no guard."""
    trace = current_trace()
    trace.locate()
    is_real = type(x) is not UnionTracer or x.wide.dtype.kind != "c" or kind in (bool, complex)
    x = widened(x) if is_real else settled(x)
    if x.ndim or (x.dtype.kind == "c" and kind in (int, float)):
        kind(x.example())  # raises or warns as it would on the real thing
    value = ops.reshape(x.value, ())
    if kind in (int, bool) and trace.dependence(value) is Dependence.CONSTANT:
        return kind(trace.peek(value)[()])
    if kind is int and value.dtype.kind in "fc":
        value = ops.convert(value, FLOAT)
        check_not_nan(value)
        ops.check(ops.apply("isfinite", value), OverflowError, _INFINITE)
        _require_64_bits(value)
    elif kind is int and value.dtype == np.uint64:
        ops.check(ops.apply("less", value, 2**63), OverflowError, INT_TOO_LARGE)
    return NumberTracer(ops.convert(value, _WIDEST[_KINDS[kind]]))


def to_item(x: Tracer) -> Any:
    """The Python number of the same kind."""
    kind = PYTHON_TYPES[_WIDEST[x.dtype.kind].kind]
    return to_number(ScalarTracer(ops.reshape(x.value, ())), kind)


def length(x: Any) -> Any:
    """`len(x)`, which for a boolean selection stays a run-time value."""
    return x.lengths[0] if type(x) is MaskedTracer else len(x)


def require_no_overflow(result: Value, operands: list[Value], message: str) -> None:
    """Python raises where finite floats give an infinite one."""
    ok = ops.apply("invert", ops.apply("isinf", result))
    for x in operands:
        if (known := uniform_value(x)) is None or np.isinf(known):
            ok = ops.apply("bitwise_or", ok, ops.apply("isinf", x))
    ops.check(ok, OverflowError, message)


def real_power(x: Value, y: Value) -> Value:
    """C's `pow`. At -0.0 and -inf it differs from the square root that arrays take for `** 0.5`."""
    if x.dtype.kind == "f" and uniform_value(y) in (0.5, None):
        base = ops.apply("where", ops.apply("equal", x, -np.inf), np.inf, ops.apply("add", x, 0.0))
        x = base if uniform_value(y) else ops.apply("where", ops.apply("equal", y, 0.5), base, x)
    return ops.apply("power", x, y)


@rule(POWER_OPERATOR)
def _power_operator(x: Any, y: Any) -> Any:
    """`np.power`, but for the short cuts that arrays take and scalars do not."""
    if type(y) in (float, np.float64) and y == 0.5 and not isinstance(x, np.ndarray):
        dtype = result_type(x, y)
        return ScalarTracer(real_power(to_value(x, dtype), to_value(y, dtype)))
    if type(y) is float and y == 0.5 and x.dtype.kind in "fc":
        return call(np.sqrt, x)
    if isinstance(x, ArrayTracer) and x.dtype == BOOL and y.__class__ is int and y == 2:
        return call(np.square, x)
    return call(np.power, x, y)


@rule(PYTHON_OPERATOR)
def _operate(ufunc: np.ufunc, *operands: Any) -> Any:
    name = ufunc.__name__
    if name == "divmod":
        return operator.floordiv(*operands), operator.mod(*operands)
    kinds = [x.dtype.kind if type(x) is NumberTracer else _KINDS[type(x)] for x in operands]
    kind = max(kinds, key="bifc".index)
    wrong_kind = (name in _ON_INTEGERS and kind in "fc") or (name in _ORDERS and kind == "c")
    if wrong_kind or name == "matmul":
        listed = " and ".join(f"'{x.__class__.__name__}'" for x in operands)
        raise TypeError(f"unsupported operand type(s) for {name}: {listed}")
    if kind == "b" and name not in _ON_BOOLS:
        kind = "i"
    huge = kind == "i" and any(type(x) is int and not -(2**63) <= x < 2**63 for x in operands)
    if kind == "i" and (name == "divide" or (huge and name in _COMPARISONS)):
        kind = "f"
    elif huge:  # only Python can do it, so the other operand is guarded
        known = [x.concrete() if type(x) is NumberTracer else x for x in operands]
        return ufunc(*[np.array(x, object) for x in known])
    values = [to_value(x, _WIDEST[kind]) for x in operands]
    if name == "power":
        return NumberTracer(_power(*values))
    if name in _DIVISIONS and not uniform_value(values[1]):
        ops.check(ops.apply("not_equal", values[1], 0), ZeroDivisionError, "division by zero")
    if name in ("left_shift", "right_shift"):
        ops.check(ops.apply("less_equal", 0, values[1]), ValueError, "negative shift count")
    if kind == "f" and (exact := unrounded(name, operands)):
        return NumberTracer(exact)
    result = multiply(*values) if name == "multiply" else ops.apply(name, *values)
    if kind == "i" and name in _MAY_OVERFLOW:
        ops.check(_fits(name, *values), OverflowError, INT_TOO_LARGE)
    elif name == "left_shift":
        restored = ops.apply("right_shift", result, values[1])
        ops.check(ops.apply("equal", restored, values[0]), OverflowError, INT_TOO_LARGE)
    hints = current_trace().hints
    if result.dtype == BOOL and hints.compares_truth and hints.has_unlogged_code:
        return bool(NumberTracer(result))  # an `is True` that is not rewritten needs a real one
    return NumberTracer(result)


def _fits(name: str, x: Value, y: Value | None = None) -> Value:
    """Whether an operation on ints gives one of 64 bits. With a constant, that is a comparison."""
    if y is None:
        return ops.apply("less", _LOWEST, x)
    if name == "floor_divide":
        if uniform_value(y) not in (None, -1):
            return ops.constant(True)
        return ops.apply("bitwise_or", _fits("negative", x), ops.apply("not_equal", y, -1))
    if name != "subtract" and uniform_value(x) is not None:
        x, y = y, x
    if uniform_value(y) is None:
        return ops.apply(f"{name}_fits", x, y)
    known = int(uniform_value(y))
    if name == "multiply":
        ends = (_LOWEST, _HIGHEST) if known > 0 else (_HIGHEST, _LOWEST)
        low, high = (-(-ends[0] // known), ends[1] // known) if known else (_LOWEST, _HIGHEST)
    else:
        added = known if name == "add" else -known
        low, high = _LOWEST - added, _HIGHEST - added
    tests = [ops.apply("less_equal", low, x)] if low > _LOWEST else []
    tests += [ops.apply("less_equal", x, high)] if high < _HIGHEST else []
    return ops.apply("bitwise_and", *tests) if tests[1:] else (tests or [ops.constant(True)])[0]


def _require_64_bits(estimate: Value) -> None:
    """The margin covers the rounding of an estimate made in floats."""
    fits = ops.apply("less", ops.apply("absolute", estimate), 2.0**63 - 4096)
    ops.check(fits, OverflowError, INT_TOO_LARGE)


def _power(x: Value, y: Value) -> Value:
    """The type of the result depends on the signs, so those are guarded."""
    base, exponent, known = ScalarTracer(x), ScalarTracer(y), uniform_value(y)
    if x.dtype == INDEX:
        if current_trace().expect((exponent >= 0).value) if known is None else known >= 0:
            _require_64_bits(ops.apply("power", ops.convert(x, FLOAT), ops.convert(y, FLOAT)))
            return ops.apply("power", x, y)
        return _power(ops.convert(x, FLOAT), to_value(exponent if known is None else known, FLOAT))
    if x.dtype == COMPLEX:
        defined = (base != 0) | ((exponent.real >= 0) & (exponent.imag == 0))
        require(defined, "0.0 to a negative or complex power", ZeroDivisionError)
        return ops.apply("power", x, y)
    if known is None or known < 0:
        pole = (base == 0) & (exponent < 0) & (exponent > -np.inf)
        require(~pole, "0.0 cannot be raised to a negative power", ZeroDivisionError)
    fractional = known is None or known != np.floor(known)
    if fractional and not ((number := uniform_value(x)) is not None and number >= 0):
        is_complex = (base < 0) & (base > -np.inf) & (exponent > np.floor(exponent))
        if not current_trace().expect((~is_complex).value):
            return ops.apply("power", ops.convert(x, COMPLEX), ops.convert(y, COMPLEX))
    result = real_power(x, y)
    if known is None or not 0 <= known <= 1:
        require_no_overflow(result, [x, y], "Numerical result out of range")
    return with_curvature(result, x) if known == 2 else result
