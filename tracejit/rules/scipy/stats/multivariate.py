"""Leads each method of a multivariate distribution, frozen or not, to its formula.

SciPy factors a covariance when it freezes a distribution, so a later write to the matrix leaves the
densities alone. A mean is kept by reference, and a write to it shows.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from tracejit.rules.scipy.stats import matrices, vectors
from tracejit.rules.scipy.stats.logarithms import exp
from tracejit.rules.scipy.stats.sampling import generator_of
from tracejit.tracing.array import ArrayTracer, as_array, rule
from tracejit.tracing.array.probing import with_own_layout
from tracejit.tracing.array.registry import Rule
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.libraries.calls import LibraryCalls

_DENSITIES = ("pdf", "logpdf", "pmf", "logpmf")
_MATRICES = ("cov", "shape", "scale", "rowcov", "colcov")


def _factored_scale(self: Any) -> dict[str, Any]:
    return {"df": self.df, "scale": self.C @ self.C.T}


def _factored_sides(self: Any) -> dict[str, Any]:
    sides = {"rowcov": self.rowpsd.U, "colcov": self.colpsd.U}
    return {"mean": self.mean, **{k: np.linalg.inv(x @ x.T) for k, x in sides.items()}}


def _attributes(*names: str) -> Callable[[Any], dict[str, Any]]:
    return lambda self: {name: getattr(self, name) for name in names}


# The formulas, sample parameters, and the parameters as a frozen distribution's densities see them.
_FAMILIES: dict[Any, tuple[Any, tuple[Any, ...], Callable[[Any], dict[str, Any]]]] = {
    stats.multivariate_normal: (
        vectors.Normal(),
        (),
        lambda self: {"mean": self.mean, "cov": self.cov_object},
    ),
    stats.multivariate_t: (
        vectors.Student(),
        (),
        lambda self: {"loc": self.loc, "shape": self.shape_info, "df": self.df},
    ),
    stats.dirichlet: (vectors.Dirichlet(), ([1, 1],), _attributes("alpha")),
    stats.multinomial: (vectors.Multinomial(), (1, [0.5, 0.5]), _attributes("n", "p")),
    stats.dirichlet_multinomial: (
        vectors.DirichletMultinomial(),
        ([1, 1], 1),
        _attributes("alpha", "n"),
    ),
    stats.vonmises_fisher: (vectors.VonMisesFisher(), ([1, 0],), _attributes("mu", "kappa")),
    stats.wishart: (matrices.Wishart(), (1, 1), _factored_scale),
    stats.invwishart: (matrices.InverseWishart(), (1, 1), _factored_scale),
    stats.matrix_normal: (matrices.MatrixNormal(), (), _factored_sides),
}


def _formula(dist: Any, name: str) -> Rule | None:
    formulas = _FAMILIES[dist][0]
    if hasattr(formulas, name) or not hasattr(formulas, f"log{name}"):
        return getattr(formulas, name, None)
    return lambda *args, **options: exp(getattr(formulas, f"log{name}")(*args, **options))


def _taken(function: Any, parameters: dict[str, Any]) -> dict[str, Any]:
    names = inspect.signature(function).parameters
    return {name: x for name, x in parameters.items() if name in names}


class Frozen:
    """A distribution that was given its parameters while tracing.

    `_kept` holds them as SciPy's object would, and `_fixed` as its densities would see them.
    """

    _dist: Any
    _kept: dict[str, Any]
    _fixed: dict[str, Any]
    _seed: Any

    def __init__(self, dist: Any, /, *args: Any, **options: Any) -> None:
        bound = inspect.signature(dist).bind(*args, **options)
        bound.apply_defaults()
        given = bound.arguments
        given |= given.pop("kwds", {})
        seed = given.pop("seed", None)
        kept = {k: x if _is_shared(k, x) else _copied(x) for k, x in given.items()}
        fixed = {k: _copied(x) if k in _MATRICES else x for k, x in kept.items()}
        source = functools.cache(lambda: generator_of(dist, seed))
        vars(self).update(_dist=dist, _kept=kept, _fixed=fixed, _seed=seed, _source=source)

    def rvs(self, *args: Any, **options: Any) -> Any:
        options |= zip(("size", "random_state"), args, strict=False)
        if options.get("random_state") is None and self._seed is not None:
            options["random_state"] = self._source()
        method = self._dist.rvs
        return LibraryCalls.current().call(method, (), _taken(method, self._kept) | options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        calls, dist = LibraryCalls.current(), self._dist
        if dist is stats.multivariate_t and name == "logpdf":
            return lambda x: _FAMILIES[dist][0].density(x, **self._fixed)
        if name in _DENSITIES:
            method = getattr(dist, name)
            return lambda x: calls.call(method, (x,), _taken(method, self._fixed))
        is_factored = name == "cov_object" or (name == "entropy" and "shape" not in self._kept)
        parameters = self._fixed if is_factored else self._kept
        if calls.varies(list(parameters.values())):
            if formula := _formula(dist, name):
                return lambda: formula(**_taken(formula, parameters))
            if (found := self._attribute(name)) is not None:
                return found
        return getattr(calls.really_call(dist, None, (), {**parameters, "seed": self._seed}), name)

    def _attribute(self, name: str) -> Any:
        """A parameter, if SciPy's object would hold it as it was given."""
        given = self._kept.get(name)
        if name == "cov" and isinstance(given, stats.Covariance):
            return given.covariance
        if given is None or name in ("df", "kappa", "allow_singular"):
            return given
        is_matrix = name in _MATRICES or (name == "mean" and self._dist is stats.matrix_normal)
        array = as_array(given, int if name == "n" else float)
        return array if name == "n" or array.ndim == 1 + is_matrix else None

    def __setattr__(self, name: str, item: Any) -> None:
        refuse(
            f"sets the attribute `{name}` of a distribution that it froze",
            "Freeze a new distribution with that parameter.",
        )


