"""For each special function beyond the table of scalar functions: mpmath's, and hard points.

Arguments that are ints in every point are fixed. The function is differentiated in all others.
"""

import itertools
from functools import partial

import mpmath as mp
from scipy import special

CASES = []


def case(function, reference, *axes, points=(), call=None):
    function = getattr(special, function)
    grid = [*itertools.product(*axes)] if axes else []
    CASES.append((function, call or function, reference, [*grid, *points]))


def parts(function, references, *axes):
    for k, reference in enumerate(references):
        case(function, reference, *axes, call=lambda *x, k=k: getattr(special, function)(*x)[k])


LINE = [-7.5, -0.4, 0.0, 1e-6, 1.0, 30.0]
POSITIVE = [1e-6, 0.9, 1.0, 30.0]
PLANE = [0.3 + 0.8j, -2 - 0.1j, -9 + 4j]
WIDE = [*PLANE, 0j, 8.1 + 1e-3j, 3e4 + 2j, 7 - 5j]
ORDERS = [(-2.0, 0.7), (-1.3, 25.0), (0.0, 3.0), (0.5, 1e-4), (12.5, 9.0)]

# Cylinder functions
for name, reference, factor in [
    ("jv", mp.besselj, lambda z: mp.exp(-abs(z.imag))),
    ("yv", mp.bessely, lambda z: mp.exp(-abs(z.imag))),
    ("iv", mp.besseli, lambda z: mp.exp(-abs(z.real))),
    ("kv", mp.besselk, mp.exp),
    ("hankel1", mp.hankel1, lambda z: mp.expj(-z)),
    ("hankel2", mp.hankel2, mp.expj),
]:
    case(name, reference, points=ORDERS)
    case(name, reference, [1.3], PLANE[:2])
    case(f"{name}e", lambda v, z, f=reference, g=factor: f(v, z) * g(z), [1.3], [0.4, 60.0])
    case(f"{name}e", lambda v, z, f=reference, g=factor: f(v, z) * g(z), [1.3], PLANE[:2])
case("jv", mp.besselj, [-2, -1, 0, 1, 2, 3], [0.0, -1.5])
case("iv", mp.besseli, [-2, -1, 0, 1, 2, 3], [0.0, -1.5])
case("kv", mp.besselk, points=[(0.3, 1e-40), (60.5, 40.0), (2.5, 690.0)])
case("yn", mp.bessely, [-1, 2], [0.01, 9.0])
case("kn", mp.besselk, [-1, 2], [0.01, 9.0])
case("y0", partial(mp.bessely, 0), [0.01, 9.0])
case("y1", partial(mp.bessely, 1), [0.01, 9.0])
for name, reference in [("jvp", mp.besselj), ("yvp", mp.bessely), ("ivp", mp.besseli)]:
    case(name, lambda v, z, f=reference: f(v, z, derivative=1), [0.3], [1.7])
case("kvp", lambda v, z: -(mp.besselk(v - 1, z) + mp.besselk(v + 1, z)) / 2, [0.3], [1.7])
case("h1vp", lambda v, z: (mp.hankel1(v - 1, z) - mp.hankel1(v + 1, z)) / 2, [0.3], [1.7])
case("h2vp", lambda v, z: (mp.hankel2(v - 1, z) - mp.hankel2(v + 1, z)) / 2, [0.3], [1.7])


def regular(sign, n, z):
    return z**n / mp.fac2(2 * n + 1) * mp.hyp0f1(n + 1.5, sign * z * z / 4)


def spherical_k(n, z):
    terms = [mp.fac(n + k) / (mp.fac(k) * mp.fac(n - k) * (2 * z) ** k) for k in range(n + 1)]
    return mp.pi / 2 * mp.exp(-z) / z * mp.fsum(terms)


for name, reference, points in [
    ("spherical_jn", partial(regular, -1), LINE),
    ("spherical_in", partial(regular, 1), LINE),
    ("spherical_yn", lambda n, z: (-1) ** (n + 1) * regular(-1, -n - 1, z), [-2.0, 0.01, 9.0]),
    ("spherical_kn", spherical_k, [-2.0, 0.01, 9.0]),
]:
    case(name, reference, [0, 1, 2], points)
    case(name, reference, [3], PLANE)
    case(
        name,
        lambda n, z, f=reference: mp.diff(partial(f, n), z),
        [0, 1],
        points[:3],
        call=partial(getattr(special, name), derivative=True),
    )

