"""Composites for `scipy.interpolate`.

An interpolant may be captured, or built while tracing, when its knots and heights have derivatives.
Reading order: `bsplines`, `fitting`, `piecewise`, then `fitpack`, `grids` and `radial`.
"""

from tracejit.rules.scipy.interpolate import bsplines, fitpack, fitting, grids, piecewise, radial

__all__ = ["bsplines", "fitpack", "fitting", "grids", "piecewise", "radial"]
