"""Calls with no rule: through the library's own Python, or called back."""

import inspect
import math
import warnings

import numpy as np
import pytest
from scipy import linalg, ndimage, optimize, signal, sparse, spatial, special, stats
from scipy.spatial import distance

import tracejit as tj
from tests.comparison import assert_same

RANDOM = np.random.default_rng(0)
X, Y, STEP = RANDOM.uniform(0.5, 2, (3, 12))
TREE = spatial.cKDTree(RANDOM.normal(size=(9, 2)))
slow = lambda f: pytest.param(f, marks=pytest.mark.slow)


def assert_differentiates(function, *points):
    def loss(x):
        return np.sum(np.sin(function(x)))

    compiled = tj.value_and_grad(loss, backend="numpy")
    forward = tj.jit(lambda x: tj.jvp(loss, (x,), (STEP,))[1], backend="numpy")
    for x in points:
        value, gradient = compiled(x)
        change = (loss(x + 1e-6 * STEP) - loss(x - 1e-6 * STEP)) / 2e-6
        np.testing.assert_allclose(value, loss(x), 1e-10)
        np.testing.assert_allclose([gradient @ STEP, forward(x)], change, 1e-5, 1e-8)


@pytest.mark.filterwarnings("error::tracejit.PerformanceWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.require(x, float, "C"),
        lambda x: stats.logistic._logpdf(x),
        lambda x: distance.canberra(x, Y),
        lambda x: x * sparse.issparse(x),
        lambda x: x * len(inspect.signature(lambda a, b=2: 0).parameters),
        lambda x: [math.remainder(a, 0.3) for a in x[:3]],
        slow(lambda x: stats.iqr(x)),
        slow(lambda x: stats.pearsonr(x, Y).statistic),
        slow(lambda x: stats.linregress(Y, x).slope),
        slow(lambda x: stats.ttest_1samp(x, 1.0).pvalue),
        slow(lambda x: stats.circmean(x)),
        slow(lambda x: stats.zscore(np.append(x, np.nan), nan_policy="omit")[:-1]),
        slow(lambda x: stats.wasserstein_distance(x, Y)),
        slow(lambda x: spatial.procrustes(x.reshape(6, 2), Y.reshape(6, 2))[2]),
        slow(lambda x: linalg.polar(x.reshape(4, 3))[0]),
        slow(lambda x: ndimage.center_of_mass(x.reshape(3, 4))[0]),
    ],
)
def test_a_librarys_python_is_traced(function):
    assert_differentiates(function, X, X[::-1].copy())


@pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[TREE.query(x.reshape(6, 2))[1]],
        lambda x: x[spatial.cKDTree(x.reshape(6, 2)).query_pairs(0.6, output_type="ndarray")],
        lambda x: x[spatial.KDTree(x.reshape(6, 2)).query_ball_point([1, 1], 0.7)],
        lambda x: x[spatial.ConvexHull(x.reshape(6, 2)).vertices],
        lambda x: x[signal.find_peaks(x)[0]],
        lambda x: x * ndimage.label(x > 1)[0],
        lambda x: x * (x > 1.1 * ndimage.rank_filter(x, 0, 3)),
        lambda x: x[optimize.linear_sum_assignment(x.reshape(3, 4))[1]],
    ],
)
def test_a_call_that_no_derivative_reaches_is_made_on_each_call(function):
    assert_differentiates(function, X, Y, X)


def test_a_callback_warns_once_and_compiles_once():
    compiled = tj.jit(lambda x: ndimage.rank_filter(2 * x, 1, 3) + 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for x in (X, Y):
            assert_same(compiled(x), ndimage.rank_filter(2 * x, 1, 3) + 1)
    assert [x.category for x in caught] == [tj.PerformanceWarning]
    assert compiled.cache_info().misses == 1


@pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")
def test_a_callback_writes_its_output_and_runs_in_loops_and_under_vmap():
    def filtered(x):
        out = np.zeros(12)
        for _ in range(60):
            ndimage.rank_filter(x + out[::-1] / 2, 1, 3, output=out)
        return out

    assert_same(tj.jit(filtered, backend="numpy")(X), filtered(X))
    rows = tj.jit(tj.vmap(filtered), backend="numpy")(np.stack([X, Y]))
    assert_same(rows, np.stack([filtered(X), filtered(Y)]))


@pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")
def test_a_derivative_through_compiled_code_is_refused_with_remedies_that_work():
    def middle(x):
        return ndimage.rank_filter(x, 1, 3)

    with pytest.raises(tj.TraceError, match=r"(?s)test_no_rule.py.*rank_filter.*stop_gradient"):
        tj.grad(lambda x: x @ middle(x))(X)
    assert_same(tj.grad(lambda x: x @ tj.stop_gradient(middle(x)))(X), middle(X))


def test_the_librarys_own_error_is_raised():
    with pytest.raises(ValueError, match=r"broadcastable|same length"):
        tj.jit(lambda x: stats.pearsonr(x, Y[:5]))(X)


@pytest.mark.parametrize("power", [0.0, 2.0, 0.4])
@pytest.mark.parametrize(
    "function",
    [
        lambda power: stats.yeojohnson(Y - 1, power),
        lambda power: stats.yeojohnson_llf(power, Y - 1),
        lambda power: stats.boxcox_llf(power, Y),
    ],
)
def test_power_transforms_where_scipy_takes_a_short_cut(function, power):
    assert_differentiates(lambda x: function(x[0]), np.full(12, power))


@pytest.mark.slow
@pytest.mark.parametrize("helper", ["_yeojohnson_transform", "_boxcox_llf"])
def test_a_short_cut_in_a_librarys_code_gives_no_plausible_slope(helper):
    def loss(power):
        function = getattr(stats._morestats, helper)
        return np.sum(function(Y, lmb=power) if "llf" in helper else function(Y, power))

    try:
        slope = tj.grad(loss, backend="numpy")(0.0)
    except tj.TraceError:
        slope = np.nan
    assert np.isnan(slope) or np.isclose(slope, (loss(1e-4) - loss(-1e-4)) / 2e-4, 1e-5)


@pytest.mark.parametrize("is_zero", [lambda c: abs(c) < 1e-8, lambda c: np.isclose(c, 0)])
def test_a_tolerance_around_a_short_cut(is_zero):
    def branching(c):
        return np.log(3.0) if is_zero(c) else (3**c - 1) / c

    def selecting(c):
        return np.where(is_zero(c), np.log(3.0), special.expm1(c * np.log(3)) / c)

    for function in (branching, selecting):
        assert np.isclose(tj.grad(function, backend="numpy")(0.0), np.log(3) ** 2 / 2)


def test_a_short_cut_whose_value_is_nearly_zero():
    data = np.array([0.5, 2.0 + 1e-7])

    def transformed(c):
        return np.log(data).sum() if c == 0 else ((data**c - 1) / c).sum()

    slope = tj.grad(transformed, backend="numpy")(0.0)
    assert np.isnan(slope) or np.isclose(slope, np.log(2) ** 2)


def test_remainder_at_special_values():
    compiled = tj.jit(lambda x, y: math.remainder(x, y), backend="numpy")
    for pair in [(2.5, 1.0), (3.5, -1.0), (-0.0, 2.0), (-3.0, 3.0), (1.0, math.inf), (1e300, 0.7)]:
        assert repr(compiled(*pair)) == repr(math.remainder(*pair))
    with pytest.raises(ValueError, match="domain"):
        compiled(1.0, 0.0)