AIRY = [partial(f, derivative=k) for f in (mp.airyai, mp.airybi) for k in (0, 1)]
growth = lambda z: 2 * z * mp.sqrt(z) / 3
parts("airy", AIRY, [-7.5, 0.0, 9.0])
for points in ([0.4, 9.0], PLANE[:2]):
    scaled = [lambda z, f=f: f(z) * mp.exp(growth(z)) for f in AIRY[:2]]
    scaled += [lambda z, f=f: f(z) * mp.exp(-abs(growth(z).real)) for f in AIRY[2:]]
    parts("airye", scaled, points)
case("struve", mp.struveh, [0.0, 1.4], [0.3, 8.0])
case("struve", mp.struveh, [1, 2], [0.0, -2.0])
case("modstruve", mp.struvel, [0.0, 1.4], [0.3, 8.0])
for name in ("ber", "bei", "ker", "kei"):
    case(name, partial(getattr(mp, name), 0), [2.0] if name[0] == "k" else [0.0, 2.0])


# Error functions
def faddeeva(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z)


def dawson(z):
    return mp.sqrt(mp.pi) / 2 * mp.exp(-z * z) * mp.erfi(z)


def voigt(x, sigma, gamma):
    return faddeeva((x + 1j * gamma) / (sigma * mp.sqrt(2))).real / (sigma * mp.sqrt(2 * mp.pi))


case("wofz", faddeeva, WIDE)
case("erfcx", lambda z: faddeeva(1j * z), [*PLANE, 40 + 3j])
case("dawsn", dawson, [*LINE, 8.1, 1e5])
case("dawsn", dawson, [*WIDE, 7 + 5j])
case("erfi", mp.erfi, LINE[:-1])
case("voigt_profile", voigt, [0.0, 1.5, -40.0], [1e-3, 1.0], [0.5])
case("voigt_profile", voigt, [1.5, 13.0], [1.0], [0])
for name, reference in [("erf", mp.erf), ("erfc", mp.erfc), ("erfi", mp.erfi)]:
    case(name, reference, PLANE[:2])
case("ndtr", lambda z: mp.erfc(-z / mp.sqrt(2)) / 2, PLANE)
case("log_ndtr", lambda z: mp.log(mp.erfc(-z / mp.sqrt(2)) / 2), PLANE[:2])
parts("fresnel", [mp.fresnels, mp.fresnelc], LINE)

# Integrals of elementary functions
for points in ([1e-6, 0.9, 1.0, 30.0], PLANE):
    case("expi", mp.ei, points)
    case("exp1", mp.e1, points)
    case(
        "spence",
        lambda z: mp.polylog(2, 1 - z).real if z.imag == 0 else mp.polylog(2, 1 - z),
        points,
    )
    parts("sici", [mp.si, mp.ci], points)
    parts("shichi", [mp.shi, mp.chi], points)
parts("sici", [mp.si], [0.0, -2.0])
case("expn", mp.expint, [0, 1, 3], [0.01, 9.0])
case("lambertw", mp.lambertw, [-0.3, 0.0, 2.0, 1e30, -4.0 + 1e-3j])
case("lambertw", mp.lambertw, [-0.2 + 0.1j, 3 - 2j], [-1, 2])
case("wrightomega", lambda x: mp.lambertw(mp.exp(x)).real, LINE)
for name, reference in [("sindg", mp.sin), ("cosdg", mp.cos), ("tandg", mp.tan), ("cotdg", mp.cot)]:
    case(name, lambda x, f=reference: f(mp.radians(x)), [-200.0, 33.0])
case("radian", lambda d, m, s: mp.radians(d + m / 60 + s / 3600), [1.0], [2.0], [3.0])

# Hypergeometric, gamma and zeta functions
case("hyp0f1", mp.hyp0f1, [0.02, 2.0, -1.5], [-9.0, 0.0, 3.0])
case("hyp1f1", mp.hyp1f1, [-2.0, 0.0, 1.5], [0.3, 4.0], [-20.0, 0.0, 3.0])
case("hyp1f1", mp.hyp1f1, [1.5], [0.3], PLANE[:2])
case("hyp2f1", mp.hyp2f1, [0.0, 0.7], [1.4], [3.3], [-5.0, 0.0, 0.5, 0.97])
case("hyp2f1", mp.hyp2f1, [0.7], [1.4], [3.3], PLANE[:1])
case("hyperu", mp.hyperu, [0.7], [1.4], [0.1, 3.0])
case("pbdv", mp.pcfd, [2], [-1.5, 2.0], call=lambda v, x: special.pbdv(v, x)[0])
case("zeta", mp.zeta, [-3.5, 0.0, 0.9, 1.01, 2.0, 30.0])
case("zeta", mp.zeta, [1.5, 11.0], [0.2, 1.0, 30.0])
case("zeta", mp.zeta, [0.5 + 14j])
case("zetac", lambda s: mp.zeta(s) - 1, [0.5, 40.0])
for name in ("gamma", "rgamma", "loggamma", "digamma", "log1p", "expm1"):
    case(name, getattr(mp, name), PLANE)
