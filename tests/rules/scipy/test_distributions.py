"""The commonest distributions against SciPy, inside and outside the support."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial import distance

import tracejit as tj
from tests.comparison import assert_agrees
from tests.exact import JETS, flattened
from tests.rules.scipy.exact_distributions import CONTINUOUS, DISCRETE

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


def shapes_of(name):
    return [float(x) for x in SHAPES.get(name, [1.5, 2.5][: getattr(stats, name).numargs])]


def methods_of(name):
    own = "pmf logpmf" if name in DISCRETE else "pdf logpdf"
    row = (CONTINUOUS | DISCRETE)[name]
    return (
        f"{own} {'cdf logcdf sf logsf' * bool(row.tails)} {'ppf isf' * bool(row.quantile)}".split()
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [*CONTINUOUS, *DISCRETE])
def test_values_match_with_one_trace(name):
    distribution, methods = getattr(stats, name), methods_of(name)
    placed = {"loc": 1} if name in DISCRETE else {"loc": 0.5, "scale": 2}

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


@pytest.mark.parametrize("name", CONTINUOUS)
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


@pytest.mark.parametrize("name", ["beta", "gamma", "lognorm", "norm", "t", "weibull_min"])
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


def test_a_distribution_with_no_formula_has_no_derivative():
    with pytest.raises(tj.TraceError):
        tj.grad(lambda x: stats.levy_stable.pdf(x, 1.5, 0), backend="numpy")(0.2)


def _truncated(p):
    return stats.truncnorm.logpdf([0.3, 1.2], -p[0] / p[1], (np.inf - p[0]) / p[1], *p).sum()


def _truncated_by_hand(p):
    return (stats.norm.logpdf([0.3, 1.2], *p) - stats.norm.logsf(0, *p)).sum()


def _binned(distribution, *shapes, ends=np.inf):
    edges = np.array([-ends, 0.0, 0.5, 2.0, ends])
    return lambda p: np.diff(distribution.cdf(edges, *shapes, *p)) @ np.arange(4.0)


# A function, another formula for it with nothing awkward there, and the point.
AWKWARD = {
    "logistic mode": (
        lambda p: stats.logistic.logpdf(p[0]),
        lambda p: -2 * np.log(2 * np.cosh(p[0] / 2)),
        [0],
    ),
    "gennorm mode": (
        lambda p: stats.gennorm.logpdf(p[0], 2) + stats.gennorm.logcdf(p[0], 2),
        lambda p: stats.norm.logpdf(p[0], 0, 0.5**0.5) + stats.norm.logcdf(p[0], 0, 0.5**0.5),
        [0],
    ),
    "t median": (lambda p: stats.t.logsf(p[0], 1), lambda p: stats.cauchy.logsf(p[0]), [0]),
    "infinite bound": (_truncated, _truncated_by_hand, [0.2, 1.3]),
    "infinite edges": (_binned(stats.t, 4), _binned(stats.t, 4, ends=1e9), [0.2, 1.3]),
    "edges outside": (_binned(stats.gamma, 0.5), _binned(stats.gamma, 0.5, ends=1e3), [0.2, 1.3]),
    "control at 0": (
        lambda p: stats.weibull_min.sf([0.0, 2.0], p[0], 0, p[1]).sum(),
        lambda p: 1 + np.exp(-((2 / p[1]) ** p[0])),
        [0.7, 1.3],
    ),
    "exponential at 0": (
        lambda p: stats.gamma.logpdf(0.0, 1, 0, p[0]) + stats.weibull_min.logpdf(0.0, 1, 0, p[0]),
        lambda p: -2 * np.log(p[0]),
        [1.3],
    ),
    "rate of 0": (
        lambda p: stats.poisson.pmf([0, 1, 2], p[0]).sum() + stats.poisson.logcdf(1, p[0]),
        lambda p: np.exp(-p[0]) * (1 + p[0] + p[0] ** 2 / 2) + np.log1p(p[0]) - p[0],
        [0],
    ),
    "certain trials": (
        lambda p: stats.binom.sf(0, 3, p[0]) + stats.binom.logcdf(1, 3, 1 - p[1]),
        lambda p: 1 - (1 - p[0]) ** 3 + np.log(p[1] ** 2 * (3 - 2 * p[1])),
        [0, 1],
    ),
    "certain success": (
        lambda p: (
            stats.nbinom.pmf(1, 2.5, p[0]) + stats.geom.cdf(2, p[0]) + stats.geom.pmf(2, p[0])
        ),
        lambda p: 2.5 * p[0] ** 2.5 * (1 - p[0]) + 1 - (1 - p[0]) ** 2 + p[0] * (1 - p[0]),
        [1],
    ),
    "certain logarithms": (
        lambda p: stats.geom.logcdf(2, p[0]) + stats.nbinom.logcdf(1, 1, p[0]),
        lambda p: 2 * np.log(p[0] * (2 - p[0])),
        [1],
    ),
    "no events": (
        lambda p: (
            stats.poisson.logpmf(0, p[0])
            + stats.binom.logpmf(0, 4, p[0])
            + stats.nbinom.logpmf(0, 3, 1 - p[0])
        ),
        lambda p: 7 * np.log1p(-p[0]) - p[0],
        [0],
    ),
    "equal coordinates": (
        lambda p: distance.minkowski(p[:2], [0, 1], p[2]),
        lambda p: ((p[1] - 1) ** p[2] + p[0] ** 2) ** (1 / p[2]),
        [0, 3, 2],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", AWKWARD)
def test_derivatives_at_awkward_points(name):
    function, formula, point = AWKWARD[name]
    point = np.array(point, float)
    want = flattened(tj.jit(JETS["reverse"](formula), backend="numpy")(point))
    assert np.isfinite(want).all()
    for mode, jet in JETS.items():
        got = flattened(tj.jit(jet(function), backend="numpy")(point))
        np.testing.assert_allclose(got, want, 1e-9, 1e-12, err_msg=mode)
