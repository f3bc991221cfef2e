"""Gives a smooth function that is written in pieces its true derivative where the pieces meet.

    e = np.exp(-abs(z))
    np.where(z >= 0, 1 / (1 + e), e / (1 + e))      # at 0, `abs` must take the side of the test
    np.where(w != 0, w * x, 0)                      # at 0, the short cut must not be taken

The graph is rewritten before it is differentiated, and keeps its values. A kink that shares its
switching value with no other, and has no say in a second derivative, stays as it is.

Read `survey` and `switches`, then `sides`, `twins` and `limits`, then `curvature`. `orders` and
`polar` each add one family of kinks.
"""

from tracejit.transforms.autodiff.kinks.curvature import (
    derivative_order,
    differentiating,
    keep_curvature,
)
from tracejit.transforms.autodiff.kinks.sides import take_sides
from tracejit.transforms.autodiff.kinks.twins import short_cut_of

__all__ = ["derivative_order", "differentiating", "keep_curvature", "short_cut_of", "take_sides"]
