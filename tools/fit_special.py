"""Derives the constants of the special functions. Run it from anywhere, with mpmath."""

from functools import partial

import mpmath as mp
from fitting import fit, of_square, write_module

ERF_LIMIT = {4: 4.0, 8: 6.0}
ERFCX_CENTRE = {4: 2.0, 8: 4.0}
NORMAL_CENTRE = {4: 3.0, 8: 5.0}
ERFINV_SPLIT, ERFINV_FAR = 6.25, 37.0
ASYMPTOTIC_FROM = 6.5
BESSEL_I_SPLIT, BESSEL_J_SPLIT = 8.0, 4.0


def absolute(_: mp.mpf) -> int:
    return 1


def erf_exponent(size: int, terms: int) -> list[float]:
    def weight(x: mp.mpf) -> mp.mpf:
        """How an error shows in erf, with a floor that makes the last values round to one."""
        return max(x * mp.erfc(x) / mp.erf(x), mp.mpf(2) ** {4: -20, 8: -49}[size])

    return fit(lambda x: mp.log(mp.erfc(x)) / x, 0, ERF_LIMIT[size], terms, size, weight)


def tail(function, offset: float, centres: dict[int, float]) -> dict[int, list[float]]:
    def scaled(size: int, t: mp.mpf) -> mp.mpf:
        x = centres[size] * (1 + t) / (1 - t)
        return (x + offset) * function(x)

    return {n: fit(partial(scaled, n), -1, 1, terms, n) for n, terms in ((4, 11), (8, 24))}


def erfinv_of(w: mp.mpf) -> tuple[mp.mpf, mp.mpf]:
    """The x for which w = -log(1 - x**2), and erfinv(x)."""
    x = mp.sqrt(-mp.expm1(-w))
    log_tail = -w - mp.log1p(x)
    return x, mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_tail, mp.sqrt(w))


def erfinv_centre(u: mp.mpf) -> mp.mpf:
    x, y = erfinv_of(u + ERFINV_SPLIT / 2)
    return y / x


def erfinv_tail(centre: int, low: float, high: float) -> list[float]:
    def function(u: mp.mpf) -> mp.mpf:
        return erfinv_of(centre * mp.exp(u))[1] / mp.sqrt(centre * mp.exp(u))

    return fit(function, mp.log(low / centre), mp.log(high / centre), 23)


def in_inverse_square(function, terms: int, weight=absolute) -> list[float]:
    return fit(lambda z: function(1 / mp.sqrt(z)), 0, ASYMPTOTIC_FROM**-2, terms, weight=weight)


def stirling_error(x: mp.mpf) -> mp.mpf:
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def temme(order: int, excess: mp.mpf) -> mp.mpf:
    eta = mp.sign(excess) * mp.sqrt(2 * (excess - mp.log1p(excess)))
    if order == 0:
        return 1 / excess - 1 / eta
    return eta**-3 - excess**-3 - excess**-2 - 1 / (12 * excess)


def modified_far(order: int, t: mp.mpf) -> mp.mpf:
    x = 2 * BESSEL_I_SPLIT / (t + 1)
    return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)


def hankel(order: int, t: mp.mpf) -> mp.mpc:
    """(P + i x Q) / sqrt(pi), for the P and Q of Hankel's expansion."""
    x = 2 * BESSEL_J_SPLIT / (t + 1)
    phase = mp.expj((2 * order + 1) * mp.pi / 4 - x)
    both = mp.hankel1(order, x) * phase * mp.sqrt(x / 2)
    return mp.mpc(both.real, x * both.imag)


def ordinary_near(order: int, u: mp.mpf) -> mp.mpf:
    x = mp.sqrt(u + BESSEL_J_SPLIT**2 / 2)
    return mp.besselj(order, x) / x**order


def by_order(function, low: float, high: float, terms: int, weight=None) -> dict[int, list[float]]:
    return {n: fit(lambda x, n=n: function(n, x), low, high, terms, weight=weight) for n in (0, 1)}


def modified_near(order: int) -> list[float]:
    """The series itself, whose terms are all positive."""
    divisors = (2 ** (2 * k + order) * mp.fac(k) * mp.fac(k + order) for k in range(22))
    return [float(1 / divisor) for divisor in divisors]


