"""What the path of one trace does with stored floats, and what a comparison of such paths shows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tracejit.ir import Builder, Graph, Node, Value, inline, replay
from tracejit.ops.calls import Checkpoint, Custom
from tracejit.ops.control import Cond, While
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Slice
from tracejit.ops.interpreter import interpret
from tracejit.ops.primitive import Array, Primitive, is_differentiable
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.control.memos import stored
from tracejit.tracing.control.memos.trials import NEAR, for_trial, nudge
from tracejit.tracing.control.subgraphs import Subgraph
from tracejit.transforms.subgraphs import dependents

Origins = dict[Value, frozenset[tuple[str, Value]]]

_FLAT = ("stop_gradient", "floor", "ceil", "rint", "trunc", "sign", "floor_divide")
_ARGUMENT = ""  # in place of a label, for what is differentiated
_NEGLIGIBLE = 1e-6  # a stored float this small is taken for a floor, as in `max(norm, tiny)`


@dataclass(frozen=True)
class Finding:
    """
    used       The stored floats that the result depends on, each with its largest magnitude.
    integers   The stored ints that were read. A result for an int argument may be one.
    replaced   The places that were given something with a derivative.
    grown      The containers that were.
    constants  The places that were given floats with none, such as a mask.
    value      The result of this path at the point of the call.
    slope      How that changes between two nudges.
    ahead      What it is at one of them.
    closer     What it is at a hundredth of that nudge.
    shifted    What it is when each array that equals an argument is nudged alike.
    mirrored   What it is when each such array is negated, which turns most one-sided terms on.
    """

    used: dict[str, float]
    integers: frozenset[str]
    replaced: frozenset[str]
    grown: frozenset[str]
    constants: frozenset[str]
    value: Array
    slope: Array
    ahead: Array
    closer: Array
    shifted: Array
    mirrored: Array


def examine(
    capture: Capture, subgraph: Subgraph, stores: Sequence[stored.Store], point: Sequence[Array]
) -> Finding:
    """The outputs of `subgraph` are the result's, then the values of `stores`."""
    graph, contents, origins = _follow(capture, subgraph)
    count, given = len(point), [contents[x] for x in graph.inputs]
    results = len(subgraph.structure.children[0].names())
    used: dict[str, float] = {}
    for label, source in {pair for x in graph.outputs[:results] for pair in origins.get(x, ())}:
        if label != _ARGUMENT:
            used[label] = max(used.get(label, 0), float(np.abs(contents[source]).max(initial=0)))
    outputs, fresh, constants = iter(graph.outputs[results:]), [], set()
    for store in stores:
        sources = {label for _ in store.values for label, _ in origins.get(next(outputs), ())}
        if _ARGUMENT in sources:
            fresh.append(store)
        elif store.values and not sources:
            constants.add(store.label)
    graph = Graph(graph.inputs, graph.nodes, graph.outputs[:results]).pruned()

    def result(step: float) -> Array:
        return _flat(interpret(graph, [*(x + nudge(x, step) for x in point), *given[count:]]))

    def alike(move: Callable[[Array], Array]) -> Array:
        moved = [
            move(x) if any(x.dtype == y.dtype and np.array_equal(x, y) for y in point) else x
            for x in given
        ]
        return _flat(interpret(graph, moved))

    with np.errstate(all="ignore"):
        ahead = result(NEAR)
        return Finding(
            used,
            frozenset(label for label, item in capture.pinned.items() if type(item) is int),
            frozenset(store.label for store in fresh if not store.is_container),
            frozenset(store.label for store in fresh if store.is_container),
            frozenset(constants),
            result(0),
            ahead - result(-NEAR),
            ahead,
            result(NEAR / 100),
            alike(lambda x: x + nudge(x, NEAR)),
            np.nan_to_num(alike(np.negative), posinf=0, neginf=0),
        )


