"""A number that is an int on one path and a float on another has the type of the path taken."""

import math
import numbers

import numpy as np
import pytest

import tracejit as tj

SAMPLES = [np.array([0.5, -1, 2, -2, 1]), -np.ones(5), np.ones(5)]
STARTS = [0, 3, 0.0, -1.5]
TERMS = [lambda v: v, float, lambda v: np.int64(2), lambda v: 1j * v]
# These need no guard, whichever real type the number has.
FREE = [
    lambda t: t,
    lambda t: (-t, t * -1, t + 1, 2 * t - 0.5, t**2, t / 2, t * t, t == 0, bool(t)),
    lambda t: (np.exp(t), np.negative(t), t * np.ones(2), np.array([t, 1.0 + 0j])),
    lambda t: isinstance(t, numbers.Number),
    lambda t: 1 / (2 * t),
]
OBSERVING = [
    lambda t: (type(t).__name__, f"{t}", isinstance(t, int), hasattr(t, "dtype")),
    lambda t: (np.array([t, 1]), np.full(2, t), np.where(True, t, 0), np.asarray(t)),
    lambda t: (np.float32([1, 2]) * t, np.int8([1, 2]) + t, t * np.arange(2)),
    lambda t: (abs(t), t**0.5, t**-1),
    lambda t: (t.real // 2, t.real % 2, math.floor(t.real), round(t.real)),
    lambda t: (t + 2**53 + 1) * 2**20 - 2**73,
    lambda t: t.conjugate(),
]


def outcome(f, x):
    def described(item):
        if type(item) is tuple:
            return list(map(described, item))
        return type(item), f"{item:.13g}" if isinstance(item, float | complex) else repr(item)

    try:
        with np.errstate(all="ignore"):
            return described(f(x))
    except (ArithmeticError, TypeError, ValueError) as error:
        return type(error)


@pytest.mark.parametrize("use", FREE + OBSERVING)
@pytest.mark.parametrize("term", TERMS)
def test_each_use_gives_pythons_type_value_or_error(use, term):
    for start in STARTS:

        def f(x, start=start):
            total = start
            for v in x:
                if v > 0:
                    total = total + term(v)
            return use(total)

        compiled = tj.jit(f, backend="numpy")
        for x in SAMPLES:
            assert outcome(compiled, x) == outcome(f, x), (start, x)
        assert use not in FREE or term is TERMS[-1] or compiled.cache_info().currsize == 1


def test_bools_add_as_ints_only_where_they_are_pythons():
    def f(x):
        sums = []
        for v in x:
            low = high = True
            if v > 0:
                low, high = v > 0, v < 9
            sums.append(low + high)
        return tuple(sums)

    compiled = tj.jit(f, backend="numpy")
    for x in SAMPLES:
        assert outcome(compiled, x) == outcome(f, x)


def test_many_unions_in_a_list_share_one_guard():
    def f(x):
        hinges = [max(v, 0) for v in x]
        return np.array(hinges), np.sum(hinges), math.exp(hinges[0]), tuple(hinges)

    compiled = tj.jit(f, backend="numpy")
    for x in [*np.random.default_rng(0).normal(size=(9, 5)), -np.ones(5)]:
        assert outcome(compiled, x) == outcome(f, x)
    assert compiled.cache_info().misses == 2


def test_a_while_loop_carries_the_type():
    def f(x):
        level, k = 0, 0
        while k < np.sum(x > 0):
            level, k = level + (x[k] if k else 1), k + 1
        return level, k

    compiled = tj.jit(f, backend="numpy")
    for x in [*SAMPLES, np.array([1.0, -1, -1, -1, -1])]:
        assert outcome(compiled, x) == outcome(f, x)


def test_a_loss_that_is_an_integer_on_one_path_has_a_gradient():
    slope = tj.grad(lambda x: np.sum(np.array([max(v, 0) for v in x]) ** 2), backend="numpy")
    for x in SAMPLES:
        np.testing.assert_array_equal(slope(x), 2 * np.maximum(x, 0))


@pytest.mark.parametrize(
    "use",
    [
        lambda u: (np.clip(u, 0, 1), np.clip(u, -1.0, 1.0), np.sign(u), np.max([u, 0])),
        lambda u: (round(u, 2), 2**u, (1 + u * u) ** -1, np.exp(1j * u), np.isnan(u)),
        lambda u: (np.polyval([1.0, 2.0], u), np.interp(u, [0, 1], [1, 3]), np.sinc(u)),
    ],
)
def test_a_call_that_gives_equal_results_for_an_int_needs_no_guard(use):
    def f(x):
        return tuple(use(max(v, 0)) for v in x)

    compiled = tj.jit(f, backend="numpy")
    for x in SAMPLES:
        assert outcome(compiled, x) == outcome(f, x)
    assert compiled.cache_info().misses == 1


def positive_sum(x):
    return sum(v if v > 0 else 0 for v in x)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: tj.cond(x[0] > 0, lambda: positive_sum(x), lambda: positive_sum(-x)),
        lambda x: tj.grad(lambda t: t**3)(positive_sum(x) * 1.0),
        lambda x: 2 ** positive_sum(x) + divmod(positive_sum(x), 1)[1] + positive_sum(x).real,
    ],
)
def test_the_rows_of_vmap_share_the_widest_type(f):
    rows = np.array(SAMPLES)
    np.testing.assert_allclose(tj.vmap(f, backend="numpy")(rows), [f(x) for x in rows])


def test_an_exported_graph_serves_every_path():
    f = lambda x: np.array([max(v, 0) for v in x]) @ x
    graph = tj.trace(f, SAMPLES[0]).compile(backend="numpy")
    assert [graph({"x": x})["out"] for x in SAMPLES] == [f(x) for x in SAMPLES]
