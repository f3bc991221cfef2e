"""The `math` and `cmath` modules, on elements of arrays."""

import cmath
import math

from tests.table.row import complexes, real, row, unit


def each(names, *samples, module=math, **options):
    return [row(getattr(module, name), *samples, **options) for name in names.split()]


ROWS = [
    *each("acos asin atanh gamma lgamma log log10 log1p log2 sqrt", unit()),
    *each("asinh atan cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs", real()),
    *each("modf radians sin sinh tan tanh", real()),
    *each("ceil floor isfinite isinf isnan", real(), smooth=False),
    *each("atan2 copysign fmod hypot log pow", unit(), real(low=1.5, high=3)),
    *each("fsum prod", real(4), skip="scalar"),
    row(math.trunc, lambda x: math.trunc(x.sum()), real(2), smooth=False, skip="float32 ints"),
    *each("acos acosh asin asinh atan atanh cos cosh exp log log10", complexes(), module=cmath),
    *each("phase polar sin sinh sqrt tan tanh", complexes(), module=cmath),
    *each("isfinite isinf isnan", complexes(), module=cmath, smooth=False),
    row(cmath.rect, real(), real()),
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
