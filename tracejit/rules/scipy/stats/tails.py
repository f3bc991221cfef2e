"""Makes a distribution's `_cdf`, `_sf`, `_logcdf` and `_logsf` from one description of its tails.

The derivative of a probability near 1 is as small as the other tail, and is taken from there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from tracejit.rules.scipy.special.cumulative import beta_below, integral
from tracejit.rules.scipy.stats.logarithms import (
    exp,
    log_rise,
    one_minus_exp,
    scalar_function,
)

Methods = dict[str, Any]  # by name, functions whose first argument is the form

_FAR = 1e-30  # a probability whose continued fraction needs no more than `_DEPTH` terms
_DEPTH = 8


class Scaled(NamedTuple):
    """`factor * exp(exponent)`.

    What may underflow goes in the exponent. What vanishes at the end of the support goes in the
    factor, since the curvature of `exp(log(x))` cancels there.
    """

    factor: Any
    exponent: Any = 0.0

    def value(self) -> Any:
        return self.factor * exp(self.exponent)

    def logarithm(self) -> Any:
        return np.log(self.factor) + self.exponent

    def over(self, other: "Scaled") -> "Scaled":
        return Scaled(self.factor / other.factor, self.exponent - other.exponent)


def by_hazard(hazards: Callable[..., tuple[Any, Any]], *, of_cdf: bool = False) -> Methods:
    """`hazards(x, *shapes)` gives `-log(sf)`, or `-log(cdf)`, and the logarithm of that."""
    falling, rising = ("cdf", "sf") if of_cdf else ("sf", "cdf")
    return {
        f"_{falling}": lambda self, *args: exp(-hazards(*args)[0]),
        f"_log{falling}": lambda self, *args: -hazards(*args)[0],
        f"_{rising}": lambda self, *args: one_minus_exp(-hazards(*args)[0]),
        f"_log{rising}": lambda self, *args: log_rise(*hazards(*args)),
    }


def by_lesser_tail(tails: Callable[..., tuple[Scaled, Scaled]]) -> Methods:
    """`tails(x, *shapes)` gives the lower tail and the upper. Each serves where it is less."""

    def probability(own: Scaled, other: Scaled) -> Any:
        return np.where(own.value() < 0.5, own.value(), 1 - other.value())

    def logarithm(own: Scaled, other: Scaled) -> Any:
        return np.where(own.value() < 0.5, own.logarithm(), np.log1p(-other.value()))

    return {
        "_cdf": lambda self, *args: probability(*tails(*args)),
        "_sf": lambda self, *args: probability(*tails(*args)[::-1]),
        "_logcdf": lambda self, *args: logarithm(*tails(*args)),
        "_logsf": lambda self, *args: logarithm(*tails(*args)[::-1]),
    }


def logarithms_only(methods: Methods) -> Methods:
    return {name: method for name, method in methods.items() if name.startswith("_log")}


@dataclass(frozen=True)
class Tail:
    """An incomplete gamma or beta function, as computed and as `exp(kernel) / fraction()`.

    The kernel is the logarithm of the powers in front of the continued fraction.
    """

    probability: Any
    fraction: Callable[[], Any]


def _fraction(first: Any, terms: Callable[[int], tuple[Any, Any]]) -> Any:
    """first + a1 / (b1 + a2 / (b2 + ...)), where `terms(k)` gives ak and bk."""
    value = 0
    for k in range(_DEPTH, 0, -1):
        a, b = terms(k)
        value = a / (b + value)
    return first + value


def gamma_tails(a: Any, x: Any) -> tuple[Tail, Tail]:
    def lower(k: int) -> tuple[Any, Any]:
        return k * x, a - x + k

    def upper(k: int) -> tuple[Any, Any]:
        return k * (a - k), x - a + (2 * k + 1)

    return (
        Tail(special.gammainc(a, x), lambda: _fraction(a - x, lower)),
        Tail(special.gammaincc(a, x), lambda: _fraction(x - a + 1, upper)),
    )


def beta_tails(a: Any, b: Any, x: Any, y: Any) -> tuple[Tail, Tail]:
    """`y` is `1 - x`, and the smaller of the two is the accurate one."""
    return _beta_tail(a, b, x, y), _beta_tail(b, a, y, x)


def _beta_tail(a: Any, b: Any, x: Any, y: Any) -> Tail:
    """The fraction is DiDonato and Morris's."""

    def fraction() -> Any:
        lead = 1 + a * y - b * x

        def terms(k: int) -> tuple[Any, Any]:
            middle, inner = a + (2 * k - 1), k * (b - k) * x
            numerator = (a + (k - 1)) / middle * ((a + b + (k - 1)) / middle) * inner * x
            return numerator, k + inner / middle + (a + k) / (middle + 2) * (lead + k * (1 + y))

        return _fraction(a / (a + 1) * lead, terms)

    return Tail(beta_below(a, b, x, y), fraction)


def by_incomplete_function(
    tails: Callable[..., tuple[Tail, ...]],
    log_kernel: Callable[..., Any],
    slope: Callable[..., Any] = lambda self, *args: self._pdf(*args),
    varied: int = 0,
) -> Methods:
    """For tails whose slope in the argument of index `varied` has a formula of its own.

    `tails(*args)` gives the lower and the upper one. `slope(self, *args)` is the derivative of the
    lower, and `log_kernel(self, *args)` is their kernel.
    """

    def probability(side: int, self: Any, *args: Any) -> Any:
        held = [
            scalar_function("stop_gradient", x) if k == varied else x for k, x in enumerate(args)
        ]
        density = slope(self, *args)
        fixed, free = (tails(*each)[side].probability for each in (held, args))
        return integral(fixed, args[varied], -density if side else density, free)

    def logarithm(side: int, self: Any, *args: Any) -> Any:
        own, other = probability(side, self, *args), probability(1 - side, self, *args)
        kernel, fraction = log_kernel(self, *args), tails(*args)[side].fraction()
        near = np.where(own < 0.5, np.log(own), np.log1p(-other))
        is_far = (own < _FAR) & (kernel > -np.inf) & (fraction > 0) & (fraction < np.inf)
        return np.where(is_far, kernel - np.log(fraction), near)

    return {
        "_cdf": lambda self, *args: probability(0, self, *args),
        "_sf": lambda self, *args: probability(1, self, *args),
        "_logcdf": lambda self, *args: logarithm(0, self, *args),
        "_logsf": lambda self, *args: logarithm(1, self, *args),
    }