def remembered(here: Finding, sides: Sequence[Finding], scale: float) -> str | None:
    """The label of a stored float that takes the place of what the paths on both sides compute."""

    def is_renewed(label: str, kind: str) -> bool:
        found = [stored.is_within(label, getattr(x, kind)) for x in (here, *sides)]
        return all(found[1:]) and not found[0]

    # The slope may be right all the same: that of a linear model, or of a minimum that was kept.
    is_right = here.slope.any() and all(agree(here.slope, side.slope, 1e-4) for side in sides)
    is_same = all(agree(here.ahead, x.ahead, 0) for x in sides)
    if not sides or (is_right and (scale > NEAR or is_same)):
        return None
    integers = here.integers.difference(*(side.integers for side in sides))
    for label, size in sorted((dict.fromkeys(integers, 0.0) | here.used).items()):
        if any(label in side.used for side in sides):  # as by a warm start that needs no step
            if is_renewed(label, "replaced") and not is_right:
                return label
        elif is_renewed(label, "replaced") or is_renewed(label, "grown"):
            return label
        elif is_renewed(label, "constants") or (len(sides) == 1 and not sides[0].slope.any()):
            continue
        elif size > _NEGLIGIBLE and all(agree(here.value, side.value, 1e-6) for side in sides):
            return label  # other code has filled it
    return None


def loses_slope(here: Finding, ahead: Finding | None, behind: Finding | None) -> bool:
    """Whether the two sides have one slope, meet this path at the point, and it has another."""
    if not (ahead and behind):
        return False
    if any(x.replaced or x.grown for x in (ahead, behind)) and here.used.keys() - ahead.used.keys():
        return False  # a stored result, which is for `remembered` to judge
    if not agree(ahead.slope, behind.slope, 0):
        return _sides_join(here, ahead, behind)
    is_quotient = has_limit(ahead, here)
    meets = is_quotient or agree(here.value, ahead.value, 1e-9)
    if not meets or agree(ahead.slope, here.slope, 1e-5):
        return False
    return not agree(here.value + ahead.slope, here.value + here.slope, 1e-8 * is_quotient)


def _sides_join(here: Finding, ahead: Finding, behind: Finding) -> bool:
    """For a path on each side that holds only there, as one that takes a floor does."""
    if not all(agree(here.value, x.value, 1e-9) for x in (ahead, behind)):
        return False
    right, left = ahead.ahead - here.value, here.value - (behind.ahead - behind.slope)
    is_noise = agree(here.value + right + left, here.value + here.slope, 1e-8)
    return agree(right, left, 0.02) and not agree(right + left, here.slope, 0.1) and not is_noise


def has_limit(side: Finding | None, here: Finding) -> bool:
    """Whether the path of a nudge comes close to this one's value, but lacks it at the point.

    What it has there may be finite, as `1 ** inf` is.
    """
    if not side or side.ahead.shape != here.value.shape:
        return False
    if np.isfinite(side.value).all() and agree(here.value, side.value, 20 * NEAR):
        return False
    far, near = (np.abs(x - here.value).max() for x in (side.ahead, side.closer))
    return agree(here.value, side.ahead, 20 * NEAR) or bool(near < far / 10 < np.inf)


def is_outside(side: Finding | None, here: Finding) -> bool:
    """Whether a nudge left the function's domain, so that it raised or gave a penalty."""
    return not side or not (side.replaced or side.grown or agree(here.value, side.value, 1e-6))


def stands_in(capture: Capture, subgraph: Subgraph, label: str) -> bool:
    """Whether the result changes with this stored float, which the path does not compute itself."""
    graph, contents, origins = _follow(capture, subgraph)
    results = graph.outputs[: len(subgraph.structure.children[0].names())]
    held = {source for x in results for name, source in origins.get(x, ()) if name == label}
    varying = dependents(graph.inputs[: len(subgraph.arguments)], graph.nodes)
    computed = varying - dependents(held, graph.nodes)
    if all(any(np.array_equal(contents[x], contents[y]) for y in computed) for x in held):
        return False
    graph = Graph(graph.inputs, graph.nodes, results).pruned()
    moved = {x.node.inputs[0] if x.node else x for x in held}  # a row moves with its pack

    def result(step: float) -> Array:
        given = [
            contents[x] + nudge(contents[x], step) if x in moved else contents[x]
            for x in graph.inputs
        ]
        return _flat(interpret(graph, given))

    with np.errstate(all="ignore"):
        return not agree(result(NEAR), result(-NEAR), 0)


