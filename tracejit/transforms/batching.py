"""Batching: emits a graph for many inputs at once, which are stacked along a new leading axis.

What cannot run for all of them together runs for one after the other, in a scan.
"""

from contextvars import ContextVar
from functools import singledispatch

from tracejit.ir import ArrayType, Graph, Node, Value, current_builder, replay, verifier
from tracejit.ops import apply, broadcast, move_axis, reduce, reshape
from tracejit.ops.contraction import Contract
from tracejit.ops.control import Cond, Scan, While, cond, scan, split, while_loop
from tracejit.ops.primitive import Flags, Primitive, Values
from tracejit.transforms.dependence import reached, reached_in_loop
from tracejit.transforms.flags import either, select, spread
from tracejit.transforms.subgraphs import may_not_end, spreads_nan

# Set where the rows may be on several machines, so that no loop must ask all of them if it is done.
rows_loop_apart: ContextVar[bool] = ContextVar("tracejit_rows_loop_apart", default=False)


def batch(
    graph: Graph, inputs: Values, batched: Flags, asked: Value | None = None
) -> tuple[list[Value], list[bool]]:
    """Emit `graph`, and return its outputs and which of them have the batch axis.

    `asked` tells which rows' results will be used. The others enter products as zeros: there, a
    zero cotangent would not cancel a NaN, and it would reach the operand that all rows share.
    """
    builder = current_builder()
    values = dict(zip(graph.inputs, inputs, strict=True))
    wide = set(select(graph.inputs, batched))
    for node in graph.nodes:
        operands, flags = [values[x] for x in node.inputs], [x in wide for x in node.inputs]
        results: Values
        if asked and isinstance(node.operation, Contract):
            operands = _unasked_as_zeros(operands, flags, asked)
        if any(flags):
            assert isinstance(node.operation, Primitive)
            with builder.on_behalf_of(node):
                results, widened = batch_node(node.operation, node, operands, flags)
            wide.update(select(node.outputs, widened))
            if verifier.enabled:
                axis = (batch_size(operands, flags),)
                types = [ArrayType(axis * (x in wide) + x.shape, x.dtype) for x in node.outputs]
                verifier.verify_rule("batching rule", node, results, types)
        else:
            results = replay(node, operands)
        values.update(zip(node.outputs, results, strict=True))
    return [values[x] for x in graph.outputs], [x in wide for x in graph.outputs]


def widen(values: Values, batched: Flags, size: int, wanted: Flags | None = None) -> list[Value]:
    """The values, of which the wanted ones, or all, have the batch axis."""
    triples = zip(values, batched, [True] * len(values) if wanted is None else wanted, strict=True)
    return [broadcast(x, (size, *x.shape)) if want and not has else x for x, has, want in triples]


def batch_size(inputs: Values, batched: Flags) -> int:
    return select(inputs, batched)[0].shape[0]


@singledispatch
def batch_node(
    primitive: Primitive, node: Node, inputs: Values, batched: Flags
) -> tuple[Values, Flags]:
    """Emit one node, and return its outputs and which of them have the batch axis."""
    try:
        return primitive.batch(inputs, batched), [True] * len(node.outputs)
    except NotImplementedError:
        return one_by_one(node, inputs, batched)


def one_by_one(node: Node, inputs: Values, batched: Flags) -> tuple[Values, Flags]:
    def step(_: Values, rows: Values) -> tuple[Values, Values]:
        pairs = zip(spread(rows, batched), inputs, strict=True)
        return [], replay(node, [row or whole for row, whole in pairs])

    _, results = scan(step, [], select(inputs, batched), batch_size(inputs, batched))
    return results, [True] * len(results)


def _may_run_unasked(graph: Graph) -> bool:
    """Whether it is harmless on any values, given that `batch` guards the graph's own products."""
    others = [node.operation for node in graph.nodes if not isinstance(node.operation, Contract)]
    return not any(x.has_effect or may_not_end(x) or spreads_nan(x) for x in others)


