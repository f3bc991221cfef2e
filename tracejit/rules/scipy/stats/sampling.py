"""Draws with traced parameters: SciPy's own numbers for the seed, and their derivatives.

A distribution's `_rvs` is traced, down to the methods of NumPy's generator. Where such a method
rejects and tries again, the derivative is that of the quantile at which the draw lies. It is
unbiased, as that of the accepted formula would not be.
"""

import functools
from typing import Any

import numpy as np
from scipy import stats

from tracejit.errors import TraceError
from tracejit.rules.scipy.special.ufuncs import with_derivative_of
from tracejit.rules.scipy.stats.formulas import standard_form
from tracejit.rules.scipy.stats.general import as_quantile, shape_of
from tracejit.rules.scipy.stats.logarithms import held
from tracejit.rules.scipy.stats.univariate import form_of, routed
from tracejit.tracing.array import ArrayTracer, as_array, rule, static
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.registry import RULES
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.effects.late_draws import LateDraws
from tracejit.tracing.libraries.calls import LibraryCalls
from tracejit.tracing.libraries.proxies import original_of

_OWN_REJECTION = "argus genhyperbolic geninvgauss irwinhall"
_ONTO_CIRCLE = {
    "vonmises": lambda x: np.mod(x + np.pi, 2 * np.pi) - np.pi,
    "vonmises_line": lambda x: np.mod(x + np.pi, 2 * np.pi) - np.pi,
    "wrapcauchy": lambda x: np.mod(x, 2 * np.pi),
}


