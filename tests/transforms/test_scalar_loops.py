"""Real branches and elements in registers, in the loops that stay scalar."""

import math
import traceback

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tracejit as tj
from tests.transforms.samples import all_nodes, gradient, traced
from tests.transforms.scalar_loops import scalar_loop
from tracejit.ops.control import Cond, Scan
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Gather, Scatter
from tracejit.transforms.pipeline import finish, prepare

X = np.random.default_rng(0).uniform(-1, 1, 200)


def innermost_bodies(graph):
    """The operations of each that run on every pass."""
    loops = [node.operation for node in all_nodes(graph) if isinstance(node.operation, Scan)]
    bodies = [[node.operation for node in loop.body.nodes] for loop in loops]
    return [body for body in bodies if not any(isinstance(x, Scan) for x in body)]


def count(operations, kind):
    return sum(isinstance(x, kind) for x in operations)


def finished(function, *args):
    graph = finish(prepare(traced(function, *args))[0])
    assert_allclose(tj.jit(function)(*args), function(*args), rtol=1e-12)
    return graph


def slopes(function, x, *rest):
    steps = 1e-6 * np.eye(len(x))
    return [(function(x + h, *rest) - function(x - h, *rest)) / 2e-6 for h in steps]


def kicked(x):
    level, kicks = x[0], np.zeros(len(x))
    for i in range(len(x)):
        level = 0.5 * level + x[i]
        if level > 0.8:
            level = math.exp(-math.sqrt(level - 0.8))
            kicks[i] += level
    return level + np.sum(kicks**2)


def test_a_costly_arm_runs_only_when_it_is_taken():
    (body,) = innermost_bodies(finished(kicked, X))
    assert count(body, Cond) == 1
    assert not count(body, Scatter)
    assert Map("exp") not in body


def test_the_backward_pass_skips_the_arm_too():
    bodies = innermost_bodies(finish(gradient(prepare(traced(kicked, X))[0])))
    assert len(bodies) == 2
    assert all(x.function.cost < 8 for body in bodies for x in body if isinstance(x, Map))
    assert_allclose(tj.grad(kicked)(X), slopes(kicked, X), atol=1e-6)


def test_a_cheap_choice_is_no_branch():
    def floored(x):
        level = x[0]
        for i in range(len(x)):
            level = 0.5 * level + x[i] if level > 0 else x[i]
        return level

    assert not any(count(body, Cond) for body in innermost_bodies(finished(floored, X)))


def test_a_skipped_addition_keeps_a_negative_zero():
    def total(x):
        found = x[0]
        for i in range(len(x)):
            found = found + np.where(found > 1, np.exp(np.sin(found + x[i])), 0.0)
        return found

    x = np.full(100, -0.0)
    assert np.signbit(tj.jit(total)(x)) == np.signbit(total(x))


@pytest.mark.parametrize(("places", "back"), [(range(1, 200), -1), (range(198, -1, -1), 1)])
def test_a_recurrence_does_not_load_what_it_has_just_stored(places, back):
    def smoothed(x):
        u = x.copy()
        for j in places:
            u[j] = 0.5 * u[j + back] * x[j] + 1
        return u

    (body,) = innermost_bodies(finished(smoothed, X))
    assert count(body, Gather) == 1


def test_a_sum_in_a_fixed_element_is_stored_once():
    def rows(x, starts):
        y = np.ones(len(starts) - 1)
        for i in range(len(y)):
            for k in range(starts[i], starts[i + 1]):
                y[i] += y[i] * x[k]
        return y

    starts = np.sort(np.random.default_rng(1).integers(200, size=90))
    (body,) = innermost_bodies(finished(rows, X, starts))
    assert (count(body, Gather), count(body, Scatter)) == (1, 0)


def test_an_element_stays_in_memory_if_another_access_may_reach_it():
    def folded(x, places):
        y = x.copy()
        for i in range(len(y)):
            for k in range(len(places)):
                y[i] = 0.5 * y[i] + 0.25 * y[places[k]]
                y[k] -= 0.125 * y[i]
        return y

    finished(folded, X[:70], np.random.default_rng(2).integers(70, size=70))


def test_an_index_that_strays_late_raises_at_its_line():
    def walk(x, places):
        total = 0.0
        for k in range(len(places)):
            if total > -1:
                total = math.exp(-total) * math.sqrt(2 + x[places[k]])
        return total

    places = np.zeros(1_000_000, int)
    places[900_000] = 200
    with pytest.raises(IndexError, match="index 200 is out of bounds") as caught:
        tj.value_and_grad(walk)(X, places)
    assert traceback.extract_tb(caught.tb)[-1].lineno == walk.__code__.co_firstlineno + 4


def check_against_python(seed):
    loss, source, args = scalar_loop(seed)
    print(source)
    try:
        wanted = loss(*args)
    except (IndexError, ValueError, OverflowError) as error:
        with pytest.raises(type(error)):
            tj.value_and_grad(loss)(*args)
        return
    x, *rest = args
    direction = np.random.default_rng(seed).normal(size=len(x))
    near, far = (
        (loss(x + h * direction, *rest) - loss(x - h * direction, *rest)) / (2 * h)
        for h in (1e-7, 1e-6)
    )
    value, found = tj.value_and_grad(loss)(*args)
    if abs(near - far) < 1e-5 * (1 + abs(near)):  # or else it is chaotic, or at a branch's edge
        assert_allclose([value, tj.jit(loss)(*args)], wanted, rtol=1e-8)
        assert_allclose(found @ direction, near, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(1, 4))
def test_random_recurrences_agree_with_python(seed):
    check_against_python(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4, 24))
def test_more_random_recurrences_agree_with_python(seed):
    check_against_python(seed)
