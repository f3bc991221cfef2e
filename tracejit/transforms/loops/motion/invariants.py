"""Loop-invariant code motion, and canonical operands for loops.

A carry that never changes is an invariant, and so is a sequence of equal rows. Constants go the
other way, into the body, where they fold. Equal operands and equal results become one.
"""

from dataclasses import replace

from tracejit.ir import Graph, Node, Operation, Value, inline, replay
from tracejit.ops import apply, broadcast, full, reshape, zeros
from tracejit.ops.control import Cond, Scan, Trips, While, cond, split, while_loop
from tracejit.ops.prefixes import Prefix
from tracejit.ops.primitive import Values, operands, producer
from tracejit.ops.shapes import Broadcast, Constant, Iota, Reshape, uniform_value
from tracejit.transforms.storage import TINY, is_cheap, size_in_bytes
from tracejit.transforms.subgraphs import compute, may_not_end, replace_nodes, spreads_nan

_FREELY_STORED = 2**20  # bytes; a larger value is hoisted only if the loop's operands are as large
_COSTLY_FACTOR = 16  # how much larger it may be if it is not cheap to compute in every step


def hoist_invariants(graph: Graph) -> Graph:
    def rule(operation: Operation, inputs: Values) -> Values | None:
        match operation:
            case Scan() if operation.length > 1 or not operation.is_exact:
                return _hoist_from_scan(operation, inputs)
            case While():
                return _hoist_from_while(operation, inputs)
            case Cond():
                return _tidy_branch(operation, inputs)
        return None

    return replace_nodes(graph, hoist_invariants, rule)


def _hoist_from_scan(loop: Scan, inputs: Values) -> Values:
    body, loop = loop.body, _with_known_count(loop, inputs[0])
    outer = dict(zip(body.inputs, inputs, strict=True))
    carries, rows, invariants = loop.parts(body.inputs)
    following, stacked = split(body.outputs, loop.carries)
    changing = {x: after for x, after in zip(carries, following, strict=True) if x is not after}
    fixed = {x: outer[x] for x in (*carries, *invariants) if x not in changing}
    fixed.update({x: row for x in rows if (row := _only_row(outer[x]))})
    indices = [body.inputs[0], *(x for x in rows if producer(outer[x], Iota))]
    rows = [x for x in rows if x not in fixed and x not in indices]
    sequences = list(dict.fromkeys(outer[x] for x in rows))
    hoist(body, fixed, inputs, None if loop.is_exact else apply("less", 0, inputs[0]))
    results = {x: outer[x] for x in rows}
    results.update({x: broadcast(fixed[x], (loop.length, *x.shape)) for x in stacked if x in fixed})
    wanted = [x for x in dict.fromkeys(stacked) if x not in results]

    def step(k: Value, state: Values, current: Values) -> tuple[Values, Values]:
        known = _bring_in(fixed) | dict(zip(changing, state, strict=True))
        known.update(dict.fromkeys(indices, k))
        row_of = dict(zip(sequences, current, strict=True))
        known.update({x: row_of[outer[x]] for x in rows})
        outputs = compute([*changing.values(), *wanted], known, body.nodes, effects=True)
        return outputs[: len(changing)], outputs[len(changing) :]

    last, stacks = loop.emit_like(inputs[0], step, [outer[x] for x in changing], sequences)
    outer.update(zip(changing, last, strict=True))
    results.update(zip(wanted, stacks, strict=True))
    return [*(outer[x] for x in carries), *(results[x] for x in stacked)]


def _with_known_count(loop: Scan, count: Value) -> Scan:
    """The loop as an exact one, if its count has turned out to be a constant."""
    known = uniform_value(count)
    if known is None or loop.is_exact:
        return loop
    length = max(0, int(known) if loop.trips is Trips.UNBOUNDED else min(int(known), loop.length))
    has_rows = loop.sequences or len(loop.body.outputs) > loop.carries
    if has_rows and length != loop.length:
        return loop
    return replace(loop, length=length, trips=Trips.EXACT)


