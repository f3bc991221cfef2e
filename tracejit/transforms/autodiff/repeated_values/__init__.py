"""Derivatives through eigenvectors and singular vectors, where values repeat or nearly do.

The pullback divides by the gap between two values. If the result is smooth where they meet, as
`(v * f(w)) @ v.T` is, the numerator vanishes with the gap, and rounding leaves 0 / 0 or noise over
noise. L'Hopital's rule gives the limit: move the values apart, and see how fast the numerator
grows. That is the forward derivative of the whole gradient, so it follows the vectors through any
loop, branch or call. It stands in a branch that runs only if some gap is narrow.

A numerator that does not vanish is an error. So is one that would not vanish at other arguments,
since then it depends on more than the values, and moving those alone gives no limit.

Read `tape`, then `crowding`, `division`, `parting` and `null_space`.
"""

from tracejit.transforms.autodiff.repeated_values.crowding import reads_vectors
from tracejit.transforms.autodiff.repeated_values.tape import (
    NarrowGap,
    jvp_by_reverse,
    needs_reverse,
    record,
)

__all__ = ["NarrowGap", "jvp_by_reverse", "needs_reverse", "reads_vectors", "record"]
