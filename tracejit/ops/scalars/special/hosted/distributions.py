"""Slopes of quantiles, by the implicit function theorem, and of the noncentral distributions."""

import math
from functools import partial

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import scale_both, where
from tracejit.ops.scalars.special.hosted.stencil import by_stencil, short_of
from tracejit.ops.scalars.special.incomplete import beta_density, gamma_density
from tracejit.ops.scalars.special.shapes import student_density
from tracejit.ops.ufuncs import SLOPES, Slope, each_result, hosted


def _shift(slope: Term, density: Term) -> Term:
    """How a quantile makes up for a slope of the lower tail. An end of the support stays put."""
    return -scale_both(slope, 1 / density)


def _define_inverses(suffix: str, sign: int) -> None:
    SLOPES[f"gammainc{suffix}inv"] = {
        "a": lambda a, y, x: _shift(call("gammainc_1", a, x), gamma_density(a, x)),
        "y": lambda a, y, x: sign / gamma_density(a, x),
    }
    SLOPES[f"betainc{suffix}inv"] = {
        "a": lambda a, b, y, x: _shift(call("betainc_1_0", a, b, x), beta_density(a, b, x)),
        "b": lambda a, b, y, x: _shift(call("betainc_0_1", a, b, x), beta_density(a, b, x)),
        "y": lambda a, b, y, x: sign / beta_density(a, b, x),
    }


_define_inverses("", 1)
_define_inverses("c", -1)
SLOPES["stdtrit"] = {
    "df": lambda df, p, t: _shift(call("stdtr_1", df, t), student_density((0,), df, t)),
    "p": lambda df, p, t: 1 / student_density((0,), df, t),
}
SLOPES["ndtri_exp"] = {"y": lambda y, x: 1 / call("inverse_mills", x)}


def _owen_by_height(h: Term, a: Term, out: Term) -> Term:
    error = call("erf", scale_both(a, h) * math.sqrt(0.5))
    return call("normal_bell", h) * error * (-1 / math.sqrt(8 * math.pi))


def _owen_by_slope(h: Term, a: Term, out: Term) -> Term:
    bells = call("normal_bell", h) * call("normal_bell", scale_both(a, h))
    return bells * call("arctan_slope", a) * (0.5 / math.pi)


SLOPES["owens_t"] = {"h": _owen_by_height, "a": _owen_by_slope}


def _freedom(name: str, operand: int) -> Slope:
    def length(*operands: Term) -> Term:
        df = operands[operand]
        return short_of(0.15 * call("sqrt", 1 + df), df)

    return by_stencil(name, operand, length)


def _chi_square_density_slope(x: Term, df: Term, nc: Term, out: Term) -> Term:
    return ((df - 2 - x) * out + nc * hosted("_ncx2_pdf", x, df + 2, nc)) / (2 * x)


def _student_density(t: Term, df: Term, nc: Term) -> Term:
    """SciPy's aborts the process if `df` is next to nothing."""
    return hosted("_nct_pdf", t, where(df > 1e-12, df, math.nan), nc)


def _ratio_density(f: Term, m: Term, n: Term, nc: Term) -> Term:
    """SciPy's raises at zero if the density is infinite there."""
    is_pole = f.equals(0) & (m < 2)
    return where(is_pole, math.inf, hosted("_ncf_pdf", where(is_pole, 1, f), m, n, nc))


def _ratio_by_centre(m: Term, n: Term, nc: Term, f: Term, out: Term) -> Term:
    return (hosted("ncfdtr", m + 2, n, nc, f * m / (m + 2)) - out) / 2


def _ratio_density_by_centre(f: Term, m: Term, n: Term, nc: Term, out: Term) -> Term:
    share = m / (m + 2)
    return (share * _ratio_density(f * share, m + 2, n, nc) - out) / 2


def _ratio_density_slope(f: Term, m: Term, n: Term, nc: Term, out: Term) -> Term:
    """Each term of the Poisson mixture has one more power of m f / (m f + n)."""
    share, rest = m / (m + 2), n / (m * f + n)
    following = share * _ratio_density(f * share, m + 2, n, nc)
    return (out * (m / 2 * rest - n / 2 * (1 - rest) - 1) + nc / 2 * rest * following) / f


SLOPES["chndtr"] = {
    "x": lambda x, df, nc, out: hosted("_ncx2_pdf", x, df, nc),
    "df": _freedom("chndtr", 1),
    "nc": lambda x, df, nc, out: -hosted("_ncx2_pdf", x, df + 2, nc),
}
SLOPES["_ncx2_pdf"] = {
    "x": _chi_square_density_slope,
    "df": _freedom("_ncx2_pdf", 1),
    "nc": lambda x, df, nc, out: (hosted("_ncx2_pdf", x, df + 2, nc) - out) / 2,
}
SLOPES["nctdtr"] = {
    "df": _freedom("nctdtr", 0),
    "nc": by_stencil("nctdtr", 1, lambda df, nc, t: 0.25),
    "t": lambda df, nc, t, out: _student_density(t, df, nc),
}
SLOPES["_nct_pdf"] = {
    "t": by_stencil("_nct_pdf", 0, lambda t, df, nc: 0.25),
    "df": _freedom("_nct_pdf", 1),
    "nc": by_stencil("_nct_pdf", 2, lambda t, df, nc: 0.25),
}
SLOPES["ncfdtr"] = {
    "dfn": _freedom("ncfdtr", 0),
    "dfd": _freedom("ncfdtr", 1),
    "nc": _ratio_by_centre,
    "f": lambda m, n, nc, f, out: _ratio_density(f, m, n, nc),
}
SLOPES["_ncf_pdf"] = {
    "f": _ratio_density_slope,
    "dfn": _freedom("_ncf_pdf", 1),
    "dfd": _freedom("_ncf_pdf", 2),
    "nc": _ratio_density_by_centre,
}


def _define_inverse(name: str, forward: str, solved: str) -> None:
    """`name` takes the operands of `forward`, with a probability in place of `solved`."""
    slopes = SLOPES[forward]
    place = list(slopes).index(solved)

    def of_forward(parameter: str, *terms: Term) -> Term:
        *operands, root = terms
        operands[place], probability = root, operands[place]
        slope = slopes[parameter]
        assert slope
        (found,) = each_result(slope(*operands, probability))
        return found

    def slope(parameter: str, *terms: Term) -> Term:
        density = of_forward(solved, *terms)
        return (
            1 / density if parameter == solved else _shift(of_forward(parameter, *terms), density)
        )

    SLOPES[name] = {"p" if k == solved else k: partial(slope, k) for k in slopes}


for _forward, _inverses in {
    "chndtr": {"ix": "x", "idf": "df", "inc": "nc"},
    "nctdtr": {"it": "t", "idf": "df", "inc": "nc"},
    "ncfdtr": {"i": "f", "idfn": "dfn", "idfd": "dfd", "inc": "nc"},
}.items():
    for _suffix, _solved in _inverses.items():
        _define_inverse(_forward + _suffix, _forward, _solved)
