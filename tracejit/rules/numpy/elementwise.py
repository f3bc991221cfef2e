"""Elementwise functions that are not ufuncs: rounding, cleaning, and comparing whole arrays."""

import operator
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.tracing.array import as_array, call, deliver, result_type, rule, to_number, wrap
from tracejit.tracing.array.borrowing import borrow
from tracejit.tracing.array.coercion import operand
from tracejit.tracing.array.masks import keeps_masks

borrow(np.angle, np.iscomplex, np.isreal, np.real_if_close, np.isposinf, np.isneginf)
borrow(*[getattr(np.emath, name) for name in np.emath.__all__])


@rule(np.round, np.around)
def round(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    x, decimals = as_array(a), operator.index(decimals)
    if x.dtype.kind in "iu" and decimals >= 0:
        return deliver(+x, out)
    if x.dtype.kind == "c":
        parts = (round(part, decimals).value for part in (x.real, x.imag))
        return deliver(wrap(ops.apply("complex", *parts)), out)
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return deliver(np.rint(x * scale) / scale, out)
    return deliver((np.rint(x / scale) * scale).astype(x.dtype) if decimals else np.rint(x), out)


@rule(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return call(np.trunc, x, out=out)


@keeps_masks
def scalar_function(x: Any, *, name: str) -> Any:
    """An entry of the table of scalar functions, on real numbers."""
    return wrap(ops.apply(name, as_array(x, result_type(x, 0.0)).value))


@rule(np.sinc)
def sinc(x: Any) -> Any:
    x = as_array(x)
    if x.dtype.kind != "c":
        return scalar_function(x, name="sinc")
    # Near zero the quotient's derivatives cancel, and those of its series do not.
    angle, series = np.pi * x, 1
    for k in range(18, 0, -2):
        series = 1 - series * (angle * angle) / (k * (k + 1))
    return np.where(abs(angle) < 1, series, np.sin(angle) / angle)[()]


@rule(np.i0)
def i0(x: Any) -> Any:
    if as_array(x).dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    return as_array(scalar_function(as_array(x), name="i0"))


@rule(np.nan_to_num)
def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = call(np.array, x, copy=copy)
    if x.dtype.kind in "fc":
        largest = np.finfo(x.dtype).max
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        for part in (x.real, x.imag) if x.dtype.kind == "c" else (x,):
            cleaned = np.where(part == np.inf, high, np.where(part == -np.inf, low, part))
            np.positive(np.where(part != part, nan, cleaned), out=part)
    return x if x.ndim else x[()]


@rule(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    x, y, rtol, atol = map(operand, (a, b, rtol, atol))
    y = y * 1.0
    near = call(np.less_equal, abs(x - y), atol + rtol * abs(y))
    close = (near & call(np.isfinite, y)) | (x == y)
    return close | ((x != x) & (y != y)) if equal_nan else close


@rule(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return to_number(isclose(a, b, rtol, atol, equal_nan).all(), bool)


@rule(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    x, y = as_array(a1), as_array(a2)
    if x.shape != y.shape:
        return False
    return to_number(((x == y) | ((x != x) & (y != y)) if equal_nan else x == y).all(), bool)


@rule(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    x, y = as_array(a1), as_array(a2)
    lengths = zip(x.shape[::-1], y.shape[::-1], strict=False)
    return all(m == n or 1 in (m, n) for m, n in lengths) and to_number((x == y).all(), bool)
