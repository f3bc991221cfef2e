"""Leads the calls that make or use SciPy's random variables to their stand-ins.

What no argument of the compiled function reaches is left to SciPy.
"""

import functools
from typing import Any

from scipy import stats

from tracejit.rules.scipy.stats.formulas import DISTRIBUTIONS, standard_form
from tracejit.rules.scipy.stats.variables import (
    Family,
    Mixture,
    Monotonic,
    Shifted,
    Truncated,
    Variable,
)
from tracejit.tracing.array import as_array, rule
from tracejit.tracing.array.probing import with_own_layout
from tracejit.tracing.array.registry import Rule
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.libraries.calls import LibraryCalls

_METHODS = """pdf logpdf pmf logpmf cdf ccdf logcdf logccdf icdf iccdf
__add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __truediv__"""
_BASES = stats.Logistic.__base__, stats.Binomial.__base__

# The older distribution, and its parameters.
_FAMILIES: dict[type, tuple[str, Rule]] = {
    stats.Normal: ("norm", lambda mu=0.0, sigma=1.0: (mu, sigma)),
    type(stats.Normal()): ("norm", lambda: ()),
    stats.Logistic: ("logistic", lambda: ()),
    stats.Uniform: ("uniform", lambda a, b: (a, as_array(b) - as_array(a))),
    stats.Binomial: ("binom", lambda n, p: (n, p)),
}


def _older(kind: type) -> tuple[str, Rule]:
    """A class from `make_distribution` holds methods of the distribution that it was made from."""
    if kind in _FAMILIES:
        return _FAMILIES[kind]
    owners = [getattr(x, "__self__", None) for x in vars(kind).values()]
    for name, dist in DISTRIBUTIONS.items():
        if kind.__module__.startswith("scipy.") and any(owner is dist for owner in owners):
            return name, lambda dist=dist, **named: dist._parse_args(**named)[0]
    refuse(f"uses a {kind.__name__}, which tracejit cannot trace", "Write its formula.")


def _family(kind: type, /, **named: Any) -> Variable:
    named = {k: x for k, x in named.items() if k != "tol" and not k.endswith("_policy")}
    name, parameters = _older(kind)
    if kind is stats.Normal:
        named = {"mu": 0.0, "sigma": 1.0} | named
    return Family(kind, named, standard_form(name), *parameters(**named))


def _variable(item: Any) -> Variable:
    """The stand-in for one, or for the proxy of SciPy's object."""
    if isinstance(item, Variable):
        return item
    kind = item.__class__
    if kind is stats.Mixture:
        return Mixture(list(map(_variable, item._components)), item._weights)
    if kind is _SHIFTED:
        return Shifted(_variable(item._dist), item._parameters["loc"], item._parameters["scale"])
    if kind is _TRUNCATED:
        return Truncated(_variable(item._dist), item._parameters["lb"], item._parameters["ub"])
    _older(kind)
    return _family(kind, **{name: item._parameters[name] for name in item._original_parameters})


def _if_varying(function: Any, composite: Rule) -> Rule:
    def make(*args: Any, **options: Any) -> Any:
        calls = LibraryCalls.current()
        if calls.varies([*args, *options.values()]):
            return composite(*args, **options)
        return calls.really_call(function, None, args, options)

    return with_own_layout(make)


def _of_real(name: str) -> Rule:
    def method(self: Any, /, *args: Any, **options: Any) -> Any:
        calls = LibraryCalls.current()
        if calls.varies(args):
            return getattr(_variable(self), name)(*args, **options)
        return calls.really_call(getattr(self._original, name), self, args, options)

    return with_own_layout(method)


def _mixture(components: Any, *, weights: Any = None) -> Variable:
    return Mixture(list(map(_variable, components)), weights)


_SHIFTED, _TRUNCATED = type(stats.Normal() + 1), type(stats.truncate(stats.Normal(), 0))
_MAKERS: dict[Any, Rule] = {
    **{kind: functools.partial(_family, kind) for kind in _FAMILIES},
    stats.truncate: lambda X, *args, **bounds: Truncated(_variable(X), *args, **bounds),
    stats.exp: lambda X: Monotonic(_variable(X), is_exp=True),
    stats.log: lambda X: Monotonic(_variable(X), is_exp=False),
    stats.Mixture: _mixture,
}
for _function, _composite in _MAKERS.items():
    rule(_function)(_if_varying(_function, _composite))
for _base in _BASES:
    rule(("subclass", _base))(
        lambda kind, /, *args, **named: _if_varying(kind, functools.partial(_family, kind))(
            *args, **named
        )
    )
for _kind in (*_BASES, _SHIFTED, stats.Mixture):
    for _name in _METHODS.split():
        if hasattr(_kind, _name):
            rule(getattr(_kind, _name))(_of_real(_name))
