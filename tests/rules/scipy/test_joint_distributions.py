"""Multivariate distributions, covariance objects and kernel estimates against SciPy."""

import numpy as np
import pytest
from scipy import stats

from tests.rules.scipy.test_all_distributions import assert_differentiates, mostly_slow, traced

RANDOM = np.random.default_rng(0)
POINTS, DATA = RANDOM.normal(size=(4, 3)), RANDOM.normal(size=(2, 9))
BASE = np.array([[2.0, 0.3, 0.1], [0.3, 1.0, -0.2], [0.1, -0.2, 1.5]])
CAPTURED = {
    "wishart": stats.wishart(5, BASE),
    "invwishart": stats.invwishart(5, BASE),
    "matrix": stats.matrix_normal(BASE, BASE, 2.0),
    "singular": stats.multivariate_normal(None, np.diag([2.0, 1, 0]), allow_singular=True),
    "kde": stats.gaussian_kde(DATA, weights=np.arange(1.0, 10)),
}


def matrix(p):
    return BASE + p[0] * np.eye(3) + p[1] * np.outer(POINTS[0], POINTS[0])


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def summaries(law, *names):
    return np.hstack([np.ravel(getattr(law, name)()) for name in names])


def low_rank(p):
    loadings = (POINTS[:1] * p[0] + p[1]).T
    law = stats.multivariate_normal(cov=loadings @ loadings.T, allow_singular=True)
    return [law.logpdf(loadings[:, 0] * p[1]), law.entropy()]


def by_object(make):
    def densities(p):
        cov = make(p)
        law = stats.multivariate_normal(POINTS[1] * p[0], cov)
        return np.hstack([law.logpdf(POINTS), law.entropy(), cov.log_pdet, law.cov[0]])

    return densities


def estimate(p):
    kde = stats.gaussian_kde(DATA * p[:, None], p[0], np.arange(1.0, 10) ** p[1])
    return np.hstack([kde(DATA + p[0]), kde.logpdf(p), kde.integrate_gaussian(p, np.eye(2))])


def on_a_line(p):
    kde = stats.gaussian_kde(DATA[0] + p[0] * DATA[1], "silverman")
    return np.hstack([kde.pdf(p), kde.integrate_box_1d(0, p[1])])


CASES = {
    "wishart": lambda p: stats.wishart.logpdf(np.dstack([matrix(p), BASE]), 4 + p[0], matrix(p)),
    "invwishart": lambda p: stats.invwishart(4 + p[0], matrix(p * p)).pdf(matrix(p)) * 1e4,
    "wishart summaries": lambda p: np.hstack(
        [
            summaries(dist(7 + p[0], matrix(p)), "mean", "mode", "var", "entropy")
            for dist in (stats.wishart, stats.invwishart)
        ]
    ),
    "matrix normal": lambda p: [
        stats.matrix_normal.logpdf(POINTS[:2], POINTS[2:] * p[0], matrix(p)[:2, :2], matrix(p)),
        stats.matrix_normal(None, matrix(p), BASE[1:, 1:]).entropy(),
    ],
    "entropies": lambda p: [
        stats.multivariate_normal.entropy(cov=matrix(p)),
        stats.multivariate_t(None, matrix(p), 3 + p[0]).entropy(),
        stats.multivariate_t.entropy(None, BASE, 1e5 * p[0]),
    ],
    "dirichlet": lambda p: summaries(stats.dirichlet([*p, 2]), "mean", "var", "cov", "entropy"),
    "multinomial": lambda p: summaries(stats.multinomial(6, p / p.sum()), "mean", "cov", "entropy"),
    "dirichlet multinomial": lambda p: np.hstack(
        [
            stats.dirichlet_multinomial.logpmf([[0, 5], [2, 3]], p, 5),
            summaries(stats.dirichlet_multinomial(p, 5), "mean", "var", "cov"),
        ]
    ),
    "sphere": lambda p: np.hstack(
        [
            stats.vonmises_fisher(unit(POINTS[0] + p[0]), 30 * p[1]).logpdf(unit(POINTS)),
            stats.vonmises_fisher.entropy(unit(np.ones(200)), 100 * p[0]),
            stats.vonmises_fisher.pdf([0, 1], unit(p), p[0]),
        ]
    ),
    "low rank": low_rank,
    "diagonal": by_object(lambda p: stats.Covariance.from_diagonal(matrix(p).diagonal())),
    "precision": by_object(lambda p: stats.Covariance.from_precision(matrix(p))),
    "cholesky": by_object(lambda p: stats.Covariance.from_cholesky(np.tril(matrix(p)))),
    "eigenvectors": by_object(
        lambda p: stats.Covariance.from_eigendecomposition(np.linalg.eigh(matrix(p)))
    ),
    "estimate": estimate,
    "estimate on a line": on_a_line,
    "captured": lambda p: np.hstack(
        [
            *[CAPTURED[name].logpdf(matrix(p)) for name in ("wishart", "invwishart", "matrix")],
            CAPTURED["singular"].pdf([[*p, 0], [*p, 1]]),
            CAPTURED["kde"](p),
            CAPTURED["kde"].logpdf(DATA * p[0]),
        ]
    ),
}


@pytest.mark.parametrize("name", mostly_slow(CASES, "wishart", "low rank", "estimate"))
def test_values_and_derivatives(name):
    assert_differentiates(CASES[name], [0.4, 0.7])


@pytest.mark.parametrize("least", [1.0, 0.0])
def test_a_singular_covariance_has_the_density_of_its_range(least):
    def densities(cov):
        x = [[0.7, 0.0], [0.7, 0.1]]
        normal = stats.multivariate_normal.logpdf(x, cov=cov, allow_singular=True)
        return normal, stats.multivariate_t.logpdf(x, shape=cov, df=3)

    cov = np.diag([2.0, least])
    np.testing.assert_allclose(traced(densities)(cov), densities(cov))
