"""Continuous distributions whose functions are short series, recurrences or plain integrals."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from tracejit.rules.scipy.stats import general
from tracejit.rules.scipy.stats.elementary import FORMS as ELEMENTARY
from tracejit.rules.scipy.stats.logarithms import HALF_LOG_TWO_PI, exp, held, horner
from tracejit.rules.scipy.stats.quadrature import lifted, outward
from tracejit.rules.scipy.stats.tails import Methods, Scaled, by_lesser_tail
from tracejit.tracing.array import as_array

_TURN = 2 * math.pi
_LESS_SINE = [(-1) ** k / math.factorial(2 * k + 3) for k in range(9)]


def _cosine_below(self: Any, x: Any) -> Any:
    y = x + math.pi
    return np.where(y < 1, y**3 * horner(y * y, _LESS_SINE), y + np.sin(x)) / _TURN


def _kolmogorov_terms(x: Any) -> tuple[Any, Any, Any, Any]:
    """For each of Jacobi's two series: its first exponent, and the others relative to that."""
    low, high = -((math.pi / x) ** 2) / 8, -2 * x * x
    odd, whole = np.arange(1, 9, 2.0) ** 2, np.arange(1, 7.0) ** 2
    return (
        low,
        (odd, exp(low[..., None] * (odd - 1))),
        high,
        (
            whole,
            exp(high[..., None] * (whole - 1)) * (-1.0) ** np.arange(6),
        ),
    )


def _kolmogorov_tails(x: Any) -> tuple[Scaled, Scaled]:
    low, (_, rising), high, (_, falling) = _kolmogorov_terms(x)
    below, above = np.where(x < 1, rising.sum(-1) / x, 1), np.where(x > 0.7, 2 * falling.sum(-1), 1)
    return (
        Scaled(below, np.where(x < 1, low + HALF_LOG_TWO_PI, 0)),
        Scaled(above, np.where(x > 0.7, high, 0)),
    )


def _kolmogorov(self: Any, x: Any) -> Any:
    low, (odd, rising), high, (whole, falling) = _kolmogorov_terms(x)
    near = (rising * (-2 * low[..., None] * odd - 1)).sum(-1) / (x * x) * exp(low + HALF_LOG_TWO_PI)
    far = 8 * x * (falling * whole).sum(-1) * exp(high)
    return np.where((x > 0.01) & (x < np.inf), np.where(x < 1, near, far), 0)


def _for_each_count(function: Callable[..., Any]) -> Callable[..., Any]:
    """The last argument is guarded, and `function` gets each of its values as an int."""

    def method(self: Any, *args: Any) -> Any:
        counts = np.asarray(as_array(args[-1]).concrete())
        result: Any = as_array(np.nan)
        for n in np.unique(counts[(counts >= 1) & (counts % 1 == 0)]):
            result = np.where(counts == n, function(self, *args[:-1], int(n)), result)
        return result

    return method


def _irwin_hall(x: Any, n: int, is_cumulative: bool) -> Any:
    """De Boor's recurrence, which adds no terms of opposite sign inside the support."""
    y = as_array(x)[..., None] - np.arange(n + 1.0)
    values = np.where(y >= 0, 1.0, 0.0)
    if not is_cumulative:
        values = values[..., :-1] - values[..., 1:]
    for k in range(1 if is_cumulative else 2, n + 1):
        t = y[..., : values.shape[-1] - 1]
        values = (t * values[..., :-1] + (k - t) * values[..., 1:]) / (k - (not is_cumulative))
    return values[..., 0]


def _gauss_integral(a: Any, b: Any, c: Any, z: Any) -> Any:
    """Of `x**(a - 1) * (1 - x)**(b - 1) / (1 + z * x)**c`. Each half is taken from its own end."""

    def half(a: Any, b: Any, near: Any, far: Any, middle: Any) -> Any:
        a, b, power, near, far = lifted(a, b, c, near, far)

        def integrand(x: Any) -> Any:
            level = (a - 1) * np.log(x) + (b - 1) * np.log1p(-x)
            return exp(level - power * np.log(near + (far - near) * x) - scale[..., None])

        return outward(integrand, middle, width, 0.0)

    mean, scale = held(a / (a + b)), held(special.betaln(a, b))
    width = np.sqrt(mean * (1 - mean) / (a + b + 1))
    return scale + np.log(half(a, b, 1.0, 1 + z, mean) + half(b, a, 1 + z, 1.0, 1 - mean))


