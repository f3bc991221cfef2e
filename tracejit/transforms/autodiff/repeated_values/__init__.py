"""Derivatives through eigenvectors and singular vectors, where values repeat or nearly do.

The pullback divides by the gap between two values. If the result is smooth where they meet, as
`(v * f(w)) @ v.T` is, the numerator vanishes with the gap, and rounding leaves 0 / 0 or noise over
noise. L'Hopital's rule gives the limit: move the values apart, and see how fast the numerator
grows. That takes the forward derivative of all that the numerator was computed from, so it stands
in a branch that runs only if some gap is narrow. A numerator that does not vanish is an error.

Read `reverse`, then `path` and `limit`, then `forward`.
"""

from tracejit.transforms.autodiff.repeated_values import reverse
from tracejit.transforms.autodiff.repeated_values.forward import (
    jvp_by_reverse,
    needs_reverse,
    reads_vectors,
)

__all__ = ["jvp_by_reverse", "needs_reverse", "reads_vectors", "reverse"]
