"""The `math` module, on elements of arrays."""

import math

from tests.table.row import real, row, unit


def each(names, *samples, **options):
    return [row(getattr(math, name), *samples, **options) for name in names.split()]


ROWS = [
    *each("acos asin atanh gamma lgamma log log10 log1p log2 sqrt", unit()),
    *each("asinh atan cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs", real()),
    *each("modf radians sin sinh tan tanh", real()),
    *each("ceil floor isfinite isinf isnan", real(), smooth=False),
    *each("atan2 copysign fmod hypot log pow", unit(), real(low=1.5, high=3)),
    *each("fsum prod", real(4), skip="scalar"),
    row(math.trunc, lambda x: math.trunc(x.sum()), real(2), smooth=False, skip="float32 ints"),
    row(math.acosh, real(low=1.2, high=3)),
    row(math.ldexp, real(), 3),
    row(math.dist, real(3), real(3)),
    row(
        math.isclose,
        lambda x: (math.isclose(x, x + 1e-12), math.isclose(x, 9)),
        real(),
        smooth=False,
    ),
]
