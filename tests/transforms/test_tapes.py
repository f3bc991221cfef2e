"""Reverse mode through nests that write in place: its values, and the memory and work it takes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.transforms.random_nests import SIDE, _Nest
from tests.transforms.samples import graph_of, total
from tracejit import ops
from tracejit.ir import build_graph, verify
from tracejit.ops.control import counted_loop, while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.ops.indexing import Update
from tracejit.runtime import backends
from tracejit.runtime.executable import layout_of
from tracejit.transforms.autodiff.control import (
    TapeFull,
    final_rule,
    logs,
    long_logs,
    restarts,
    reversal,
    undoing,
)
from tracejit.transforms.autodiff.control import rules as control_rules
from tracejit.transforms.autodiff.forward import instantiate, jvp
from tracejit.transforms.autodiff.reverse import Tape
from tracejit.transforms.pipeline import finish, prepare
from tracejit.transforms.subgraphs import without_effects


class TangledNest(_Nest):
    """Also has while loops, sequences, swaps, writes of rows, and reads that outlive a write."""

    def loop(self, state, indices):
        if self.chance(0.6):
            return super().loop(state, indices)
        if self.chance(0.5):
            return self.over_rows(state, indices)
        stop = self.pick(Term(self.n), *indices)

        def step(carries):
            k = Term(carries[0])
            following = self.block(carries[1:], [*indices, k])
            go = (k + 1 < stop) & (Term(following[3]) < 1.2)
            return go.value, [(k + 1).value, *following]

        return while_loop((stop > 0).value, step, [ops.constant(0), *state])[1:]

    def over_rows(self, state, indices):
        def step(k, carries, rows):
            carries[3] = call("sin", Term(carries[3]) + Term(rows[0])).value
            following = self.block(carries, [*indices, Term(k)])
            return following, [self.value(following, [Term(k)]).value]

        stop, rows = (
            self.pick(5, self.n, *(i.value for i in indices)),
            ops.slice_axis(state[0], 0, 2, 5),
        )
        state, (stacked,) = counted_loop(0, stop, step, state, [rows], 5, self.chance(0.3))
        return [*state[:2], (Term(state[2]) + total(call("sin", Term(stacked)))).value, state[3]]

    def statement(self, state, indices):
        if self.chance(0.7):
            return super().statement(state, indices)
        if self.chance(0.5):
            before, place = self.read(state, indices), self.place(1, indices)
            later = list(self.statement(list(state), indices))
            new = call("sin", before * self.read(later, indices))
            return [ops.scatter(later[0], [0], place, new.value), *later[1:]]
        vector, matrix, *numbers = state
        place = self.place(1, indices)
        row = Term(ops.gather(matrix, [0], place))
        mixed = call("sin", row * Term(vector)).value
        return self.pick(
            lambda: [row.value, ops.scatter(matrix, [0], place, vector), *numbers],
            lambda: [vector, ops.scatter(matrix, [0], place, mixed), *numbers],
            lambda: [Update((3,), (2,))(vector, ops.slice_axis(mixed, 0, 1, 2)), *state[1:]],
            lambda: [*state[:3], call("tanh", total(Term(matrix) * Term(matrix)) / 99).value],
        )()


def tangled_loss(seed):
    rng = np.random.default_rng(seed)
    arguments = [rng.normal(size=(SIDE, SIDE)), rng.integers(SIDE, size=SIDE), rng.integers(-1, 13)]

    def loss(x, data, n):
        state = [ops.gather(x, [0], [ops.constant(1)]), ops.transpose(x, [1, 0])]
        state += [ops.constant(0.5), ops.constant(0.25)]
        results = TangledNest(rng, x, data, n).loop(state, [])
        wanted = [x for x in results if rng.random() < 0.7] or results
        return [sum(total(call("sin", Term(x))) for x in wanted).value]

    return without_effects(graph_of(loss, *arguments)), [np.asarray(x) for x in arguments]


def last_gradient(graph, long):
    def body(*inputs):
        with long_logs(long):
            tape = Tape(graph, inputs, [True, False, False], final_rule(graph))
        return instantiate(inputs[:1], tape.backward([ops.constant(1.0)])[:1])

    found = build_graph(body, [x.type for x in graph.inputs])
    verify(found)
    return found


def check_against_forward_mode(seed, monkeypatch, backend="numpy"):
    """By its seed, a nest gets long logs or not, little memory or much, and undoes all or not."""
    graph, arguments = tangled_loss(seed)
    direction = np.random.default_rng(seed).normal(size=(SIDE, SIDE))

    def along(*inputs):
        return instantiate(*jvp(graph, inputs, [ops.constant(direction), None, None]))

    (wanted,) = ops.interpret(graph_of(along, *arguments), arguments)
    monkeypatch.setattr(logs, "memory_limit", lambda: [2**30, 2**15, 2**10][seed % 3])
    monkeypatch.setattr(control_rules, "_SMALL_ROW", [256, 0][seed // 3 % 2])
    monkeypatch.setattr(undoing, "_UNDO_COST", [4, 1e-9][seed // 6 % 2])
    if seed % 4 == 0:
        monkeypatch.setattr(restarts, "pays_to_run_again", lambda *_: True)
        monkeypatch.setattr(restarts, "CACHED_TAPE", 200)
    monkeypatch.setattr(restarts, "_STOPS", seed % 11)
    monkeypatch.setattr(restarts, "_CACHED_STOPS", seed % 11)
    monkeypatch.setattr(reversal, "LONG_TAPE", seed % 2 * 2**23)
    graph = prepare(graph)[0] if seed % 5 == 0 else graph

    def slopes(long):
        found = last_gradient(graph, long)
        found = found if backend == "numpy" else finish(found)
        return backends.load(backend, found, list(map(layout_of, arguments)), False)(*arguments)[0]

    try:
        found = slopes(long=seed % 7 > 1)
    except TapeFull:
        found = slopes(long=False)
    assert_allclose(np.vdot(found, direction), wanted, rtol=1e-8, atol=1e-9 * np.abs(found).sum())


@pytest.mark.parametrize("seed", range(24))
def test_a_random_nest_agrees_with_forward_mode(seed, monkeypatch):
    check_against_forward_mode(seed, monkeypatch)
