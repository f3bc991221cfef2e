"""What libraries read behind the function's back is not stale: settings, patches and generators."""

import cProfile
import datetime
import decimal
import functools
import math
import operator
import random
import statistics
import time
import warnings
from decimal import Decimal

import numpy as np
import pytest
from scipy import fft, integrate, optimize, sparse, special, stats

import tracejit as tj
from tests.comparison import assert_same

THIRD = Decimal("0.333333")
CONTEXT = decimal.Context(prec=6)


def agrees(compiled, f):
    for _ in range(2):
        assert_same(compiled(1.0), f(1.0))


@pytest.mark.parametrize(
    "f", [lambda x: x * float(Decimal(2) / 3), lambda x: x * float(THIRD * THIRD)]
)
def test_the_callers_decimal_context(f):
    compiled = tj.jit(f, backend="numpy")
    agrees(compiled, f)
    for options in ({"prec": 2}, {"prec": 2, "rounding": decimal.ROUND_DOWN}):
        with decimal.localcontext(**options):
            agrees(compiled, f)
    assert compiled.cache_info().misses == 3


def test_a_captured_decimal_context(monkeypatch):
    compiled = tj.jit(lambda x: x * float(CONTEXT.divide(1, 3)), backend="numpy")
    assert compiled(1.0) == 0.333333
    monkeypatch.setattr(CONTEXT, "prec", 2)
    assert compiled(1.0) == 0.33


@pytest.mark.parametrize(
    "change",
    [
        lambda: setattr(decimal.getcontext(), "prec", 3),
        lambda: decimal.setcontext(decimal.Context(prec=3)),
    ],
)
def test_a_change_to_the_decimal_context_lasts(change):
    compiled = tj.jit(lambda x: (change(), x * float(Decimal(1) / 3))[1], backend="numpy")
    for _ in range(3):
        with decimal.localcontext(prec=9):
            assert compiled(1.0) == 0.333
            assert decimal.getcontext().prec == 3


def test_print_options_and_workers():
    def f(x):
        with np.printoptions(suppress=True):
            return np.array2string(np.array([1 / 3])), fft.get_workers()

    compiled = tj.jit(f, backend="numpy")
    agrees(compiled, f)
    with np.printoptions(precision=2):
        agrees(compiled, f)
    with fft.set_workers(2):
        agrees(compiled, f)
    assert compiled.cache_info().misses == 3


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the time zone cannot be changed")
def test_the_time_zone(monkeypatch):
    compiled = tj.jit(lambda x: datetime.datetime.fromtimestamp(0).hour, backend="numpy")
    try:
        for zone, hour in (("UTC0", 0), ("EAST-3", 3)):
            monkeypatch.setenv("TZ", zone)
            time.tzset()
            assert compiled(1.0) == hour
    finally:
        monkeypatch.undo()
        time.tzset()


def test_the_text_of_a_traced_array():
    compiled, x = tj.jit(lambda x: str(x), backend="numpy"), np.array([1 / 3])
    assert compiled(x) == "[0.33333333]"
    with np.printoptions(precision=2):
        assert compiled(x) == "[0.33]"


def test_a_librarys_warning_that_becomes_an_error():
    compiled = tj.jit(lambda x: integrate.quad(math.sqrt, 0, 1, limit=1)[0], backend="numpy")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        area = compiled(1.0)
        with warnings.catch_warnings(), pytest.raises(integrate.IntegrationWarning):
            warnings.simplefilter("error", integrate.IntegrationWarning)
            compiled(1.0)
        assert compiled(1.0) == area


def test_a_filter_is_set_again_once_it_is_gone():
    compiled = tj.jit(lambda x: warnings.filterwarnings("ignore", "stale"), backend="numpy")
    for _ in range(2):
        with warnings.catch_warnings():
            compiled(1.0)
            assert warnings.filters[0][1].pattern == "stale"


