"""`scipy.special`, and the integrals of samples."""

import numpy as np
from scipy import integrate, special

from tests.table.row import complexes, integers, positive, real, row, unit

ON_REALS = """erf erfc erfcx ndtr log_ndtr expit log_expit gamma rgamma gammaln gammasgn digamma
exprel i0 i1 i0e i1e j0 j1 expm1 exp2 exp10 cbrt cosm1"""
ON_UNIT = "erfinv erfcinv ndtri logit entr log1p loggamma"
ON_PAIRS = "beta betaln xlogy xlog1py rel_entr kl_div huber pseudo_huber powm1 poch"
POWERS = np.array([0.0, 1e-4, 0.7, -0.4])
SHAPES = np.array([0.7, 2.0, 5.5])


def of_degrees(name, *parameters):
    function = getattr(special, f"eval_{name}")
    return row(
        function,
        lambda *args: (function(4, *args), function(np.arange(3), *args)),
        *parameters,
        real(3),
        skip="nan float32",
    )


def sums_of_exponentials(x, b):
    return (
        special.logsumexp(x),
        special.logsumexp(x * 500, 1, keepdims=True) / 500,
        special.logsumexp(x + np.array([0, -np.inf, 0, 0]), (0, 1)),
        special.logsumexp(x, 0, b, return_sign=True),
    )


ROWS = [
    *[row(getattr(special, name), real(5)) for name in ON_REALS.split()],
    *[row(getattr(special, name), unit(4)) for name in ON_UNIT.split()],
    *[row(getattr(special, name), positive(2, 1), positive(3)) for name in ON_PAIRS.split()],
    *[
        row(getattr(special, name), unit(4), POWERS)
        for name in ("boxcox", "boxcox1p", "inv_boxcox", "inv_boxcox1p")
    ],
    *[
        row(getattr(special, name), *[positive(3)] * count, last(3))
        for count, last, names in [
            (1, positive, "gammainc gammaincc chdtr chdtrc"),
            (2, positive, "fdtr fdtrc gdtr gdtrc"),
            (1, unit, "gammaincinv gammainccinv chdtri stdtrit"),
            (2, unit, "betainc betaincc betaincinv betainccinv gdtrix"),
        ]
        for name in names.split()
    ],
    *[row(f, lambda m, f=f: f(SHAPES, m), positive(3)) for f in (special.pdtr, special.pdtrc)],
    row(special.gdtria, unit(3), positive(3), positive(3)),
    row(special.stdtr, lambda df, t: special.stdtr(df, t * [[1], [0], [9]]), positive(3), real(3)),
    row(special.ndtri_exp, real(3, low=-9, high=-0.6)),
    row(special.owens_t, real(3), real(3)),
    row(
        special.poch,
        lambda m: special.poch([[-3.3], [-200.4], [400]], m),
        real(3),
        skip="ints float32",
    ),
    *[row(getattr(special, name), real(4, low=-3, high=0.9)) for name in ("ellipk", "ellipe")],
    *[row(getattr(special, name), positive(4)) for name in ("ellipkm1", "k0", "k1", "k0e", "k1e")],
    *[row(f, real(3), positive(3)) for f in (special.kv, special.kve)],
    row(special.zeta, real(3, low=1.6, high=4), positive(3)),
    row(special.zeta, real(4, low=-3, high=0.4)),
    row(special.jv, lambda x: special.jv([[-1], [2.5]], x), positive(3)),
    row(special.yve, lambda z: special.yve(1.5, z), complexes(3)),
    row(special.spherical_jn, lambda x: special.spherical_jn([0, 1, 4], x), real(3)),
    *[row(f, complexes(3)) for f in (special.loggamma, special.lambertw)],
    *[row(f, positive(3)) for f in (special.airy, special.sici)],
    row(special.hyp1f1, real(3), positive(3), real(3)),
    row(special.bdtr, lambda p: special.bdtr([0, 2, 5], 5, p), unit(3)),
    row(special.sph_harm_y, lambda t, p: special.sph_harm_y([0, 2, 3], -1, t, p), real(3), real(3)),
    row(
        special.polygamma,
        lambda x: (special.polygamma(1, x), special.polygamma([0, 2, 3], x)),
        positive(3),
        skip="float32",
    ),
    row(
        special.binom,
        lambda n, k: (special.binom(n, k), special.binom(n + 300, k)),
        positive(2, 1),
        real(5, low=-3, high=6),
    ),
    row(
        special.comb,
        lambda n, k: (special.comb(n, k), special.comb(n, k, repetition=True)),
        integers(6, high=30),
        integers(6),
        tolerance=0,
    ),
    row(special.perm, integers(6, high=9), integers(6)),
    row(
        special.factorial,
        lambda n, x: (special.factorial(n), special.factorial(x)),
        integers(4, low=-1),
        real(4),
    ),
    row(special.multigammaln, lambda a: special.multigammaln(a + 1, 3), positive(2)),
    *map(of_degrees, ["legendre", "chebyt", "chebyu", "hermite", "hermitenorm", "laguerre"]),
    of_degrees("genlaguerre", positive()),
    of_degrees("gegenbauer", positive()),
    of_degrees("jacobi", positive(), positive()),
    row(special.logsumexp, sums_of_exponentials, real(3, 4), real(3, 1), skip="empty ints"),
    row(special.softmax, lambda x: (special.softmax(x), special.softmax(x, axis=1)), real(3, 4)),
    row(
        special.log_softmax,
        lambda x: (special.log_softmax(x), special.log_softmax(x, 0)),
        real(3, 4),
    ),
    row(special.softplus, real(4)),
    row(integrate.trapezoid, real(3, 4), real(4)),
    row(
        integrate.cumulative_trapezoid,
        lambda y, x: (
            integrate.cumulative_trapezoid(y, x, initial=0),
            integrate.cumulative_trapezoid(y, dx=0.5, axis=0),
        ),
        real(3, 4),
        real(4),
    ),
    row(
        integrate.simpson,
        lambda y, h: (integrate.simpson(y, x=h.cumsum()), integrate.simpson(y, dx=h[0], axis=0)),
        real(5, 4),
        positive(4),
        skip="float32",
    ),
    row(integrate.romb, real(9), 0.25),
    row(
        integrate.fixed_quad,
        lambda a, b: integrate.fixed_quad(lambda t: np.exp(a * t), 0, b)[0],
        real(),
        real(),
        skip="vmap",
    ),
]
