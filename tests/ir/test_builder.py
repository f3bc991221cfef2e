"""Closing a graph over outer values, and copying one."""

import pickle

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Builder, verify

SCALAR = ArrayType((), np.dtype(float))


def test_only_what_reads_a_captured_result_is_copied():
    with Builder() as outer:
        argument, unread = outer.add_input(SCALAR), outer.add_input(SCALAR)
        result = ops.apply("negative", argument)
        with Builder() as inner:
            first = ops.apply("add", inner.add_input(SCALAR), argument)
            ops.apply("exp", unread)
            second = ops.apply("multiply", first, result)
    graph, captured = inner.finish([second, result])
    verify(graph)
    assert captured == [argument, result]
    assert not any(value.node for value in graph.inputs)
    assert [node in inner.nodes for node in graph.nodes] == [True, False]
    assert ops.interpret(graph, [np.array(x) for x in (1.0, 2.0, 5.0)]) == [15, 5]


def test_a_pickled_large_constant_is_not_taken_for_the_array_that_it_was():
    with Builder():
        original = ops.constant(np.arange(1000.0)).node.operation
    copy = pickle.loads(pickle.dumps(original))
    assert copy != original
    np.testing.assert_array_equal(copy.array, original.array)