def _unasked_as_zeros(factors: Values, batched: Flags, asked: Value) -> list[Value]:
    if not any(batched):
        return [apply("where", reduce("bitwise_or", asked, [0]), x, 0) for x in factors]
    return [_where(asked, x, 0) if has else x for x, has in zip(factors, batched, strict=True)]


def _where(test: Value, x: Value, otherwise: Value | int) -> Value:
    return apply("where", reshape(test, test.shape + (1,) * (x.ndim - 1)), x, otherwise)


def _choose(test: Value, if_true: Values, if_false: Values) -> list[Value]:
    return [_where(test, x, y) for x, y in zip(if_true, if_false, strict=True)]


def _swap_leading(values: Values, flags: Flags) -> list[Value]:
    return [move_axis(x, 0, 1) if flag else x for x, flag in zip(values, flags, strict=True)]


@batch_node.register
def _batch_scan(loop: Scan, node: Node, inputs: Values, batched: Flags) -> tuple[Values, Flags]:
    size, together = batch_size(inputs, batched), loop.is_exact or not batched[0]
    if not together and (rows_loop_apart.get() or not _may_run_unasked(loop.body)):
        return one_by_one(node, inputs, batched)
    flags = [False, *batched[1:]]
    if not together:
        flags[1 : 1 + loop.carries] = [True] * loop.carries
    takes, gives = reached_in_loop(loop, flags)
    carries, sequences, invariants = loop.parts(widen(inputs, batched, size, takes))

    def step(k: Value, state: Values, rows: Values) -> tuple[Values, Values]:
        asked = None if together else apply("less", k, inputs[0])
        outputs = batch(loop.body, [k, *state, *rows, *invariants], takes, asked)
        following, rows = split(widen(*outputs, size, gives), loop.carries)
        return _choose(asked, following, state) if asked else following, rows

    count = inputs[0] if together else reduce("maximum", inputs[0], [0])
    sequences = _swap_leading(sequences, loop.parts(takes)[1])
    last, stacked = loop.emit_like(count, step, carries, sequences)
    return [*last, *_swap_leading(stacked, gives[loop.carries :])], gives


@batch_node.register
def _batch_while(loop: While, node: Node, inputs: Values, batched: Flags) -> tuple[Values, Flags]:
    size, count = batch_size(inputs, batched), len(node.outputs)
    takes, gives = reached_in_loop(loop, batched[1:])
    together = not (batched[0] or gives[0])
    if not together:
        if rows_loop_apart.get() or not _may_run_unasked(loop.body):
            return one_by_one(node, inputs, batched)
        takes[:count], gives = [True] * count, [True] * (count + 1)
    first, invariants = split(widen(inputs, batched, size, [gives[0], *takes]), count + 1)

    def run(state: Values, asked: Value | None = None) -> list[Value]:
        return widen(*batch(loop.body, [*state, *invariants], takes, asked), size, gives)

    def step_together(state: Values) -> tuple[Value, Values]:
        go, *state = run(state)
        return go, state

    def step_unfinished(state: Values) -> tuple[Value, Values]:
        state = _choose(state[0], run(state[1:], state[0]), state)
        return reduce("bitwise_or", state[0], [0]), state

    if together:
        return while_loop(first[0], step_together, first[1:]), gives[1:]
    return while_loop(reduce("bitwise_or", first[0], [0]), step_unfinished, first)[1:], gives[1:]


@batch_node.register
def _batch_cond(branch: Cond, node: Node, inputs: Values, batched: Flags) -> tuple[Values, Flags]:
    size, arms = batch_size(inputs, batched), branch.subgraphs
    if batched[0] and not all(map(_may_run_unasked, arms)):
        return one_by_one(node, inputs, batched)
    gives = [batched[0] or flag for flag in either(*[reached(arm, batched[1:]) for arm in arms])]

    def run(arm: Graph, asked: Value | None = None) -> Values:
        return widen(*batch(arm, inputs[1:], batched[1:], asked), size, gives)

    if batched[0]:
        return _choose(inputs[0], *map(run, arms, [inputs[0], apply("invert", inputs[0])])), gives
    return cond(inputs[0], lambda: run(arms[0]), lambda: run(arms[1])), gives
