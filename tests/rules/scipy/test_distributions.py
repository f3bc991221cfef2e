"""Every method of every traced distribution against SciPy, inside and outside the support."""

import numpy as np
import pytest
from scipy import stats

import tracejit as tj
from tests.comparison import assert_agrees
from tracejit.rules.scipy.stats.univariate import CONTINUOUS, DISCRETE, WITH_MOMENTS

POINTS = np.array([-np.inf, -4, -1, -0.3, 0, 0.2, 0.5, 0.9, 1, 2, 3, 7, 30, np.inf, np.nan])
LEVELS = np.array([-0.1, 0, 1e-6, 0.3, 0.5, 0.9, 1, 1.1, np.nan])
SHAPES = {
    "bernoulli": [0.3],
    "betabinom": [7, 1.5, 2.5],
    "binom": [7, 0.3],
    "genextreme": [-0.2],
    "geom": [0.3],
    "nbinom": [2.5, 0.3],
    "randint": [1, 7],
    "triang": [0.3],
    "truncnorm": [-0.5, 2.5],
}
NO_CLOSED_FORM = {
    "beta betaprime chi chi2 exponnorm f gamma gennorm invgamma invgauss maxwell nakagami "
    "skewnorm t truncnorm vonmises": "ppf isf",
    "betabinom skewnorm vonmises": "cdf logcdf sf logsf",
}


def shapes_of(name):
    return [float(x) for x in SHAPES.get(name, [1.5, 2.5][: getattr(stats, name).numargs])]


def methods_of(name):
    own = "pmf logpmf" if name in DISCRETE.split() else "pdf logpdf ppf isf"
    missing = " ".join(found for names, found in NO_CLOSED_FORM.items() if name in names.split())
    return [m for m in f"{own} cdf logcdf sf logsf".split() if m not in missing.split()]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [*CONTINUOUS.split(), *DISCRETE.split()])
def test_values_match_with_one_trace(name):
    distribution, methods = getattr(stats, name), methods_of(name)
    placed = {"loc": 1} if name in DISCRETE.split() else {"loc": 0.5, "scale": 2}

    def evaluate(x, q, shapes):
        return {
            m: getattr(distribution, m)(q if m in ("ppf", "isf") else x, *shapes, **placed)
            for m in methods
        }

    compiled, shapes = tj.jit(evaluate, backend="numpy"), shapes_of(name)
    for arguments in ((POINTS, LEVELS, shapes), (POINTS + 1, LEVELS, [-x for x in shapes])):
        got, want = compiled(*arguments), evaluate(*arguments)
        for method in methods:
            np.testing.assert_allclose(got[method], want[method], 1e-9, 1e-14, err_msg=method)
    assert compiled.cache_info().misses == 1


@pytest.mark.parametrize("name", CONTINUOUS.split())
@pytest.mark.parametrize("shift", [0, -0.5], ids=["general", "whole"])
def test_log_densities_have_derivatives_in_every_parameter(name, shift):
    distribution = getattr(stats, name)
    shapes = np.array(shapes_of(name)) + (0 if name in SHAPES else shift)
    x = distribution.ppf([0.2, 0.45, 0.7], *shapes)

    def likelihood(p):
        return distribution.logpdf(x, *p).sum()

    point, step = np.r_[shapes, 0.001, 1.001], 1e-6
    want = [
        (likelihood(point + h) - likelihood(point - h)) / (2 * step)
        for h in step * np.eye(len(point))
    ]
    np.testing.assert_allclose(tj.grad(likelihood, backend="numpy")(point), want, 1e-5, 1e-6)


@pytest.mark.parametrize("name", WITH_MOMENTS.split())
def test_moments(name):
    distribution = getattr(stats, name)

    def moments(shapes, scale):
        frozen = distribution(*shapes, loc=1, scale=scale)
        return frozen.mean(), frozen.std(), distribution.var(*shapes)

    assert_agrees(moments, lambda: [shapes_of(name), np.array([2.0, -1.0])])


def test_frozen_distributions_work_captured_or_made_in_the_function():
    prior, counts = stats.gamma(2.0, scale=np.array([1.0, 3.0])), stats.poisson(2.5)
    joint = stats.multivariate_normal([0, 1], [[2, 0.5], [0.5, 1]])

    def densities(x):
        made = stats.norm(x[0], scale=x[1])
        fixed = stats.t(3)
        return (
            prior.logpdf(x),
            counts.pmf(2) * x,
            joint.logpdf(x),
            made.cdf(x),
            fixed.std() * fixed.pdf(x),
        )

    compiled = tj.jit(densities, backend="numpy")
    assert_agrees(densities, lambda: [np.array([0.5, 1.5])], compiled=compiled)
    prior.kwds["scale"][0] = 5.0
    assert_agrees(densities, lambda: [np.array([0.5, 1.5])], compiled=compiled)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: stats.gamma.ppf(x, 2.0),
        lambda x: stats.levy_stable.pdf(x, 1.5, 0),
        lambda x: stats.zscore(x, nan_policy="omit"),
        lambda x: stats.multivariate_normal.logpdf(x, [0, 0], np.ones((2, 2)), allow_singular=True),
    ],
)
def test_the_rest_is_refused(function):
    with pytest.raises(tj.TraceError):
        tj.jit(function, backend="numpy")(np.array([0.2, 0.2]))
