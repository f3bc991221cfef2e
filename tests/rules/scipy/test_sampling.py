"""Draws with traced parameters: the plain function's numbers, and the derivatives of quantiles."""

import numpy as np
import pytest
from scipy import stats

import tracejit as tj
from tests.rules.scipy.test_all_distributions import (
    SHAPES,
    assert_differentiates,
    mostly_slow,
    slope,
    traced,
)
from tracejit.rules.scipy.stats.formulas import DISTRIBUTIONS

REFUSED = ("argus", "genhyperbolic", "geninvgauss", "irwinhall")
WITH_OWN_DRAWS = [
    name
    for name, dist in DISTRIBUTIONS.items()
    if isinstance(dist, stats.rv_continuous)
    and type(dist)._rvs is not stats.rv_continuous._rvs
    and dist.numargs
    and name not in (*REFUSED, "erlang")
]
COV = np.array([[2.0, 0.3], [0.3, 1.0]])


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_OWN_DRAWS)
def test_the_numbers_are_scipys(name):
    def draws(p):
        return DISTRIBUTIONS[name](*p).rvs((2, 3), random_state=np.random.default_rng(3))

    point = np.array([*SHAPES[name], 0.5, 1.5])
    np.testing.assert_allclose(traced(draws)(point), draws(point), 1e-10)


def _symmetric(p):
    return COV + p[0] * np.eye(2) + p[1] * (1 - np.eye(2))


PATHWISE = {
    "location and scale": lambda p: stats.t.rvs(4, *p, size=3, random_state=1),
    "by the quantile": lambda p: stats.weibull_min(p[1], scale=p[0]).rvs(3, random_state=1),
    "by normal draws": lambda p: stats.skewnorm.rvs(p, size=(3, 2), random_state=1),
    "normal": lambda p: stats.multivariate_normal(p, _symmetric(p)).rvs(3, random_state=1),
    "by a factor": lambda p: stats.multivariate_normal.rvs(
        p, stats.Covariance.from_cholesky(np.tril(_symmetric(p))), 3, random_state=1
    ),
    "equal variances": lambda p: np.random.default_rng(0).multivariate_normal(p, p[1] * np.eye(2)),
    "student": lambda p: stats.multivariate_t(p, _symmetric(p), 5, seed=2).rvs(3),
    "wishart": lambda p: stats.wishart.rvs(4, _symmetric(p), size=2, random_state=1),
    "inverse wishart": lambda p: stats.invwishart(4, _symmetric(p)).rvs(random_state=1),
    "matrix": lambda p: stats.matrix_normal.rvs(COV * p, _symmetric(p), COV, 2, random_state=1),
}


@pytest.mark.parametrize("name", mostly_slow(PATHWISE, "by the quantile", "normal"))
def test_a_smooth_draw_has_the_plain_functions_slope(name):
    assert_differentiates(PATHWISE[name], [0.3, 0.7])


@pytest.mark.parametrize(
    ("dist", "draw"),
    [
        (stats.gamma, lambda a: stats.gamma.rvs(a, size=4, random_state=5)),
        pytest.param(
            stats.t, lambda df: np.random.default_rng(1).standard_t(df, 4), marks=pytest.mark.slow
        ),
        pytest.param(
            lambda a: stats.beta(a, 5),
            lambda a: stats.dirichlet.rvs([a, 2, 3], 4, random_state=5)[:, 0],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_draw_by_rejection_moves_as_its_quantile(dist, draw):
    levels = dist(2.5).cdf(draw(2.5))
    got = tj.grad(lambda a: draw(a) @ np.arange(1.0, 5), backend="numpy")(2.5)
    np.testing.assert_allclose(got, slope(lambda a: dist(a).ppf(levels), 2.5, 1) @ [1, 2, 3, 4])


@pytest.mark.slow
def test_a_kept_generator_goes_on_as_in_the_plain_function():
    def run(transform):
        rng = np.random.default_rng(8)
        np.random.seed(2)

        def draws(a):
            first = rng.normal(size=2)
            shaped = rng.gamma(a, 2.0, 3) if a > 1 else rng.beta(a, 1.0, 3)
            later = rng.integers(9, size=2), stats.norm.rvs(size=2, random_state=rng)
            return np.hstack([first, shaped, *later, stats.chi2.rvs(a), np.random.rand()])

        function = transform(draws)
        return np.hstack([*map(function, (2.5, 0.4, 3.0, 0.7)), rng.random(), np.random.rand()])

    np.testing.assert_allclose(run(tj.jit), run(lambda f: f), 1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: stats.poisson.rvs(a),
        lambda a: stats.argus.rvs(a),
        lambda a: (stats.gamma.rvs(a), stats.poisson.rvs(2.0)),
        lambda a: stats.norm.rvs(a, 0 * a),
    ],
)
def test_what_cannot_follow_scipy_is_refused(function):
    with pytest.raises(tj.TraceError):
        traced(function)(1.5)
