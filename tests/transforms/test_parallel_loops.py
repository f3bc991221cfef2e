"""Plain Python loops that become array work: their bits and errors, and the loops that remain."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tracejit as tj
from tests.transforms.samples import all_nodes, gradient, traced
from tracejit.ops.control import Scan, While
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Scatter, Update
from tracejit.transforms.pipeline import finish, prepare

RNG = np.random.default_rng(0)
N = 300
X, A, PLACES = RNG.normal(size=N), RNG.normal(size=(40, 40)), RNG.integers(-9, 9, size=N)


def stencil(a):
    b = a.copy()
    for i in range(1, len(a) - 1):
        for j in range(1, len(a) - 1):
            b[i, j] = a[i - 1, j] * a[i, j + 1] - a[i, j]
    return b


def shift_in_place(x):
    y = x.copy()
    for i in range(N - 1):
        y[i] = y[i] * y[i + 1]
    return y


def recurrence(x):
    y = x.copy()
    for i in range(1, N):
        y[i] = y[i] + 0.5 * y[i - 1]
    return y


def three_arms(x):
    y = np.zeros(N)
    for i in range(1, N):
        if x[i] > 0.5:
            y[i] = math.sqrt(x[i])
        elif x[i] < -0.5:
            y[i] = math.sqrt(-x[i]) * x[i - 1]
        else:
            y[i] = x[i] * x[i]
    return y


def deposit(x, places=PLACES):
    y = np.full(20, -0.0)
    for i in range(N):
        y[places[i]] += x[i] / (2 + x[i] * x[i])
        if x[i] > 0:
            y[places[i] + 1] -= math.sqrt(x[i])
    return y


def elimination(a):
    a = a + 30 * np.eye(len(a))
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            factor = a[i, k] / a[k, k]
            for j in range(k + 1, len(a)):
                a[i, j] -= factor * a[k, j]
    return a


def iterations(x, table=X[:20]):
    y = np.zeros(N)
    for i in range(N):
        level = x[i] * x[i]
        for k in range(200):
            level = math.sqrt(level + 1 + 0.01 * table[int(level)])
            if k > 3 + PLACES[i]:
                break
        y[i] = level
    return y


LOOPS = {
    stencil: A,
    shift_in_place: X,
    recurrence: X,
    three_arms: X,
    deposit: X,
    elimination: A,
    iterations: X,
}


def prepared(function):
    return prepare(traced(lambda x: function(x), LOOPS[function]))[0]


def loops_in(graph):
    return [x.operation for x in all_nodes(graph) if isinstance(x.operation, Scan | While)]


@pytest.mark.parametrize("function", LOOPS)
def test_the_bits_are_pythons_and_the_gradient_is_right(function):
    def loss(x):
        return np.sum(np.sin(function(x)))

    x = LOOPS[function]
    found, wanted = tj.jit(lambda x: function(x))(x), function(x)
    assert_array_equal(found, wanted)
    assert_array_equal(np.signbit(found), np.signbit(wanted))
    step = 1e-6 * np.random.default_rng(1).normal(size=x.shape)
    assert_allclose(2 * np.vdot(tj.grad(loss)(x), step), loss(x + step) - loss(x - step), rtol=1e-5)


@pytest.mark.parametrize("function", [stencil, shift_in_place, three_arms])
def test_independent_passes_leave_no_loop_and_one_write(function):
    graph = prepared(function)
    assert not loops_in(graph)
    assert sum(isinstance(x.operation, Scatter | Update) for x in graph.nodes) == 1


def test_colliding_additions_leave_a_loop_that_only_adds_and_none_backward():
    (loop,) = loops_in(prepared(deposit))
    functions = {x.operation.name for x in all_nodes(loop.body) if isinstance(x.operation, Map)}
    assert not functions & {"sqrt", "divide", "multiply"}
    assert not loops_in(finish(gradient(prepared(deposit))))


def test_lanes_iterate_together():
    steps = [loop for loop in loops_in(prepared(iterations)) if isinstance(loop, While)]
    roots = [x for loop in steps for x in loop.body.nodes if x.operation == Map("sqrt")]
    assert roots and all(x.outputs[0].size > 16 for x in roots)


def test_an_elimination_does_not_tape_the_pivot_row_for_each_row():
    a = RNG.normal(size=(120, 120))
    report = tj.grad(lambda a: np.sum(elimination(a))).explain(a)
    assert report.scratch_bytes < 20 * a.nbytes


def failure(function, x):
    with pytest.raises((IndexError, ValueError)) as raised:
        function(x)
    return raised.type


@pytest.mark.parametrize(
    "spoilt", [{200: np.nan, 70: 30.0}, {70: np.nan, 200: 30.0}, {299: 30.0, 298: np.nan}]
)
def test_the_first_pass_to_fail_in_an_inner_loop_raises(spoilt):
    compiled, x = tj.jit(lambda x: iterations(x)), X.copy()
    compiled(x)
    x[list(spoilt)] = list(spoilt.values())
    assert failure(compiled, x) is failure(iterations, x)


def test_a_later_pass_that_would_never_end_is_not_started():
    def halvings(x):
        total = 0.0
        for i in range(N):
            level = x[i]
            while level != 0:
                level = 0.5 * level if abs(level) > 0.1 else 0 * level
            total += math.sqrt(9 + x[i] + level)
        return total

    compiled, x = tj.jit(halvings), X.copy()
    compiled(x)
    x[100:102] = -10, np.inf
    with pytest.raises(ValueError, match="math domain"):
        compiled(x)


def test_memory_does_not_grow_with_the_product_of_the_lengths():
    def energy(x):
        total = 0.0
        for i in range(len(x)):
            for j in range(len(x)):
                total += math.exp(-((x[i] - x[j]) ** 2))
        return total

    assert tj.jit(energy).explain(np.linspace(0, 1, 20_000)).scratch_bytes < 2**24
