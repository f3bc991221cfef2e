"""No pass recurses along a chain of nodes, or fails on very many operands."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tracejit as tj
from tests.transforms.samples import gradient, graph_of, total
from tracejit import ops
from tracejit.ops.elementwise import Term
from tracejit.transforms.pipeline import finish

DEPTH = 1200


def test_common_factors_leave_a_sum_at_the_end_of_a_long_chain():
    def chain(start, factor, data):
        y = Term(start) + Term(data)
        for _ in range(DEPTH):
            y = -(y * Term(factor))
        return [total(y * y).value]

    inputs = [np.array(0.5), np.array(1.0), np.arange(5.0)]
    (found,) = ops.interpret(finish(gradient(graph_of(chain, *inputs))), inputs)
    assert_allclose(found, 2 * np.sum(0.5 + inputs[2]))


def test_a_long_row_of_slices_is_joined():
    def reads(x):
        result = total(ops.slice_axis(x, 0, DEPTH, DEPTH))
        for k in reversed(range(DEPTH)):
            result = result + total(ops.slice_axis(x, 0, k, 1))
        return [result.value]

    x = np.zeros(2 * DEPTH)
    assert_allclose(ops.interpret(finish(gradient(graph_of(reads, x))), [x])[0], 1)


@pytest.mark.parametrize("shift", [1, -1, 7])
def test_dependence_passes_along_a_chain_of_carries(shift):
    def loss(x):
        def step(state, _):
            return state[shift:] + state[:shift], None

        return tj.scan(step, [x, *[0.0] * 299], length=40)[0][-40 * shift % 300] * 3

    assert tj.grad(loss, backend="numpy")(1.0) == 3
