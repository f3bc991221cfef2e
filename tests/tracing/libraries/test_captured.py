"""A library's object that the user holds is guarded by all that it holds, and is never changed."""

import functools
import types

import numpy as np
import pytest
from scipy import integrate, interpolate, sparse, stats
from scipy.sparse.linalg import LinearOperator, cg, splu
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import tracejit as tj
from tests.comparison import assert_same

X = np.array([0.5, 2.0, 3.0])
KNOTS = np.arange(8.0)


def follows(f, *changes):
    """Gives the compiled function, which agrees with `f` at first and after each change."""
    compiled = tj.jit(f, backend="numpy")
    for change in (lambda: None, *changes):
        change()
        assert_same(compiled(X), f(X))
        misses = compiled.cache_info().misses
        assert_same(compiled(X), f(X))
        assert compiled.cache_info().misses == misses
    return compiled


def scaling(array, factor=2):
    return lambda: np.multiply(array, factor, out=array)


class Spring:
    stiffness = 1.0

    def apply(self, v):
        return self.stiffness * v

    __call__ = apply


@pytest.mark.parametrize(
    "route",
    [
        lambda spring: spring.apply,
        lambda spring: spring,
        lambda spring: functools.partial(Spring.apply, spring),
        lambda spring: lambda v: spring.apply(v),
    ],
)
def test_an_operator_sees_what_its_function_reads(route):
    spring = Spring()
    operator = LinearOperator((3, 3), route(spring), dtype=float)
    doubled = operator + operator

    def stiffened(x):
        spring.stiffness = 8.0
        return x * cg(doubled, np.ones(3))[0]

    follows(lambda x: x * (operator @ np.ones(3)), lambda: setattr(spring, "stiffness", 3.0))
    assert_same(tj.jit(stiffened, backend="numpy")(X), X / 16)


def test_a_method_that_is_passed_on_is_guarded_by_its_object():
    spline = interpolate.CubicSpline(KNOTS, KNOTS**2)
    follows(lambda x: x * integrate.quad(spline.__call__, 0, 1)[0], scaling(spline.c))


def test_a_density_estimate_follows_its_data_and_its_bandwidth():
    data = np.array([0.0, 1.0, 3.0])
    estimate = stats.gaussian_kde(data, lambda _: 0.5)
    follows(lambda x: x * estimate(0.5), scaling(data), lambda: estimate.set_bandwidth(2.0))


def test_compiled_objects_follow_their_arrays():
    points, turns = np.array([[0.0], [1.0]]), Rotation.from_rotvec([[0, 0, 1.0]] * 2)
    tree, factors = KDTree(points), splu(sparse.csc_array(2 * np.eye(3)))
    follows(
        lambda x: (turns.as_matrix() @ x, tree.query([0.9])[0], factors.solve(np.ones(3))),
        scaling(points),
        lambda: turns.__setitem__(0, Rotation.identity()),
    )


def test_a_method_that_is_replaced_on_the_object_shows():
    spline = interpolate.UnivariateSpline(KNOTS, KNOTS**2)
    follows(lambda x: x * spline.integral(0, 1), lambda: setattr(spline, "integral", max))


def test_a_property_does_not_miss_a_write_of_this_call():
    line = np.poly1d([1.0, -2.0])

    def f(x):
        line.coeffs[1] = x[0]
        return x * line.roots

    with pytest.raises(tj.TraceError, match="roots"):
        tj.jit(f, backend="numpy")(X)


@pytest.mark.parametrize("kind", ["linear", "nearest", "previous", "next", "zero", 2, "cubic"])
def test_an_interpolant_reads_what_scipys_does(kind):
    knots, heights = KNOTS.copy(), np.cos(np.outer([1, 2], KNOTS))
    curve = interpolate.interp1d(knots, heights, kind, copy=False, assume_sorted=True)
    assert follows(curve, scaling(heights), scaling(knots, 1.5)).cache_info().misses == 1


