"""Structural zeros: those that stay zero nearby, and so beat an infinite or NaN factor.

    np.where(x > 0, np.log(x), 0)       # at 0: a dropped branch times inf is 0
    (dose / k) ** 0.5                   # at dose 0: inf times a datum of 0 is 0
    np.cos(np.sqrt(x))                  # at 0: sin(0) times inf is NaN, since sin only passes by 0

Derivative code multiplies plainly, so all three give NaN at first, and finite data pays only for a
test of the results. A step that fails the test is run again as another graph, which knows for each
element whether it moves with the differentiated arguments.

Read `marks`, then `rerun` and `motion`, then `coincidence`, `saturation` and `slices`.
"""

from tracejit.transforms.autodiff.zeros.coincidence import mark_coincidences
from tracejit.transforms.autodiff.zeros.marks import (
    NanInDerivative,
    Settled,
    settled,
    varying,
    with_nan_checks,
)
from tracejit.transforms.autodiff.zeros.rerun import with_structural_zeros
from tracejit.transforms.autodiff.zeros.saturation import mark_exposed
from tracejit.transforms.autodiff.zeros.slices import needs_rerun, slice_behind, with_history

__all__ = [
    "NanInDerivative",
    "Settled",
    "mark_coincidences",
    "mark_exposed",
    "needs_rerun",
    "settled",
    "slice_behind",
    "varying",
    "with_history",
    "with_nan_checks",
    "with_structural_zeros",
]
