"""Leads each method of a univariate distribution, frozen or not, to the distribution's form."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from scipy import stats

from tracejit.rules.scipy.stats.formulas import DISTRIBUTIONS, standard_form
from tracejit.rules.scipy.stats.subclasses import form_of_instance
from tracejit.tracing.array import Tracer, as_array, rule
from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.array.probing import with_own_layout
from tracejit.tracing.array.registry import Rule
from tracejit.tracing.core.refusal import attempt, refuse
from tracejit.tracing.core.state import Dependence, current_trace
from tracejit.tracing.libraries.calls import LibraryCalls
from tracejit.tracing.libraries.proxies import original_of

_DENSITIES = "pdf logpdf pmf logpmf"
_TAILS = "cdf logcdf sf logsf"
_QUANTILES = "ppf isf"
_SUMMARIES = "median interval support mean var std stats moment entropy nnlf expect"
_FIRST_ARGUMENTS = ("x", "k", "q", "confidence", "order")


def form_of(dist: Any) -> Any:
    """`dist` is one of SciPy's distributions, or the proxy of a copy of one or of the user's."""
    known = DISTRIBUTIONS.get(name := dist.name)
    if known is None or known.__class__ is not dist.__class__:
        return form_of_instance(dist)
    if original_of(dist) is not known and (dist.a, dist.b) != (known.a, known.b):
        refuse(f"uses a {name} distribution with a support of its own", "Write its formula.")
    return standard_form(name)


def _tracers(item: Any) -> list[Any]:
    if isinstance(item, list | tuple):
        return [tracer for part in item for tracer in _tracers(part)]
    return [item] if isinstance(item, Tracer) else []


def _apply(dist: Any, method: str, /, *args: Any, **kwds: Any) -> Any:
    """SciPy itself gives a quantile of constants, and a summary of what no argument reaches."""
    calls, given = LibraryCalls.current(), [*args, *kwds.values()]

    def by_scipy() -> Any:
        owner = None if dist is original_of(dist) else dist
        return calls.really_call(getattr(original_of(dist), method), owner, args, kwds)

    def by_form(_: object = None) -> Any:
        return getattr(form_of(dist), method)(*args, **kwds)

    if method in _QUANTILES.split() or method in _SUMMARIES.split():
        found = {current_trace().dependence(x.value) for x in _tracers(given)}
        allowed = {Dependence.CONSTANT, *[Dependence.CAPTURED] * (method in _SUMMARIES.split())}
        if found <= allowed and (dist.name in DISTRIBUTIONS or method != "nnlf"):
            return attempt(by_scipy, by_form)
    return by_form()


def _private(dist: Any, method: str, /, *args: Any) -> Any:
    form = form_of(dist)
    if form.is_discrete and method[1:] in _TAILS.split():  # their formulas hold only in the support
        return getattr(form, method[1:])(*args)
    return as_array(getattr(form, method)(*[as_array(x, float) for x in args]))[()]


def routed(dist: Any, method: str, /, *args: Any, **kwds: Any) -> Any:
    """Call a method as the user's code would."""
    if dist is not original_of(dist):
        return getattr(dist, method)(*args, **kwds)
    return LibraryCalls.current().call(getattr(dist, method), args, kwds)


def _of_frozen(self: Any, method: str, /, *args: Any, **options: Any) -> Any:
    """`self` is a `Frozen`, or the proxy of one of SciPy's frozen distributions."""
    if method == "stats":  # its own argument comes after the parameters
        moments = (lambda moments="mv": moments)(*args, **options)
        return routed(self.dist, method, *self.args, **self.kwds, moments=moments)
    if method == "expect":
        shapes, loc, scale = original_of(self.dist)._parse_args(*self.args, **self.kwds)
        place = (loc,) if isinstance(self.dist, stats.rv_discrete) else (loc, scale)
        function = args[0] if args else options.pop("func", None)
        return routed(self.dist, method, function, shapes, *place, *args[1:], **options)
    points = [*args, *(options.pop(key) for key in _FIRST_ARGUMENTS if key in options)]
    count = method in f"{_DENSITIES} {_TAILS} {_QUANTILES} interval moment".split()
    if options or len(points) != count:
        raise TypeError(f"{method}() of a frozen distribution takes {count:d} arguments")
    return routed(self.dist, method, *points, *self.args, **self.kwds)


class Frozen(Compound):
    """A distribution that was given traced parameters."""

    def __init__(self, dist: Any, /, *args: Any, **kwds: Any) -> None:
        form_of(dist)._parse_args(*args, **kwds)  # for SciPy's errors
        self.dist, self.args, self.kwds = dist, args, kwds

    def recipe(self) -> tuple[Callable[..., Any], Sequence[Any]]:
        return _frozen, [self.dist, self.args, self.kwds]

    def held(self) -> Sequence[Any]:
        return [*self.args, *self.kwds.values()]

    @property
    def a(self) -> Any:
        return self._ends()[0]

    @property
    def b(self) -> Any:
        return self._ends()[1]

    def _ends(self) -> Any:
        form = form_of(self.dist)
        return form._get_support(*map(as_array, form._parse_args(*self.args, **self.kwds)[0]))

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        options = {**self.kwds, "size": size, "random_state": random_state}
        return routed(self.dist, "rvs", *self.args, **options)

    def __setattr__(self, name: str, item: Any) -> None:
        if name == "random_state":
            refuse(
                "sets the `random_state` of a distribution that it froze",
                "Pass a generator to `rvs` as `random_state`.",
            )
        super().__setattr__(name, item)

    def __getattr__(self, name: str) -> Any:
        if name not in _PUBLIC or not hasattr(self.dist.__class__, name):
            raise AttributeError(name)
        return functools.partial(_of_frozen, self, name)


def _frozen(dist: Any, args: Any, kwds: Any) -> Any:
    return dist(*args, **kwds)


def _freeze(dist: Any, /, *args: Any, **kwds: Any) -> Any:
    if dist is original_of(dist) or _tracers([*args, *kwds.values()]):
        return Frozen(dist, *args, **kwds)
    return LibraryCalls.current().really_call(original_of(dist).freeze, dist, args, kwds)


def _method(route: Rule, name: str) -> Rule:
    return with_own_layout(lambda self, /, *args, **kwds: route(self, name, *args, **kwds))


def _register(owner: Any, names: Sequence[str], route: Rule) -> None:
    """`owner` is a class, whose rules serve its captured objects, or one of SciPy's objects."""
    for name in (name for name in names if hasattr(owner, name)):
        if isinstance(owner, type):
            rule(getattr(owner, name))(_method(route, name))
        else:
            rule(getattr(owner, name))(with_own_layout(functools.partial(route, owner, name)))


_AT_POINTS = f"{_DENSITIES} {_TAILS} {_QUANTILES}".split()
_PUBLIC = [*_AT_POINTS, *_SUMMARIES.split()]
_PRIVATE = [f"_{name}" for name in _AT_POINTS]

for _owner in (stats.rv_continuous, stats.rv_discrete, *DISTRIBUTIONS.values()):
    _register(_owner, _PUBLIC, _apply)
    _register(_owner, _PRIVATE, _private)
for _owner in (stats.norm(), stats.poisson(1)):
    _register(type(_owner), _PUBLIC, _of_frozen)
for _owner in DISTRIBUTIONS.values():
    rule(_owner, _owner.freeze)(with_own_layout(functools.partial(_freeze, _owner)))
rule(stats.rv_continuous.freeze, stats.rv_continuous.__call__)(with_own_layout(_freeze))
