"""Forward mode: emits each node of a graph, followed by the tangents of its results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import singledispatch

from tracejit.ir import Graph, Node, Value, current_builder, replay, verifier
from tracejit.ops import zeros
from tracejit.ops.calls import Untraced
from tracejit.ops.control import Cond, Scan, While, cond, split, while_loop
from tracejit.ops.primitive import Flags, Primitive, Tangents, Values, is_differentiable
from tracejit.transforms.dependence import passes_derivative, reached, reached_in_loop
from tracejit.transforms.flags import either, only, select, spread

# Emits a node on some operands, and gives its results and what travels with each.
Carry = Callable[[Node, Values, Tangents], tuple[Values, Tangents]]

_carry: ContextVar[Carry | None] = ContextVar("tracejit_carry", default=None)


def jvp(graph: Graph, inputs: Values, tangents: Tangents) -> tuple[list[Value], list[Value | None]]:
    """Emit `graph` on `inputs`, and return its outputs and their tangents."""
    carry = _carry.get() or _with_tangents
    values = dict(zip(graph.inputs, inputs, strict=True))
    changes = dict(zip(graph.inputs, tangents, strict=True))
    idle = _idle_calls(graph)
    for node in graph.nodes:
        operands = [values[x] for x in node.inputs]
        incoming = [None if node in idle else changes.get(x) for x in node.inputs]
        results, outgoing = carry(node, operands, incoming)
        values.update(zip(node.outputs, results, strict=True))
        pairs = zip(node.outputs, outgoing, strict=True)
        changes.update((x, tangent) for x, tangent in pairs if is_differentiable(x))
    return [values[x] for x in graph.outputs], [changes.get(x) for x in graph.outputs]


def _idle_calls(graph: Graph) -> set[Node]:
    """The calls with no derivative whose tangents no output would need."""
    idle = {node for node in graph.nodes if type(node.operation) is Untraced}
    needed = set(graph.outputs)
    for node in reversed(graph.nodes) if idle else ():
        if any(x in needed and passes_derivative(x) for x in node.outputs):
            needed.update(node.inputs)
            idle.discard(node)
    return idle


@contextmanager
def carrying(carry: Carry) -> Iterator[None]:
    """In the block, `jvp` and the rules of loops and branches pass on what `carry` gives."""
    token = _carry.set(carry)
    try:
        yield
    finally:
        _carry.reset(token)


def _with_tangents(node: Node, inputs: Values, tangents: Tangents) -> tuple[Values, Tangents]:
    if not (any(tangents) and any(map(passes_derivative, node.outputs))):
        return replay(node, inputs), [None] * len(node.outputs)
    assert isinstance(node.operation, Primitive)
    with current_builder().on_behalf_of(node):
        results, outgoing = jvp_rule(node.operation, node, inputs, tangents)
    if verifier.enabled:
        given = [*results, *only(outgoing, list(map(is_differentiable, node.outputs)))]
        verifier.verify_rule("jvp rule", node, given, [x.type for x in node.outputs] * 2)
    return results, outgoing


def present(tangents: Tangents) -> list[bool]:
    return [tangent is not None for tangent in tangents]


def instantiate(values: Values, tangents: Tangents, flags: Flags | None = None) -> list[Value]:
    """The flagged tangents, or all, with zeros in place of None."""
    pairs = list(zip(values, tangents, strict=True))
    return [t or zeros(x.type) for x, t in (pairs if flags is None else select(pairs, flags))]


@singledispatch
def jvp_rule(
    primitive: Primitive, node: Node, inputs: Values, tangents: Tangents
) -> tuple[Values, Tangents]:
    """Emit one node, and return its outputs and their tangents."""
    outputs = replay(node, inputs)
    with current_builder().on_behalf_of(node, derived=True):
        return outputs, primitive.jvp(inputs, outputs, tangents)


@jvp_rule.register
def _scan_jvp(
    loop: Scan, node: Node, inputs: Values, tangents: Tangents
) -> tuple[Values, Tangents]:
    takes, gives = reached_in_loop(loop, present(tangents), passes_derivative)
    carried, scanned, _ = loop.parts(takes)
    carries, sequences, invariants = loop.parts(inputs)
    of_carries, of_sequences, of_invariants = loop.parts(tangents)

    def step(k: Value, state: Values, rows: Values) -> tuple[Values, Values]:
        state, of_state = split(state, loop.carries)
        rows, of_rows = split(rows, loop.sequences)
        incoming = [None, *spread(of_state, carried), *spread(of_rows, scanned), *of_invariants]
        outputs, outgoing = jvp(loop.body, [k, *state, *rows, *invariants], incoming)
        state, rows = split(outputs, loop.carries)
        of_state, of_rows = split(instantiate(outputs, outgoing, gives), sum(carried))
        return [*state, *of_state], [*rows, *of_rows]

    last, stacked = loop.emit_like(
        inputs[0],
        step,
        [*carries, *instantiate(carries, of_carries, carried)],
        [*sequences, *instantiate(sequences, of_sequences, scanned)],
    )
    last, of_last = split(last, loop.carries)
    stacked, of_stacked = split(stacked, len(node.outputs) - loop.carries)
    return [*last, *stacked], spread([*of_last, *of_stacked], gives)


@jvp_rule.register
def _while_jvp(
    loop: While, node: Node, inputs: Values, tangents: Tangents
) -> tuple[Values, Tangents]:
    count = len(node.outputs)
    carried = reached_in_loop(loop, present(tangents[1:]), passes_derivative)[0][:count]
    carries, invariants = split(inputs[1:], count)
    of_carries, of_invariants = split(tangents[1:], count)

    def step(state: Values) -> tuple[Value, Values]:
        incoming = [*spread(state[count:], carried), *of_invariants]
        (go, *state), outgoing = jvp(loop.body, [*state[:count], *invariants], incoming)
        return go, [*state, *instantiate(state, outgoing[1:], carried)]

    last = while_loop(inputs[0], step, [*carries, *instantiate(carries, of_carries, carried)])
    return last[:count], spread(last[count:], carried)


@jvp_rule.register
def _cond_jvp(
    branch: Cond, node: Node, inputs: Values, tangents: Tangents
) -> tuple[Values, Tangents]:
    flags = present(tangents[1:])
    gives = either(*[reached(arm, flags, passes_derivative) for arm in branch.subgraphs])

    def run(arm: Graph) -> Values:
        outputs, outgoing = jvp(arm, inputs[1:], tangents[1:])
        return [*outputs, *instantiate(outputs, outgoing, gives)]

    results = cond(inputs[0], lambda: run(branch.if_true), lambda: run(branch.if_false))
    return results[: len(gives)], spread(results[len(gives) :], gives)
