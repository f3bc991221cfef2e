"""What is left inside loops, and on their tapes, once a gradient is ready for a back end."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import tracejit as tj
from tests.transforms.samples import all_nodes, gradient, traced
from tracejit import ops
from tracejit.ops.contraction import Contract
from tracejit.ops.control import Scan
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Scatter
from tracejit.transforms.calls import inline_calls
from tracejit.transforms.pipeline import finish, prepare

RNG = np.random.default_rng(0)


def finished_gradient(function, *args):
    """The graph, whose result is checked against that of the graph before the passes."""
    graph = traced(function, *args)
    final = finish(gradient(prepare(graph)[0]))
    wanted = ops.interpret(inline_calls(gradient(graph)), args)[0]
    assert_allclose(ops.interpret(final, args)[0], wanted, rtol=1e-9, atol=1e-12)
    return final


def scans(graph):
    return [node.operation for node in all_nodes(graph) if isinstance(node.operation, Scan)]


def inside(graph):
    return [node.operation for loop in scans(graph) for node in loop.body.nodes]


def stacked_size(graph):
    return sum(
        loop.length * x.size for loop in scans(graph) for x in loop.body.outputs[loop.carries :]
    )


def test_costly_scalar_functions_leave_a_recurrence():
    def likelihood(p, returns):
        def step(variance, r):
            following = np.exp(p[0]) + p[1] * np.sqrt(1 + r * r) + p[2] * variance
            return following, np.log(variance) + r * r / variance

        return np.sum(tj.scan(step, 1.0, returns)[1])

    graph = finished_gradient(likelihood, np.array([0.1, 0.2, 0.7]), RNG.normal(size=50))
    assert len(scans(graph)) == 2
    assert all(x.function.cost < 8 for x in inside(graph) if isinstance(x, Map))


def test_a_recurrent_layer_keeps_one_product_in_each_direction():
    def loss(w, xs):
        def step(h, x):
            h = np.tanh(x @ w[0] + h @ w[1])
            return h, h @ w[2]

        return np.sum(tj.scan(step, np.zeros((2, 16)), xs)[1] ** 2)

    graph = finished_gradient(loss, RNG.normal(size=(3, 16, 16)) / 4, RNG.normal(size=(9, 2, 16)))
    assert sum(isinstance(x, Contract) for x in inside(graph)) == 2


def test_the_users_own_sum_keeps_its_order():
    def total(x):
        return tj.scan(lambda sum, v: (sum + 1 / v, None), 0.0, x)[0]

    x = RNG.normal(size=300) * 10.0 ** RNG.integers(-8, 8, 300)
    graph = finish(prepare(traced(total, x))[0])
    assert Map("divide") not in inside(graph)
    assert_array_equal(ops.interpret(graph, [x])[0], np.add.accumulate(1 / x)[-1])


def test_work_stays_where_moving_it_would_take_much_memory():
    def f(x):
        return tj.fori_loop(0, 10**8, lambda k, total: total * x + np.log(k + 1.0), 0.0)

    assert Map("log") in inside(finish(prepare(traced(f, np.float64(0.5)))[0]))


def test_dead_and_unchanging_carries_go():
    def f(x):
        def step(state, _):
            live, dead, fixed = state
            return (np.sin(live * fixed), dead + live, fixed), (live, dead)

        return tj.scan(step, (x, x, x), length=9)[0][0]

    (loop,) = scans(finish(traced(f, np.ones(20))))
    assert (loop.carries, len(loop.body.outputs)) == (1, 1)


def test_a_tape_holds_no_sequence_no_invariant_and_one_copy_of_the_state():
    def loss(gain, forces):
        def step(state, force):
            u, before = state
            after = 2 * u - before + gain * (np.roll(u, 1) - u) * force
            return (after, u), np.sum(after[:2] ** 2)

        return np.sum(tj.scan(step, (gain, gain), forces)[1])

    graph = finished_gradient(loss, RNG.uniform(size=40) / 9, RNG.uniform(size=(30, 40)))
    assert stacked_size(graph) <= 30 * (40 + 3)


def test_a_large_history_that_is_returned_is_also_the_tape():
    def loss(x):
        def step(u, _):
            u = u * np.roll(u, 1) * 0.5 + 0.4
            return u, u

        return sum(np.sum(tj.scan(step, x, length=40, reverse=r)[1] ** 3) for r in (False, True))

    assert stacked_size(finished_gradient(loss, RNG.uniform(size=1000))) == 2 * 40 * 1000


def test_a_checkpointed_scan_tapes_about_two_square_roots():
    def loss(x):
        step = lambda u, _: (u * np.roll(u, 1) * 0.5 + 0.4, None)
        return np.sum(tj.scan(step, x, length=400, checkpoint=True)[0])

    assert stacked_size(finished_gradient(loss, RNG.uniform(size=20))) == 2 * 20 * 20


def test_a_checkpoint_is_computed_twice():
    def loss(x):
        return np.sum(tj.checkpoint(lambda x: np.exp(np.exp(x)))(x) ** 2)

    graph = finished_gradient(loss, RNG.uniform(size=20))
    assert sum(node.operation == Map("exp") for node in all_nodes(graph)) == 4


def test_an_array_is_read_before_it_is_overwritten():
    def loss(x):
        def body(k, y):
            y[k] = np.sum(np.sin(y) * y) / 30
            return y

        return np.sum(tj.fori_loop(0, 30, body, x) ** 2)

    graph = finished_gradient(loss, RNG.uniform(size=30))
    writes = 0
    for loop in scans(graph):
        for k, node in enumerate(loop.body.nodes):
            if isinstance(node.operation, Scatter):
                writes += 1
                assert not any(node.inputs[0] in later.inputs for later in loop.body.nodes[k + 1 :])
    assert writes >= 3
