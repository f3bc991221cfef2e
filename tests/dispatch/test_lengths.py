"""New lengths reuse compiled code, and give NumPy's answers."""

import contextlib
import gc
import weakref

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_agrees, assert_same
from tests.dispatch.programs_of_any_length import PROGRAMS, arguments, network
from tests.schedule.guard_pages import beside_a_guard_page
from tracejit.dispatch import shapes
from tracejit.runtime.cpu import backend as cpu


@pytest.fixture
def compilations(monkeypatch):
    made, schedule = [], cpu.schedule
    monkeypatch.setattr(cpu, "schedule", lambda *args: made.append(1) or schedule(*args))
    return made


def check(name, lengths, dtype=float):
    function = PROGRAMS[name]
    compiled, slow = (tj.value_and_grad(function, (0, 1), backend=x) for x in ("cpu", "numpy"))
    for n in lengths:
        given = [beside_a_guard_page(x, True) for x in arguments(n, dtype)]
        got = compiled(*given)
        tolerance = 1e-9 if dtype is float else 1e-4
        assert_same(got, slow(*given), tolerance)
        assert_same(got[0], function(*given), tolerance)


@pytest.mark.parametrize("name", ["network", "differences"])
def test_lengths_of_one_size_class_compile_twice(name, compilations):
    check(name, [70, 77, 126, 96, 100])
    assert len(compilations) == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, compilations):
    check(name, [260, 301, 257, 333, 400])
    assert len(compilations) <= (5 if name == "folds" else 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype"), [("network", float), ("masked", np.float32), ("smoothing", float)]
)
def test_short_lengths_and_those_of_other_axes(name, dtype):
    check(name, [8, 9, 0, 1, 2, 5, 8, 16, 32, 33, 1100], dtype)


def test_a_length_that_was_seen_is_not_traced_again(monkeypatch, compilations):
    monkeypatch.setattr(shapes, "BOUND_STEPS", 4)
    f, lengths = tj.jit(lambda x: x - x.mean()), [n for n in range(129, 300) if n != 256]
    first = [f(np.arange(n) ** 0.5) for n in lengths]
    assert_same([f(np.arange(n) ** 0.5) for n in lengths], first, 0)
    assert f.cache_info().misses == f.cache_info().hits == len(lengths) and len(compilations) == 2


def test_records_are_bounded(monkeypatch):
    monkeypatch.setattr(shapes, "RECORDED_BYTES", 2000)
    f = tj.jit(lambda x: x + 1)
    for n in [*range(20, 60), 21]:
        assert_same(f(np.zeros(n)), np.ones(n))
    assert f.cache_info().currsize < 15


