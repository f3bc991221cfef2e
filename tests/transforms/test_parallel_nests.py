"""Random nests give the same bits, errors and gradients after vectorisation as before it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tracejit as tj
from tests.schedule.test_random_graphs import machine
from tests.transforms.random_nests import random_nest
from tests.transforms.samples import gradient, graph_of, total
from tracejit import ops
from tracejit.ir import inline, verify
from tracejit.ops.elementwise import Term, call
from tracejit.runtime.cpu import backend as cpu
from tracejit.runtime.executable import layout_of
from tracejit.transforms.loops.parallel import costs, distribute_nests, loop
from tracejit.transforms.pipeline import finish, prepare


def outcome(run, graph, arguments):
    try:
        return list(run(graph, arguments))
    except ValueError as error:
        return str(error)


def as_a_loss(graph, arguments):
    def loss(*inputs):
        return [sum(total(call("sin", Term(x))) for x in inline(graph, inputs)).value]

    return graph_of(loss, *arguments)


def check_nest(seed, monkeypatch):
    if seed % 4:  # vectorise whatever may be, in short strips
        monkeypatch.setattr(costs, "cost_alone", lambda nodes: 1e9 * bool(nodes) / 4 ** len(nodes))
        monkeypatch.setattr(costs, "SHORTEST_PASS", 1e12)
        monkeypatch.setattr(costs, "cost_in_lockstep", lambda *_: -1e9)
    if seed % 2:
        monkeypatch.setattr(loop, "_MASKED_LANES", 4)
        monkeypatch.setattr(loop, "_FREELY_STACKED", 40)
    graph, arguments = random_nest(seed)
    wanted = outcome(ops.interpret, graph, arguments)
    for moved in (distribute_nests(graph), finish(prepare(graph)[0])):
        verify(moved)
        found = outcome(ops.interpret, moved, arguments)
        if isinstance(wanted, str) or isinstance(found, str):
            assert found == wanted
        else:
            list(map(assert_array_equal, found, wanted))
    if seed % 3 == 2:
        run = cpu.load(moved, [layout_of(x) for x in arguments], *machine(seed // 3))
        np.testing.assert_equal(outcome(lambda _, given: run(*given), moved, arguments), wanted)
    if not isinstance(wanted, str):
        loss = as_a_loss(graph, arguments)
        (slopes,) = ops.interpret(gradient(loss), arguments)
        (found,) = ops.interpret(finish(gradient(prepare(loss)[0])), arguments)
        assert_allclose(found, slopes, rtol=1e-9, atol=1e-11 * np.abs(slopes).max())


@pytest.mark.parametrize("seed", range(12))
def test_a_random_nest_keeps_its_meaning(seed, monkeypatch):
    check_nest(seed, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12, 60))
def test_more_random_nests(seed, monkeypatch):
    check_nest(seed, monkeypatch)


def test_a_choice_between_equal_numbers_keeps_the_shape_of_its_test():
    def unchanged(x):
        cells, total = [2 * a for a in x], 0.0
        for i in range(len(x)):
            for j in range(1, len(x) - 1):
                if x[j + 1] < x[i]:
                    cells[j] = cells[j]
            if cells[i - 1] < 0.3:
                total += x[i]
        return total

    x = np.sin(np.arange(30.0))
    assert_allclose(tj.jit(unchanged, backend="numpy")(x), unchanged(x))
