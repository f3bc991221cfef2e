"""`np.interp`, with derivatives in the points, the knots and the heights."""

from typing import Any

import numpy as np

from tracejit.rules.numpy.sorting import argsort, bisect, element
from tracejit.tracing.array import as_array, rule
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.masks import keeps_masks


@rule(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = as_array(x), as_array(xp), as_array(fp)
    if "c" in (x.dtype.kind, xp.dtype.kind):
        raise TypeError("Cannot cast array data from dtype('complex128') to dtype('float64')")
    x, xp, fp = x.astype(float), xp.astype(float), fp.astype(np.promote_types(fp.dtype, float))
    if xp.ndim != 1 or fp.shape != xp.shape:
        raise ValueError("fp and xp are not 1-D sequences of the same length.")
    if not len(xp):
        if x.size:
            raise ValueError("array of sample points is empty")
        return x.astype(fp.dtype)
    if period is not None:
        period = abs(as_array(period))
        require(period != 0, "period must be a non-zero value")
        x, xp, left, right = x % period, xp % period, None, None
        order = argsort(xp)
        xp, fp = element(xp, order), element(fp, order)
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    left = fp[0] if left is None else as_array(left, fp.dtype)
    right = fp[-1] if right is None else as_array(right, fp.dtype)

    @keeps_masks
    def interpolate(x: Any) -> Any:
        inside = _on_chords(x, xp, fp) if len(xp) > 1 else fp[0]
        return np.where(x < xp[0], left, np.where(x > xp[-1], right, inside))[()]

    return interpolate(x)


def _on_chords(x: Any, xp: Any, fp: Any) -> Any:
    slopes = (fp[1:] - fp[:-1]) / (xp[1:] - xp[:-1])
    knot = bisect(xp[1:], x, "right")
    chord = np.minimum(knot, len(xp) - 2)
    offset, height = x - element(xp, knot), element(fp, knot)
    line = element(slopes, chord) * offset + height
    # Beside an infinite height the line is NaN, and NumPy gives the limit instead.
    limits = np.where(fp[1:] == fp[:-1], fp[1:], fp[1:] - slopes)
    limit = np.where(offset == 0, height, element(limits, chord))
    return np.where((line != line) & (x == x), limit, line)
