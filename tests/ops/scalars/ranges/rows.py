"""For each scalar function: its definition in mpmath, and points all over its range."""

import itertools
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np
from scipy import special

INF = np.inf


class Row(NamedTuple):
    function: Any
    reference: Any
    points: list[tuple]
    fixed: tuple[int, ...] = ()  # operands that have no derivative
    call: Any = None  # how to call the function, if not on the operands as they are
    label: str = ""

    @property
    def name(self):
        return self.function.__name__ + (self.label and f"-{self.label}")


class Density(NamedTuple):
    """Stands for a function whose slope in its last operand is known."""

    slope: Any


ROWS: list[Row] = []


def row(function, reference, *axes, points=(), **fields):
    """The points are all combinations of the values in `axes`, and those given."""
    grid = list(itertools.product(*axes)) if axes else []
    ROWS.append(Row(function, reference, [*grid, *points], **fields))


def signed(*sizes):
    return [*sizes, *(-x for x in sizes if x)]


TINY = [1e-200, 1e-30, 1e-10, 1e-4]
MIDDLE = [0.03, 0.3, 0.5, 0.9, 1.0, 1.5, 2.0, 3.7, 6.5, 9.0]
TAIL = [11.5, 13.0, 16.0, 20.0, 26.0, 37.0, 60.0, 85.0, 300.0, 700.0]
HUGE = [1e4, 1e8, 1e12, 1e18, 1e30, 1e100, 1e200]
POSITIVE = [*TINY, *MIDDLE, *TAIL, *HUGE]
LINE = signed(0.0, *POSITIVE, INF)
BOUNDED = signed(0.0, *TINY, *MIDDLE, *TAIL)
ANGLES = [*BOUNDED, np.pi / 2, np.pi, 1e4, -1e8, 1e15]
UNIT = [*TINY, 0.03, 0.3, 0.5, 0.9, 1 - 2**-10, 1 - 2**-23, 1 - 2**-50]
FEW = [1e-150, 1e-15, 1e-4, 0.7, 1.0, 3.0, 1e5, 1e15, 1e150]
PAIRS = signed(*FEW)
SOME = [-3.25, -1e-9, 0.7, 2.0, 1e9]
BETWEEN = [-7.3, -0.6, 0.2, 1.7, 1000.1]  # far from every step of the functions that round

# Arithmetic
row(np.add, lambda x, y: x + y, SOME, SOME)
row(np.subtract, lambda x, y: x - y, SOME, SOME)
row(np.multiply, lambda x, y: x * y, [0.0, *SOME], [0.0, *SOME])
row(np.divide, lambda x, y: x / y, [0.0, *FEW], PAIRS)
row(np.reciprocal, lambda x: 1 / x, signed(*POSITIVE, INF))
row(np.square, lambda x: x * x, signed(0.0, *POSITIVE))
for function, factor in [
    *[(each, 1) for each in (np.positive, np.conjugate, np.real, np.nan_to_num)],
    (np.negative, -1),
    *[(each, np.pi / 180) for each in (np.deg2rad, np.radians)],
    *[(each, 180 / np.pi) for each in (np.rad2deg, np.degrees)],
]:
    row(function, lambda x, factor=factor: factor * x, [0.0, *SOME])
for function in (np.absolute, np.fabs):
    row(function, abs, SOME)
for function in (np.floor, np.ceil, np.trunc, np.rint, np.sign, np.fix, np.round):
    row(function, lambda x, function=function: mp.mpf(function(float(x))), BETWEEN)
for function, choose in [(np.maximum, max), (np.fmax, max), (np.minimum, min), (np.fmin, min)]:
    row(function, choose, SOME, [*BETWEEN, INF, -INF])
