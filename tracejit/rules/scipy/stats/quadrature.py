"""Integrals of a density and sums of a mass function, for each element of an array at once.

Both are finite sums of the traced function, so they compile, and have derivatives of every order.
The function is called with a last axis for the nodes, which `lifted` gives its other arguments.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.errors import TraceError
from tracejit.ir import Value
from tracejit.ops.control import while_loop
from tracejit.rules.scipy.stats.logarithms import exp, held
from tracejit.rules.scipy.stats.tails import Scaled
from tracejit.tracing.array import as_array, call, to_value, wrap
from tracejit.tracing.array.coercion import require

# The double exponential rule on a half line. Its nodes run from 1e-19 to 1e50.
_STEP = 1 / 24
_TIMES = np.arange(-96, 121) * _STEP
_NODES = np.exp(np.pi / 2 * np.sinh(_TIMES))
_WEIGHTS = _STEP * np.pi / 2 * np.cosh(_TIMES) * _NODES
_ALTERNATING = (-1.0) ** np.arange(len(_TIMES))
_COARSE_ERROR = 1e-4  # of the rule with every other node. The whole rule has about its square

_CHUNK = 32  # terms of a sum in one pass of its loop
_NEGLIGIBLE = 1e-17
_MOST_TERMS = 2**22  # of an infinite sum


def lifted(*arrays: Any) -> list[Any]:
    return [as_array(x, float)[..., None] for x in arrays]


def outward(function: Callable[[Any], Any], start: Any, width: Any, *ends: Any) -> Any:
    """The integral of a smooth function between `start` and each of `ends`, above it or below.

    Near `start` it changes over about `width`. An end may be infinite, or a singularity.
    """
    sides = [_terms(function, *lifted(start, end, width)) for end in ends]
    error = sum(abs((x * _ALTERNATING).sum(-1)) + 1e4 * abs(x[..., -1]) for x in sides)
    require(
        ~(error > _COARSE_ERROR * sum(abs(x).sum(-1) for x in sides) + 1e-13),
        "An integral over a distribution of scipy.stats does not converge at these parameters.",
        TraceError,
    )
    return sum(x.sum(-1) for x in sides)


def _terms(function: Callable[[Any], Any], start: Any, end: Any, width: Any) -> Any:
    is_bounded = np.isfinite(end)
    length = np.where(is_bounded, end, start) - start
    stretch = held(np.where(is_bounded, np.minimum(width / abs(length), 1), width))
    direction = held(np.where(end < start, -1.0, 1.0))
    distance = stretch * _NODES
    rest = 1 / (1 + distance)
    inside = np.where(distance < 1, start + length * (distance * rest), end - length * rest)
    x = np.where(is_bounded, inside, start + direction * distance)
    weights = stretch * _WEIGHTS * np.where(is_bounded, direction * length * rest * rest, 1)
    is_rounded_off = is_bounded & (x == end) & (length != 0)
    values = function(np.where(is_rounded_off, start, x))
    return np.where(is_rounded_off, 0, values * weights)


def summed(term: Callable[[Any], Scaled], first: Any, last: Any, step: int = 1) -> Scaled:
    """The sum of `term(k)` from `first` to `last`. If that is infinite, until the terms die out."""
    first, last = lifted(held(first), held(last))
    count = (last - first) * step + 1
    offsets = call(np.arange, _CHUNK, dtype=float)

    def add(done: Any, total: Any, peak: Any) -> tuple[Any, Any, Any]:
        is_term = done + offsets < count
        factor, exponent = term(first + step * np.where(is_term, done + offsets, 0))
        factor, exponent = np.broadcast_arrays(factor, np.where(is_term, exponent, -np.inf))
        higher = held(np.maximum(peak, exponent.max(-1, keepdims=True)))
        terms = np.where(is_term, factor * exp(exponent - higher), 0)
        total = total * exp(peak - higher) + terms.sum(-1, keepdims=True)
        is_alive = abs(terms).sum(-1, keepdims=True) > _NEGLIGIBLE * abs(total)
        goes_on = (done + _CHUNK < count) & (is_alive | (count < np.inf))
        require(
            ~(goes_on & (count == np.inf) & (done > _MOST_TERMS)),
            "A sum over a distribution of scipy.stats does not converge at these parameters.",
            TraceError,
        )
        return goes_on.any(), total, higher

    def advance(carries: list[Value]) -> tuple[Value, list[Value]]:
        done, total, peak = map(wrap, carries)
        goes_on, total, peak = add(done, total, peak)
        return goes_on.value, [x.value for x in (done + _CHUNK, total, peak)]

    goes_on, total, peak = add(0.0, 0.0, -np.finfo(float).max)
    carries = [to_value(float(_CHUNK), float), total.value, peak.value]
    total, peak = map(wrap, while_loop(goes_on.value, advance, carries)[1:])
    return Scaled(total[..., 0], peak[..., 0])
