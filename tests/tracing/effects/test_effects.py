"""What a function changes, prints and draws happens on each call, with real values."""

import collections
import dataclasses
import functools
import logging
import random
import sys
import warnings

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_agrees, assert_same

X = np.array([1.0, -2.0, 3.0])
CALLS = 0


def jit(function):
    return tj.jit(function, backend="numpy")


class Optimiser:
    made = 0

    def __init__(self):
        self.steps, self.history, self.velocity, self.notes = 0, [], np.zeros(3), {"old": 1}

    def step(self, x):
        self.steps += 1
        self.velocity *= 0.5
        self.velocity += x / self.steps
        self.last = {"x": x * 2}
        self.history.append(np.sum(self.velocity))
        self.notes["latest"] = self.history[-1] / len(self.history)
        return np.sum(x * self.velocity)


@pytest.mark.parametrize("transform", [tj.jit, tj.value_and_grad])
def test_stores_are_repeated_with_real_values(transform):
    plain, traced = Optimiser(), Optimiser()
    g, velocity = transform(traced.step, backend="numpy"), traced.velocity
    for k in range(12):
        plain.step(X * k)
        g(X * k)
        assert_same(vars(traced), vars(plain))
    assert type(traced.steps) is int and traced.velocity is velocity
    assert g.cache_info().misses == 2


def test_globals_cells_classes_and_deletions(monkeypatch):
    monkeypatch.setitem(globals(), "CALLS", 0)
    monkeypatch.setattr(Optimiser, "made", 0)
    total, owner = 0.0, Optimiser()

    @jit
    def f(x):
        global CALLS
        nonlocal total
        CALLS += 1
        total += x[0]
        Optimiser.made += 1
        owner.notes["old"] = owner.notes.pop("old") + 1
        owner.scratch = x
        del owner.scratch

    owner.notes["new"] = 0
    for _ in range(3):
        assert f(X) is None
    assert (CALLS, total, Optimiser.made) == (3, 3.0, 3)
    assert list(owner.notes.items()) == [("new", 0), ("old", 4)] and not hasattr(owner, "scratch")


def test_a_cached_property_is_computed_once():
    class Data:
        x = X.copy()

        @functools.cached_property
        def total(self):
            return self.x.sum()

    data = Data()
    g = jit(lambda v: v * data.total)
    assert_same(g(X), 2 * X)
    data.x.fill(0)
    assert_same(g(X), 2 * X)
    assert type(data.total) is np.float64


def test_changes_to_containers_that_are_arguments():
    def f(items, table):
        items.append(items.pop(0) * 2)
        table["b"] = table.pop("a") + 1

    assert_agrees(f, lambda: ([X.copy(), 2.0], {"a": X.copy(), "c": 1.0}))


def test_one_list_under_two_names_is_told_from_two_lists():
    def f(a, b):
        a.append(1.0)
        return len(b)

    g, one = jit(f), [0.0]
    assert [g([0.0], [0.0]), g(one, one), g([0.0], [0.0])] == [1, 2, 1]


def shift(a, b):
    a += 1
    b[0] = a[-1] * 10
    return a + b


def test_writes_into_arguments_land_also_when_they_share_memory():
    g = tj.jit(shift)
    picks = [
        lambda x: (x[:3], x[3:]),
        lambda x: (x[:3], x[2:5]),
        lambda x: (x[:3], x[1:4]),
        lambda x: (x[:3],) * 2,
        lambda x: (x[::2], x[::-2]),
        lambda x: (x[:3], x[3:]),
    ]
    for pick in picks:
        plain, traced = np.arange(6.0), np.arange(6.0)
        assert_same(g(*pick(traced)), shift(*pick(plain)))
        assert_same(traced, plain)


def test_a_write_shows_through_a_captured_name_and_respects_flags():
    data = X.copy()

    def f(x):
        x[0] += 1
        return data * 1

    g = jit(f)
    assert [g(X.copy())[0], g(data)[0], g(data)[0]] == [1, 2, 3]
    swapped = X.astype(X.dtype.newbyteorder())
    g(swapped)
    assert swapped[0] == 2
    frozen = X.copy()
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        g(frozen)


def test_results_share_memory_as_numpys_would():
    def f(x, k):
        y = x + 1
        return x, x.T[::-1, None, k], y, y, y[1:].reshape(-1), x * 1, x.copy()

    x = np.arange(6.0).reshape(2, 3)
    g = jit(f)
    for k in (0, 1):
        got, want = g(x, k), f(x, k)
        assert_same(got, want)
        for results in (got, want):
            assert results[0] is x and results[2] is results[3]
        sharing = lambda r: [np.shares_memory(a, b) for a in r for b in r]
        assert sharing(got) == sharing(want)


