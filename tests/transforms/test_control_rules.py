"""Forward mode, reverse mode and batching through loops, branches and checkpoints."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.transforms.samples import (
    POINT,
    SAMPLES,
    all_nodes,
    counted_while,
    gradient,
    graph_of,
    total,
)
from tracejit import ops
from tracejit.ir import inline, verify
from tracejit.ops.control import Scan
from tracejit.ops.elementwise import Term
from tracejit.transforms.autodiff.forward import jvp
from tracejit.transforms.batching import batch, widen
from tracejit.transforms.pipeline import finish, prepare

DIRECTION = np.array([0.4, 1.0, -0.6, 0.2, 0.8, -0.3])
each_sample = pytest.mark.parametrize("name", SAMPLES)


def run(graph, *inputs):
    """The first output, which the passes must leave as it is."""
    plain = ops.interpret(graph, inputs)[0]
    optimised = finish(prepare(graph)[0])
    verify(optimised)
    assert_allclose(ops.interpret(optimised, inputs)[0], plain, rtol=1e-10, atol=1e-12)
    return plain


def slope(graph, *others):
    ahead, behind = (ops.interpret(graph, [POINT + h * DIRECTION, *others]) for h in (1e-6, -1e-6))
    return (ahead[0] - behind[0]) / 2e-6


def forward(graph):
    return graph_of(lambda x: jvp(graph, [x], [ops.constant(DIRECTION)])[1], POINT)


def batched(graph, points):
    return graph_of(lambda xs: widen(*batch(graph, [xs], [True]), len(points)), points)


@each_sample
def test_both_modes_match_finite_differences(name):
    graph = SAMPLES[name]()
    assert_allclose(run(forward(graph), POINT), slope(graph), rtol=1e-6)
    for variant in (graph, prepare(graph)[0]):
        assert_allclose(run(gradient(variant), POINT) @ DIRECTION, slope(graph), rtol=1e-6)


@each_sample
def test_second_derivatives_in_each_order(name):
    graph = SAMPLES[name]()
    first = gradient(graph)
    along = lambda x: [total(Term(inline(first, [x])[0]) * Term(ops.constant(DIRECTION))).value]
    for second in (forward(first), gradient(forward(graph)), gradient(graph_of(along, POINT))):
        assert_allclose(run(second, POINT), slope(first), rtol=1e-5, atol=1e-7)


@each_sample
def test_batching_matches_a_loop_and_commutes_with_the_gradient(name):
    graph, points = SAMPLES[name](), np.stack([POINT, -0.5 * POINT, POINT[::-1]])
    for variant in (graph, gradient(graph)):
        expected = [ops.interpret(variant, [point])[0] for point in points]
        assert_allclose(run(batched(variant, points), points), expected, atol=1e-12)
    assert_allclose(run(gradient(batched(graph, points)), points), expected, atol=1e-12)


@pytest.mark.parametrize("steps", [0, 1, 64, 65, 129, 900])
def test_one_reversed_while_serves_any_number_of_steps(steps):
    graph = graph_of(lambda x, n: [total(counted_while(x, Term(n))).value], POINT, 0.0)
    steps = np.array(float(steps))
    found = ops.interpret(gradient(graph), [POINT, steps])[0] @ DIRECTION
    assert_allclose(found, slope(graph, steps), rtol=1e-6)


@pytest.mark.parametrize("name", ["element_by_element", "whole_array_read_between_writes"])
def test_an_array_updated_in_place_is_not_taped_whole(name):
    graph = gradient(SAMPLES[name]())
    taped = [
        row.size
        for node in all_nodes(graph)
        if isinstance(node.operation, Scan)
        for row in node.operation.body.outputs[node.operation.carries :]
    ]
    assert taped
    assert sum(size == 30 for size in taped) <= (name != "element_by_element")
