"""Arithmetic, comparisons, logic and casts."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from tracejit.onnx.files import DTYPES, HALVES
from tracejit.onnx.operators.registry import choose, operator
from tracejit.rules.scipy.special.ufuncs import with_derivative_of

_UFUNCS: dict[str, Any] = {
    "Abs": np.absolute,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Add": np.add,
    "And": np.logical_and,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseNot": np.invert,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Equal": np.equal,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "IsNaN": np.isnan,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Log1p": np.log1p,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sigmoid": special.expit,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Sum": np.add,
    "Tan": np.tan,
    "Tanh": np.tanh,
    "Xor": np.logical_xor,
}


def _by_ufunc(ufunc: np.ufunc) -> Callable[..., Any]:
    def unary(x: Any) -> Any:
        return ufunc(x)

    def folded(*operands: Any) -> Any:
        return functools.reduce(ufunc, operands)

    return unary if ufunc.nin == 1 else folded


for _name, _ufunc in _UFUNCS.items():
    operator(_name)(_by_ufunc(_ufunc))


@operator("Div")
def divide(x: Any, y: Any) -> Any:
    """Integers round toward zero."""
    return x / y if x.dtype.kind in "fc" else (x - np.fmod(x, y)) // y


@operator("Mod")
def modulo(x: Any, y: Any, *, fmod: int = 0) -> Any:
    return (np.fmod if fmod else np.remainder)(x, y)


@operator("Pow")
def power(x: Any, exponent: Any) -> Any:
    if x.dtype.kind == "f":
        return np.power(x, exponent.astype(x.dtype))
    return np.power(x, exponent).astype(x.dtype)


@operator("Erf")
def erf(x: Any) -> Any:
    return special.erf(x).astype(x.dtype)


@operator("Mean")
def mean(*operands: Any) -> Any:
    return functools.reduce(np.add, operands) / len(operands)


@operator("BitShift")
def bit_shift(x: Any, y: Any, *, direction: str) -> Any:
    return choose({"LEFT": np.left_shift, "RIGHT": np.right_shift}, direction, "direction")(x, y)


@operator("IsInf")
def is_infinite(x: Any, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return ((x == np.inf) & bool(detect_positive)) | ((x == -np.inf) & bool(detect_negative))


@operator("Clip")
def clip(x: Any, low: Any = None, high: Any = None) -> Any:
    if low is None and high is None:
        return x
    bounds = [None if end is None else end.reshape(()).astype(x.dtype) for end in (low, high)]
    return np.clip(x, *bounds)


@operator("Where")
def where(condition: Any, x: Any, y: Any) -> Any:
    return np.where(condition, x, y)


@operator("Cast")
def cast(x: Any, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    """The last two attributes concern only 8-bit floats."""
    result = x.astype(DTYPES[to])
    return with_derivative_of(_rounded(result, *HALVES[to]), result) if to in HALVES else result


def _rounded(x: Any, digits: int, least_exponent: int, largest: float) -> Any:
    """The nearest number of a 16-bit format, which is still held in float32."""
    exponent = np.maximum(np.frexp(x)[1], least_exponent) - digits
    nearest = np.ldexp(np.rint(np.ldexp(x, -exponent)), exponent)
    return np.where(np.abs(nearest) > largest, np.copysign(np.inf, x), nearest)


@operator("CastLike")
def cast_like(x: Any, target: Any, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return x.astype(target.dtype)


@operator("Identity")
def identity(x: Any) -> Any:
    return x
