"""Loops that are traced once, and then run for one pass or for none."""

import numpy as np
import pytest

import tracejit as tj
from tests.fuzz.thresholds import thresholds
from tests.tracing.control.once import X, assert_as_python


def test_a_count_that_proves_to_be_zero_changes_no_type():
    def total(x, p, ends):
        for _ in range(ends[0], ends[1]):
            p += np.sum([x[k] * 2 for k in range(len(x))])
        return p

    assert_as_python(total, X, 0.5, np.array([3, 1]))


def test_a_loop_of_at_most_one_pass_draws_only_when_it_runs():
    def walk(x):
        random, total = np.random.default_rng(2), 0.0
        for (_, column), item in np.ndenumerate(x.reshape(-1, 2)):
            for _ in range(column):
                total += item * random.normal()
        return total

    assert_as_python(walk, X)


@pytest.mark.parametrize("steps", [0, 1, 30])
def test_the_gradient_of_a_swapped_array_under_its_first_name(steps):
    def first(x, steps):
        u, v = x.copy(), x.copy()
        old = u
        for _ in range(steps):
            for k in range(1, len(x) - 1):
                v[k] = 0.5 * (u[k - 1] + u[k + 1])
            u, v = v, u
        return old[2]

    linear = [first(row, steps) for row in np.eye(len(X))]
    np.testing.assert_allclose(tj.grad(first, backend="numpy")(X, steps), linear, atol=1e-15)


def test_a_chain_of_loops_that_share_a_counter_compiles():
    def unwind(x, k):
        for step in range(60):
            while k > 0 and x[k] < x[step]:
                k -= 1
            k += 1 + len(str(step))  # which unrolls the outer loop
        return k

    assert_as_python(unwind, np.tile(X, 3), 5, backend="cpu")


def test_a_view_that_a_long_loop_picks_is_returned_as_that_view():
    def pick(x):
        row, turn = x[:9], 0
        other = row[::-1]
        while turn < 5:
            turn += 1
            for k in range(6):
                if other[k] > 0:
                    row = other
        return row

    given = X.copy()
    with thresholds("short loops"):
        result = tj.jit(pick, backend="numpy")(given)
    np.testing.assert_array_equal(result, pick(X))
    assert np.shares_memory(result, given)