def test_what_python_makes_of_a_length_is_never_extrapolated():
    def f(x):
        n = len(x)
        return x[n // 3] * {50: 7.0}.get(n, 1.0) + (x.sum() if n % 2 else x[: n % 7].sum()), n

    compiled = tj.jit(f)
    for n in [*range(44, 56)] * 2:
        assert_agrees(f, lambda n=n: [np.arange(n) ** 1.5], compiled=compiled)


def test_draws_views_and_writes_share_a_script():
    def make(random):
        def f(x):
            x[1:] += random.normal(size=len(x) - 1)
            return x[2:], len(x)

        return f

    plain, compiled = make(np.random.default_rng(0)), tj.jit(make(np.random.default_rng(0)))
    for n in [*range(20, 30)] * 2:
        assert_agrees(plain, lambda n=n: [np.ones(n)], compiled=compiled)
    assert compiled.cache_info().misses == 10 and len(compiled._cache._variants) <= 3


def test_captured_data_and_numbers_may_change_with_the_length():
    state = {"data": np.ones(3), "scale": 1.0, "names": ["a"]}

    def f(w):
        return w * state["data"].sum() * state["scale"] * len(state["names"][0])

    compiled = tj.jit(f)
    for k, n in enumerate([20, 21, 22, 21, 23, 21, 22, 20]):
        state.update(data=np.arange(n * 1.0), scale=1.0 + k // 3, names=["a" * (1 + k // 5)])
        assert compiled(2.0) == f(2.0)


def test_an_error_names_the_length_of_its_own_call(compilations):
    f = tj.jit(lambda x, k: x[k])
    for n in (20, 30, 25, 30):
        assert f(np.arange(n), n - 1) == f(np.arange(n), -1) == n - 1
        with pytest.raises(IndexError, match=f"index {n} .* size {n}"):
            f(np.arange(n), n)
    assert len(compilations) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "view", [lambda x: x.T.copy().T, lambda x: x[::-1, ::2], lambda x: x.T, lambda x: x.T.copy()]
)
def test_strides_that_follow_the_length(view, compilations):
    def f(x):
        return x * x.sum(0), x.max(1)

    compiled = tj.jit(f)
    for n in (40, 51, 47, 100):
        assert_agrees(f, lambda n=n: [view(arguments(n)[1])], compiled=compiled)
    assert len(compilations) == 2


def test_a_second_axis_may_start_to_vary(compilations):
    f = tj.jit(lambda x, y: x @ y)
    for m, n in [(20, 20), (21, 20), (22, 20), (23, 23), (30, 25), (24, 31), (31, 31), (20, 27)]:
        x, y = np.cos(np.arange(m * n)).reshape(m, n), np.arange(n * 1.0)
        assert_same(f(x, y), x @ y)
    assert len(compilations) == 3


def test_a_derivative_that_needs_structural_zeros_gets_them_at_any_length():
    slope = tj.grad(
        lambda x: np.sum(np.where(x[:, None] > 0, np.sqrt(x[:, None]) @ np.ones((1, 6)), 0))
    )
    for n, first in [
        (20, 1.0),
        (21, 1.0),
        (21, -1.0),
        (22, -1.0),
        (22, -1.0),
        (21, -1.0),
        (21, 1.0),
    ]:
        x = np.append(first, np.ones(n - 1))
        assert_same(slope(x), 3.0 * (x > 0))


def test_floating_point_errors_are_raised_at_any_length():
    f = tj.jit(lambda x: np.sum(1 / x))
    with np.errstate(divide="raise"):
        for n, first in [(20, 1), (21, 1), (21, 0), (22, 0), (22, 1), (22, 0), (21, 1)]:
            with contextlib.nullcontext() if first else pytest.raises(FloatingPointError):
                assert f(np.append(first, np.ones(n - 1))) == n


@pytest.mark.slow
def test_general_code_gives_the_same_bits_in_any_order():
    results = []
    for lengths in ([30, 50, 77, 90], [111, 90, 77, 50]):
        f = tj.value_and_grad(network)
        results.append({n: f(*arguments(n)) for n in lengths})
    assert_same(*[[found[n] for n in (50, 77, 90)] for found in results], 0)


def test_no_argument_is_kept_alive():
    f, references = tj.jit(lambda x: x.sum()), []
    for n in (20, 21, 22):
        x = np.ones(n)
        references.append(weakref.ref(x))
        assert f(x) == n
    del x
    gc.collect()
    assert not any(reference() is not None for reference in references)


@pytest.mark.filterwarnings("error::tracejit.PerformanceWarning")
def test_lengths_that_come_from_values(compilations):
    def f(x, least, n):
        return np.diff(x[x > least]), np.ones(n) * x[0]

    compiled, x = tj.jit(f), np.arange(200.0)
    calls = [(x, 90.0 + k % 7, 100 + k % 3) for k in range(21)]
    for given in [*calls, *calls[::-1], calls[0]]:
        assert_same(compiled(*given), f(*given))
    assert compiled.cache_info().misses == len(calls) and len(compilations) <= 4


@pytest.mark.slow
def test_a_long_loop_that_runs_while_tracing_shares_code_too(compilations):
    def f(y):
        level = 0.0
        for value in y:
            level = np.tanh(level + value)
        return str(bool(level > 2)), level

    compiled = tj.jit(f)
    for n in (20_000, 21_000, 22_000, 23_000):
        assert_agrees(f, lambda n=n: [np.cos(np.arange(n))], compiled=compiled)
    assert len(compilations) == 4
