"""What the table of operations does not try: new data, Python numbers, constants and errors."""

import numpy as np
import pytest
from scipy import interpolate, ndimage, sparse, special, stats
from scipy.spatial import distance

import tracejit as tj
from tests.comparison import assert_agrees

KNOTS = np.linspace(-1, 1, 5)
LABELS = np.array(["b", "a", "b"])
PARABOLA = np.poly1d([1.0, 0.0, 2.0])
SERIES = np.polynomial.Chebyshev([1.0, 2.0, 3.0], domain=[0, 2])
MATRIX = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(9, 9))


@np.vectorize
def ramp(t):
    return t * t if t > 0 else -t


def sample(seed):
    return np.random.default_rng(seed).normal(size=9)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (np.median(x[x > 0]), np.percentile(x[x < 0.5], [10, 80])),
        lambda x: np.average(x[x > 0], weights=np.exp(x)[x > 0]),
        lambda x: np.interp(x[x > 0], KNOTS, KNOTS**2).sum(),
        lambda x: np.histogram(x[x > 0], 4, weights=x[x > 0]),
        lambda x: np.bincount(np.digitize(x, KNOTS), x, minlength=6),
        lambda x: np.bincount(np.digitize(x[:0], KNOTS), x, minlength=2),
        lambda x: np.piecewise(x, [x < 0], [np.exp, lambda t: 1 + t]),
        lambda x: (np.nanmean(x[x > 0]), np.nanmax(x[x > 0]), np.ptp(x[x > 0])),
        lambda x: (np.nanmedian(np.sqrt(x)), np.nanstd(np.sqrt(x))),
        lambda x: (
            np.round(x[x > 0], 1).sum(),
            np.sinc(x[x > 0]).sum(),
            np.nan_to_num(x[x > 0]).sum(),
        ),
        lambda x: np.polyval([1, 2, 3], x[x > 0]).sum(),
        lambda x: (special.logsumexp(x[x > 0]), special.erf(x[x > 0]).sum()),
        lambda x: stats.norm.logsf(x[x > 0], x[0], 2).sum(),
        lambda x: np.count_nonzero(x > 0) + np.extract(x > 0, x).sum(),
        lambda x: np.quantile(np.sqrt(-x[x > 0]), [0.3, 1]),
        lambda x: np.take_along_axis(x, np.argsort(x), 0),
        lambda x: (np.delete(x, np.argmax(x)), np.insert(x, np.argmax(x), 7.0)),
        lambda x: np.isin(np.sign(x), [1]) * np.allclose(x, x[0], atol=3),
    ],
)
def test_new_data_is_not_traced_again(function):
    compiled = tj.jit(function, backend="numpy")
    for seed in range(4):
        assert_agrees(function, lambda seed=seed: [sample(seed)], compiled=compiled)
    assert compiled.cache_info().misses == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n, t: (
            np.diff(x, n),
            np.tile(x, n),
            np.repeat(x, n),
            np.pad(x, n, constant_values=t),
        ),
        lambda x, n, t: (np.linspace(0, t, n + 1), np.logspace(0, t, n), np.geomspace(t, 1, n)),
        lambda x, n, t: (np.array_split(x, n), np.split(x, [n]), np.diag(x, n), np.round(x, n)),
        lambda x, n, t: (np.insert(x, n, t), np.delete(x, n), np.append(x, t), np.r_[t, x, n]),
        lambda x, n, t: (np.quantile(x, t), np.interp(t, KNOTS, x[:5]), np.gradient(x, t)),
        lambda x, n, t: (
            np.polyval([t, n], t),
            np.vander(x, n),
            np.polyder(x, n),
            np.hstack([t, n]),
        ),
        lambda x, n, t: (
            np.cumsum([t, t]),
            np.sort([t, 0]),
            np.median([t, 1]),
            np.cross([t, 0, 1], x[:3]),
        ),
        lambda x, n, t: (
            np.isclose(t, 0.25),
            np.round(t),
            np.sinc(t),
            np.angle(t),
            np.nan_to_num(t),
        ),
        lambda x, n, t: (
            np.histogram(x, n, (0, t)),
            np.searchsorted(KNOTS, t),
            np.tril(np.outer(x, x), n),
        ),
        lambda x, n, t: (
            np.select([t > 0], [t]),
            np.piecewise(t, [t > 0], [np.exp]),
            np.kron(t, x),
        ),
        lambda x, n, t: (np.polyfit(KNOTS, x[:5], n), np.polynomial.legendre.legvander(t, n)),
        lambda x, n, t: (special.gammaln(n), special.comb(5, n, exact=True), special.factorial(n)),
        lambda x, n, t: (special.logsumexp([t, n]), special.eval_legendre(n, t), special.zeta(n)),
        lambda x, n, t: (stats.binom.logpmf(n, 5, t), stats.norm.cdf(t), stats.t.pdf(x, df=n)),
        lambda x, n, t: (ndimage.uniform_filter(x, n), ndimage.gaussian_filter(x, t * 4, radius=n)),
    ],
)
def test_python_numbers_as_arguments(function):
    assert_agrees(function, lambda: [sample(0), 2, 0.25], tolerance=1e-9)
    assert_agrees(function, lambda: [sample(0).astype(np.float32), 2, 0.25], tolerance=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[np.unique(LABELS, return_inverse=True)[1]],
        lambda x: x[np.argsort(LABELS, stable=True)] * np.isin(LABELS, ["a"]),
        lambda x: x[0] * np.histogram(KNOTS, "auto")[0],
        lambda x: (PARABOLA(x), np.polyder(PARABOLA)(x), SERIES(x), SERIES.deriv()(x)),
        lambda x: np.poly1d(np.polyfit(KNOTS, KNOTS**3, 2))(x),
        lambda x: np.polynomial.Polynomial.fit(KNOTS, KNOTS**3, 2)(x),
        lambda x: (
            x[:3] * np.asarray(np.poly1d([1, 2, 3])) + np.polynomial.Polynomial([1, 2]).roots()
        ),
        lambda x: ramp(x),
        lambda x: stats.multivariate_normal([1, 2]).mean * x[0] + stats.norm(1, 2).ppf(q=0.3),
        lambda x: interpolate.interp1d(KNOTS, KNOTS**2, "quadratic")(0.3) * x,
        lambda x: interpolate.CubicSpline(KNOTS, np.cos(np.pi * KNOTS), bc_type="periodic")(x),
        lambda x: (MATRIX @ x, MATRIX * x, (2 * MATRIX) @ x, (MATRIX @ MATRIX).tocsr() @ x),
        lambda x: sparse.eye(9, format="csr") @ x,
        lambda x: x[0] * stats.gamma.ppf(0.3, 2) + special.jv(2, KNOTS),
    ],
)
def test_constants_and_captured_objects(function):
    function(sample(0))
    assert_agrees(function, lambda: [sample(0)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.quantile(x, 2 + x[0]),
        lambda x: np.average(x, weights=0 * x),
        lambda x: np.bincount(np.sign(x).astype(int)),
        lambda x: np.nanargmax(x * np.nan),
        lambda x: np.choose((x * 9).astype(int), [x, x]),
        lambda x: np.take_along_axis(x, np.argsort(x) + 1, 0),
        lambda x: np.delete(x, np.argmax(x) + 9),
        lambda x: np.split(x, 2),
        lambda x: np.pad(x, 1, "edge", constant_values=0),
        lambda x: np.sort(x, colour="red"),
        lambda x: np.sort(x, ()),
        lambda x: np.digitize(x, x),
        lambda x: np.histogram(np.log(x)),
        lambda x: interpolate.interp1d(KNOTS, KNOTS)(9 * x),
        lambda x: distance.squareform(x.reshape(3, 3)),
        lambda x: stats.dirichlet.logpdf(abs(x), np.ones(9)),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_errors_are_the_librarys(function):
    with pytest.raises((ValueError, TypeError, IndexError, ZeroDivisionError)):
        function(sample(0))
    assert_agrees(function, lambda: [sample(0)])


@pytest.mark.parametrize(
    "function",
    [
        lambda c: np.poly1d(c)(2.0),
        lambda c: np.polynomial.polynomial.polymul(c, c).sum(),
        lambda c: np.roots(c + np.array([1, 1, 0])).real.sum(),
    ],
)
def test_a_coefficient_that_numpy_would_drop_is_refused(function):
    gradient = tj.grad(function, backend="numpy")
    gradient(np.array([1.0, 4.0, 1.0]))
    with pytest.raises(tj.TraceError, match="end coefficient"):
        gradient(np.zeros(3))


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (lambda x: np.gradient(KNOTS**3, x) @ KNOTS**2, KNOTS),
        (lambda b: special.logsumexp(KNOTS, b=b), np.array([1.0, 0, 2, 0, 0])),
        (lambda y: np.interp(KNOTS, KNOTS, y) @ KNOTS, KNOTS**2),
        (lambda w: ndimage.convolve(KNOTS, w) @ KNOTS, np.zeros(3)),
        (lambda ends: np.linspace(*ends, 4) @ np.arange(4), np.ones(2)),
        (lambda k: special.binom(6.0, k).sum(), np.arange(8.0)),
        (lambda x: np.vander(x, 3).sum() + np.cumprod(x).sum(), KNOTS),
        (lambda x: distance.cdist(x[:, None], x[:, None]).sum(), KNOTS),
    ],
)
def test_derivatives_where_a_library_takes_a_short_cut(function, point):
    steps = 1e-6 * np.eye(len(point))
    want = [(function(point + h) - function(point - h)) / 2e-6 for h in steps]
    np.testing.assert_allclose(tj.grad(function, backend="numpy")(point), want, 1e-5, 1e-7)