@pytest.mark.parametrize(
    "freeze",
    [
        stats.multivariate_normal,
        functools.partial(stats.multivariate_t, df=3),
        lambda m, c: stats.multivariate_normal(m, stats.Covariance.from_precision(c)),
        lambda m, c: stats.multivariate_normal(m, stats.Covariance.from_diagonal(c.diagonal())),
        lambda m, c: stats.multivariate_normal(m, stats.Covariance.from_cholesky(np.tril(c))),
        lambda m, c: stats.multivariate_normal(
            m, stats.Covariance.from_eigendecomposition(np.linalg.eigh(c))
        ),
    ],
)
def test_a_frozen_distribution_keeps_its_factor_and_shares_its_mean(freeze):
    mean, cov = np.arange(3.0), np.eye(3) + 0.3
    held = types.SimpleNamespace(frozen=freeze(mean, cov))
    compiled = follows(
        lambda x: (held.frozen.logpdf(x), held.frozen.pdf(np.stack([x, -x]))),
        scaling(cov),
        scaling(mean),
        lambda: setattr(held, "frozen", freeze(mean, cov)),
    )
    assert compiled.cache_info().misses == 1


@pytest.mark.parametrize(
    ("held", "use"),
    [
        (interpolate.BPoly([[1.0], [4.0], [2.0]], [0, 1]), lambda curve: curve(0.5)),
        (interpolate.KroghInterpolator(KNOTS, KNOTS**2), lambda curve: curve(0.5)),
        (interpolate.make_interp_spline(KNOTS, KNOTS**2), lambda curve: curve.derivative()(1.0)),
        (stats.Normal(mu=1.0, sigma=2.0), lambda normal: normal.icdf(0.3)),
        (np.poly1d([1.0, 2.0, 3.0]), lambda line: line.deriv()(1.0)),
        (sparse.dok_array(np.eye(3)), lambda matrix: matrix.toarray()),
        (stats.ttest_1samp(KNOTS, 0), lambda result: result.confidence_interval().low),
        (splu(sparse.csc_array(2 * np.eye(3))).solve, lambda solve: solve(np.ones(3))),
    ],
)
def test_a_method_with_no_rule_runs_on_constants(held, use):
    follows(lambda x: x * use(held))


def test_reading_may_fill_the_librarys_caches():
    matrix, frozen = sparse.csr_array(np.eye(3)), stats.gamma(2.0)
    counts, estimate = stats.multinomial(3, [0.5, 0.5]), stats.gaussian_kde([0.0, 1.0, 3.0])
    follows(
        lambda x: (matrix.max(), frozen.entropy(), counts.mean(), estimate.integrate_box_1d(0, 1))
    )


SPLINE = interpolate.UnivariateSpline(KNOTS, KNOTS % 3, s=100)
ESTIMATE = stats.gaussian_kde(KNOTS)
MATRIX = sparse.csr_array(np.eye(3))
KEYS = sparse.dok_array((2, 2))
SAMPLER = stats.qmc.Halton(1, scramble=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("change", "state"),
    [
        (lambda: SPLINE.set_smoothing_factor(0.0), lambda: SPLINE(2.0)),
        (lambda: ESTIMATE.set_bandwidth(2.0), lambda: ESTIMATE.factor),
        (lambda: MATRIX.tocsr().resize(2, 2), lambda: MATRIX.toarray()),
        (lambda: MATRIX.tocsr().setdiag(1, 1), lambda: MATRIX.toarray()),
        (lambda: KEYS.setdefault((0, 0), 1.0), lambda: KEYS.toarray()),
        (lambda: SAMPLER.random(2), lambda: SAMPLER.num_generated),
    ],
)
def test_a_change_is_refused_and_not_made(change, state):
    before = state()
    with pytest.raises(tj.TraceError, match=r"changes a captured object|cannot follow"):
        tj.jit(lambda x: (change(), x), backend="numpy")(X)
    assert_same(state(), before)