row(np.clip, lambda x, low, high: min(max(x, low), high), SOME, [-INF, -1.0], [1.0, INF])
row(np.copysign, lambda x, y: abs(x) * mp.sign(y), SOME, SOME)
row(np.heaviside, lambda x, middle: mp.mpf(x > 0), SOME, [0.5])
row(np.nextafter, lambda x, y: x, SOME, [0.0])
row(np.floor_divide, lambda x, y: mp.floor(x / y), BETWEEN, [-0.75, 3.0])
row(np.remainder, lambda x, y: x - y * mp.floor(x / y), BETWEEN, [-0.75, 3.0, 1e20])
row(np.fmod, lambda x, y: x - y * int(x / y), BETWEEN, [-0.75, 3.0, 1e20])
row(np.divmod, lambda x, y: x % y, BETWEEN, [3.0], call=lambda x, y: np.divmod(x, y)[1])
row(np.modf, lambda x: x - int(x), BETWEEN, call=lambda x: np.modf(x)[0])
row(np.frexp, lambda x: mp.frexp(x)[0], BETWEEN, call=lambda x: np.frexp(x)[0])
row(np.ldexp, lambda x: x * 2**70, SOME, call=lambda x: np.ldexp(x, 70))

# Powers
EXPONENTS = [-7.0, -2.0, -1.0, -0.5, -1e-9, 0.0, 1e-9, 0.3, 1.0, 2.0, 2.5]
row(np.sqrt, mp.sqrt, [*POSITIVE, INF])
for function in (np.cbrt, special.cbrt):
    row(function, lambda x: mp.sign(x) * mp.cbrt(abs(x)), signed(*POSITIVE, INF))
row(np.power, mp.power, [1e-100, *FEW[1:]], EXPONENTS)
row(np.float_power, mp.power, FEW[2:7], EXPONENTS[::2])
for n in (-3, -2, -1, -0.5, 0.5, 1.5, 3, 6):
    bases = signed(*FEW, INF) if n == int(n) else [*FEW, INF]
    row(np.power, lambda x, n=n: x**n, bases, call=lambda x, n=n: x**n, label=str(n))
row(np.hypot, mp.hypot, [0.0, *PAIRS], [*FEW, -1.0, INF])

# Exponentials and logarithms
for function, reference in [
    (np.exp, mp.exp),
    (np.expm1, mp.expm1),
    (special.expm1, mp.expm1),
    (np.exp2, lambda x: 2**x),
    (special.exp2, lambda x: 2**x),
    (special.exp10, lambda x: 10**x),
    (np.sinh, mp.sinh),
    (np.cosh, mp.cosh),
]:
    row(function, reference, BOUNDED)
row(np.log, mp.log, [*POSITIVE, INF])
row(np.log2, lambda x: mp.log(x, 2), [*POSITIVE, INF])
row(np.log10, mp.log10, [*POSITIVE, INF])
for function in (np.log1p, special.log1p):
    row(function, mp.log1p, [0.0, *POSITIVE, INF, *(-x for x in UNIT)])


def decay(x):
    """exp(-x), but no smaller than need be: mpmath would take its time over the exponent."""
    return mp.exp(-max(-(10**4), min(x, 10**4)))


def softplus(x):
    return max(x, 0) + mp.log1p(decay(abs(x)))


GAPS = signed(0.0, 1e-10, 0.5, 20.0, 80.0, 650.0)
row(np.tanh, lambda x: mp.tanh(max(-1000, min(x, 1000))), LINE)
row(np.arcsinh, mp.asinh, LINE)
row(np.arccosh, mp.acosh, [1 + 2**-50, 1 + 2**-23, 1.001, *MIDDLE[5:], *HUGE, INF])
row(np.arctanh, mp.atanh, signed(0.0, *UNIT))
row(np.logaddexp, lambda x, y: mp.log(mp.exp(x) + mp.exp(y)), GAPS, [0.0, 0.5, -650.0])
row(np.logaddexp2, lambda x, y: mp.log(2**x + 2**y, 2), GAPS, [0.0, 0.5, -650.0])
row(special.expit, lambda x: 1 / (1 + decay(x)), LINE)
row(special.log_expit, lambda x: -softplus(-x), LINE)
row(special.softplus, softplus, LINE)
row(special.logit, lambda p: mp.log(p / (1 - p)), UNIT)
row(special.exprel, lambda x: mp.expm1(x) / x if x else mp.mpf(1), [*BOUNDED, -1e8, -1e18, 712.0])

# Circular functions
row(np.sin, mp.sin, ANGLES)
row(np.cos, mp.cos, ANGLES)
row(np.tan, mp.tan, ANGLES)
row(special.cosm1, lambda x: mp.cos(x) - 1 if abs(x) > 1 else -2 * mp.sin(x / 2) ** 2, ANGLES)
row(np.arcsin, mp.asin, signed(0.0, *UNIT))
row(np.arccos, mp.acos, signed(0.0, *UNIT))
row(np.arctan, mp.atan, LINE)
row(np.arctan2, mp.atan2, PAIRS, [0.0, *FEW, -1.0, INF], points=[(0.0, x) for x in FEW])
for function in (np.sinc, special.sinc):
    row(function, mp.sincpi, ANGLES[:-2])

