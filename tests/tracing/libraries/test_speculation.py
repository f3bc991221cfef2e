"""An arm that is not taken changes no library's object, and fills no cache."""

import functools
import math
import warnings

import numpy as np
import pytest
from scipy import interpolate, optimize, sparse, stats

import tracejit as tj
from tests.comparison import assert_same

SIGNS = np.array([1.0, -1.0, 2.0, -2.0, 3.0, -3.0])


def scaled_matrix():
    matrix = sparse.csr_array(np.eye(2))
    return lambda: matrix.__imul__(2), lambda: matrix.sum()


def scaled_through_a_transpose():
    matrix = sparse.csr_array(np.eye(2))
    return lambda: matrix.T.__imul__(2), lambda: matrix.sum()


def data_first_read_in_the_arm():
    matrix = sparse.csr_array(np.eye(2))
    return lambda: matrix.data.__iadd__(1), lambda: matrix.data.sum()


def field():
    table = np.zeros(1, [("hits", int)])
    return lambda: table.__setitem__("hits", table["hits"] + 1), lambda: table["hits"][0]


def estimate():
    made = stats.gaussian_kde([0.0, 1.0, 3.0])
    return lambda: made.set_bandwidth(2 * made.factor), lambda: made.factor


def curve():
    made = interpolate.BarycentricInterpolator([0.0], [0.0], rng=0)
    return lambda: made.add_xi([len(made.xi)], [1.0]), lambda: len(made.xi)


def iterator():
    indices = np.ndindex(9)
    return lambda: next(indices), lambda: next(indices)[0]


MAKERS = [scaled_matrix, scaled_through_a_transpose, data_first_read_in_the_arm, field]
MAKERS += [estimate, curve, iterator]


@pytest.mark.parametrize("make", MAKERS)
def test_a_change_happens_only_where_its_arm_is_taken(make):
    def f(x):
        change, read = make()
        for value in x:
            if value > 0:
                change()
        return np.float64(read())

    compiled = tj.jit(f, backend="numpy")
    for x in (SIGNS, -abs(SIGNS)):
        assert_same(compiled(x), f(x))


@pytest.mark.parametrize("make", MAKERS)
def test_a_change_in_a_scan_is_refused(make):
    def f(x):
        change, read = make()
        tj.scan(lambda total, value: (change(), (total + value, value))[1], 0.0, x)
        return read()

    with pytest.raises(tj.TraceError):
        tj.jit(f, backend="numpy")(SIGNS)


def test_a_refused_change_is_undone_before_the_library_takes_over():
    def f(x):
        change, read = scaled_matrix()
        optimize.brentq(lambda t: (change(), t - 1)[1], 0, 2)
        return x * read()

    assert_same(tj.jit(f, backend="numpy")(SIGNS), f(SIGNS))


def test_reading_and_changing_what_the_arm_made_are_merged():
    def f(x):
        matrix, total = sparse.csr_array(np.eye(6)), 0.0 * x[0]
        for value in x:
            if value > 0:
                own = sparse.lil_array((1, 1))
                own[0, 0] = 3.0
                total += own.tocsr().sum() * matrix.trace() * (matrix @ x).sum()
        return total

    compiled = tj.jit(f, backend="numpy")
    for x in (SIGNS + 0.5, 0.5 - SIGNS, abs(SIGNS)):
        assert_same(compiled(x), f(x))
    assert compiled.cache_info().misses == 1


def sum_of_positives(weight):
    def f(x):
        total = 0.0 * x[0]
        for value in x:
            if value > 0:
                total += weight(3) * value
        return total

    return tj.jit(f, backend="numpy")


def test_a_cache_is_not_filled_early():
    gains = [1.0]
    compiled = sum_of_positives(functools.cache(lambda n: gains[0]))
    assert compiled(-abs(SIGNS)) == 0
    gains[0] = 2.0
    assert compiled(SIGNS) == 12


def test_a_cache_that_is_full_or_self_contained_is_merged():
    gains = [1.0]
    full = functools.cache(lambda n: gains[0])
    full(3)
    for weight in (full, functools.cache(lambda n: math.factorial(n) / 6)):
        compiled = sum_of_positives(weight)
        assert [compiled(x) for x in (-abs(SIGNS), SIGNS, abs(SIGNS))] == [0, 6, 12]
        assert compiled.cache_info().misses == 1


def test_a_filter_is_not_set_early():
    with warnings.catch_warnings():
        sum_of_positives(lambda n: warnings.simplefilter("ignore", UnicodeWarning) or n)(
            -abs(SIGNS)
        )
        assert all(entry[2] is not UnicodeWarning for entry in warnings.filters)


def test_a_scan_may_fill_a_cache_in_a_function_that_merges_branches():
    gains = [2.0]
    weight = functools.cache(lambda n: gains[0])

    def f(x):
        total = tj.scan(lambda total, value: (total + weight(3), value), 0.0, x)[0]
        for value in x:
            if value > 0:
                total += value
        return total

    assert tj.jit(f, backend="numpy")(SIGNS) == 18
