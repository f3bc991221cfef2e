"""Graphs with control flow, each a smooth scalar function of one vector of six numbers."""

import operator

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, build_graph, verify
from tracejit.ops.control import cond, counted_loop, scan, while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.tracing.core.hints import Hints
from tracejit.tracing.recording import Call, record
from tracejit.transforms.autodiff.reverse import Tape
from tracejit.transforms.calls import checkpoint, checkpointed_scan

POINT = np.array([0.3, -0.7, 1.1, 0.5, -0.2, 0.9])
SAMPLES = {}


def graph_of(function, *arrays):
    types = [ArrayType(np.shape(x), np.asarray(x).dtype) for x in arrays]
    graph = build_graph(function, types)
    verify(graph)
    return graph


def traced(function, *args):
    """The graph of a function of arrays, before any pass."""
    return record(Call(function, operator.call, args, {}), Hints()).graph


def gradient(graph):
    """The graph of the first input's cotangent, for an output cotangent of ones."""

    def body(*inputs):
        tape = Tape(graph, inputs, [k == 0 for k in range(len(inputs))])
        (out,) = tape.outputs
        return [tape.backward([ops.full(out.shape, 1, out.dtype)])[0]]

    return build_graph(body, [x.type for x in graph.inputs])


def all_nodes(graph):
    for node in graph.nodes:
        yield node
        for subgraph in node.operation.subgraphs:
            yield from all_nodes(subgraph)


def total(x):
    x = x.value if isinstance(x, Term) else x
    return Term(ops.reduce("add", x, range(x.ndim)))


def at(x, index):
    return Term(ops.gather(x, [0], [ops.constant(index) if isinstance(index, int) else index]))


def sample(function):
    SAMPLES[function.__name__] = lambda: graph_of(lambda x: [function(x).value], POINT)
    return function


@sample
def recurrence(x, reverse=False, loop=scan):
    def step(carries, rows):
        level, before, r = *map(Term, carries), Term(rows[0])
        following = call("tanh", at(x, 0) * level + r * before) + call("exp", at(x, 1))
        return [following.value, level.value], [(call("log", 2 + level * level) / r).value]

    rows = ops.concatenate([x, ops.apply("multiply", x, x), ops.slice_axis(x, 0, 0, 1)], 0)
    last, (stacked,) = loop(step, [at(x, 2).value, ops.constant(1.0)], [rows], 13, reverse)
    weights = Term(ops.convert(ops.iota(13), float))
    return Term(last[1]) * total(Term(stacked) * weights)


@sample
def reversed_recurrence(x):
    return recurrence(x, reverse=True)


@sample
def checkpointed_recurrence(x):
    return recurrence(x, loop=checkpointed_scan) + recurrence(x, True, checkpointed_scan)


@sample
def no_steps(x):
    step = lambda carries, rows: ([ops.apply("exp", carries[0])], [carries[0]])
    (last,), (stacked,) = scan(step, [x], [], 0)
    return total(Term(last) * Term(x)) + total(stacked)


@sample
def recurrent_layer(x):
    weights = ops.apply("sin", ops.contract(x, [0], x, [1], [0, 1]))
    rows = ops.apply("cos", ops.contract(ops.convert(ops.iota(20), float), [0], x, [1], [0, 1]))

    def step(carries, rows):
        drive, feedback = (
            Term(ops.contract(v, [0], weights, [0, 1], [1])) for v in (rows[0], carries[0])
        )
        state = call("tanh", drive + feedback)
        return [state.value, (Term(carries[1]) - total(call("exp", state))).value], [state.value]

    (_, loss), (path,) = scan(step, [x, ops.constant(0.0)], [rows], 20)
    return Term(loss) + total(Term(path) * Term(rows))


@sample
def element_by_element(x):
    def step(carries, rows):
        (array,), (k,) = carries, rows
        new = call("sin", at(array, k) * at(x, ops.apply("remainder", k, 6)))
        return [ops.scatter(array, [0], [ops.apply("add", k, 1)], new.value)], []

    (array,), _ = scan(step, [ops.concatenate([x] * 5, 0)], [ops.iota(29)], 29)
    return total(Term(array) * Term(array))


@sample
def whole_array_read_between_writes(x):
    def step(carries, rows):
        (array,), (k,) = carries, rows
        array = ops.scatter(array, [0], [k], (total(call("sin", Term(array))) / 9).value)
        squares = total(Term(array) * Term(array)) / 30
        return [ops.scatter(array, [0], [ops.apply("add", k, 3)], squares.value, "add")], []

    (array,), _ = scan(step, [ops.concatenate([x] * 5, 0)], [ops.iota(8)], 8)
    return total(Term(array) * Term(array))


@sample
def nested_scans(x):
    def outer(carries, rows):
        def inner(state, own):
            term = call("sin", Term(state[0]) * at(x, own[0]) + Term(rows[0]))
            return [term.value], [call("exp", term).value]

        (last,), (stacked,) = scan(inner, carries, [ops.iota(6)], 6)
        return [(Term(last) + total(stacked) / 9).value], []

    return Term(scan(outer, [ops.constant(0.5)], [x], 6)[0][0])


@sample
def branches(x):
    def step(carries, rows):
        level, r = Term(carries[0]), Term(rows[0])

        def logarithm():
            ops.check((r > 0).value, ValueError, "math domain error")
            return [(call("log", r) * level + at(x, 0)).value]

        return cond((r > 0).value, logarithm, lambda: [(call("sin", level) * r).value]), []

    return Term(scan(step, [at(x, 2).value], [x], 6)[0][0])


@sample
def pure_branch(x):
    arms = lambda: [total(call("sin", Term(x))).value], lambda: [(at(x, 0) * at(x, 1)).value]
    return Term(cond((at(x, 2) > 0).value, *arms)[0])


def counted_while(x, steps):
    def step(carries):
        k, state = Term(carries[0]) + 1, Term(carries[1])
        state = state + 0.01 * call("sin", state * at(x, 0) + k / 50)
        return (k < steps).value, [k.value, state.value]

    return while_loop((steps > 0).value, step, [ops.constant(0.0), x])[1]


@sample
def short_while(x):
    return total(call("sin", Term(counted_while(x, 4.5 * abs(at(x, 2))))))


def data_count(x):
    """4 at `POINT`, 2 at `-0.5 * POINT`, and below zero at its reverse."""
    return ops.convert((at(x, 2) * 1.5 - at(x, 0) * 4 + 3.7).value, np.int64)


@sample
def bounded_count(x):
    def step(k, carries, rows):
        state = call("sin", Term(carries[0]) * Term(rows[0]) + Term(k).astype(float))
        return [state.value], [(state * at(x, k)).value]

    (last,), (rows,) = counted_loop(0, data_count(x), step, [at(x, 1).value], [x], bound=6)
    return Term(last) + total(call("exp", Term(rows)))


@sample
def unbounded_count_downward(x):
    def step(k, carries, _):
        return [call("sin", Term(carries[0]) * at(x, k) + Term(x)).value], []

    return total(counted_loop(1, data_count(x), step, [x], reverse=True)[0][0])


@sample
def checkpointed_layers(x):
    layer = lambda v: checkpoint(lambda: [call("sin", Term(v) * call("exp", Term(x))).value])[0]
    return total(layer(layer(x)))
