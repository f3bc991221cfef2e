"""Whether a system's value and gradient are right, judged by NumPy alone.

A gradient is reduced to one slope for each of its arrays, along a seeded random direction. The
reference slopes are central differences of the NumPy loss in float64.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.trees import flatten, map_leaves

Answer = dict[str, Any]

# The float32 workloads have rectifiers, whose corners a longer step would cross. Their tolerance
# leaves room for the rounding error of a short one.
STEPS = {np.float64: 1e-7, np.float32: 2e-9}
# For the value and for a slope. In float32, rounding may put a rectifier on its other side.
TOLERANCES = {np.float64: (1e-9, 1e-5), np.float32: (1e-4, 2e-3)}


def direction(position: int, shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(position).standard_normal(shape)


def summarise(results: Any) -> Answer:
    value, *gradient = (np.asarray(leaf, np.float64) for leaf in flatten(results))
    return {
        "value": float(value),
        "slopes": [float(np.sum(g * direction(n, g.shape))) for n, g in enumerate(gradient)],
        "norms": [math.sqrt(np.sum(g * g)) for g in gradient],
    }


def widened(leaf: Any) -> Any:
    is_real = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind == "f"
    return leaf.astype(np.float64) if is_real else leaf


def by_differences(
    loss: Callable[..., Any], arguments: tuple[Any, ...], shortening: float = 1
) -> Answer:
    wide = map_leaves(widened, arguments)
    step, slopes = STEPS[flatten(arguments[0])[0].dtype.type] / shortening, []
    for position, leaf in enumerate(flatten(wide[0])):
        centre, offset = leaf.copy(), step * direction(position, leaf.shape)
        leaf[...] = centre + offset
        ahead = loss(*wide)
        leaf[...] = centre - offset
        slopes.append(float(ahead - loss(*wide)) / (2 * step))
        leaf[...] = centre
    return {"value": float(loss(*wide)), "slopes": slopes}


def disagreement(answer: Answer, reference: Answer, dtype: type) -> str | None:
    """How an answer differs from the reference, or None. NaN and infinity always differ."""
    value_tolerance, slope_tolerance = TOLERANCES[dtype]
    if not abs(answer["value"] - reference["value"]) <= value_tolerance * abs(reference["value"]):
        return f"the value is {answer['value']!r}, and NumPy's is {reference['value']!r}"
    if len(answer["slopes"]) != len(reference["slopes"]):
        return f"the gradient has {len(answer['slopes'])} arrays, not {len(reference['slopes'])}"
    slopes = zip(answer["slopes"], reference["slopes"], answer["norms"], strict=True)
    for position, (slope, expected, norm) in enumerate(slopes):
        # A slope along a standard normal direction is about as large as the gradient's norm.
        if not abs(slope - expected) <= slope_tolerance * norm < math.inf:
            return f"gradient array {position} has slope {slope!r}; differences give {expected!r}"
    return None