def _moving(name: str, x: Any, *shapes: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    """A draw from `scipy.stats.<name>`, with its derivatives."""
    standard = held(np.where(scale == 0, 0, (x - loc) / scale))
    if shapes:
        standard = as_quantile(standard_form(name), as_array(standard), *shapes)
    return with_derivative_of(x, standard * scale + loc)


def _dirichlet(x: Any, alpha: Any) -> Any:
    """The share that each part takes of what the parts before it leave has a beta distribution."""
    left, rest = (each[..., ::-1].cumsum(-1)[..., ::-1] for each in (x, alpha))
    shares = np.where(left > 0, x / left, 0)[..., :-1]
    shares, ones = _moving("beta", shares, alpha[:-1], rest[1:]), np.ones_like(x[..., :1])
    before = np.concatenate([ones, (1 - shares).cumprod(-1)], -1)
    return with_derivative_of(x, before * np.concatenate([shares, ones], -1))


def _vonmises(x: Any, mu: Any, kappa: Any) -> Any:
    centred = as_array(held(_ONTO_CIRCLE["vonmises"](x - mu)))
    return with_derivative_of(x, mu + _moving("vonmises_line", centred, kappa))


_NAMES = {
    "beta": "beta",
    "chisquare": "chi2",
    "f": "f",
    "noncentral_chisquare": "ncx2",
    "noncentral_f": "ncf",
    "pareto": "lomax",
    "power": "powerlaw",
    "standard_gamma": "gamma",
    "standard_t": "t",
    "weibull": "weibull_min",
}
_DERIVATIVES: dict[str, Any] = {
    **{method: functools.partial(_moving, name) for method, name in _NAMES.items()},
    "dirichlet": _dirichlet,
    "gamma": lambda x, shape, scale: _moving("gamma", x, shape, scale=scale),
    "gumbel": lambda x, loc, scale: _moving("gumbel_r", x, loc=loc, scale=scale),
    "logistic": lambda x, loc, scale: _moving("logistic", x, loc=loc, scale=scale),
    "rayleigh": lambda x, scale: _moving("rayleigh", x, scale=scale),
    "triangular": lambda x, left, mode, right: _moving(
        "triang", x, (mode - left) / (right - left), loc=left, scale=right - left
    ),
    "vonmises": _vonmises,
    "wald": lambda x, mean, scale: _moving("invgauss", x, mean / scale, scale=scale),
}
RULES.update({("draw", method): composite for method, composite in _DERIVATIVES.items()})


def generator_of(dist: Any, random_state: Any) -> Any:
    """The proxy of the generator that SciPy would draw from."""
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return random_state
    if random_state is not None and original_of(random_state) is not np.random:
        return LibraryCalls.current().call(np.random.RandomState, (random_state,), {})
    if random_state is None and getattr(dist, "_place", None):
        return dist.random_state
    capture, real = Capture.current(), original_of(dist) if random_state is None else stats.norm
    place = capture.script.fixed(real, "a distribution")
    return capture.mirror_attribute(place, "random_state", real.random_state)


def _size(size: Any, parameters: Any) -> tuple[int, ...]:
    own = shape_of(*parameters)
    while own[:1] == (1,):
        own = own[1:]
    if size is None:
        return own
    size = np.broadcast_shapes(static(size))
    if len(own) > len(size) or np.broadcast_shapes(own, size) != size:
        raise ValueError(f"size does not match the broadcast shape of the parameters. {size}")
    return size


def _pearson3(skew: Any, size: Any, random_state: Any) -> Any:
    message = "tracejit cannot draw from pearson3 with a traced skew below 1.6e-5."
    require(abs(skew) >= 1.6e-5, message, TraceError)
    return random_state.standard_gamma(4 / skew**2, size) * (skew / 2) - 2 / skew


def _gennorm(beta: Any, size: Any, random_state: Any) -> Any:
    x = random_state.gamma(1 / beta, size=size) ** (1 / beta)
    return np.where(random_state.random(size=size) < 0.5, -x, x)


def standard_draws(form: Any, shapes: Any, size: Any, generator: Any) -> Any:
    if form.is_discrete or form.name in _OWN_REJECTION.split():
        refuse(
            f"draws from {form.name} with traced shapes, or after a draw that has them",
            "Draw from a uniform distribution, and pass the draws to `ppf`.",
        )
    own: Any = {"gennorm": _gennorm, "pearson3": _pearson3}.get(form.name, form._rvs)
    shapes = [as_array(x, float) for x in shapes]
    shapes = [x.reshape(x.shape[max(x.ndim - len(size), 0) :]) for x in shapes]
    return as_array(own(*shapes, size=size, random_state=generator))


def _rvs(dist: Any, /, *args: Any, random_state: Any = None, **kwds: Any) -> Any:
    """`dist` is a distribution, its proxy, or the form that borrowed code has in its place."""
    calls, real = LibraryCalls.current(), original_of(dist)
    names = [*(dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    size = args[len(names)] if len(args) > len(names) else kwds.pop("size", None)
    shapes, loc, scale = real._parse_args(*args[: len(names)], **kwds)
    size, loc, scale = _size(size, [*shapes, loc, scale]), as_array(loc), as_array(scale)
    message = "Domain error in arguments. The `scale` parameter must be positive."
    require(scale >= 0, message)
    is_seed = isinstance(random_state, int | np.integer) and not calls.varies(random_state)
    if not is_seed:
        message = "With a scale of 0 SciPy draws no numbers, which tracejit cannot follow."
        require((scale != 0).any(), message, TraceError)
    is_form = hasattr(dist.__class__, "_first_four")
    source = real.random_state if random_state is None else original_of(random_state)
    is_late = LateDraws.has(calls.trace, source)
    if is_form or is_late or calls.varies(shapes) or dist.name in _ONTO_CIRCLE:
        form = dist if is_form else form_of(dist)
        require(form._argcheck(*map(as_array, shapes)), "Domain error in arguments.")
        drawn = standard_draws(form, shapes, size, generator_of(dist, random_state))
    else:
        drawn = routed(dist, "rvs", *shapes, size=size, random_state=random_state)
    result = _ONTO_CIRCLE.get(dist.name, np.positive)(drawn * scale + loc)
    return ArrayTracer(result.reshape(size).value)[()]


rule(("rvs", stats.rv_continuous))(_rvs)


@rule(("rvs", type(stats.norm())))
def _of_frozen(self: Any, size: Any = None, random_state: Any = None) -> Any:
    return _rvs(self.dist, *self.args, **self.kwds, size=size, random_state=random_state)
