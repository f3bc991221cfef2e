"""B-splines on the grid of an image: their coefficients, and their weights at any coordinate."""

import math
from typing import Any

import numpy as np

from tracejit.ir import Value
from tracejit.ops.control import scan
from tracejit.rules.scipy.tables import Taps
from tracejit.tracing.array import ArrayTracer, as_array, call

_NEGLIGIBLE = 1e-100  # smaller weights would only slow a sum down, as subnormal numbers
# The values of each B-spline at the whole numbers, to a common factor.
_SAMPLED = {2: [1, 6, 1], 3: [1, 4, 1], 4: [1, 76, 230, 76, 1], 5: [1, 26, 66, 26, 1]}


def _recurrence(first: Any, rows: Any, pole: float, reverse: bool) -> Any:
    """Each row plus `pole` times the result before it, which `first` starts."""

    def step(carries: list[Value], inputs: list[Value]) -> tuple[list[Value], list[Value]]:
        following = (ArrayTracer(inputs[0]) + pole * ArrayTracer(carries[0])).value
        return [following], [following]

    _, (rest,) = scan(step, [first.value], [rows.value], len(rows), reverse)
    return np.concatenate([first[None], ArrayTracer(rest)][:: -1 if reverse else 1])


def _start(z: float, n: int, mode: str) -> Any:
    """The weights of a line in the first term of the forward recurrence, from its extension."""
    powers = z ** np.arange(n)
    if mode == "grid-wrap":
        return np.roll(powers[::-1], 1) / (1 - z**n)
    if mode not in ("reflect", "nearest"):
        powers[-1] = 0
        return (powers + z ** (n - 1) * powers[::-1] * (np.arange(n) > 0)) / (1 - z ** (2 * n - 2))
    # In its last term, SciPy reads the sum so far in place of the first element.
    weights = powers + z**n * powers[::-1]
    weights[0], weights[-1] = 1, z**n
    weights = weights * (1 + z ** (2 * n - 1))
    weights[-1] += powers[-1]
    return weights * z / (1 - z ** (2 * n)) + (np.arange(n) == 0)


def _combined(weights: Any, rows: Any) -> Any:
    return np.tensordot(np.where(abs(weights) < _NEGLIGIBLE, 0, weights), rows, 1)


def coefficients(image: Any, order: int, axis: int, mode: str) -> Any:
    """Of the spline through `image` along an axis, by Unser's pair of recursive filters."""
    rows = np.moveaxis(image, axis, 0)
    if order < 2 or len(rows) < 2 or not rows.size:
        return image
    n, roots = len(rows), np.roots(_SAMPLED[order]).real
    for z in map(float, sorted(roots[roots > -1])):
        rows = rows * ((1 - z) * (1 - 1 / z))
        rows = _recurrence(_combined(_start(z, n, mode), rows), rows[1:], z, False)
        if mode == "grid-wrap":
            last = _combined(np.roll(z ** np.arange(n), -1), rows) * (z / (z**n - 1))
        elif mode in ("reflect", "nearest"):
            last = rows[-1] * (z / (z - 1))
        else:
            last = (z * rows[-2] + rows[-1]) * (z / (z * z - 1))
        rows = _recurrence(last, -z * rows[:-1], z, True)
    return np.moveaxis(rows, 0, axis)


def _weights(t: Any, order: int) -> list[Any]:
    """At the fraction `t` of a piece."""
    weights = [call(np.ones, t.shape)]
    for degree in range(1, order + 1):
        lower, weights = weights, [0.0]
        for j, weight in enumerate(lower, 1):
            weights[-1] = weights[-1] + weight * (j - t)
            weights.append(weight * (t + (degree - j)))
    return [weight * (1 / math.factorial(order)) for weight in weights]


def _period(n: int, mode: str) -> int:
    return max({"grid-wrap": n, "reflect": 2 * n}.get(mode, 2 * n - 2), 1)


def _folded(index: Any, n: int, mode: str, reach: int) -> Any:
    """An index into the extended line, within `reach` of its first period, as one into the line."""
    if mode in ("nearest", "grid-constant"):
        return np.clip(index, 0, n - 1)
    period, turn = _period(n, mode), int(mode == "reflect")
    if period <= reach:
        index = index % period
    else:
        index = index + period * (index < 0) - period * (index >= period)
    return index if mode == "grid-wrap" else np.minimum(index, period - turn - index)


def taps(x: Any, n: int, order: int, mode: str) -> tuple[Taps, Any]:
    """Also gives where the spline holds. Elsewhere the result is the constant.

    In the mode "grid-constant", the line is taken to have the constant at each end.
    """
    is_inside = (x >= 0) & (x <= n - 1) if mode == "constant" else x == x
    if mode == "constant":
        x = np.clip(x, 0, n - 1)
    elif mode in ("nearest", "grid-constant"):
        x, is_inside = np.clip(x, -order - 1, n + order), np.ones_like(x, bool)
    elif mode == "wrap":
        turns = np.where(x < 0, np.trunc(x / max(n - 1, 1)) - 1, np.trunc(x / max(n - 1, 1)))
        x = x - (n - 1) * turns * ((x < 0) | (x > n - 1))
    else:
        period, edge = _period(n, mode), int(mode == "reflect")
        is_negative, x = x < 0, x - period * np.floor(x / period)
        if not order and mode != "grid-wrap":  # SciPy rounds a tie after it has reflected it
            is_reflected = np.where(is_negative, x > n - 1 + edge, x >= n)
            x = np.where(is_reflected, period - edge - x, x)
    x = x if order % 2 else x + 0.5
    piece = np.where(np.isfinite(x), np.floor(x), 0.0)
    if order == 1 and mode in ("constant", "wrap"):
        piece = np.minimum(piece, n - 2)  # the last point has a slope on its left only
    first = piece.astype(np.int64) - order // 2
    places = [as_array(_folded(first + k, n, mode, order + 1)) for k in range(order + 1)]
    return Taps(places, _weights(x - piece, order)), is_inside