def test_bessel_k_is_accurate_down_to_zero():
    compiled, x = tj.jit(special.kv, backend="numpy"), np.logspace(-40, 2.5, 44)
    orders = np.array([[0], [0.5], [2.5], [-7], [30]])
    np.testing.assert_allclose(compiled(orders, x), special.kv(orders, x), 1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: np.resize(x, n),
        lambda x, n: np.putmask(y := np.zeros(n), np.arange(n) % 2, x) or y,
        lambda x, n: np.pad(x, n, "reflect"),
        lambda x, n: np.pad(x, n, "wrap"),
        lambda x, n: np.insert(x, np.arange(n) % 9, 1.0),
    ],
)
def test_the_graph_does_not_grow_with_the_result(function):
    def sized(n):
        return lambda x: function(x, n)

    small, large = (str(tj.trace(sized(n), sample(0))).count("\n") for n in (31, 3001))
    assert large <= small + 5
    assert_agrees(sized(31), lambda: [sample(0)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.histogram(x[x > 9], 2),
        lambda x: np.power(2, np.sign(x).astype(int), where=x > 0, out=np.zeros(9, int)),
        lambda x: (np.nanmin(x, initial=np.nan), np.nanmax(x * np.nan, initial=np.nan)),
        lambda x: np.nanmax(np.sqrt(x), initial=-1, where=x < 0),
    ],
)
def test_elements_that_are_left_out(function):
    assert_agrees(function, lambda: [sample(0)])