# Error functions
BELL = signed(0.0, *TINY[1:], *MIDDLE, *TAIL[:6], 1e4)


def erfcx(x):
    if x > 1e5:
        return mp.fsum(mp.rf(0.5, k) * (-x * x) ** -k for k in range(40)) / (x * mp.sqrt(mp.pi))
    with mp.extraprec(40):
        return mp.erfc(x) * mp.exp(x * x)


def log_ndtr(x):
    if x < -1:
        return mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2
    return mp.log1p(-mp.ncdf(-min(x, 100)))


def erfcinv(y):
    x = mp.mpf(special.erfcinv(float(y)))
    for _ in range(mp.mp.prec.bit_length() - 4):
        x += (mp.erfc(x) - y) * mp.exp(x * x) * mp.sqrt(mp.pi) / 2
    return x


row(special.erf, Density(lambda x: 2 * mp.exp(-x * x) / mp.sqrt(mp.pi)), BELL)
row(special.erfc, Density(lambda x: -2 * mp.exp(-x * x) / mp.sqrt(mp.pi)), BELL)
row(special.ndtr, Density(mp.npdf), BELL)
row(special.erfcx, erfcx, [*BOUNDED, *HUGE, INF])
row(special.log_ndtr, log_ndtr, signed(0.0, *POSITIVE))
row(special.erfinv, mp.erfinv, signed(0.0, *UNIT[1:]))
row(special.erfcinv, erfcinv, [*UNIT, 1.5, 2 - 2**-22])
row(special.ndtri, lambda p: -mp.sqrt(2) * erfcinv(2 * p), UNIT)

# Gamma functions
LEFT = [-1e-10, -0.3, -1 - 2**-20, -2.5, -7.25, -30.6, -160.5]
GAMMAS = [*TINY[1:], *MIDDLE, 20.0, 34.0, 170.0, *LEFT]
SHAPES = [1e-12, 0.01, 0.5, 1.0, 4.5, 40.0, 1e6, 1e15]


def log_gamma(x):
    return mp.loggamma(x).real


def log_beta(a, b):
    with mp.extraprec(120):
        return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


row(special.gamma, mp.gamma, GAMMAS)
row(special.factorial, mp.factorial, [*MIDDLE, 30.0, 169.0])
row(special.rgamma, mp.rgamma, [*GAMMAS, 0.0, -1.0, -4.0])
row(special.gammaln, log_gamma, [*GAMMAS, *HUGE])
row(special.loggamma, log_gamma, [*TINY[1:], *MIDDLE, *HUGE])
row(special.gammasgn, lambda x: mp.mpf(-1) ** min(int(mp.floor(x)), 0), BETWEEN)
row(special.digamma, mp.digamma, [*GAMMAS, *HUGE])
for n in (1, 3):
    row(
        special.polygamma,
        lambda x, n=n: mp.psi(n, x),
        [1e-4, 0.5, 6.5, 1e4, 1e8, -2.3],
        call=lambda x, n=n: special.polygamma(n, x),
        label=str(n),
    )
row(special.zeta, mp.zeta, [1.5, 2.0, 11.0], [1e-3, 0.5, 7.0, 1e4], fixed=(0,))
row(
    special.multigammaln,
    lambda a: mp.fsum(log_gamma(a - k / 2) for k in range(3)),
    [1 + 2**-20, 2.5, 1e4, 1e15],
    call=lambda a: special.multigammaln(a, 3),
)
row(special.betaln, log_beta, SHAPES, SHAPES, points=[(-2.5, 4.25), (-0.3, 1e6)])
row(special.beta, lambda a, b: mp.exp(log_beta(a, b)), SHAPES, SHAPES[:6])
row(special.poch, mp.rf, [*SHAPES, -2.25, -200.25], [-0.375, 1e-9, 0.5, 3.0])
row(special.poch, mp.rf, points=[(0.0, 2.5), (-2.0, 4.0), (-1.0, 1.5)], label="zeros")
COUNTS = [(n, k) for n in (5.5, 30.0, 1e6, 1e14) for k in (1e-9, 1.0, 2.5, 4.0)]
row(special.binom, mp.binomial, points=[*COUNTS, (5.0, 5.0), (3.0, 5.0), (4.5, -1.0)])
row(special.comb, mp.binomial, points=COUNTS)
row(special.perm, mp.ff, points=COUNTS)


