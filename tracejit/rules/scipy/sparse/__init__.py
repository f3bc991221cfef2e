"""`scipy.sparse`. A traced matrix is a guarded pattern and a traced vector of values.

A call on matrices that no argument reaches is left to SciPy, and so is the search for the pattern
of each result. Read `entries`, then `matrices` and `real`, then the rest in any order.
"""

from tracejit.rules.scipy.sparse import (
    arithmetic,
    construction,
    direct,
    eigen,
    iterative,
    real,
    selection,
)

__all__ = ["arithmetic", "construction", "direct", "eigen", "iterative", "real", "selection"]