@pytest.mark.parametrize(
    "spread", [np.std, np.nanstd, lambda x: x[x > 0].std(), lambda x: x[None].std(1)[0]]
)
def test_the_spread_of_equal_numbers_is_flat(spread):
    gradient = tj.grad(spread, backend="numpy")(np.full(4, 2.0))
    np.testing.assert_array_equal(gradient, np.zeros(4))


@pytest.mark.parametrize("std", [np.std, np.nanstd])
def test_a_squared_spread_curves_as_the_variance_does(std):
    hessian = tj.hessian(lambda x: std(x) ** 2, backend="numpy")(np.full(4, 2.0))
    np.testing.assert_allclose(hessian, (np.eye(4) - 1 / 4) / 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.quantile(x, [0.25, 0.5, 0.75, 1], method="averaged_inverted_cdf"),
        lambda x: np.gradient(x, [0, 1, 3, 4, 7]),
        lambda x: (np.median(x), np.interp([0.5, 2, 2.5], np.arange(5), x), np.nanvar(x)),
    ],
)
def test_infinity_spreads_as_in_numpy(function):
    assert_agrees(function, lambda: [np.array([1, 2, np.inf, 0, 0.5])])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("number", [5, 300, -1, 2**70])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: np.select([x > 1], [x], n),
        lambda x, n: np.select([x > 1], [n], x),
        lambda x, n: np.choose(x > 1, [x, n]),
    ],
)
def test_a_choice_that_does_not_fit_acts_as_in_numpy(function, number, dtype):
    assert_agrees(lambda x: function(x, number), lambda: [np.array([1, 2], dtype)])
