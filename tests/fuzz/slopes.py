"""Finite differences that know when they cannot be trusted."""

import numpy as np


def measure_slope(loss, primals, tangents, step=1e-6):
    """The slope and a bound on its error, if four differences around the point agree."""
    # Unevenly spaced, or a steep staircase with as many stairs in each gap would pass for a ramp.
    offsets = step * np.array([-2, -(0.8**0.5), 0, 0.8**0.5, 2])
    try:
        heights = [
            loss(*(x + offset * v for x, v in zip(primals, tangents, strict=True)))
            for offset in offsets
        ]
    except Exception:
        return None
    slopes = np.diff(heights) / np.diff(offsets)
    tolerance = 1e-4 * (1 + abs(slopes.mean())) + 1e-8 * abs(heights[2])
    return (slopes.mean(), tolerance) if np.ptp(slopes) < tolerance < 1e3 else None


def measure_curvature(loss, primals, tangents, step=1e-4):
    """The same for the second derivative, if three second differences agree."""
    try:
        heights = [
            loss(*(x + offset * v for x, v in zip(primals, tangents, strict=True)))
            for offset in step * np.arange(-2, 3)
        ]
    except Exception:
        return None
    found = np.diff(heights, 2) / step**2
    tolerance = 2e-3 * (1 + abs(found.mean())) + 1e-6 * abs(heights[2])
    return (found.mean(), tolerance) if np.ptp(found) < tolerance < 1e3 else None