# Incomplete gamma and beta functions
def gamma_density(a, x):
    with mp.extraprec(64):
        return mp.exp((a - 1) * mp.log(x) - x - mp.loggamma(a))


def beta_density(a, b, x):
    with mp.extraprec(64):
        return mp.exp((a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b))


def f_density(m, n, x):
    return beta_density(m / 2, n / 2, m * x / (n + m * x)) * m * n / (n + m * x) ** 2


def t_density(df, t):
    return mp.exp(-(df + 1) / 2 * mp.log1p(t * t / df) - log_beta(df / 2, 0.5)) / mp.sqrt(df)


def tails(lower, upper, density, points):
    fixed = tuple(range(len(points[0]) - 1))
    row(lower, Density(density), points=points, fixed=fixed)
    row(upper, Density(lambda *operands: -density(*operands)), points=points, fixed=fixed)


GAMMA = [(a, x) for a in (1e-8, 0.5, 1.0, 2.0, 30.0) for x in (1e-30, 1e-6, 0.7, 25.0, 80.0, 600.0)]
GAMMA += [(a, a + z * a**0.5) for a in (1e4, 1e10) for z in (-9, -1, 0, 3)]
BETA = [(a, b, x) for a in (0.01, 1.0, 3.5) for b in (0.5, 1.0, 40.0) for x in UNIT[1::2]]
BETA += [(3.0, 1e12, 4e-11), (1e8, 3e8, 0.25), (1e8, 3e8, 0.2501)]
RATIOS = [(m, n, x) for m in (1.0, 2.0, 7.0) for n in (3.0, 1e9) for x in (1e-20, 0.8, 30.0, 1e9)]
tails(special.gammainc, special.gammaincc, gamma_density, GAMMA)
tails(special.chdtr, special.chdtrc, lambda df, x: gamma_density(df / 2, x / 2) / 2, GAMMA)
tails(special.pdtrc, special.pdtr, lambda k, m: gamma_density(mp.floor(k) + 1, m), GAMMA)
tails(
    special.gdtr,
    special.gdtrc,
    lambda a, b, x: a * gamma_density(b, a * x),
    [(2.0, *each) for each in GAMMA[:30]],
)
tails(special.betainc, special.betaincc, beta_density, BETA)
tails(special.fdtr, special.fdtrc, f_density, RATIOS)
STUDENT = signed(0.0, 1e-20, 1e-4, 0.01, 0.9, 1.0, 8.0, 1e6, 1e17)
row(special.stdtr, Density(t_density), [0.5, 1.0, 4.0, 300.0, 1e12], STUDENT, fixed=(0,))

# Entropies and robust losses
WEIGHTS = [1e-150, 1e-15, 0.3, 1.0, 1 + 2**-20, 1e15, 1e150]
row(special.entr, lambda x: -x * mp.log(x), POSITIVE)
row(special.xlogy, lambda x, y: x * mp.log(y), [0.0, -2.0, *WEIGHTS], WEIGHTS)
row(special.xlog1py, lambda x, y: x * mp.log1p(y), [0.0, -2.0, *WEIGHTS], [0.0, -0.9, *WEIGHTS])
row(special.rel_entr, lambda x, y: x * mp.log(x / y), [1e-170, *WEIGHTS], [*WEIGHTS, 1e170])
row(special.kl_div, lambda x, y: x * mp.log(x / y) - x + y, [1e-170, *WEIGHTS], [*WEIGHTS, 1e170])
row(
    special.huber,
    lambda delta, r: r * r / 2 if abs(r) <= delta else delta * (abs(r) - delta / 2),
    [1e-8, 1.5, 1e8],
    [0.0, *PAIRS],
)
row(
    special.pseudo_huber,
    lambda delta, r: r * r / (mp.hypot(1, r / delta) + 1),
    [1e-8, 1.5, 1e8],
    [0.0, *PAIRS],
)


