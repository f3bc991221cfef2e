"""Expansions that look at their operands, and the work that a value shares with its gradient."""

from collections import Counter

import numpy as np
import pytest

from tests.codegen.cpu.scalars.machine import awkward, ulps
from tracejit import ops
from tracejit.ir import ArrayType, build_graph, rewrite
from tracejit.ops.elementwise import Map, Term
from tracejit.transforms.autodiff.reverse import Tape


def expanded(graph):
    def rule(operation, inputs):
        if isinstance(operation, Map) and operation.function.expansion:
            return [operation.function.expansion(*map(Term, inputs)).value]
        return None

    return rewrite(graph, rule)


def count_functions(graph):
    return Counter(node.operation.name for node in graph.nodes if isinstance(node.operation, Map))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("exponent", [*range(-13, 14), -2.5, -1.5, -0.5, 1.5, 2.5, -64, 63])
def test_constant_powers_need_no_logarithm(exponent):
    x = np.concatenate([awkward("f4"), np.exp(np.linspace(-103, 88, 50001, dtype="f4"))])
    graph = build_graph(lambda v: [ops.apply("power", v, exponent)], [ArrayType(x.shape, x.dtype)])
    graph = expanded(graph)
    assert "real_power" not in count_functions(graph)
    errors = ulps(ops.interpret(graph, [x])[0], np.power(x.astype(float), exponent))
    assert errors.max() <= 4


@pytest.mark.parametrize("name", ["logaddexp", "log_expit"])
def test_value_and_gradient_share_one_exponential(name):
    types = [ArrayType((8,), np.dtype(float))] * Map(name).function.arity

    def both(*values):
        graph = build_graph(lambda *v: [ops.apply(name, *v)], types)
        tape = Tape(graph, values, [True] * len(values))
        return [*tape.outputs, *tape.backward([values[0]])]

    counts = count_functions(expanded(build_graph(both, types)))
    assert (counts["exp"], counts["log1p"], counts["divide"]) == (1, 1, 1)
