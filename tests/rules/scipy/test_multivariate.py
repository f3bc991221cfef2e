"""Multivariate densities against mpmath to second order, and their errors against SciPy's."""

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import tracejit as tj
from tests.comparison import assert_agrees
from tests.exact import JETS, exact_jets, exponential, flattened
from tracejit.tracing.array.registry import find_rule

COUNTS = np.array([2, 0, 9])


def _whitened(x, y, mean, a, b, c):
    """Of the point (x, y), for the mean (mean, 0) and the matrix [[a, b], [b, c]]."""
    determinant = a * c - b * b
    return (c * (x - mean) ** 2 - 2 * b * (x - mean) * y + a * y * y) / determinant, determinant


def _normal(*p):
    square, determinant = _whitened(*p)
    return -square / 2 - mp.log(2 * mp.pi) - mp.log(determinant) / 2


def _student(df, *p):
    square, determinant = _whitened(*p)
    if df == mp.inf:
        return _normal(*p)
    return -(df + 2) / 2 * mp.log1p(square / df) - mp.log(2 * mp.pi) - mp.log(determinant) / 2


def _dirichlet(x, y, *alpha):
    terms = zip(alpha, (x, y, 1 - x - y), strict=True)
    return mp.loggamma(sum(alpha)) + sum((a - 1) * mp.log(z) - mp.loggamma(a) for a, z in terms)


def _multinomial(p, q):
    return mp.log(55) + 2 * mp.log(p) + 9 * mp.log(1 - p - q)


def _placed(p):
    return p[:2], np.array([p[2], 0]), np.array([[p[3], p[4]], [p[4], p[5]]])


ELLIPSES = [
    (0.5, 0, 0.5, 2, 0, 2),
    (1, -2.125, 0.3125, 2, 0.5, 1),
    (3e4, 1e4, 0, 1, -0.5, 3),
    (1e-5, 3e-2, 0, 1e-8, 1e-7, 1e-3),
]
# The arguments that a point stands for, the logarithm of the density, and the points.
ROWS = {
    "multivariate_normal": (_placed, _normal, ELLIPSES),
    "multivariate_t": (
        lambda p: (*_placed(p[1:]), p[0]),
        _student,
        [(df, *p) for df in (0.01, 3, 1e8, 1e15, np.inf) for p in ELLIPSES],
    ),
    "dirichlet": (
        lambda p: (p[:2], p[2:]),
        _dirichlet,
        [(0.25, 0.5, 1e-6, 1, 30), (2**-70, 0.5, 0.5, 2, 3), (2**-20, 2**-21, 3, 1, 2**20)],
    ),
    "multinomial": (
        lambda p: (COUNTS, 11, np.append(p, 1 - p.sum())),
        _multinomial,
        [(0.25, 0.5), (0.25, 0), (2**-20, 0.5)],
    ),
}


def test_every_traced_distribution_has_a_row():
    generic = type(stats.multivariate_normal).__mro__[1]
    traced = {name for name, x in vars(stats).items() if isinstance(x, generic) and find_rule(x)}
    in_joint = "dirichlet_multinomial invwishart matrix_normal vonmises_fisher wishart"
    assert traced == {*ROWS, *in_joint.split()}  # those are in test_joint_distributions.py


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("dtype", "mode", "tolerance"),
    [
        (np.float64, "reverse", 1e-8),
        pytest.param(np.float64, "forward", 1e-8, marks=pytest.mark.slow),
        pytest.param(np.float32, "twice reverse", 1e-5, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("name", ROWS)
def test_to_second_order(name, dtype, mode, tolerance):
    arguments, exact, points = ROWS[name]
    kind = "pmf" if name == "multinomial" else "pdf"
    methods = [getattr(getattr(stats, name), method) for method in (f"log{kind}", kind)]
    jets = [JETS[mode](lambda p, f=f: f(*arguments(p))) for f in methods]
    traced = tj.jit(lambda p: [jet(p) for jet in jets], backend="numpy")
    for point in np.array(points, np.float32):
        with mp.workdps(200):
            at = list(map(mp.mpf, point.tolist()))
            (logarithm,) = exact_jets(lambda *p: [exact(*p)], at, range(len(at)), "1e-50")
            wanted = logarithm, exponential(logarithm)
        for got, want in zip(traced(point.astype(dtype)), wanted, strict=True):
            roots = abs(want[2].diagonal().astype(float)) ** 0.5
            floor = flattened((0, 0 * roots, 1e-4 * np.outer(roots, roots)))
            got, want = flattened(got), flattened(want)
            is_right = abs(got - want) <= tolerance * (abs(want) + floor) + 1e-37
            assert np.all(is_right | (abs(want) > 1e37)), (point, got[~is_right], want[~is_right])


TURN = np.array([[0.6, -0.8], [0.8, 0.6]])


@pytest.mark.parametrize(
    "function",
    [
        lambda cov: stats.multivariate_normal.logpdf([0.0, 0.0], [0, 0], cov),
        lambda cov: stats.multivariate_normal([0, 0], cov.diagonal()).pdf([0.0, 0.0]),
        lambda cov: stats.multivariate_t.pdf([0.0, 0.0], [0, 0], cov),
        lambda cov: stats.multivariate_t([0, 0], cov).logpdf([0.0, 0.0]),
    ],
)
def test_a_covariance_is_singular_just_where_scipy_says(function):
    compiled = tj.jit(function)
    for least in (1e-3, 3e-10, 2e-10, 1e-12, 0, -1e-10, -1e-9, -1):
        for cov in (np.diag([1e8, 1e8 * least]), TURN * [1, least] @ TURN.T):
            try:
                want = function(cov)
            except ValueError as error:
                with pytest.raises(ValueError, match=str(error)) as raised:
                    compiled(cov)
                assert raised.type is type(error)
            else:
                np.testing.assert_allclose(compiled(cov), want, 1e-5)


def test_covariances_are_judged_one_by_one_under_vmap():
    def density(cov):
        return stats.multivariate_normal.logpdf([1.0, 0.0], [0, 0], cov)

    batched, nearly = tj.vmap(density, backend="numpy"), np.diag([1, 3e-10])
    assert_agrees(
        lambda stack: np.array([density(cov) for cov in stack]),
        lambda: [np.array([np.eye(2), nearly])],
        compiled=batched,
    )
    with pytest.raises(np.linalg.LinAlgError):
        batched(np.array([np.eye(2), np.diag([1, 1e-12])]))