@pytest.mark.parametrize(
    ("holder", "name", "new", "f"),
    [
        (math, "tau", 6.0, lambda x: x * math.tau),
        (np, "euler_gamma", 0.5, lambda x: x * np.euler_gamma),
        (np, "sinc", lambda x: 2 * x, lambda x: np.sinc(x)),
        (np, "sinc", np.cos, lambda x: np.sinc(x)),
        (np, "extra", np.ones(2), lambda x: x * getattr(np, "extra", 2.0)),
        (special, "expit", np.tanh, lambda x: special.expit(x)),
        (stats.norm, "cdf", lambda x: x + 1, lambda x: stats.norm.cdf(x)),
        (sparse.csr_array, "extra", 3.0, lambda x: x * getattr(sparse.csr_array, "extra", 2.0)),
    ],
)
def test_a_patched_library(monkeypatch, holder, name, new, f):
    compiled = tj.jit(f, backend="numpy")
    agrees(compiled, f)
    monkeypatch.setattr(holder, name, new, raising=False)
    agrees(compiled, f)
    monkeypatch.undo()
    agrees(compiled, f)
    assert compiled.cache_info().misses == 2


RNG = np.random.default_rng()
ESTIMATE = stats.gaussian_kde([0.0, 1.0, 3.0])
FROZEN = stats.uniform(1, 2)


def simulated(draw):
    return stats.monte_carlo_test(np.arange(3.0), draw, np.mean, n_resamples=4).null_distribution


@pytest.mark.parametrize(
    "draw",
    [
        lambda: simulated(stats.norm.rvs),
        lambda: simulated(FROZEN.rvs),
        lambda: simulated(RNG.normal),
        lambda: simulated(np.random.normal),
        lambda: ESTIMATE.resample(3),
        lambda: ESTIMATE.resample(3, seed=RNG),
        lambda: stats.gaussian_kde([0.0, 1.0, 3.0]).resample(2) + np.random.rand(),
        lambda: sparse.random_array((3, 3), density=1, rng=RNG) @ np.ones(3),
        lambda: np.array(statistics.NormalDist().samples(2)),
    ],
)
def test_a_library_draws_as_it_would(draw):
    def run(f):
        np.random.seed(0), random.seed(0)
        RNG.bit_generator.state = np.random.PCG64(0).state
        return [f(1.0) for _ in range(3)], np.random.rand(), random.random(), RNG.random()

    compiled = tj.jit(lambda x: x * draw(), backend="numpy")
    assert_same(run(compiled), run(lambda x: x * draw()))
    assert compiled.cache_info().misses == 1


def test_fresh_entropy_is_taken_on_each_call_and_a_seed_is_not():
    def f(x):
        fresh = sparse.random_array((2, 2), density=1) @ x
        return fresh, sparse.random_array((2, 2), density=1, rng=0) @ x

    compiled, x = tj.jit(f, backend="numpy"), np.ones(2)
    with cProfile.Profile():
        first, second = compiled(x), compiled(x)
    assert not np.array_equal(first[0], second[0])
    assert_same([first[1], second[1]], [f(x)[1]] * 2)


def test_draws_around_the_users_function_are_refused():
    def f(x):
        return x * optimize.differential_evolution(lambda t: t[0] ** 2, [(-1, 1)], maxiter=1).x

    with pytest.raises(tj.TraceError, match="differential_evolution, which draws random"):
        tj.jit(f, backend="numpy")(1.0)


CENTRES = np.zeros(2)
AROUND_CENTRES = stats.norm(CENTRES)


def write_then_draw(x):
    CENTRES[:] = 5
    return AROUND_CENTRES.rvs()


def draw_then_change(x):
    shapes = np.ones(2)
    frozen = stats.ksone(shapes)
    drawn = frozen.rvs()
    shapes *= 2
    return drawn * stats.kstest([0.3, 0.5], frozen.cdf).statistic


@pytest.mark.parametrize(
    ("f", "text"),
    [
        (write_then_draw, "draws from `AROUND_CENTRES` after a write"),
        (draw_then_change, "changes later"),
        (lambda x: np.array(["today"], "M8[D]"), "new result on each call"),
        (lambda x: np.busday_count("2020-01-01", "today"), "new result on each call"),
        (lambda x: setattr(sparse.csr_array, "extra", 1), "attribute `extra` of csr_array"),
    ],
)
def test_refused(f, text):
    with pytest.raises(tj.TraceError, match=text):
        tj.jit(f, backend="numpy")(1.0)


def test_a_patched_operator_is_seen(monkeypatch):
    def f(x):
        return functools.reduce(operator.mul, [x, x, x])

    compiled, x = tj.jit(f, backend="numpy"), np.arange(3.0)
    assert_same(compiled(x), x**3)
    monkeypatch.setattr(operator, "mul", operator.add)
    assert_same(compiled(x), 3 * x)
    monkeypatch.undo()
    assert_same(compiled(x), x**3)