def _is_shared(name: str, parameter: Any) -> bool:
    """Whether SciPy keeps this very array, and not a copy of it."""
    if not isinstance(parameter, ArrayTracer) or name in ("n", "p"):
        return False
    is_expanded = name in _MATRICES and parameter.ndim < 2 and parameter.size > 1
    return name in ("alpha", "df", "mu") or (parameter.dtype == float and not is_expanded)


def _copied(parameter: Any) -> Any:
    if isinstance(parameter, list | tuple):
        return [_copied(item) for item in parameter]
    return parameter.copy() if isinstance(parameter, ArrayTracer) else parameter


def _summary(function: Any, formula: Rule) -> Rule:
    """SciPy itself gives a summary of what no argument reaches."""

    def summary(*args: Any, **options: Any) -> Any:
        calls, given = LibraryCalls.current(), [*args, *options.values()]
        if calls.varies(given):
            return formula(*args, **options)
        return calls.really_call(function, None, args, options)

    return with_own_layout(summary)


def _of_frozen(formula: Rule, read: Callable[[Any], dict[str, Any]]) -> Rule:
    return with_own_layout(lambda self, *args, **options: formula(*args, **options, **read(self)))


def _register(dist: Any) -> None:
    formulas, example, read = _FAMILIES[dist]
    frozen = type(dist(*example))
    rule(dist)(functools.partial(Frozen, dist))
    for name in (*_DENSITIES, "mean", "mode", "var", "cov", "entropy"):
        if formula := _formula(dist, name):
            function = getattr(dist, name)
            rule(function)(formula if name in _DENSITIES else _summary(function, formula))
            if name in _DENSITIES:
                rule(getattr(frozen, name))(_of_frozen(formula, read))
    if hasattr(formulas, "rvs"):
        rule(("rvs", type(dist)))(lambda _, *args, **options: formulas.rvs(*args, **options))


for _dist in _FAMILIES:
    _register(_dist)