@dataclasses.dataclass
class Fit:
    value: float
    parts: dict


def test_results_are_real_objects_and_new_on_each_call():
    g = jit(lambda x: (Fit(x[0], collections.defaultdict(list, a=[x * 2])), Optimiser(), {1}))
    (fit, optimiser, keys), (other, *_) = g(X), g(X)
    assert type(fit) is Fit and type(fit.value) is np.float64 and keys == {1}
    assert type(optimiser) is Optimiser and type(optimiser.velocity) is np.ndarray
    assert fit.parts["missing"] == [] and list(other.parts) == ["a"]


def test_a_tuple_of_the_users_keeps_its_attributes():
    class Tagged(tuple):
        pass

    def f(x):
        result = Tagged([x[0]])
        result.tag = x * 2
        return result

    assert_same(jit(f)(X).tag, 2 * X)


def test_print_logging_and_warnings_happen_on_each_call(capsys, caplog):
    logger = logging.getLogger("model")

    def f(x):
        y = x * 2
        print("y is", y, [y[0]], sep="|")
        print(f"loss {y.sum():8.3f} of {y!r} at {x[0]}", file=sys.stderr)
        print("mean %.2f" % y.mean(), "{:.1f}".format(y[0]))  # noqa: UP031, UP032
        y += 1
        logger.warning("first %s", y[0])
        warnings.warn("careful", stacklevel=1)
        return y.sum()

    g = tj.grad(f, backend="numpy")
    seen = []
    for function in (f, g):
        with pytest.warns(UserWarning, match="careful") as caught:
            for k in range(12):
                function(X * k)
        seen.append((capsys.readouterr(), list(caplog.messages), len(caught)))
        caplog.clear()
    assert seen[0] == seen[1] and g.cache_info().misses <= 2


DRAWS = [
    lambda rng, x: x + rng.normal(size=3) + rng.integers(5) + rng.random(),
    lambda rng, x: rng.normal(x, np.abs(x)) + rng.uniform(x[0], 9.0, 3) + rng.exponential(x**2),
    lambda rng, x: rng.permutation(x) + rng.choice(x, 3) + x[rng.choice(3, 3, replace=False)],
    lambda rng, x: x + np.random.rand(3) + np.random.normal(x[0]) + np.random.randint(3),
    lambda rng, x: x + random.random() + random.gauss(x[0], 2) + random.choice([x[1], x[2]]),
    lambda rng, x: x + np.random.default_rng(7).normal(size=3) + np.random.RandomState(1).rand(),
    lambda rng, x: (np.random.seed(3), x * np.random.randn())[1],
    lambda rng, x: x * rng.normal() if rng.random() < 0.5 else -x,
    lambda rng, x: sum(x[k % 3] * rng.normal() for k in range(100)),
]


@pytest.mark.parametrize("f", DRAWS)
def test_draws_follow_the_same_stream_as_the_plain_function(f):
    streams = []
    for function in (f, jit(f)):
        rng = np.random.default_rng(0)
        np.random.seed(0)
        random.seed(0)
        streams.append([function(rng, X + k / 7) for k in range(8)] + [rng.random()])
    assert_same(*streams)


def test_a_seed_is_a_run_time_value_and_a_location_is_differentiated():
    f = lambda x, seed: np.sum(np.random.default_rng(seed).normal(x, 2.0) ** 2)
    g = tj.grad(f, backend="numpy")
    for seed in range(3):
        assert_same(g(X, seed), 2 * np.random.default_rng(seed).normal(X, 2.0))
    assert g.cache_info().misses == 1


def test_state_that_is_made_on_first_use():
    class Counter:
        pass

    def f(x):
        for owner in (f, Counter):
            if not hasattr(owner, "calls"):
                owner.calls = 0
            owner.calls += 1
        return x * f.calls * Counter.calls

    g = jit(f)
    assert [g(1.0) for _ in range(4)] == [1, 4, 9, 16]


def test_a_function_that_counts_its_calls_is_compiled_once():
    state = {"calls": 0, "time": 0.0}

    def step(x):
        state["calls"] += 1
        state["time"] += 0.5
        return x * state["time"]

    compiled = jit(step)
    assert_same([compiled(X) for _ in range(3)], [X * 0.5, X * 1.0, X * 1.5])
    assert state == {"calls": 3, "time": 1.5} and compiled.cache_info().misses == 1