# Power transforms
def box_cox(logarithm, power):
    return mp.expm1(power * logarithm) / power if power else logarithm


def inverse_box_cox(y, power):
    return mp.log1p(power * y) / power if power else y


POWERS = [-2.0, -1e-3, 0.0, 1e-12, 1e-5, 0.01, 0.5, 1.0, 3.0]
BASES = [1e-12, 0.2, 1.0, 1.001, 5.0, 1e10]
TRANSFORMED = [(y, p) for y in (-30.0, -0.3, 0.0, 1e-9, 0.4, 50.0) for p in POWERS if p * y > -1]
row(special.boxcox, lambda x, p: box_cox(mp.log(x), p), BASES, POWERS)
row(special.boxcox1p, lambda x, p: box_cox(mp.log1p(x), p), [-0.9, 0.0, *BASES], POWERS)
row(special.inv_boxcox, lambda y, p: mp.exp(inverse_box_cox(y, p)), points=TRANSFORMED)
row(special.inv_boxcox1p, lambda y, p: mp.expm1(inverse_box_cox(y, p)), points=TRANSFORMED)
row(special.powm1, lambda x, y: mp.expm1(y * mp.log(x)), BASES, POWERS)

# Bessel functions and elliptic integrals
NEAR = signed(0.0, *TINY[1:], *MIDDLE, 20.0, 85.0)
AWAY = signed(*TINY[1:], *MIDDLE, 20.0, 85.0, 700.0, 1e4, 1e8, 1e15)
DECAYS = [1e-12, 1e-4, 0.3, 2.0, 80.0]


def scaled_i(order):
    return lambda x: mp.besseli(order, x) * mp.exp(-abs(x))


def scaled_k(order, x):
    return mp.besselk(order, x) * mp.exp(x)


for function in (np.i0, special.i0):
    row(function, lambda x: mp.besseli(0, x), [*NEAR, 700.0])
row(special.i1, lambda x: mp.besseli(1, x), [*NEAR, 700.0])
row(special.i0e, scaled_i(0), AWAY)
row(special.i1e, scaled_i(1), AWAY)
row(special.j0, mp.j0, [*NEAR, 1e4])
row(special.j1, mp.j1, [*NEAR, 1e4])
row(special.k0, lambda x: mp.besselk(0, x), [*DECAYS[:-1], 650.0])
row(special.k1, lambda x: mp.besselk(1, x), [*DECAYS[:-1], 650.0])
row(special.k0e, lambda x: scaled_k(0, x), [*DECAYS[:-1], 1e4, 1e12])
row(special.k1e, lambda x: scaled_k(1, x), [*DECAYS[:-1], 1e4, 1e12])
row(special.kv, mp.besselk, [1e-6, 0.5, -2.25], DECAYS, points=[(20.5, 0.3)])
row(special.kve, scaled_k, [1e-6, 0.5, -2.25], [1e-4, 2.0, 1e4, 1e12])
PARAMETERS = [0.0, *UNIT[1:], -1e-10, -0.5, -30.0, -1e8, -1e30]
row(special.ellipk, mp.ellipk, PARAMETERS)
row(special.ellipe, mp.ellipe, PARAMETERS)
row(special.ellipkm1, lambda p: mp.pi / (2 * mp.agm(1, mp.sqrt(p))), [1e-100, *POSITIVE[1:-2]])

# Orthogonal polynomials
ABSCISSAS = [-1.0, -0.4, 0.0, 1e-10, 0.9, 1.0, 7.0, 1e4]


def hermite_e(n, x):
    return mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n


def rising(x, n):
    return mp.fprod(x + k for k in range(n))