case("rgamma", mp.rgamma, [-2 + 0j])

# Elliptic functions
case("ellipkinc", mp.ellipf, [0.0, 1.0, 1.5707963267948966, -7.0], [-3.0, 0.0, 0.99])
case("ellipeinc", mp.ellipe, [0.0, 1.0, 1.5707963267948966, -7.0], [-3.0, 0.0, 0.99])
JACOBI = [lambda u, m, k=k: mp.ellipfun(k, u, m).real for k in ("sn", "cn", "dn")]
parts("ellipj", JACOBI, [0.0, 5.0], [1e-3, 0.9])
TRIPLES = [(1.0, 1.0, 1.0), (1e-9, 2.0, 1e6)]
for name in ("elliprf", "elliprd"):
    case(name, getattr(mp, name), points=TRIPLES)
case("elliprg", mp.elliprg, [0], [2], [1.0, 1e6])
case("elliprj", mp.elliprj, [0], [0.3], [1], [0.1, 4.0])
case("elliprc", lambda x, y: mp.elliprc(x, y).real, [1.0], [-2.0, 3.0])
case("agm", mp.agm, [1.0], [1.0, 1e5])


# Noncentral distributions, as Poisson mixtures
def mixture(nc, term):
    return mp.fsum(mp.exp(-nc / 2) * (nc / 2) ** j / mp.fac(j) * term(j) for j in range(30))


def noncentral_f(m, n, nc, f):
    return mixture(nc, lambda j: mp.betainc(m / 2 + j, n / 2, 0, m * f / (m * f + n), True))


def noncentral_t(df, nc, t):
    def term(j):
        below = mp.betainc((j + 1) / 2, df / 2, 0, t * t / (df + t * t), True)
        return (nc / mp.sqrt(2)) ** j / mp.gamma(j / 2 + 1) * below

    return mp.ncdf(-nc) + mp.exp(-nc * nc / 2) / 2 * mp.fsum(map(term, range(36)))


def noncentral_square(x, df, nc):
    return mixture(nc, lambda j: mp.gammainc(df / 2 + j, 0, x / 2, regularized=True))


case("chndtr", noncentral_square, points=[(0.1, 0.5, 2.0), (9.0, 3.0, 1.0)])
case("ncfdtr", noncentral_f, points=[(3.0, 7.0, 1.5, 0.8)])
case("nctdtr", noncentral_t, points=[(4.0, 0.8, 1.3)])


# Legendre functions
def legendre(n, m, x):
    """Of a positive order, as a derivative of the polynomial."""
    terms = [
        (-1) ** k
        * mp.binomial(n, k)
        * mp.binomial(2 * n - 2 * k, n)
        * mp.ff(n - 2 * k, m)
        * x ** (n - 2 * k - m)
        for k in range((n - m) // 2 + 1)
    ]
    return (
        (-1) ** m
        * (1 - x * x) ** (m // 2)
        * (mp.sqrt(1 - x * x) if m % 2 else 1)
        * mp.fsum(terms)
        / 2**n
    )


def first(function):
    return lambda *x: function(*x)[0]


case("lpmv", lambda m, n, x: legendre(n, m, x), [0, 2], [3], [-1.0, 0.3, 1.0])
case("lpmv", lambda m, v, x: mp.legenp(v, m, x), [0, 1], [2.4], [0.3])
case("legendre_p", mp.legendre, [0, 5], [-1.0, 0.3, 4.0], call=first(special.legendre_p))
case("assoc_legendre_p", legendre, [4], [1, 2], [0.3], call=first(special.assoc_legendre_p))
case("sph_harm_y", mp.spherharm, [3, 40], [-2, 1], [0.4, 3.0], [0.7])
case("sph_harm_y", mp.spherharm, [3], [0, 2], [0.0], [0.7])
