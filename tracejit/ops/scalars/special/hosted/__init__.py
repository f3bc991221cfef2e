"""Slopes of the functions whose values come from SciPy's loops: see `ops/ufuncs.py`.

`stencil` serves the parameters in which no formula gives a slope. The rest are families.
"""

from tracejit.ops.scalars.special.hosted import (
    cylinder,
    distributions,
    elliptic,
    faddeeva,
    hypergeometric,
    integrals,
)

__all__ = ["cylinder", "distributions", "elliptic", "faddeeva", "hypergeometric", "integrals"]
