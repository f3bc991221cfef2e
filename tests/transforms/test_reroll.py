"""Python loops become scans, and give the same bits and the gradients of the plain code."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tracejit as tj
from tests.transforms.loop_programs import PROGRAMS
from tests.transforms.samples import all_nodes, gradient, traced
from tracejit import ops
from tracejit.ir import verify
from tracejit.ops.control import Scan
from tracejit.tracing.core import state
from tracejit.transforms.loops.reroll import reroll
from tracejit.transforms.pipeline import finish, prepare

X, DIRECTION = np.random.default_rng(0).normal(size=(2, 60))


@pytest.fixture(autouse=True)
def unrolled(monkeypatch):
    """As loops are in code with no source."""
    monkeypatch.setattr(state, "_REPEATED", 0)


def scans(graph):
    return sum(isinstance(node.operation, Scan) for node in all_nodes(graph))


def assert_rolls_faithfully(function, plain=None):
    graph, plain = traced(function, X), plain or function
    rolled, notes = reroll(graph)
    verify(rolled)
    assert_array_equal(ops.interpret(rolled, [X])[0], ops.interpret(graph, [X])[0], strict=True)
    found = ops.interpret(finish(gradient(prepare(rolled)[0])), [X])[0] @ DIRECTION
    ahead, behind = (np.sum(plain(X + h * DIRECTION)) for h in (1e-6, -1e-6))
    assert_allclose(found, (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-6)
    return rolled, notes


@pytest.mark.parametrize("name", PROGRAMS)
def test_loops_of_many_habits(name):
    function, count = PROGRAMS[name]
    rolled, notes = assert_rolls_faithfully(function)
    assert (scans(rolled), notes) == (count, [])
    assert len(list(all_nodes(rolled))) < 50 * count + 10


def test_rolled_loops_compile():
    names = "three_steps_back", "columns_and_strides", "state_in_a_list", "forward_substitution"
    functions = [PROGRAMS[name][0] for name in names]
    total = lambda x: sum(np.sum(function(x)) for function in functions)
    value, found = tj.value_and_grad(total)(X)
    assert_allclose(value, total(X), rtol=1e-12)
    slope = (total(X + 1e-6 * DIRECTION) - total(X - 1e-6 * DIRECTION)) / 2e-6
    assert_allclose(found @ DIRECTION, slope, rtol=1e-5)


def test_the_graph_does_not_grow_with_the_steps():
    def size(steps):
        def f(x):
            path = [x[:3]]
            for t in range(steps):
                path.append(tj.cond(x[t % 60] > 0, np.sin, lambda u, t=t: u * x[t % 7], path[-1]))
            return np.array(path)

        return len(list(all_nodes(assert_rolls_faithfully(f, tj.jit(f, backend="numpy"))[0])))

    assert size(70) == size(140)


def test_a_short_loop_over_large_arrays_stays():
    def layers(x):
        h = np.outer(x, np.arange(100.0))
        for k in range(12):
            h = np.tanh(h * x[k] + 1) * 0.5 - np.sin(h)
        return h

    assert scans(reroll(traced(layers, X))[0]) == 0


def test_explain_says_why_a_loop_stays_unrolled():
    def growing(x):
        return sum(np.sum(np.sin(x[:k])) for k in range(1, 60))

    line = growing.__code__.co_firstlineno + 1
    report = str(tj.grad(growing, backend="numpy").explain(X))
    assert f"test_reroll.py:{line} stays unrolled: the shapes change" in report


statements = st.lists(
    st.tuples(st.sampled_from("abcdef"), st.integers(1, 19), st.integers(0, 5)),
    min_size=1,
    max_size=5,
)


@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(statements, st.integers(15, 40), st.integers(1, 6), st.integers(0, 4))
def test_random_loops(body, steps, repeats, shrink):
    def f(x):
        array, history, total = x.copy(), list(x[:20]), 0.0
        for outer in range(repeats):
            for t in range(steps - shrink * outer):
                for kind, far, near in body:
                    if kind == "a":
                        history.append(np.sin(history[-far]) + 0.3 * history[-1 - near])
                    elif kind == "b":
                        array[t + near] = 0.5 * array[(t * far) % 60] + np.cos(history[-1])
                    elif kind == "c":
                        total = total * 0.9 + np.exp(-(array[t] ** 2)) * (outer + t % far)
                    elif kind == "d":
                        array[t : t + 6 : 2] += 0.1 * np.tanh(array[near : near + 3])
                    elif kind == "e" and t % (near + 1) == 0:
                        history[t % far] = history[t % far] * 0.5 + x[t]
                    elif kind == "f":
                        total += np.log(2 + np.sin(history[(t + near) % len(history)]))
            array = array * 0.9
        return np.concatenate([array, np.array(history[::2]), [total]])

    assert_rolls_faithfully(f)
