"""Every traced univariate distribution against SciPy, at SciPy's own sample shapes and at those
where it takes a short cut."""

import numpy as np
import pytest
from scipy import integrate, special, stats
from scipy.stats._distr_params import distcont, distdiscrete

import tracejit as tj
from tests.comparison import assert_agrees
from tests.exact import IS_EXHAUSTIVE
from tracejit.rules.scipy.stats.formulas import DISTRIBUTIONS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

SHAPES = dict([*distcont[::-1], *distdiscrete[::-1]]) | {"kappa4": (0.3, 0.2), "erlang": (3,)}
LEVELS = np.array([0.1, 0.45, 0.77])
# SciPy integrates their quantiles, which it finds by a search, and takes seconds.
SLOW_IN_SCIPY = "argus recipinvgauss vonmises vonmises_line genexpon"
# The others are when TRACEJIT_TEST_RANGES is "all".
ALWAYS_DIFFERENTIATED = "burr12 crystalball dpareto_lognorm gamma johnsonsb truncnorm zipf"


def mostly_slow(names, *quick):
    return [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in names]


def traced(function):
    return tj.jit(function, backend="numpy")


def slope(function, point, direction, step=1e-4):
    values = [np.array(function(point + k * step * direction)) for k in (-2, -1, 1, 2)]
    return (values[0] - 8 * values[1] + 8 * values[2] - values[3]) / (12 * step)


def assert_differentiates(function, point, tolerance=2e-5, step=1e-4):
    """The value, and the derivative along a direction in which every parameter moves."""
    point = np.array(point, float)
    direction = np.cos(1.0 + np.arange(point.size)).reshape(point.shape)
    want = np.array(function(point))
    weights = np.cos(np.arange(want.size)).reshape(want.shape)

    def both(p):
        return function(p), tj.grad(lambda p: (np.array(function(p)) * weights).sum())(p)

    value, gradient = traced(both)(point)
    np.testing.assert_allclose(value, want, 1e-6, 1e-8)
    wanted = (slope(function, point, direction, step) * weights).sum()
    np.testing.assert_allclose((gradient * direction).sum(), wanted, tolerance, tolerance)


def test_at_least_120_are_traced():
    assert len(DISTRIBUTIONS) >= 120


@pytest.mark.slow
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_values_and_derivatives(name):
    dist, shapes = DISTRIBUTIONS[name], SHAPES[name]
    is_discrete, x = isinstance(dist, stats.rv_discrete), dist.ppf(LEVELS, *shapes)
    counts = [info.integrality or name == "poisson_binom" for info in dist._shape_info()]
    free = [k for k, is_count in enumerate(counts) if not is_count and name != "erlang"]
    known = [] if name in SLOW_IN_SCIPY.split() else dist.stats(*shapes)
    moments = "".join(letter for letter, x in zip("mv", known, strict=False) if np.isfinite(x))

    def methods(p):
        given = [p[free.index(k)] if k in free else shape for k, shape in enumerate(shapes)]
        if is_discrete:
            law = dist(*given)
            found = [law.logpmf(x), law.cdf(x) * p[-1]]
        else:
            law = dist(*given, loc=p[-1] - 1, scale=p[-1])
            found = [law.logpdf(x), law.logcdf(x), [law.ppf(0.3)]]
        return np.hstack([*found, np.array(law.stats(moments)) if moments else []])

    point = np.array([*(shapes[k] for k in free), 1.0])
    if IS_EXHAUSTIVE or name in ALWAYS_DIFFERENTIATED.split():
        assert_differentiates(methods, point, 2e-4)
    else:
        np.testing.assert_allclose(traced(methods)(point), methods(point), 1e-6, 1e-8)


def _functions(dist, x=(-0.4, 0.0, 0.6)):
    return lambda p: np.hstack([dist.logpdf(x, *p), dist.sf(x, *p), dist.ppf([0.2, 0.5], *p)])


