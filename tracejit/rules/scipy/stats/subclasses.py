"""The form of a distribution that the user has made: from a subclass, or by `rv_histogram`.

Its own methods are traced, and get vectors of one length, as SciPy gives them. Nothing is known of
its density, which may have kinks and jumps, so integrals are left to the adaptive `quad`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate, stats

from tracejit.ir import ArrayType
from tracejit.ops.control import scan
from tracejit.rules.scipy.solving import Closure
from tracejit.rules.scipy.stats import general
from tracejit.rules.scipy.stats.formulas import completed
from tracejit.rules.scipy.stats.interface import Interface
from tracejit.rules.scipy.stats.inversion import interior
from tracejit.rules.scipy.stats.logarithms import held
from tracejit.rules.scipy.stats.tails import Methods
from tracejit.tracing.array import Flavour, as_array, call, to_value, wrap
from tracejit.tracing.array.borrowing import borrowed, borrowed_class
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.libraries import policy
from tracejit.tracing.trees import Abstract

_AT_POINTS = "_pdf _logpdf _pmf _logpmf _cdf _logcdf _sf _logsf _ppf _isf"
_OTHERS = "_argcheck _get_support _support_mask _stats _munp _entropy _rvs"
_ATTRIBUTES = "a b badvalue name shapes _stats_has_moments"


def _on_vectors(method: Callable[..., Any], x: Any, *shapes: Any) -> Any:
    shape = general.shape_of(x, *shapes)
    flat = [np.broadcast_to(as_array(each), shape).flatten() for each in (x, *shapes)]
    return np.broadcast_to(as_array(method(*flat), float), flat[0].shape).reshape(shape)


def _for_each(function: Callable[..., Any], *arrays: Any) -> Any:
    """A function of scalars at each element, in a loop that is traced once."""
    shape = general.shape_of(*arrays)
    if not shape:
        return as_array(function(*arrays), float)
    rows = np.stack([np.broadcast_to(as_array(x, float), shape).ravel() for x in arrays], 1)
    row = Abstract(ArrayType((len(arrays),), np.dtype(float)), Flavour.ARRAY)
    body = Closure.traced(lambda x: function(*x), row, float)
    _, (results,) = scan(lambda _, given: ([], [body(*given)]), [], [to_value(rows)], len(rows))
    return wrap(results).reshape(shape)


def _integrated_below(self: Any, x: Any, *shapes: Any) -> Any:
    def below(end: Any, *own: Any) -> Any:
        low, high = self._get_support(*own)
        end = np.where((end > low) & (end < high), end, interior(low, high))
        return call(integrate.quad, lambda t: self._pdf(t, *own), low, end)[0]

    return _for_each(below, x, *shapes)


def _mean_of(self: Any, function: Callable[[Any, Any], Any], *shapes: Any) -> Any:
    def mean(*own: Any) -> Any:
        def integrand(x: Any) -> Any:
            density = self._pdf(x, *own)
            return np.where(density > 0, function(x, np.log(density)) * density, 0)

        (low, high), middle = self._get_support(*own), held(self._ppf(0.5, *map(held, own)))
        halves = [(low, middle), (middle, high)]
        return sum(call(integrate.quad, integrand, *ends)[0] for ends in halves)

    return _for_each(mean, *shapes)


def _no_quantile(self: Any, *args: Any) -> Any:
    refuse(
        "needs a quantile of a discrete distribution of its own, which has no `_ppf`",
        "Give the class that method.",
    )


def _general_methods(kind: type, own: Methods) -> Methods:
    if issubclass(kind, stats.rv_discrete):
        quantiles = {"_ppf": _no_quantile, "_isf": lambda self, q, *args: self._ppf(1 - q, *args)}
        return completed(kind, quantiles | own)
    if not {"_pdf", "_cdf"} & own.keys():
        refuse("uses a distribution that has neither `_pdf` nor `_cdf`", "Give it one of them.")
    return completed(kind, {"_cdf": _integrated_below, "_mean_of": _mean_of} | own)


def form_of_instance(instance: Any) -> Any:
    """`instance` is the proxy, through which each read is guarded."""
    kind = instance.__class__
    base = next(x for x in kind.__mro__ if x.__module__.startswith("scipy."))
    publics = [name for name in vars(Interface) if not name.startswith("_")]
    is_plain = all(getattr(kind, x, None) is getattr(base, x, None) for x in publics)
    if base not in (stats.rv_continuous, stats.rv_discrete, stats.rv_histogram) or not is_plain:
        refuse(
            f"uses the distribution {kind.__name__}, which tracejit cannot trace",
            "Write its formula, or derive it from rv_continuous with private methods only.",
        )
    base = stats.rv_discrete if base is stats.rv_discrete else stats.rv_continuous
    own: Methods = {}
    for name in f"{_AT_POINTS} {_OTHERS}".split():
        found = getattr(instance._original, name, None)
        function = getattr(found, "__func__", found)
        method = getattr(instance, name) if hasattr(base, name) else None
        if method is None or function is getattr(base, name):
            continue
        if not policy.is_users(function):
            method = functools.partial(borrowed(function), instance)
        if name in _AT_POINTS.split():
            own[name] = lambda self, *args, method=method: _on_vectors(method, *args)
        else:
            own[name] = staticmethod(method)
    form: Any = object.__new__(
        type(kind.__name__, (Interface, borrowed_class(base)), _general_methods(kind, own))
    )
    vars(form).update({name: getattr(instance, name) for name in _ATTRIBUTES.split()})
    form.original = instance._original
    form._parse_args = form.original._parse_args
    form._parse_args_stats = form.original._parse_args_stats
    return form
