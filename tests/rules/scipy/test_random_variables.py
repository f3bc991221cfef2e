"""SciPy's newer classes of random variables, made in the function or captured."""

import numpy as np
import pytest
from scipy import stats

from tests.rules.scipy.test_all_distributions import assert_differentiates, mostly_slow, traced

X = np.array([0.2, 0.9, 1.4])
Weibull = stats.make_distribution(stats.weibull_min)
PRIOR = stats.truncate(2 * stats.Normal(mu=0.5, sigma=1.5) - 1, lb=-1.0)
BLEND = stats.Mixture([stats.Normal(), stats.Logistic() + 2], weights=[0.3, 0.7])

VARIABLES = {
    "normal": lambda p: stats.Normal(mu=p[0], sigma=p[1]),
    "uniform": lambda p: stats.Uniform(a=-p[0], b=1 + p[1]),
    "shifted": lambda p: p[0] - stats.Logistic() * p[1],
    "made": lambda p: Weibull(c=1 + p[0]) / p[1],
    "truncated": lambda p: stats.truncate(stats.Normal(mu=p[0]), p[0] - 1, 1 + p[1]),
    "exponential": lambda p: stats.exp(stats.Normal(mu=p[0], sigma=p[1])),
    "mixture": lambda p: stats.Mixture(
        [stats.Normal(mu=p[0]), stats.Normal(mu=2, sigma=p[1])], weights=[p[1], 1 - p[1]]
    ),
}


@pytest.mark.parametrize("name", mostly_slow(VARIABLES, "normal"))
def test_values_and_derivatives(name):
    def methods(p):
        law = VARIABLES[name](p)
        at_points = [law.logpdf(X), law.pdf(X), law.cdf(X), law.logccdf(X), law.cdf(X, X + 0.1)]
        summaries = [law.icdf(0.3), law.mean(), law.variance(), law.skewness(), law.entropy()]
        drawn = [] if name == "mixture" else law.sample(2, rng=4)
        return np.hstack([*at_points, *summaries, drawn])

    assert_differentiates(methods, [0.4, 0.6])


def test_captured_and_discrete_variables():
    def densities(p):
        counts = stats.Binomial(n=7, p=p[0])
        own = [counts.logpmf([2, 7]), counts.cdf(3), counts.variance()]
        return np.hstack([PRIOR.logpdf(p), PRIOR.iccdf(p), BLEND.logpdf(p), PRIOR.mean(), *own])

    assert_differentiates(densities, [0.4, 0.6])


def test_an_object_with_traced_parameters_can_be_returned():
    def make(p):
        return stats.Normal(mu=p[0]) * p[1], stats.gamma(*p), stats.gaussian_kde(X * p[0])

    point = np.array([0.4, 0.6])
    for got, want in zip(traced(make)(point), make(point), strict=True):
        assert type(got) is type(want)
        np.testing.assert_allclose(got.pdf(X), want.pdf(X))
