"""The standard forms of univariate distributions: `_logpdf`, `_cdf`, `_munp` and the like.

SciPy's own are borrowed where they trace, and where they take no short cut that would lose a
derivative. The others are written in the modules of `_OWN`, or else come from `general`.
"""

import functools
from typing import Any

import numpy as np
from scipy import stats

from tracejit.rules.scipy.stats import (
    discrete,
    elementary,
    families,
    gamma_beta,
    gaussian,
    general,
    moments,
    noncentral,
    series,
)
from tracejit.rules.scipy.stats.interface import Interface
from tracejit.rules.scipy.stats.logarithms import UNDERFLOW, exp
from tracejit.rules.scipy.stats.tails import Methods
from tracejit.tracing.array import call
from tracejit.tracing.array.borrowing import TWINS, borrowed_class, helper

_OWN = (elementary, gaussian, gamma_beta, families, noncentral, series, discrete, moments)
_SAME_AS = {"erlang": "gamma", "reciprocal": "loguniform"}
# Their functions are compiled code of SciPy's, with no short formula.
_LEFT_OUT = "ksone kstwo landau levy_stable nchypergeom_wallenius studentized_range"

DISTRIBUTIONS = {
    name: item
    for name, item in vars(stats).items()
    if isinstance(item, stats.rv_continuous | stats.rv_discrete) and name not in _LEFT_OUT.split()
}


@helper("apply_where")
def _apply_where(
    cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None
) -> Any:
    args = args if isinstance(args, tuple) else (args,)
    return call(np.where, cond, f1(*args), f2(*args) if f2 else fill_value)


@helper("_lazyselect")
def _lazyselect(condlist: Any, choicelist: Any, arrays: Any, default: Any = 0) -> Any:
    result = default
    for condition, choice in zip(condlist, choicelist, strict=True):
        result = call(np.where, condition, choice(*arrays), result)
    return result


def _underflowing(method: Any) -> Any:
    """SciPy takes the probability's logarithm, and so gives -inf. The derivatives stay true."""

    def logarithm(self: Any, *args: Any) -> Any:
        result = method(self, *args)
        return result - np.where(result < UNDERFLOW, np.inf, 0)

    return logarithm


def completed(kind: type, own: Methods) -> Methods:
    """`own`, and a general method for each that the class leaves to SciPy's general ones."""
    is_discrete = issubclass(kind, stats.rv_discrete)
    base = stats.rv_discrete if is_discrete else stats.rv_continuous

    def lacks(name: str) -> bool:
        return getattr(kind, name, None) is getattr(base, name, None)

    defaults = dict(general.DISCRETE if is_discrete else general.CONTINUOUS)
    if lacks("_cdf") and "_cdf" not in own:
        defaults |= general.SUMMED if is_discrete else general.INTEGRATED
    if not is_discrete and lacks("_ppf") and "_ppf" not in own:
        defaults |= general.SEARCHED
    methods = {name: method for name, method in defaults.items() if lacks(name)}
    return methods | (general.DISCRETE_QUANTILES if is_discrete else {}) | own


def _own_methods(name: str, kind: type) -> Methods:
    is_discrete = issubclass(kind, stats.rv_discrete)
    base, density = (stats.rv_discrete, "pmf") if is_discrete else (stats.rv_continuous, "pdf")
    own: Methods = {}
    for key in (_SAME_AS.get(name), name):
        for module in _OWN:
            own |= module.FORMS.get(key or "", {})
    if f"_log{density}" in own:
        own.setdefault(f"_{density}", lambda self, *args: exp(own[f"_log{density}"](self, *args)))
    for method in ("_logcdf", "_logsf"):
        if method in own and getattr(kind, method) is getattr(base, method):
            own[method] = _underflowing(own[method])
    return own


@functools.cache
def standard_form(name: str) -> Any:
    """A twin of the distribution `scipy.stats.<name>`, whose methods take tracers."""
    original = DISTRIBUTIONS[name]
    kind = type(original)
    methods = completed(kind, _own_methods(name, kind))
    twin: Any = object.__new__(type(name, (Interface, borrowed_class(kind)), methods))
    vars(twin).update({k: x for k, x in vars(original).items() if k not in methods})
    twin.original, twin.sibling = original, standard_form
    twin._stats_has_moments &= "_stats" not in methods
    return twin


TWINS.update(dict.fromkeys(map(type, DISTRIBUTIONS.values()), lambda x: standard_form(x.name)))
