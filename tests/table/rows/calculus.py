"""Running totals, differences, integrals, interpolation and polynomials."""

import numpy as np
from numpy import polynomial

from tests.table.row import complexes, positive, real, row

BASES = {
    "poly": polynomial.polynomial,
    "cheb": polynomial.chebyshev,
    "leg": polynomial.legendre,
    "lag": polynomial.laguerre,
    "herm": polynomial.hermite,
    "herme": polynomial.hermite_e,
}
KNOTS = np.array([-1.5, -0.7, 0.1, 0.5, 1.4])


def slopes(f, h, x):
    spacings = [(), (h,), (x.cumsum(), h)]
    return [np.gradient(f, *given, edge_order=order) for given in spacings for order in (1, 2)]


def basis_rows(prefix, module):
    def named(name):
        return getattr(module, prefix + name)

    yield row(named("val"), real(3), real(4))
    yield row(named("vander"), real(3), 3)
    yield row(named("der"), real(4))


def series(kind):
    def code(x, c):
        p = kind(c, domain=[0, 2])
        return p(x), p.deriv()(x)

    return row(kind, code, real(3), positive(4), skip="vmap ints")


ROWS = [
    row(np.cumsum, lambda x: (np.cumsum(x), np.cumsum(x, 0), np.cumsum(x > 0, -1)), real(3, 4)),
    row(np.cumprod, lambda x: (np.cumprod(x), np.cumprod(x, 1, complex)), real(2, 3)),
    row(np.ndarray.cumsum, lambda x: x.cumsum(axis=1), complexes(2, 3)),
    row(np.ndarray.cumprod, lambda x: x.cumprod(0), real(3, 2)),
    row(np.cumulative_sum, real(4), include_initial=True),
    row(np.cumulative_prod, real(4), include_initial=True),
    row(
        np.add.reduceat,
        lambda x: (np.add.reduceat(x, [1, 2, 4]), np.add.reduceat(x, [1, 0], 1)),
        real(6, 2),
    ),
    row(np.maximum.reduceat, real(6), [0, 3, 2]),
    row(
        np.diff,
        lambda x: (np.diff(x), np.diff(x, 2, 0), np.diff(x, prepend=0, append=x), np.diff(x > 0)),
        real(3, 4),
    ),
    row(np.ediff1d, lambda x: (np.ediff1d(x), np.ediff1d(x, x[0], to_begin=0)), real(2, 3)),
    row(np.gradient, slopes, real(5, 3), positive(), positive(5)),
    row(np.gradient, real(4), np.arange(4.0)),
    row(
        np.trapezoid,
        lambda y, x: (np.trapezoid(y, x), np.trapezoid(y, dx=x[0], axis=0)),
        real(3, 4),
        real(4),
    ),
    row(np.unwrap, real(2, 5, low=-9, high=9)),
    row(np.interp, real(9), KNOTS, real(5)),
    row(
        np.interp,
        lambda x, y: (np.interp(x, KNOTS, y, 0, 1j), np.interp(x, KNOTS, y, period=2.5)),
        real(2, 4),
        complexes(5),
    ),
    row(
        np.polyval, lambda p, x: (np.polyval(p, x), np.polyval([1, p[0]], 0.5)), real(4), real(2, 3)
    ),
    row(np.polyder, real(5), 2),
    row(np.polyint, real(3), 2, k=[1, 2]),
    row(np.polyadd, real(3), real(2)),
    row(np.polysub, real(2), real(4)),
    row(np.polymul, positive(3), positive(2), skip="vmap"),
    row(np.polyfit, lambda x, y: np.polyfit(x, y, 2), real(6), real(6), skip="vmap nan"),
    row(
        np.roots,
        lambda c: np.sort_complex(np.roots(c + np.array([0, 9, 0]))),
        positive(3),
        skip="vmap",
    ),
    row(
        np.poly1d,
        lambda c, x: (np.poly1d(c)(x), (np.poly1d(c).deriv() * 2)(x)),
        positive(3),
        real(4),
        skip="vmap",
    ),
    *[found for prefix, module in BASES.items() for found in basis_rows(prefix, module)],
    row(polynomial.polynomial.polyval2d, real(3), real(3), real(2, 4)),
    row(polynomial.chebyshev.chebgrid2d, real(3), real(2), real(2, 4)),
    row(polynomial.legendre.legint, real(4), lbnd=-1),
    row(polynomial.polynomial.polyfit, real(6), real(6), 2, skip="vmap nan"),
    row(polynomial.chebyshev.chebmul, positive(3), positive(2), skip="vmap"),
    *map(series, (polynomial.Polynomial, polynomial.Chebyshev, polynomial.Legendre)),
]