def main() -> None:
    root, half = mp.findroot(mp.digamma, 1.5) - 1, BESSEL_J_SPLIT**2 / 2
    tables = {
        "ERF_LIMIT: From here on, erf rounds to one.": ERF_LIMIT,
        "ERF: log(erfc(x)) / x": {4: erf_exponent(4, 9), 8: erf_exponent(8, 23)},
        "ERFCX_CENTRE: c": ERFCX_CENTRE,
        "ERFCX: (x + 1/2) erfcx(x), in (x - c) / (x + c)": tail(
            lambda x: mp.erfc(x) * mp.exp(x * x), 0.5, ERFCX_CENTRE
        ),
        "NORMAL_CENTRE: c": NORMAL_CENTRE,
        "NORMAL: (x + 3/4) ndtr(-x) exp(x**2 / 2), in (x - c) / (x + c)": tail(
            lambda x: mp.ncdf(-x) * mp.exp(x * x / 2), 0.75, NORMAL_CENTRE
        ),
        "ERFINV_SPLIT: The w = -log(1 - x**2) at which the tail starts.": ERFINV_SPLIT,
        "ERFINV_FAR: The w at which its second piece starts.": ERFINV_FAR,
        "ERFINV: erfinv(x) / x, in w - split / 2": fit(
            erfinv_centre, -ERFINV_SPLIT / 2, ERFINV_SPLIT / 2, 25
        ),
        "ERFINV_TAIL: erfinv(x) / sqrt(w), in log(w / key)": {
            16: erfinv_tail(16, ERFINV_SPLIT, ERFINV_FAR),
            128: erfinv_tail(128, ERFINV_FAR, 745),
        },
        "SINC: sin(pi t) / (pi t), in t**2": fit(of_square(mp.sincpi, []), 0, 0.25, 9),
        "LOG_GAMMA: log(gamma(2 + t)) / t": fit(lambda t: mp.loggamma(2 + t) / t, -0.5, 0.5, 19),
        "ASYMPTOTIC_FROM: Where the three series in 1 / x**2 start.": ASYMPTOTIC_FROM,
        "STIRLING: x times the error of Stirling's formula": in_inverse_square(
            lambda x: x * stirling_error(x), 7, mp.sqrt
        ),
        "DIGAMMA_FAR: x**2 (log(x) - 1 / (2 x) - digamma(x))": in_inverse_square(
            lambda x: x * x * (mp.log(x) - 0.5 / x - mp.digamma(x)), 6, abs
        ),
        "TRIGAMMA_FAR: x**3 (trigamma(x) - 1 / x - 1 / (2 x**2))": in_inverse_square(
            lambda x: x**3 * mp.psi(1, x) - x * x - x / 2, 7, abs
        ),
        "DIGAMMA_ROOT: The positive zero of digamma, less one, in two parts.": [
            float(root),
            float(root - float(root)),
        ],
        "DIGAMMA: digamma(x) / (x - zero), in x - 3/2": fit(
            lambda t: mp.digamma(t + 1.5) / (t + 0.5 - root), -0.5, 0.5, 23
        ),
        "BERNOULLI: B(2 k) / (2 k)!, from k = 1": [
            float(mp.bernoulli(2 * k) / mp.fac(2 * k)) for k in range(1, 10)
        ],
        "ATANH: (2 atanh(s) - 2 s) / s**3, in s**2": fit(
            of_square(lambda s: 2 * mp.atanh(s) / s, [2]), 0, 1 / 9, 11
        ),
        "TEMME: The first two terms of the uniform expansion, in x / a - 1": by_order(
            temme, -0.15, 0.15, 13, absolute
        ),
        "BESSEL_I_SPLIT: s": BESSEL_I_SPLIT,
        "BESSEL_I: I(x) / x**order, in x**2": {n: modified_near(n) for n in (0, 1)},
        "BESSEL_I_FAR: I(x) exp(-x) sqrt(x), in 2 s / x - 1": by_order(modified_far, -1, 1, 25),
        "BESSEL_J_SPLIT: s": BESSEL_J_SPLIT,
        "BESSEL_J: J(x) / x**order, in x**2 - s**2 / 2": by_order(
            ordinary_near, -half, half, 12, absolute
        ),
        "HANKEL_P: P(x) / sqrt(pi), in 2 s / x - 1": by_order(
            lambda n, t: hankel(n, t).real, -1, 1, 20
        ),
        "HANKEL_Q: x Q(x) / sqrt(pi), in 2 s / x - 1": by_order(
            lambda n, t: hankel(n, t).imag, -1, 1, 20, lambda t: (t + 1) / 4
        ),
    }
    summary = "Polynomials, constant term first. Keys are the bytes of a float, or an order."
    write_module("tracejit/ops/scalars/special/coefficients.py", summary, __file__, tables)


if __name__ == "__main__":
    main()
