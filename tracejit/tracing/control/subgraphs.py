"""Traces a Python callable into a closed graph of its own, inside the trace in progress."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import is_
from typing import Any

from tracejit import ops
from tracejit.ir import Graph, Value
from tracejit.tracing import trees
from tracejit.tracing.array import (
    ArrayTracer,
    Cell,
    flavour_of,
    recorded_writes,
    to_value,
    wrap,
)
from tracejit.tracing.array.unions import UnionTracer, resolved, widened
from tracejit.tracing.capture.stand_ins import same_view
from tracejit.tracing.control.snapshot import Snapshot
from tracejit.tracing.core.limits import nested
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.scopes import close, open_subgraph
from tracejit.tracing.core.state import current_trace
from tracejit.tracing.trees import Abstract, Structure
from tracejit.transforms.autodiff.control import long_logs

_SECOND_NAME = "writes into an array that is differentiated and is also reached by another name"


@dataclass(frozen=True)
class Subgraph:
    """`graph` takes the leaves of the arguments, then `captured`, and gives those of the result.

    `results` are the leaves as the callable returned them. If it was bound, `arguments` are the
    values of the arguments before any write to them, and `originals` has the array that each
    stand-in stands for, by the stand-in's cell.
    """

    graph: Graph
    captured: list[Value]
    structure: Structure
    results: list[Any]
    arguments: list[Value]
    originals: dict[Cell, ArrayTracer]

    def arrays(self, outputs: Sequence[Value]) -> dict[int, ArrayTracer]:
        """By position, the arrays among the results of a bound graph that has given `outputs`.

        They keep their layout, and share memory with what they shared it with inside.
        """
        inner, found = current_trace().out_of_scope, {}
        leaves = {k: x for k, x in enumerate(self.results) if type(x) is ArrayTracer}
        cells = Counter(leaf.cell for leaf in leaves.values())
        for k, leaf in leaves.items():
            if leaf.cell in self.originals:
                found[k] = same_view(leaf, self.originals[leaf.cell])
                continue
            if leaf.cell.value in inner and leaf.parent is None:
                leaf.cell.store(outputs[k])
            is_alone = leaf.cell.value in inner and cells[leaf.cell] == 1
            found[k] = ArrayTracer(outputs[k], leaf.layout, leaf.writable) if is_alone else leaf
        return found


def trace_subgraph(
    function: Callable[..., Any],
    args: Sequence[Any],
    bound: bool = False,
    workspace: dict[Cell, Value] | None = None,
) -> Subgraph:
    """The graph of `function(*args)`, where `args` are trees.

    If `bound`, the graph will run once, on these very arguments, so the function may branch on
    them and have effects. Otherwise they give only types, and it must be pure. Given an empty
    `workspace`, it may also write to outer arrays. That is undone, the dict gets what each held,
    and the graph gives what each would hold after its other results.
    """
    leaves, structure = trees.flatten(tuple(args))
    outer = [to_value(leaf) for leaf in leaves] if bound else []
    types = [x.type if isinstance(x, Abstract) else to_value(x).type for x in leaves]
    snapshot = None if bound else Snapshot([function])
    with nested(), open_subgraph(bound) as builder, recorded_writes() as written:
        inputs = [builder.add_input(type) for type in types]
        if bound:
            current_trace().contents.aliases.update(zip(inputs, outer, strict=True))
        inner = structure.build(map(_stand_in, inputs, leaves))
        pairs = list(zip(trees.walk(tuple(args)), trees.walk(inner), strict=True))
        contents = [(trees.items(original), trees.items(copy)) for original, copy in pairs]
        outdated = _outdate_on_write(pairs) if bound else {}
        with long_logs(False):  # the graph may yet be batched or differentiated
            results, result_structure = trees.flatten(function(*inner))
        results = [_without_union(leaf, bound) for leaf in results]
        outputs = [to_value(leaf) for leaf in results]
    if workspace is not None:
        workspace.update(written)
        for cell in workspace:
            outputs.append(cell.value)
            cell.value = written.pop(cell)
    if snapshot and (written or snapshot.has_changed()):
        refuse(
            "changes something outside a function that may run any number of times",
            "Return the new value from that function, as part of its carry or its result.",
            builder.source,
        )
    graph, captured = close(builder, outputs)
    if bound:
        read = {*outputs, *(x for node in builder.nodes for x in node.inputs)} if outdated else ()
        for cell, (value, mark) in outdated.items():
            if mark in read:
                refuse(_SECOND_NAME, "Pass a copy of it.", mark.node.source if mark.node else None)
            cell.value = value
        _copy_back(pairs, contents, set(inputs), set(written))
    originals = {copy.cell: original for original, copy in pairs if type(original) is ArrayTracer}
    return Subgraph(graph, captured, result_structure, results, outer, originals)


def _without_union(leaf: Any, bound: bool) -> Any:
    """A graph's result has one type. A bound one's is this call's, if the dtype depends on it."""
    is_mixed = type(leaf) is UnionTracer and not leaf.has_one_dtype
    return resolved(leaf) if bound and is_mixed else widened(leaf)


def _stand_in(value: Value, leaf: Any) -> Any:
    if type(leaf) is ArrayTracer:
        return ArrayTracer(value, leaf.layout, leaf.writable)
    return wrap(value, leaf.flavour if isinstance(leaf, Abstract) else flavour_of(leaf))


def _outdate_on_write(pairs: Sequence[tuple[Any, Any]]) -> dict[Cell, tuple[Value, Value]]:
    """Once a stand-in is written to, its original's cell holds a mark, which nothing may read.

    Gives, for each such cell, its value and its mark.
    """
    outdated: dict[Cell, tuple[Value, Value]] = {}

    def outdate(cell: Cell, _: Cell) -> None:
        if cell not in outdated:
            outdated[cell] = cell.value, ops.apply("stop_gradient", cell.value)
            cell.value = outdated[cell][1]

    for original, copy in pairs:
        if type(original) is ArrayTracer:
            copy.cell.on_write = functools.partial(outdate, original.cell)
    return outdated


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
                _SECOND_NAME,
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