def differentiated_inputs(node: Node) -> Sequence[Value]:
    operation = node.operation
    if isinstance(operation, Map) and operation.name in _FLAT:
        return ()
    if isinstance(operation, Custom):  # its rule answers for what else it reads
        return node.inputs[: operation.arguments]
    return node.inputs


def is_short_cut(here: Finding, apart: Finding) -> bool:
    """Whether what the code does on finding that two arrays are one only saves it work."""
    uses_stored = bool(here.used.keys() - apart.used.keys())
    pairs = (here.shifted, apart.shifted), (here.mirrored, apart.mirrored)
    is_same = uses_stored or all(agree(a, b, 0) for a, b in pairs)
    return is_same and agree(here.value, apart.value, 0)


def agree(a: Array, b: Array, tolerance: float) -> bool:
    """To within rounding, where `tolerance` is zero."""
    if a.shape != b.shape:
        return False
    is_single = np.array_equal(a, a.astype(np.complex64)) and np.array_equal(b, b.astype("F"))
    tolerance = max(tolerance, 1e-6 if is_single else 1e-13)
    with np.errstate(all="ignore"):
        return bool(np.abs(a - b).max(initial=0) <= tolerance * np.abs(a).max(initial=0))


def _flat(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.zeros(0), *map(np.ravel, arrays)])


def _follow(capture: Capture, subgraph: Subgraph) -> tuple[Graph, dict[Value, Array], Origins]:
    """The path that this call takes, with the contents and the origins of its values."""
    trace, count = capture.trace, len(subgraph.arguments)
    given = [trace.peek(x) for x in (*subgraph.arguments, *subgraph.captured)]
    graph, contents = _path_taken(subgraph.graph, given)
    labels = [*[_ARGUMENT] * count, *stored.labels(capture, subgraph.captured)]
    known = Inputs.of(trace).row_labels
    rows = {x: known.get(y) for x, y in zip(graph.inputs[count:], subgraph.captured, strict=True)}
    return graph, contents, _origins(graph, labels, rows)


def _path_taken(graph: Graph, inputs: Sequence[Array]) -> tuple[Graph, dict[Value, Array]]:
    """The graph with only the arms that these inputs take, and the contents of its values."""

    def emit(node: Node, operands: list[Value]) -> Sequence[Value]:
        operation = node.operation
        assert isinstance(operation, Primitive)
        if isinstance(operation, Checkpoint):
            return inline(operation.body, operands, emit)
        if isinstance(operation, Cond):
            arm = operation.if_true if contents[operands[0]] else operation.if_false
            return inline(arm, operands[1:], emit)
        if isinstance(operation, While) and not contents[operands[0]]:
            return operands[1 : 1 + len(node.outputs)]
        if operation == Map("where") and not operands[0].shape:
            chosen = operands[1 if contents[operands[0]] else 2]
            if chosen.type == node.outputs[0].type:
                return [chosen]
        outputs = replay(node, operands)
        results = operation.evaluate(*map(contents.__getitem__, operands))
        contents.update(zip(outputs, results, strict=True))
        return outputs

    with Builder() as builder, np.errstate(all="ignore"):
        values = [builder.add_input(x.type) for x in graph.inputs]
        contents = dict(zip(values, inputs, strict=True))
        outputs = inline(for_trial(graph), values, emit)
    return builder.finish(outputs)[0], contents


def _origins(
    graph: Graph, labels: Sequence[str | None], rows: dict[Value, list[str] | None]
) -> Origins:
    """For each float, the labelled ones that a derivative would flow back to."""
    pairs = zip(graph.inputs, labels, strict=True)
    found = {x: frozenset({(label, x)}) for x, label in pairs if label is not None}
    for node in graph.nodes:
        operation, inputs = node.operation, differentiated_inputs(node)
        origins = frozenset().union(*(found.get(x, ()) for x in inputs))
        if isinstance(operation, Slice) and (packed := rows.get(inputs[0])):
            origins = frozenset({(packed[operation.starts[0]], node.outputs[0])})
        found.update((x, origins) for x in node.outputs if is_differentiable(x))
    return found
