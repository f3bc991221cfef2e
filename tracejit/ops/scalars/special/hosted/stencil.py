"""Slopes in an order or a parameter, by central differences of order 12 that check themselves.

The same twelve values give a rule of order 10. If the two disagree, because the function turns too
fast or SciPy's values are noisy there, the step raises instead of giving the slope.
"""

import math
from collections.abc import Callable

import numpy as np

from tracejit.errors import TraceError
from tracejit.ops.checks import check
from tracejit.ops.elementwise import Term, call
from tracejit.ops.reductions import reduce
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import constant
from tracejit.ops.ufuncs import SLOPES, hosted_results

_REACH = 6  # steps to each side
_STEP = 1 / 12  # of the length over which the function changes by a factor of e
# The rules' difference shows about a thirtieth of the noise in the values, so these are strict.
_RELATIVE, _ROUNDING = 1e-9, 1e-13


def _weights(reach: int) -> list[float]:
    middle = math.comb(2 * reach, reach)
    sides = [(k, math.comb(2 * reach, reach + k)) for k in range(1, _REACH + 1)]
    return [(-1) ** (k + 1) * ways / (k * middle) for k, ways in sides]


def by_stencil(
    name: str, operand: int, length: Callable[..., Term | float]
) -> Callable[..., list[Term]]:
    """`length(*operands)` is how far the operand may move before the function changes much."""

    def slope(*terms: Term) -> list[Term]:
        operands, x = terms[: len(SLOPES[name])], terms[operand]

        def column(numbers: list[float]) -> Term:
            return Term(constant(np.reshape(numbers, (-1,) + (1,) * x.value.ndim), np.float64))

        def total(weights: list[float], rows: Term) -> Term:
            return Term(reduce("add", (column(weights).astype(rows.dtype) * rows).value, [0]))

        size = length(*[call("stop_gradient", each) for each in operands])
        size = size if isinstance(size, Term) else Term(constant(size, np.float64))
        # A power of two is added to the operand with next to no rounding.
        step = call("exp2", call("floor", call("log2", call("fmax", size * _STEP, 1e-300))))
        shifts = (column([*range(1, _REACH + 1)]) * step).astype(x.dtype)
        above, below = (
            hosted_results(name, *operands[:operand], moved, *operands[operand + 1 :])
            for moved in (x + shifts, x - shifts)
        )
        fine, slopes = _weights(_REACH), []
        gaps = [a - b for a, b in zip(fine, _weights(_REACH - 1), strict=True)]
        for high, low in zip(above, below, strict=True):
            change, doubt = total(fine, high - low), abs(total(gaps, high - low))
            allowed = _RELATIVE * abs(change) + 1e-290
            allowed = allowed + _ROUNDING * total(list(map(abs, fine)), abs(high) + abs(low))
            check((~(doubt > allowed)).value, TraceError, _message(name, operand))
            slopes.append(change / step.astype(change.dtype))
        return slopes

    return slope


def _message(name: str, operand: int) -> str:
    parameter = list(SLOPES[name])[operand]
    return (
        f"The derivative of scipy.special.{name.lstrip('_')} with respect to `{parameter}` cannot "
        f"be found accurately there. Keep `{parameter}` fixed with tracejit.stop_gradient, or "
        "give the function a rule with tracejit.custom_vjp."
    )


def over_powers(*bases: Term) -> Term:
    """The length for a parameter that is an exponent of these, and may be an angle over pi."""
    rates = [where(abs(x) > 0, abs(call("log", abs(x))), 0) for x in bases]
    return 1 / call("minimum", sum(rates[1:], rates[0] + math.pi), 2000)


def short_of(length: Term, distance: Term) -> Term:
    """`length`, or less if a singularity is only `distance` away."""
    return call("minimum", length, distance * 0.4)


def to_pole(x: Term) -> Term:
    """The distance to the nearest pole of gamma(x)."""
    return abs(x - call("minimum", call("rint", x), 0))
