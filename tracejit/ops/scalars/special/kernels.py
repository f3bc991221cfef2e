"""Log-densities of the gamma and beta families, mended where a shape is large.

The textbook formulas subtract terms as large as the shape. Each function here takes the result of
one as its last operand, keeps its derivatives, and replaces its value by Stirling's form where that
is needed. Elements with ordinary shapes cost one comparison.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import Array
from tracejit.ops.scalars.arithmetic import unchanged, where
from tracejit.ops.scalars.formulas import where_needed
from tracejit.ops.scalars.special.entries import define_special, in_float64, scipy_value

_LARGE = 1e4

# The formulas take terms or arrays, and with them `apply(name, *operands)` for a scalar function.
Apply = Callable[..., Any]


def _deviance(apply: Apply, a: Any, ratio: Any) -> Any:
    """An error in `ratio` reaches both terms, and so cancels."""
    return a * (apply("log", ratio) - (ratio - 1))


def _peak(apply: Apply, a: Any) -> Any:
    """a log(a) - a - gammaln(a)."""
    logarithm = apply("log", a)
    far = 0.5 * (logarithm - math.log(2 * math.pi)) - 1 / (12 * a)
    return apply("where", a > _LARGE, far, a * (logarithm - 1) - apply("gammaln", a))


def _gamma_kernel(apply: Apply, a: Any, x: Any) -> Any:
    return _deviance(apply, a, x / a) + _peak(apply, a)


def _beta_kernel(apply: Apply, a: Any, b: Any, x: Any, y: Any) -> Any:
    total = a + b
    deviance = _deviance(apply, a, x * (total / a)) + _deviance(apply, b, y * (total / b))
    return deviance + (_peak(apply, a) + _peak(apply, b) - _peak(apply, total))


def _on_arrays(name: str, *operands: Array) -> Array:
    return scipy_value(name, *operands) if name == "gammaln" else getattr(np, name)(*operands)


def _evaluate(kernel: Apply, *operands: Array) -> Array:
    *arguments, divisor, plain = (np.asarray(x, np.float64) for x in operands)
    mended = kernel(_on_arrays, *arguments) - np.log(divisor)
    is_large = sum(arguments[: len(arguments) // 2]) > _LARGE
    return np.where(is_large & np.isfinite(mended), mended, plain).astype(operands[-1].dtype)


def _routine(kernel: Apply, *operands: Term) -> Term:
    *arguments, divisor, plain = operands
    is_large = sum(arguments[1 : len(arguments) // 2], arguments[0]) > _LARGE

    def mended() -> Term:
        value = kernel(call, *arguments) - call("log", divisor)
        return where(call("isfinite", value), value, plain)

    return where_needed(is_large, mended, plain)


def _define(name: str, kernel: Apply, arguments: int) -> None:
    define_special(
        name,
        *[None] * (arguments + 1),
        unchanged,
        evaluate=partial(_evaluate, kernel),
        routine=in_float64(partial(_routine, kernel)),
        cost=4,
    )


# (a, x, divisor, plain) gives log(x**a exp(-x) / gamma(a) / divisor).
_define("gamma_kernel", _gamma_kernel, 2)
# (a, b, x, 1 - x, divisor, plain) gives log(x**a (1 - x)**b / beta(a, b) / divisor).
_define("beta_kernel", _beta_kernel, 4)
