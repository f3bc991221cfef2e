"""The standard forms of univariate distributions: `_logpdf`, `_cdf` and the like.

SciPy's own are borrowed where they trace, and where their derivatives are accurate over the whole
range. The others are written in `elementary`, `gaussian`, `gamma_beta` and `discrete`.
"""

import functools
from typing import Any

import numpy as np
from scipy import stats

from tracejit.rules.scipy.stats import discrete, elementary, gamma_beta, gaussian
from tracejit.rules.scipy.stats.logarithms import UNDERFLOW, exp
from tracejit.rules.scipy.stats.tails import Methods
from tracejit.tracing.array import call
from tracejit.tracing.array.borrowing import borrowed_class, helper
from tracejit.tracing.core.refusal import refuse

_OWN = elementary.FORMS | gaussian.FORMS | gamma_beta.FORMS | discrete.FORMS
_NO_QUANTILES = """beta betaprime chi chi2 exponnorm f gamma gennorm invgamma invgauss maxwell
nakagami skewnorm t truncnorm vonmises"""
_NO_TAILS = "betabinom skewnorm vonmises"


@helper("apply_where")
def _apply_where(
    cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None
) -> Any:
    args = args if isinstance(args, tuple) else (args,)
    return call(np.where, cond, f1(*args), f2(*args) if f2 else fill_value)


def _log_cdf(self: Any, *args: Any) -> Any:
    below = self._cdf(*args)
    return np.where(below < 0.5, np.log(below), np.log1p(-self._sf(*args)))


def _log_sf(self: Any, *args: Any) -> Any:
    above = self._sf(*args)
    return np.where(above < 0.5, np.log(above), np.log1p(-self._cdf(*args)))


def _no_closed_form(self: Any, *args: Any) -> Any:
    refuse(
        f"needs a function of scipy.stats.{self.name} that has no closed form",
        "Give the call a rule with tracejit.custom_vjp.",
    )


def _underflowing(method: Any) -> Any:
    """SciPy takes the probability's logarithm, and so gives -inf. The derivatives stay true."""

    def logarithm(self: Any, *args: Any) -> Any:
        result = method(self, *args)
        return result - np.where(result < UNDERFLOW, np.inf, 0)

    return logarithm


def _methods(name: str, kind: type) -> Methods:
    is_discrete = issubclass(kind, stats.rv_discrete)
    base, density = (stats.rv_discrete, "pmf") if is_discrete else (stats.rv_continuous, "pdf")
    own = dict(_OWN.get(name, {}))
    if f"_log{density}" in own:
        own.setdefault(f"_{density}", lambda self, *args: exp(own[f"_log{density}"](self, *args)))
    for method, default in (("_logcdf", _log_cdf), ("_logsf", _log_sf)):
        if getattr(kind, method) is getattr(base, method):
            own[method] = _underflowing(own[method]) if method in own else default
    missing = ["_ppf", "_isf"] * (name in _NO_QUANTILES.split())
    missing += ["_cdf", "_sf"] * (name in _NO_TAILS.split())
    return own | dict.fromkeys(missing, _no_closed_form)


@functools.cache
def standard_form(name: str) -> Any:
    """A twin of the distribution `scipy.stats.<name>`, whose private methods take tracers."""
    original = getattr(stats, name)
    methods = _methods(name, type(original))
    twin: Any = object.__new__(type(name, (borrowed_class(type(original)),), methods))
    vars(twin).update({k: x for k, x in vars(original).items() if k not in methods})
    return twin