def gegenbauer(n, alpha, x):
    terms = [
        (-1) ** k * rising(alpha, n - k) * (2 * x) ** (n - 2 * k) / (mp.fac(k) * mp.fac(n - 2 * k))
        for k in range(n // 2 + 1)
    ]
    return mp.fsum(terms)


def jacobi(n, a, b, x):
    terms = [
        rising(a + k + 1, n - k)
        * rising(b + n - k + 1, k)
        * mp.binomial(n, k)
        * (x - 1) ** k
        * (x + 1) ** (n - k)
        for k in range(n + 1)
    ]
    return mp.fsum(terms) / (2**n * mp.fac(n))


def laguerre(n, alpha, x):
    terms = [rising(alpha + k + 1, n - k) * mp.binomial(n, k) * (-x) ** k for k in range(n + 1)]
    return mp.fsum(terms) / mp.fac(n)


for function, reference, *parameters in [
    (special.eval_legendre, lambda n, x: gegenbauer(n, 0.5, x)),
    (special.eval_chebyt, lambda n, x: (gegenbauer(n, 1, x) - gegenbauer(n - 2, 1, x)) / 2),
    (special.eval_chebyu, lambda n, x: gegenbauer(n, 1, x)),
    (special.eval_hermite, mp.hermite),
    (special.eval_hermitenorm, hermite_e),
    (special.eval_laguerre, lambda n, x: laguerre(n, 0, x)),
    (special.eval_genlaguerre, laguerre, [-0.5, 30.0]),
    (special.eval_gegenbauer, gegenbauer, [0.25, 30.0]),
    (special.eval_jacobi, jacobi, [-0.5, 30.0], [0.75]),
]:
    row(
        function,
        lambda *operands, reference=reference: reference(5, *operands),
        *parameters,
        ABSCISSAS,
        call=lambda *operands, function=function: function(5, *operands),
    )


# Sums of exponentials, of three elements
def total(*scores):
    return mp.fsum(map(mp.exp, scores))


SCORES = [(0.0, -40.0, -45.0), (-60.0, 0.0, -3.0), (1.0, 1.0, -30.0), (2.0, 2.0, 2.0)]
SCORES += [(0.3, -0.2, 1.0), (700.0, 100.0, 680.0), (-900.0, -917.0, -1000.0)]
row(
    special.logsumexp,
    lambda *x: mp.log(total(*x)),
    points=SCORES,
    call=lambda *x: special.logsumexp(np.stack(x), axis=0),
)
row(
    special.softmax,
    lambda *x: mp.exp(x[0]) / total(*x),
    points=SCORES,
    call=lambda *x: special.softmax(np.stack(x), axis=0)[0],
)
row(
    special.log_softmax,
    lambda *x: x[0] - mp.log(total(*x)),
    points=SCORES,
    call=lambda *x: special.log_softmax(np.stack(x), axis=0)[0],
)

# Complex functions: on both sides of each axis, where all the cuts lie, and off them
AXIS = signed(1e-9, 0.5, 1 - 2**-20, 1 + 2**-20, 1.5, 30.0)
ON_AXES = [z for x in AXIS for zero in (0.0, -0.0) for z in (complex(x, zero), complex(zero, x))]
NEARBY = [*ON_AXES, 0.3 + 0.8j, -2 - 0.1j, 1e-9 - 1e-9j]
PLANE = [*NEARBY, 1e9 + 3e9j, complex(-1e15, -0.0), -1e25 + 1e25j, complex(0.0, 1e180)]
for function, reference, points in [
    *[(getattr(np, name), getattr(mp, name), NEARBY) for name in ("exp", "expm1", "sin", "cos")],
    *[(getattr(np, name), getattr(mp, name), NEARBY) for name in ("sinh", "cosh")],
    *[(getattr(np, name), getattr(mp, name), [*NEARBY, 800 + 800j]) for name in ("tan", "tanh")],
    *[(getattr(np, name), getattr(mp, name), PLANE) for name in ("sqrt", "log", "log10", "log1p")],
    *[
        (getattr(np, f"arc{name}{suffix}"), getattr(mp, f"a{name}{suffix}"), PLANE)
        for name in ("sin", "cos", "tan")
        for suffix in ("", "h")
    ],
    (np.exp2, lambda z: 2**z, NEARBY),
    (np.log2, lambda z: mp.log(z, 2), PLANE),
    (np.reciprocal, lambda z: 1 / z, PLANE),
    (np.square, lambda z: z * z, NEARBY),
    (np.sinc, mp.sincpi, [0j, *NEARBY]),
]:
    row(function, reference, points, label="complex")
row(np.divide, lambda z, w: z / w, [2 - 1j], PLANE, label="complex")
row(np.power, mp.power, NEARBY, [0.5 + 0j, -1.3 + 0j, 2 + 0j, 0.2 - 1j], label="complex")
for n in (0.5, -0.5, -2):
    row(np.power, lambda z, n=n: z**n, PLANE, call=lambda z, n=n: z**n, label=f"complex{n}")