SHORT_CUTS = {
    "genextreme": (lambda p: stats.genextreme.stats(*p, moments="mv"), [0]),
    "genpareto": (lambda p: stats.genpareto.moment(2, *p), [0, 0, 1]),
    "genlogistic": (_functions(stats.genlogistic), [1, 0, 1]),
    "kappa4": (_functions(stats.kappa4), [0, 0]),
    "pearson3": (_functions(stats.pearson3), [0, 0, 1]),
    "skewnorm": (_functions(stats.skewnorm), [0, 0, 1]),
    "tukeylambda": (_functions(stats.tukeylambda), [0, 0, 1]),
    "tukeylambda variance": (lambda p: stats.tukeylambda.var(*p), [0]),
    "gennorm median": (lambda p: stats.gennorm.ppf(*p), [0.5, 2]),
    "truncpareto": (lambda p: stats.truncpareto.moment(2, *p), [2, 5]),
    "normal moment": (lambda p: stats.norm.moment(3, *p), [0, 2]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHORT_CUTS)
def test_a_short_cut_loses_no_derivative(name):
    assert_differentiates(*SHORT_CUTS[name], 1e-4, step=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        lambda nc: stats.ncx2.logpdf(2.0, 3.0, nc) + stats.ncx2.cdf(2.0, 3.0, nc),
        lambda nc: stats.ncf.logpdf(2.0, 3.0, 5.0, nc),
        lambda b: stats.rice.logpdf(1.5, b) + stats.vonmises.entropy(b),
        lambda b: stats.vonmises.cdf(1.0, b),
    ],
)
def test_at_the_end_of_a_shapes_range(function):
    step = 1e-4
    want = (4 * function(step) - 3 * function(0.0) - function(2 * step)) / (2 * step)
    np.testing.assert_allclose(tj.grad(function, backend="numpy")(0.0), want, 1e-5, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "point"),
    [
        (lambda p: stats.invgauss.isf([1e-9, 0.5, 0.99], *p).sum(), [0.7, 0.1]),
        (lambda p: stats.exponweib.entropy(*p), [2.0, 1.5]),
        pytest.param(
            lambda p: stats.betabinom.logcdf([3, 40], 70, *p).sum(),
            [2.0, 1.5],
            marks=pytest.mark.skipif(not IS_EXHAUSTIVE, reason="set TRACEJIT_TEST_RANGES=all"),
        ),
        (lambda p: stats.poisson.entropy(p).sum(), [0.3, 200.0]),
        (lambda p: stats.vonmises.cdf([-2.0, 0.3, 7.0], *p).sum(), [2.0, 0.1]),
    ],
)
def test_searches_sums_and_integrals_compile_to_second_order(function, point):
    point, direction = np.array(point), np.array([0.6, -0.8])
    gradient = tj.grad(function)
    np.testing.assert_allclose(gradient(point) @ direction, slope(function, point, direction), 1e-5)
    curvature = tj.hessian(function, backend="numpy")(point) @ direction
    np.testing.assert_allclose(curvature, slope(gradient, point, direction), 1e-5, 1e-8)


def test_summaries_broadcast_and_mark_invalid_parameters():
    def summaries(a, scale):
        law = stats.gamma(a, loc=1, scale=scale)
        ends = (*law.support(), *law.interval(0.9), law.a)
        return law.stats("mvsk"), law.moment(3), law.median(), ends, stats.t.entropy(a)

    assert_agrees(
        summaries, lambda: [np.array([2.5, -1.0, 400.0]), 2.0], compiled=traced(summaries)
    )


def test_discrete_quantiles_are_scipys_at_ties():
    def quantiles(p):
        return stats.binom.ppf([0, 0.5, 0.8125, 1, 2], 5, p), stats.poisson(p, 2).interval(0.9)

    assert_agrees(quantiles, lambda: [0.5], compiled=traced(quantiles))


@pytest.mark.slow
def test_likelihoods_expectations_and_private_methods():
    data = np.array([0.5, 1.5, 4.0])

    def parts(p):
        private = stats.norm._cdf(p[0]) + stats.gamma._logpdf(2.0, p[0]) + stats.t._sf(1.0, p[0])
        return [stats.gamma.nnlf(p, data), private, stats.norm(*p[1:]).expect(np.cos)]

    assert_differentiates(parts, [2.0, 0.1, 1.2])
    assert traced(lambda p: stats.gamma.nnlf(p, data))(np.array([2.0, 1.0, 1.0])) == np.inf


def test_a_moment_that_diverges_is_refused():
    with pytest.raises(tj.TraceError, match="does not converge"):
        traced(lambda b: stats.pareto.moment(5, b))(2.5)


class Kumaraswamy(stats.rv_continuous):
    def _pdf(self, x, a, b):
        return a * b * x ** (a - 1) * (1 - x**a) ** (b - 1)

    def _cdf(self, x, a, b):
        return 1 - (1 - x**a) ** b


class Bell(stats.rv_continuous):
    def _pdf(self, x, width):
        return np.exp(-((x / width) ** 2)) / (np.sqrt(np.pi) * width)


class Counts(stats.rv_discrete):
    def _pmf(self, k, mu):
        return np.exp(k * np.log(mu) - mu - special.gammaln(k + 1))


def test_a_subclass_of_the_users():
    law, counts = Kumaraswamy(a=0, b=1), Counts()
    histogram = stats.rv_histogram((np.array([1.0, 3, 2]), np.arange(4.0)))

    def parts(p):
        own = [law.logpdf([0.3, 0.6], *p), law(*p).ppf([0.2, 0.9]), counts.cdf([1, 4], p[0])]
        return np.hstack([*own, histogram.cdf(p) + histogram.logpdf(p, scale=p[0])])

    assert_differentiates(parts, [2.2, 1.7])


@pytest.mark.slow
def test_a_subclass_is_integrated_for_what_it_lacks():
    bell, law = Bell(), Kumaraswamy(a=0, b=1)
    assert_differentiates(lambda p: [*bell.cdf([-0.5, 1.0], p[0]), law.entropy(*p)], [2.0, 3.0])
    mean = integrate.quad(lambda x: x * law.pdf(x, 2, 3), 0, 1)[0]
    np.testing.assert_allclose(traced(lambda a: law.mean(a, 3.0))(2.0), mean)


def test_a_change_to_a_subclasss_object_is_seen():
    law = Kumaraswamy(a=0, b=1)
    compiled = traced(lambda x: law.pdf(x, 2.0, 3.0))
    assert compiled(0.7) > 0
    law.b = 0.5
    assert compiled(0.7) == law.pdf(0.7, 2.0, 3.0) == 0
