"""Derives the constants of the CPU's elementary functions. Run it from anywhere, with mpmath."""

import mpmath as mp
import numpy as np
from fitting import Function, fit, of_square, rounded, write_module

LN2 = mp.log(2)
ENTRIES = {4: 32, 8: 16}  # two registers of AVX-512


def fits(
    function: Function, low: float, high: float, terms: dict[int, int], weight: Function
) -> dict[int, list[float]]:
    return {size: fit(function, low, high, count, size, weight) for size, count in terms.items()}


def parts(number: mp.mpf, widths: list[int]) -> list[float]:
    """Positive floats of so many bits each, whose sum approaches `number` from below."""
    result = []
    for width in widths:
        mantissa, exponent = mp.frexp(number)
        result.append(float(mp.ldexp(mp.floor(mp.ldexp(mantissa, width)), exponent - width)))
        number -= result[-1]
    return result


def log_entry(k: int, size: int) -> tuple[float, float]:
    """A float near 1 / c whose logarithm is all but exactly a float too.

    Just below x = 1 the rounded log(2) is taken from the entry, so those entries share its error.
    """
    last, ln2 = ENTRIES[size] - 1, rounded(LN2, size)
    if k in (0, last):
        return (0.5, ln2) if k else (1.0, -0.0)
    bias = ln2 - LN2 if 2 * k > last else 0
    centre, step = rounded(mp.mpf(last) / (last + k), size), float(np.finfo(f"f{size}").epsneg)
    pairs = [(c, bias - mp.log(c)) for c in (centre + j * step for j in range(-400, 401))]
    inverse, logarithm = min(pairs, key=lambda pair: abs(pair[1] - rounded(pair[1], size)))
    return inverse, rounded(logarithm, size)


def exp_near_table(size: int, terms: int) -> list[float]:
    radius = 1.001 * LN2 / 2 / ENTRIES[size]
    return fit(lambda r: mp.expm1(r) / r, -radius, radius, terms, size, abs)


def log_near_table(size: int, terms: int) -> list[float]:
    radius = 1.002 / 2 / (ENTRIES[size] - 1)
    return [1.0, *fit(lambda r: (mp.log1p(r) / r - 1) / r, -radius, radius, terms, size, abs)]


def twice_atanh(s: mp.mpf) -> mp.mpf:
    return 2 * mp.atanh(s) / s


def main() -> None:
    entries = {size: [log_entry(k, size) for k in range(count)] for size, count in ENTRIES.items()}
    half, s_squared, octant = (
        1.001 * LN2 / 2,
        1.001 * (3 - mp.sqrt(8)) ** 2,
        (1.012 * mp.pi / 4) ** 2,
    )
    coth = fits(of_square(lambda r: r * mp.coth(r), [1]), 0, (half / 2) ** 2, {4: 2, 8: 5}, abs)
    tables = {
        "LN2_PARTS: The first part times an exponent is exact.": {
            4: parts(LN2, [15, 24]),
            8: parts(LN2, [41, 53]),
        },
        "LOG10_E_PARTS: log10(e)": {8: parts(1 / mp.log(10), [53, 53])},
        "TWO_THIRDS_PARTS: 2 / 3": {8: parts(mp.mpf(2) / 3, [53, 53])},
        "HALF_PI_PARTS: pi / 2": {4: parts(mp.pi / 2, [24] * 3), 8: parts(mp.pi / 2, [53] * 3)},
        "HALF_PI_SHORT_PARTS: All but the last part, times an integer below 2**20, are exact.": {
            8: parts(mp.pi / 2, [33, 33, 33, 53])
        },
        "EXP_TABLE: 2**(k / entries)": {
            size: [rounded(2 ** (mp.mpf(k) / count), size) for k in range(count)]
            for size, count in ENTRIES.items()
        },
        "EXP_NEAR_TABLE: (exp(r) - 1) / r": {4: exp_near_table(4, 2), 8: exp_near_table(8, 6)},
        "EXP: (exp(r) - 1 - r) / r**2": fits(
            lambda r: (mp.expm1(r) - r) / r**2, -half, half, {4: 5, 8: 11}, abs
        ),
        "COTH: r coth(r), in r**2": {size: [1.0, *rest] for size, rest in coth.items()},
        "LOG_INVERSES: About 1 / (1 + k / (entries - 1))": {
            size: [inverse for inverse, _ in pairs] for size, pairs in entries.items()
        },
        "LOG_TABLE: Minus the logarithms of those": {
            size: [logarithm for _, logarithm in pairs] for size, pairs in entries.items()
        },
        "LOG_NEAR_TABLE: log(1 + r) / r": {4: log_near_table(4, 3), 8: log_near_table(8, 8)},
        "ATANH: (2 atanh(s) - 2 s) / s**3, in s**2": fits(
            of_square(twice_atanh, [2]), 0, s_squared, {4: 3, 8: 7}, abs
        ),
        "ATANH_EXTENDED: (2 atanh(s) - 2 s - 2 s**3 / 3) / s**5, in s**2": fits(
            of_square(twice_atanh, [2, mp.mpf(2) / 3]), 0, s_squared, {8: 8}, lambda z: z * z
        ),
        "SIN: (sin(r) - r) / r**3, in r**2": fits(
            of_square(mp.sinc, [1]), 0, octant, {4: 3, 8: 6}, abs
        ),
        "COS: (cos(r) - 1) / r**2, in r**2": fits(
            of_square(mp.cos, [1]), 0, octant, {4: 4, 8: 7}, abs
        ),
        "ATAN: (atan(t) - t) / t**3, in t**2": fits(
            of_square(lambda t: mp.atan(t) / t, [1]), 0, 1, {4: 8, 8: 20}, abs
        ),
    }
    summary = "Tables and polynomials, constant term first, by the bytes of a float."
    write_module("tracejit/codegen/cpu/scalars/coefficients.py", summary, __file__, tables)


if __name__ == "__main__":
    main()