def _hoist_from_while(loop: While, inputs: Values) -> Values:
    body = loop.body
    outer = dict(zip(body.inputs, inputs[1:], strict=True))
    go, *following = body.outputs
    changing = {
        x: after for x, after in zip(body.inputs, following, strict=False) if x is not after
    }
    fixed = {x: outer[x] for x in body.inputs if x not in changing}
    hoist(body, fixed, inputs, runs=inputs[0])

    def step(state: Values) -> tuple[Value, Values]:
        known = _bring_in(fixed) | dict(zip(changing, state, strict=True))
        again, *state = compute([go, *changing.values()], known, body.nodes, effects=True)
        return again, state

    last = while_loop(inputs[0], step, [outer[x] for x in changing])
    outer.update(zip(changing, last, strict=True))
    return [outer[x] for x in body.inputs[: len(following)]]


def _tidy_branch(branch: Cond, inputs: Values) -> Values:
    test, *given = inputs
    passed = [
        list(map(dict(zip(arm.inputs, given, strict=True)).get, arm.outputs))
        for arm in branch.subgraphs
    ]

    def run(arm: Graph) -> Values:
        return inline(arm, [_constant_copy(x) or x for x in given])

    results = cond(test, lambda: run(branch.if_true), lambda: run(branch.if_false))
    return [a if a and a is b else x for x, a, b in zip(results, *passed, strict=True)]


def hoist(body: Graph, fixed: dict[Value, Value], given: Values, runs: Value | None = None) -> None:
    """Emit the nodes that read only `fixed` values, and add the results worth storing to it.

    `given` are the loop's operands. `runs` tells whether it takes a step, if that is not certain.
    """
    limit = max([_FREELY_STORED, *(size_in_bytes([x]) for x in given)])
    values = dict(fixed)
    for node in body.nodes:
        operation = node.operation
        if operation.has_effect or not all(x in values for x in node.inputs):
            continue
        if runs and may_not_end(operation):
            continue
        inputs = [values[x] for x in node.inputs]
        if runs and spreads_nan(operation) and not uniform_value(runs):
            results = _only_if(runs, node, inputs)
        else:
            results = replay(node, inputs)
        values.update(zip(node.outputs, results, strict=True))
        too_large = size_in_bytes(node.outputs) > (
            limit if is_cheap(node) else _COSTLY_FACTOR * limit
        )
        is_index = isinstance(operation, Prefix) and operation.fill == -1  # which folds away
        if not (isinstance(operation, Broadcast) or is_index or too_large):
            fixed.update(zip(node.outputs, results, strict=True))


def _only_if(test: Value, node: Node, inputs: Values) -> Values:
    """Emit `node` so that, unless `test` holds, it adds nothing to a gradient: not even a NaN."""
    return cond(test, lambda: replay(node, inputs), lambda: [zeros(x.type) for x in node.outputs])


def _bring_in(fixed: dict[Value, Value]) -> dict[Value, Value]:
    return {inner: _constant_copy(x) or x for inner, x in fixed.items()}


def _constant_copy(x: Value) -> Value | None:
    """`x` emitted again, if it is a constant that needs next to no memory."""
    number = uniform_value(x)
    if number is not None:
        return full(x.shape, number, x.dtype)
    root = operands(x)[0] if producer(x, Reshape) else x
    if root.node and (producer(root, Iota) or (producer(root, Constant) and root.size <= TINY)):
        return reshape(replay(root.node, [])[0], x.shape)
    return None


def _only_row(sequence: Value) -> Value | None:
    """The row of a sequence that is a broadcast along its first axis."""
    if not producer(sequence, Broadcast):
        return None
    (x,) = operands(sequence)
    if x.ndim == sequence.ndim and x.shape[0] != 1:
        return None
    return broadcast(reshape(x, x.shape[x.ndim == sequence.ndim :]), sequence.shape[1:])
