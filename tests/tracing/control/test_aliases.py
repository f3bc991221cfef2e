"""A merged value is one of two objects: to `is`, to a write, and to the caller."""

import copy
import operator

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same
from tests.tracing.control.test_journal import SAMPLES, misses


def clipped(g):
    return g / 2 if g.sum() > 0 else g


@pytest.mark.parametrize("same", [lambda a, b: a is b, operator.is_, lambda a, b: id(a) == id(b)])
@pytest.mark.parametrize("pick", [clipped, lambda g: max(g[0], 0.0), lambda g: g])
def test_identity(same, pick):
    def f(x):
        rows = [x[k : k + 1] for k in range(len(x))]
        picked = [pick(row) for row in rows]
        return [same(a, b) for a, b in zip(picked, rows, strict=True)]

    misses(f)


def test_max_gives_one_of_its_arguments():
    def f(x):
        a, b = x[:2]
        return a if max(a, b) is a else 10 * b

    misses(f)


def test_an_unrelated_identity_test_keeps_the_merge():
    missing = object()
    assert misses(lambda x: sum(max(v, 0.0) for v in x if v is not missing)) == 1


def nearest(centres, point):
    best = centres[0]
    for row in centres[1:]:
        if np.sum((row - point) ** 2) < np.sum((best - point) ** 2):
            best = row
    return best


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_picked_row_is_a_view_with_one_compilation(backend):
    def learn(centres, point, find=nearest):
        winner = find(centres, point)
        winner += 0.5 * (point - winner)

    inside, outside = tj.jit(learn, backend=backend), tj.jit(nearest, backend=backend)
    tables = [np.arange(12.0).reshape(6, 2) for _ in range(3)]
    for point in np.array([[0.0, 0], [5, 5], [9, 9], [3, 1]]):
        learn(tables[0], point), inside(tables[1], point), learn(tables[2], point, outside)
    assert_same(tables[1:], tables[:1] * 2)
    assert inside.cache_info().misses == outside.cache_info().misses == 1


def branches(x, start):
    history = [start]
    for v in x:
        history.append(history[-1] * v if v > 0 else history[-1])
    return history


def loop(x, start):
    older = old = new = start
    k = 0
    while k < np.sum(x > 0):
        older, old, new, k = old, new, new + 1 if k != 1 else new, k + 1
    return [older, old, new]


@pytest.mark.parametrize("f", [branches, loop])
def test_results_share_memory_as_pythons_do(f):
    def sharing(arrays):
        return [[a is b for a in (start, *arrays)] for b in arrays]

    compiled, start = tj.jit(f, backend="numpy"), np.ones(2)
    for x in [np.ones(6), *SAMPLES, *np.tri(6) - 0.5, -np.ones(6)]:
        found, expected = compiled(x, start), f(x, start)
        assert_same(found, expected)
        assert sharing(found) == sharing(expected)
    assert compiled.cache_info().misses == 1


def test_a_result_that_is_a_view_of_an_argument_on_one_path():
    def f(x, whole):
        part = whole[:2]
        for v in x:
            if v > 0:
                part = part * v
        return part

    compiled, whole = tj.jit(f, backend="numpy"), np.ones(3)
    for x in [*SAMPLES, -np.ones(6), np.ones(6)]:
        assert np.shares_memory(compiled(x, whole), whole) == (x <= 0).all()


def test_two_merges_of_one_array_that_is_gone():
    def f(x):
        total = 0.0
        for u, v in zip(x, x[::-1], strict=True):
            shared = np.ones(2)
            a = shared if u > 0 else np.zeros(2)
            b = shared if v > 0 else np.zeros(2)
            del shared
            a += 1
            total += b[0]
        return total

    misses(f)


def test_buffers_that_are_swapped_stay_two():
    def f(x):
        a, b = np.zeros(2), np.ones(2)
        for v in x:
            if v > 0:
                a, b = b, a
            a += v
        return a, b

    assert misses(f) == 1


def test_a_deep_copy_keeps_an_alias():
    def f(x):
        first = best = x + 1
        for v in x:
            if v > 1:
                best = x * v
        a, b = copy.deepcopy([first, best])
        a += 1
        return b

    misses(f)


@pytest.mark.parametrize(
    "find", [lambda a, b: b in [a], lambda a, b: any(map(operator.is_, [a], [b]))]
)
@pytest.mark.parametrize("start", [lambda x: x + 1, lambda x: np.nan])
def test_a_search_by_identity(find, start):
    def f(x):
        first = best = start(x)
        for v in x:
            if v > 1:
                best = first * 0 + v
        try:
            return find(first, best)
        except ValueError:
            return None

    misses(f)


def test_a_comparison_of_python_numbers_is_true_or_false_itself():
    def f(x):
        v = x.tolist()[0]
        return (v > 0) is True, (v > 0) is not False, (x[0] > 0) is True, (x[0] > 0).item() is True

    misses(f)
