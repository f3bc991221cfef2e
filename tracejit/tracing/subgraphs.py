"""Traces a Python callable into a closed graph of its own, inside the trace in progress.

A value made in a subgraph may outlive it, by a store to an attribute or a write to an outer array.
Where the subgraph's inputs stand for outer values, `close` computes such a value again outside.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import is_
from typing import Any

import numpy as np

from tracejit.ir import Builder, Graph, Value, replay
from tracejit.tracing import trees
from tracejit.tracing.array import ArrayTracer, Flavour, Tracer, recorded_writes, to_value, wrap
from tracejit.tracing.limits import nested
from tracejit.tracing.refusal import refuse
from tracejit.tracing.snapshot import Snapshot
from tracejit.tracing.state import PathBuilder, current_trace
from tracejit.tracing.trees import Abstract, Structure

__all__ = ["Abstract", "Subgraph", "close", "flavour_of", "open_subgraph", "trace_subgraph"]


@dataclass(frozen=True)
class Subgraph:
    """`graph` takes the leaves of the arguments, then `captured`, and gives those of the result.

    `results` are the leaves as the callable returned them. If it was bound, `arguments` are the
    values of the arguments before any write to them.
    """

    graph: Graph
    captured: list[Value]
    structure: Structure
    results: list[Any]
    arguments: list[Value]


def flavour_of(leaf: Any) -> Flavour:
    if isinstance(leaf, Tracer):
        return leaf.flavour
    if isinstance(leaf, np.ndarray):
        return Flavour.ARRAY
    return Flavour.SCALAR if isinstance(leaf, np.generic) else Flavour.PYTHON


def trace_subgraph(
    function: Callable[..., Any], args: Sequence[Any], bound: bool = False
) -> Subgraph:
    """The graph of `function(*args)`, where `args` are trees.

    If `bound`, the graph will run once, on these very arguments, so the function may branch on
    them and have effects. Otherwise they give only types, and it must be pure.
    """
    leaves, structure = trees.flatten(tuple(args))
    outer = [to_value(leaf) for leaf in leaves] if bound else []
    types = [x.type if isinstance(x, Abstract) else to_value(x).type for x in leaves]
    snapshot = None if bound else Snapshot([function])
    with nested(), open_subgraph(bound) as builder, recorded_writes() as written:
        inputs = [builder.add_input(type) for type in types]
        if bound:
            current_trace().contents.aliases.update(zip(inputs, outer, strict=True))
            current_trace().differentiated.update(inputs)
        inner = structure.build(map(_stand_in, inputs, leaves))
        pairs = list(zip(trees.walk(tuple(args)), trees.walk(inner), strict=True))
        contents = [(trees.items(original), trees.items(copy)) for original, copy in pairs]
        results, result_structure = trees.flatten(function(*inner))
        outputs = [to_value(leaf) for leaf in results]
    if snapshot and (written or snapshot.has_changed()):
        refuse(
            "changes something outside a function that may run any number of times",
            "Return the new value from that function, as part of its carry or its result.",
            builder.source,
        )
    graph, captured = close(builder, outputs)
    if bound:
        _copy_back(pairs, contents, set(inputs), set(written))
    return Subgraph(graph, captured, result_structure, results, outer)


@contextmanager
def open_subgraph(bound: bool) -> Iterator[Builder]:
    trace = current_trace()
    builder = PathBuilder(trace) if bound and not trace.speculative else Builder()
    trace.speculative += not bound
    try:
        with builder:
            yield builder
    finally:
        trace.speculative -= not bound
        trace.sealed.update(_values(builder))


def close(builder: Builder, outputs: Sequence[Value]) -> tuple[Graph, list[Value]]:
    """`builder.finish`, after bringing in what it reads of subgraphs that have ended."""
    trace = current_trace()
    escaped = trace.sealed.intersection([*(x for n in builder.nodes for x in n.inputs), *outputs])
    if not escaped.difference(_values(builder)):
        return builder.finish(outputs)
    moved: dict[Value, Value] = {value: value for value in builder.inputs}

    def bring(value: Value) -> Value:
        pending = [value]
        while pending:
            top = pending[-1]
            if top in moved or top not in trace.sealed:
                pending.pop()
                continue
            operands = top.node.inputs if top.node else (_alias(top, rebuilt),)
            if missing := [x for x in operands if x in trace.sealed and x not in moved]:
                pending += missing
            elif top.node:
                results = replay(top.node, [moved.get(x, x) for x in operands])
                moved.update(zip(top.node.outputs, results, strict=True))
            else:
                moved[top] = moved.get(operands[0], operands[0])
        return moved.get(value, value)

    with Builder() as rebuilt:
        rebuilt.inputs = builder.inputs
        for node in builder.nodes:
            with rebuilt.on_behalf_of(node):
                results = replay(node, [bring(value) for value in node.inputs])
            moved.update(zip(node.outputs, results, strict=True))
        outputs = [bring(value) for value in outputs]
    return rebuilt.finish(outputs)


def _alias(value: Value, builder: Builder) -> Value:
    aliases = current_trace().contents.aliases
    if value not in aliases:
        refuse(
            "uses a value that was made inside a loop body or under vmap, after that has ended",
            "Return the value from the inner function.",
            builder.source,
        )
    return aliases[value]


def _values(builder: Builder) -> list[Value]:
    return [*builder.inputs, *(value for node in builder.nodes for value in node.outputs)]


def _stand_in(value: Value, leaf: Any) -> Any:
    if type(leaf) is ArrayTracer:
        return ArrayTracer(value, leaf.layout, leaf.writable)
    return wrap(value, leaf.flavour if isinstance(leaf, Abstract) else flavour_of(leaf))


def _copy_back(
    pairs: Sequence[tuple[Any, Any]], contents: Sequence[Any], inputs: set[Value], written: set[Any]
) -> None:
    """Do to each argument what the function did to its stand-in."""
    originals = {id(copy): original for original, copy in pairs}
    arrays = [pair for pair in pairs if isinstance(pair[0], ArrayTracer)]
    cells = [original.cell for original, _ in arrays]
    for original, copy in arrays:
        changed = copy.value not in inputs
        if original.cell in written or (changed and cells.count(original.cell) > 1):
            refuse(
                "writes into an array that is differentiated and is also reached by another name",
                "Pass a copy of it.",
                copy.value.node.source if copy.value.node else None,
            )
        if changed:
            original.write(copy.value)
    names = Counter(id(original) for original, _ in pairs)
    for (original, copy), (given, copied) in zip(pairs, contents, strict=True):
        after = _changed_items(copy, copied)
        if _changed_items(original, given) or (after and names[id(original)] > 1):
            refuse(
                "changes a container that is differentiated and is also reached by another name",
                "Pass a copy of it.",
            )
        if after:
            trees.refill(original, after[0], [originals.get(id(x), x) for x in after[1]])


def _changed_items(node: Any, before: Any) -> Any:
    """The keys and children of a container, if they are not those of `before`."""
    now = before and trees.items(node)
    is_same = not now or (now[0] == before[0] and all(map(is_, now[1], before[1])))
    return None if is_same else now