def _gausshyper(self: Any, x: Any, a: Any, b: Any, c: Any, z: Any) -> Any:
    powers = special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - c * np.log1p(z * x)
    return powers - _gauss_integral(a, b, c, z)


def _gausshyper_tails(self: Any, x: Any, a: Any, b: Any, c: Any, z: Any) -> tuple[Scaled, Scaled]:
    """`1 - x` has the same kind of distribution, so a singular end can always be at 0."""
    is_low = x < self._bulk(a, b, c, z)[0]
    pairs = zip((x, a, b, z), (1 - x, b, a, -z / (1 + z)), strict=True)
    x, a, b, z = (np.where(is_low, *pair) for pair in pairs)
    tail = general.INTEGRATED["_cdf"](self, x, a, b, c, z)
    return Scaled(np.where(is_low, tail, 1 - tail)), Scaled(np.where(is_low, 1 - tail, tail))


def _on_the_line(method: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self.sibling("vonmises_line"), method)(*args)


def _vonmises_below(self: Any, x: Any, kappa: Any) -> Any:
    """It grows by 1 with each turn."""
    turns = np.rint(x / _TURN)
    within = np.clip(held(x - _TURN * turns), -math.pi, math.pi) + (x - held(x))
    return turns + self.sibling("vonmises_line")._cdf(within, kappa)


def _halves(one_sided: str) -> Methods:
    """The tails of a distribution that is reflected about 0. Either side of 0 serves at 0."""

    def below(self: Any, x: Any, shape: Any) -> Any:
        beyond = self.sibling(one_sided)._sf(np.where(x > 0, x, -x), shape) / 2
        return np.where(x > 0, 1 - beyond, beyond)

    return {"_cdf": below, "_sf": lambda self, x, shape: below(self, -x, shape)}


FORMS: dict[str, Methods] = {
    "cosine": {
        "_cdf": _cosine_below,
        "_sf": lambda self, x: self._cdf(-x),
        **general.SEARCHED,
    },
    "dgamma": _halves("gamma"),
    "dweibull": _halves("weibull_min"),
    "gausshyper": {
        "_logpdf": _gausshyper,
        "_munp": lambda self, n, a, *rest: np.exp(
            _gauss_integral(a + n, *rest) - _gauss_integral(a, *rest)
        ),
        "_bulk": general.bulk_by_moments,
        **general.with_form(_gausshyper_tails),
    },
    "genexpon": general.SEARCHED,
    "irwinhall": {
        "_pdf": _for_each_count(lambda self, x, n: _irwin_hall(x, n, False)),
        "_cdf": _for_each_count(lambda self, x, n: _irwin_hall(x, n, True)),
        "_sf": lambda self, x, n: self._cdf(n - x, n),
        "_munp": _for_each_count(lambda self, order, n: self.original._munp(order, n)),
        "_entropy": _for_each_count(lambda self, n: self.original.entropy(n)),
    },
    "kappa3": {
        "_sf": lambda self, x, a: -np.expm1(-np.log1p(a * x**-a) / a),
        "_logpdf": lambda self, x, a: (
            np.log(a) - (1 / a + 1) * np.logaddexp(np.log(a), special.xlogy(a, x))
        ),
    },
    "kstwobign": {"_pdf": _kolmogorov, **by_lesser_tail(_kolmogorov_tails), **general.SEARCHED},
    "vonmises": {
        "_cdf": _vonmises_below,
        "_sf": lambda self, x, kappa: self._cdf(-x, kappa),
        **{method: _on_the_line(method) for method in ("_ppf", "_isf", "_munp")},
    },
    "vonmises_line": {
        **ELEMENTARY["vonmises"],
        "_bulk": lambda self, kappa: (0.0, held(1 / np.sqrt(kappa + 0.3))),
        **general.INTEGRATED,
    },
}
