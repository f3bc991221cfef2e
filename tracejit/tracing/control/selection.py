"""Emits the two traced arms of a branch, and gives the values of the one that is taken.

Cheap arms both run, and `where` picks: straight-line code fuses, vectorises and rolls into loops.
Their checks and their writes are made conditional on the test. Other arms become a `Cond`.
"""

from collections import Counter
from collections.abc import Sequence

from tracejit import ops
from tracejit.ir import Builder, Node, Value, current_builder, inline, replay
from tracejit.ops.checks import Check
from tracejit.ops.control import cond
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.indexing import Concatenate, Gather, Scatter, Update
from tracejit.ops.reductions import Reduce
from tracejit.tracing.core.scopes import close
from tracejit.tracing.core.state import current_trace
from tracejit.transforms.storage import VIEWS

CHEAP_SIZE = 64  # elements

# The derivative of each of these keeps a zero cotangent zero, whatever the untaken arm computed.
_CHEAP = (Check, Concatenate, Convert, Gather, Map, Reduce, Scatter, Update)


def select(
    test: Value,
    builders: Sequence[Builder],
    outputs: Sequence[Sequence[Value]],
    bases: Sequence[Value | None],
) -> list[Value]:
    """`outputs` has a list for each arm. For a written array, `bases` has its earlier value."""
    made, inner = [set(builder.nodes) for builder in builders], current_trace().out_of_scope
    # Numbers that exist already, as most tags do, need not pass through the arms.
    ready = {
        k: ops.apply("where", test, *pair)
        for k, pair in enumerate(zip(*outputs, strict=True))
        if bases[k] is None and not pair[0].shape and pair[0].dtype.kind == "i"
        if not any(x in inner or x.node in nodes for x, nodes in zip(pair, made, strict=True))
    }
    rest = [[x for k, x in enumerate(values) if k not in ready] for values in (*outputs, bases)]
    take = iter(_select(test, builders, made, rest[:2], rest[2])).__next__  # type: ignore[arg-type]
    return [ready.get(k) or take() for k in range(len(bases))]


def _select(
    test: Value,
    builders: Sequence[Builder],
    made: Sequence[set[Node]],
    outputs: Sequence[Sequence[Value]],
    bases: Sequence[Value | None],
) -> list[Value]:
    chains = [
        [_writes_since(base, values[k], nodes) for values, nodes in zip(outputs, made, strict=True)]
        for k, base in enumerate(bases)
    ]
    counts = Counter(bases)
    in_place = [
        None not in pair and counts[base] == 1 for pair, base in zip(chains, bases, strict=True)
    ]
    writes = {
        node
        for pair, ok in zip(chains, in_place, strict=True)
        if ok
        for chain in pair
        for node in chain or ()
    }
    picked = [value for value, ok in zip(outputs[0], in_place, strict=True) if not ok]
    if any(x.size > CHEAP_SIZE for x in picked) or not all(
        _is_cheap(n, n in writes) for nodes in made for n in nodes
    ):
        closed = [close(builder, values) for builder, values in zip(builders, outputs, strict=True)]
        return cond(test, lambda: inline(*closed[0]), lambda: inline(*closed[1]))
    first = _replay(builders[0], test, {}, writes)
    taken = [first.get(value, value) for value in outputs[0]]
    # Where the second arm is taken, the first one's conditional writes have changed nothing.
    start = {base: x for base, x, ok in zip(bases, taken, in_place, strict=True) if ok and base}
    second = _replay(builders[1], ops.apply("invert", test), start, writes)
    others = [second.get(value, value) for value in outputs[1]]
    return [
        y if ok else ops.apply("where", test, x, y)
        for x, y, ok in zip(taken, others, in_place, strict=True)
    ]


def _writes_since(base: Value | None, value: Value, made: set[Node]) -> list[Node] | None:
    """The indexed writes that lead from `base` to `value`, if nothing else does."""
    chain = []
    while value is not base:
        node = value.node
        if node is None or node not in made or not isinstance(node.operation, Update | Scatter):
            return None
        chain.append(node)
        value = node.inputs[0]
    return chain


def _is_cheap(node: Node, is_write: bool) -> bool:
    operation = node.operation
    if isinstance(operation, VIEWS):
        return True
    if isinstance(operation, Reduce):
        return (
            operation.combine in ("add", "bitwise_and", "bitwise_or")
            and node.inputs[0].size <= CHEAP_SIZE
        )
    touched = node.inputs[1:2] if is_write else node.outputs
    return isinstance(operation, _CHEAP) and all(value.size <= CHEAP_SIZE for value in touched)


def _replay(
    builder: Builder, taken: Value, values: dict[Value, Value], writes: set[Node]
) -> dict[Value, Value]:
    for node in builder.nodes:
        operation, inputs = node.operation, [values.get(value, value) for value in node.inputs]
        with current_builder().on_behalf_of(node):
            if isinstance(operation, Check):
                inputs[0] = ops.apply("bitwise_or", inputs[0], ops.apply("invert", taken))
            elif node in writes:
                inputs[1] = ops.apply("where", taken, inputs[1], _without_effect(operation, inputs))
        values.update(zip(node.outputs, replay(node, inputs), strict=True))
    return values


def _without_effect(write: object, inputs: Sequence[Value]) -> Value:
    """What this write could be given, and leave its base as it is."""
    assert isinstance(write, Update | Scatter)
    base, new, *indices = inputs
    if write.combine:
        return ops.constant(-0.0, new.dtype)
    return (
        write.region(new.shape)(base)
        if isinstance(write, Update)
        else Gather(write.axes)(base, *indices)
    )
