"""A formula's limit at a removable singularity, from a polynomial through points on both sides.

It serves where l'Hôpital's rule does not, as in `(1 + 1 / z) * log1p(z * y)`. The samples are
differentiable in all else that the formula reads. The polynomial is accepted only if it has the
known value at the point, and one of lower degree has its slope: a kink or a pole fails that.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from tracejit.ir import Value
from tracejit.ops.elementwise import Term
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import broadcast

_NODES = (-1, 1, -2, 2, -3, 3)  # in units of the spacing
_SPACINGS = (2 / 7, 1 / 7)  # powers of the machine epsilon: the formula's own scale is not known
_VALUE_ERROR, _SLOPE_ERROR = 0.55, 0.35  # likewise, and relative


def interpolated(
    formula: Callable[[Value], Value],
    z: Term,
    point: Term,
    known: Term,
    is_within: Callable[[Term, Term], Term],
) -> Term:
    """`formula(z)` where `z` is `point`, if that is `known`. Elsewhere NaN."""
    eps = float(max(np.finfo(x.dtype).eps for x in (z, known)))
    result = known.like(np.nan)
    for power in _SPACINGS:
        spacing = where(point.equals(0), 1, point) * 2.0 ** round(power * float(np.log2(eps)))
        samples = [Term(formula((point + k * spacing).value)) for k in _NODES]
        terms, rough = _coefficients(samples), _coefficients(samples[:4])
        change = abs(samples[4] - terms[0]) + abs(samples[5] - terms[0])
        size = abs(terms[0]) + change
        is_good = z.equals(point) & is_within(abs(terms[0] - known), eps**_VALUE_ERROR * size)
        is_good &= is_within(abs(terms[1] - rough[1]), eps**_SLOPE_ERROR * change + 64 * eps * size)
        step = ((z - point) / spacing).astype(known.dtype)
        curve = terms[0] + step * (terms[1] + step * (terms[2] + step * terms[3]))
        result = where(is_good, curve, result)
    return Term(broadcast(result.value, known.value.shape))


def _coefficients(samples: Sequence[Term]) -> list[Term]:
    """The first four, from the constant term on."""
    weights = np.linalg.inv(np.vander(_NODES[: len(samples)], increasing=True))[:4]
    first, *others = samples
    rises = [x - first for x in others]  # so that a constant has a slope of exactly zero
    sums = [
        reduce(Term.__add__, [x * float(w) for x, w in zip(rises, row[1:], strict=True)])
        for row in weights
    ]
    return [first + sums[0], *sums[1:]]
