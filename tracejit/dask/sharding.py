"""How each operation splits over chunks of rows, given how its operands are split.

A value is *replicated* (None), *sharded* along an axis (that axis), or `Partial`: the combination
of one term from each chunk. A sharded axis has k elements for each row, in the order of the rows.

    z = x @ w       x sharded on 0, w replicated    z sharded on 0
    s = z.sum()     z sharded on 0                  s is Partial("add")

Most operations label their axes as `einsum` does. An operation with no rule here does not split.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tracejit.dask.tables import DaskArray
from tracejit.ir import Graph, Node, Shape, Value
from tracejit.ops.calls import Callback
from tracejit.ops.checks import Check
from tracejit.ops.contraction import Contract
from tracejit.ops.control import Cond, Scan, While
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.fourier import Fourier
from tracejit.ops.indexing import Concatenate, Gather, Scatter, Slice, Update
from tracejit.ops.library import Library
from tracejit.ops.linalg.triangular import TriangularSolve
from tracejit.ops.primitive import operands, producer
from tracejit.ops.reductions import Cumulative, Reduce
from tracejit.ops.shapes import Broadcast, Constant, Iota, Reshape, Transpose
from tracejit.ops.sorting import Argsort
from tracejit.ops.ufuncs import SciPyUfunc
from tracejit.transforms.dependence import carry_count, carry_offsets


class Partial(NamedTuple):
    combine: str


SUM, ALL = Partial("add"), Partial("bitwise_and")
LOCAL = Partial("")  # says something of one chunk, which only the message of a check can use

Sharding = int | Partial | None
Shardings = Sequence[Sharding]


class Plan(NamedTuple):
    """How a node takes its operands and gives its results.

    shifted  An operand that holds positions among all rows, and how many there are for each row.
    bodies   The plans of its subgraphs. A loop over the rows has none, and keeps its body.
    """

    inputs: Shardings
    outputs: Shardings
    shifted: tuple[int, int] | None = None
    bodies: Sequence[GraphPlan] = ()


class GraphPlan(NamedTuple):
    graph: Graph
    inputs: Shardings
    outputs: Shardings
    plans: dict[Node, Plan]


Axes = Sequence[Hashable]  # a label for each axis, or None for one that cannot be split


class _Labels(NamedTuple):
    """`combine` joins the chunks' results if the label is not among theirs.

    `row_index` is an operand that holds the positions along an axis, with the label of that axis.
    """

    inputs: Sequence[Axes]
    outputs: Sequence[Axes]
    combine: str | None = None
    row_index: tuple[int, Hashable] | None = None


# What a worker computes from replicated operands, since that is cheaper than sending its share.
_CHEAP = (Broadcast, Concatenate, Convert, Iota, Map, Reshape, Slice, Transpose, Update)
_PRODUCTS = ("multiply", "scale_both")
_SUMS = ("add", "subtract", "negative", "conjugate", "real", "imag", "complex")


def plan_node(node: Node, given: Shardings, rows: int) -> Plan | None:
    """None if the node needs all the rows of an operand at once."""
    operation = node.operation
    if isinstance(operation, Callback | DaskArray):
        return None
    if isinstance(operation, Scan | While | Cond):
        return _plan_control(node, given, rows)
    if all(sharding is None for sharding in given):
        return Plan(given, [None] * len(node.outputs))
    if not any(isinstance(sharding, int) for sharding in given):
        return _plan_partial(node, given)
    if isinstance(operation, Scatter) and given[0] == SUM:  # a running total, in a loop
        plan = plan_node(node, [None, *given[1:]], rows)
        return plan if plan and plan.inputs[0] == SUM else None
    if any(isinstance(sharding, Partial) for sharding in given):
        return None
    if (labels := _label(node, rows)) is None:
        return None
    found = {axes[x] for axes, x in zip(labels.inputs, given, strict=True) if isinstance(x, int)}
    if found == {None}:
        return _plan_picking(node, given, rows)
    return _plan_label(node, labels, *found) if len(found) == 1 else None


def plan_share(node: Node, axis: int, rows: int) -> Plan | None:
    """How a chunk computes just its share of a replicated value, if that is cheap."""
    labels = _label(node, rows) if isinstance(node.operation, _CHEAP) else None
    label = labels and labels.outputs[0][axis]
    return None if labels is None or label is None else _plan_label(node, labels, label)


def _plan_label(node: Node, labels: _Labels, label: Hashable) -> Plan | None:
    def find(axes: Axes) -> Sharding:
        return axes.index(label) if label in axes else None

    inputs, outputs = list(map(find, labels.inputs)), list(map(find, labels.outputs))
    if None in outputs:
        if labels.combine is None:
            return None
        outputs = [Partial(labels.combine)]
        if isinstance(node.operation, Scatter):
            inputs[0] = SUM  # or each chunk would add the base
    index, counted = labels.row_index or (0, None)
    return Plan(inputs, outputs, (index, 1) if counted == label else None)


def _plan_picking(node: Node, given: Shardings, rows: int) -> Plan | None:
    """Reading or writing some rows by their numbers. A chunk ignores those of the others."""
    operation, x, axis = node.operation, node.inputs[0], given[0]
    if not isinstance(operation, Gather | Scatter) or any(s is not None for s in given[1:]):
        return None
    assert isinstance(axis, int)
    first = len(node.inputs) - len(operation.axes)
    shifted = first + operation.axes.index(axis), x.shape[axis] // rows
    if isinstance(operation, Scatter):
        return Plan(given, [axis], shifted)
    combined = Partial("bitwise_or") if x.dtype.kind == "b" else SUM
    return Plan(given, [combined], shifted) if node.outputs[0].size < x.size else None


def _label(node: Node, rows: int) -> _Labels | None:
    shapes = [x.shape for x in node.inputs]
    result = node.outputs[0].shape if node.outputs else ()
    same = range(len(result))

    def all_but(*axes: int) -> _Labels:
        kept = [None if k in axes else k for k in same]
        return _Labels([kept] * len(shapes), [kept])

    def cut(part: Shape, starts: Shape, steps: Shape) -> _Labels:
        return all_but(*[k for k in same if (starts[k], steps[k], part[k]) != (0, 1, shapes[0][k])])

    match node.operation:
        case Map() | Convert() | Broadcast() | Iota():
            return _Labels([_aligned(shape, result) for shape in shapes], [same])
        case SciPyUfunc():
            return _Labels([same] * len(shapes), [same] * len(node.outputs))
        case Transpose(axes):
            return _Labels([same], [axes])
        case Reshape() if math.prod(result):
            old, new = _row_major(shapes[0], rows), _row_major(result, rows)
            return _Labels([old], [[label if label in old else None for label in new]])
        case Reduce(combine, axes):
            every = range(len(shapes[0]))
            return _Labels([every], [[k for k in every if k not in axes]], combine)
        case Contract(left, right, kept):
            return _Labels([left, right], [kept], "add")
        case Concatenate(axis=axis) | Cumulative(axis=axis) | Fourier(axis=axis):
            return all_but(axis)
        case Argsort():
            return all_but(len(result) - 1)
        case Slice(starts, steps, part):
            return cut(part, starts, steps)
        case Update(starts, steps):
            return cut(shapes[1], starts, steps)
        case Gather() | Scatter():
            return _label_indexing(node, rows)
        case TriangularSolve():
            sides = [*same[:-2], None, same[-1]]
            return _Labels([[*same[:-2], None, None], sides], [sides])
        case Library() if type(node.operation).__module__.startswith("tracejit.ops.linalg."):
            stack = shapes[0][:-2]
            arrays = [*shapes, *[x.shape for x in node.outputs]]
            if all(shape[: len(stack)] == stack for shape in arrays):
                each = [[k if k < len(stack) else None for k in range(len(x))] for x in arrays]
                return _Labels(each[: len(shapes)], each[len(shapes) :])
    return None


def _aligned(shape: Shape, result: Shape) -> Axes:
    """The axes of `result` that those of a broadcast operand are."""
    return [k if n == result[k] else None for k, n in enumerate(shape, len(result) - len(shape))]


def _row_major(shape: Shape, rows: int) -> Axes:
    """A reshape keeps an axis of rows if as many elements come before it."""
    return [None if n % rows else math.prod(shape[:k]) for k, n in enumerate(shape)]


def _label_indexing(node: Node, rows: int) -> _Labels:
    operation, x = node.operation, node.inputs[0]
    assert isinstance(operation, Gather | Scatter)
    first = len(node.inputs) - len(operation.axes)
    indices = node.inputs[first:]
    shape = np.broadcast_shapes(*[index.shape for index in indices])
    whole: list[Hashable] = [None if k in operation.axes else ~k for k in range(x.ndim)]
    picked = [*range(len(shape)), *[label for label in whole if label is not None]]
    row_index = None
    for k, (axis, index) in enumerate(zip(operation.axes, indices, strict=True), first):
        if row_index is None and x.shape[axis] == rows and _counts_rows(index, rows):
            whole[axis] = len(shape) - index.ndim + index.shape.index(rows)
            row_index = k, whole[axis]  # as in x[np.arange(len(x)), labels]
    each = [_aligned(index.shape, shape) for index in indices]
    if isinstance(operation, Gather):
        return _Labels([whole, *each], [picked], None, row_index)
    return _Labels([whole, picked, *each], [whole], operation.combine, row_index)


def _counts_rows(index: Value, rows: int) -> bool:
    """Whether it is 0, 1, ... for all the rows, with any other axes of length one."""
    if index.size != rows or rows not in index.shape:
        return False
    while producer(index, Reshape):
        (index,) = operands(index)
    if constant := producer(index, Constant):
        return np.array_equal(constant.array.ravel(), np.arange(rows))
    return producer(index, Iota) is not None


def _plan_partial(node: Node, given: Shardings) -> Plan | None:
    """Inside a loop or a branch the chunks cannot combine their terms, so the work must commute."""
    operation = node.operation
    if isinstance(operation, Check):
        return Plan(given, []) if given[0] == ALL else None
    linear = _linear_operands(node, given)
    if linear and all(x is None or (x == SUM and k in linear) for k, x in enumerate(given)):
        return Plan([SUM if k in linear else None for k in range(len(given))], [SUM])
    if isinstance(operation, Map) and _holds_for_all(operation.name, given):
        return Plan(given, [ALL])
    return Plan(given, [LOCAL] * len(node.outputs))


def _linear_operands(node: Node, given: Shardings) -> Sequence[int]:
    """Some operands in which the operation is jointly linear."""
    match node.operation:
        case Map(name) if name in _SUMS:
            return range(len(given))
        case Map(name) if name in _PRODUCTS:
            return [int(given[0] is None)]
        case Contract():
            return [int(given[0] is None)]
        case Map("where"):
            return [1, 2]
        case Convert(dtype) if dtype.kind in "fc":
            return [0] if node.inputs[0].dtype.kind in "fc" else []
        case Map("divide") | Reduce("add") | Cumulative("add"):
            return [0]
        case Broadcast() | Reshape() | Transpose() | Slice() | Gather() | Fourier():
            return [0]
        case Update() | Scatter():
            return [0, 1]
        case Concatenate():
            return range(len(given))
    return []


def _holds_for_all(name: str, given: Shardings) -> bool:
    """Whether a test is true of all the rows just when it is true of each chunk."""
    if name in ("less", "less_equal"):
        return tuple(given) in ((Partial("maximum"), None), (None, Partial("minimum")))
    if name == "bitwise_and":
        return all(x in (ALL, None) for x in given)
    return name == "invert" and given[0] == Partial("bitwise_or")


def _plan_control(node: Node, given: Shardings, rows: int) -> Plan | None:
    operation = node.operation
    if given[0] is not None:
        return None
    if isinstance(operation, Scan):
        first, last = 1 + operation.carries, 1 + operation.carries + operation.sequences
        if 0 in given[first:last]:
            return _plan_row_loop(operation, given[1:], rows) if operation.is_exact else None
        inner = [
            x - 1 if isinstance(x, int) and first <= k < last else x for k, x in enumerate(given)
        ]
        if not (body := _plan_loop(operation, inner, rows)):
            return None
        carries = body.inputs[1:first]
        stacked = [x + 1 if isinstance(x, int) else x for x in body.outputs[len(carries) :]]
        return Plan([None, *carries, *given[first:]], [*carries, *stacked], None, [body])
    if isinstance(operation, While):
        body = _plan_loop(operation, given[1:], rows)
        if not body or body.outputs[0] is not None:
            return None
        return Plan([None, *body.inputs], body.outputs[1:], None, [body])
    first_arm, second_arm = (_plan_graph(arm, given[1:], rows) for arm in operation.subgraphs)
    if not first_arm or not second_arm:
        return None
    outputs = list(map(_join, first_arm.outputs, second_arm.outputs))
    arms = [arm._replace(outputs=outputs) for arm in (first_arm, second_arm)]
    return None if LOCAL in outputs else Plan(given, outputs, None, arms)


def _plan_row_loop(loop: Scan, given: Shardings, rows: int) -> Plan | None:
    """A loop over the rows splits if all that it carries are running sums. `given` has no count."""
    body, first, last = loop.body, loop.carries, loop.carries + loop.sequences
    if any(x not in (None, 0) for x in given[first:last]) or {*given[:first], *given[last:]} - {
        None
    }:
        return None
    if not _plan_graph(body, [None] * len(body.inputs), rows):
        return None
    uses = Counter([*body.outputs, *(x for node in body.nodes for x in node.inputs)])
    readers = {x: node for node in body.nodes for x in node.inputs}
    for total, result in zip(body.inputs[1 : 1 + first], body.outputs, strict=False):
        while total is not result and uses[total] == 1 and _adds_to(readers.get(total), total):
            (total,) = readers[total].outputs
        if total is not result or uses[total] != 1:
            return None
    stacked = len(body.outputs) - first
    return Plan(
        [None, *[SUM] * first, *[0] * loop.sequences, *given[last:]], [SUM] * first + [0] * stacked
    )


def _adds_to(node: Node | None, total: Value) -> bool:
    if node is None or [x.type for x in node.outputs] != [total.type]:
        return False
    match node.operation:
        case Map("add"):
            return True
        case Map("subtract") | Update(combine="add") | Scatter(combine="add"):
            return node.inputs[0] is total
    return False


def _plan_loop(loop: Scan | While, given: Shardings, rows: int) -> GraphPlan | None:
    """`given` is for the inputs of the body."""
    count, (first, start) = carry_count(loop), carry_offsets(loop)
    while plan := _plan_graph(loop.body, given, rows):
        carries = list(map(_join, given[first : first + count], plan.outputs[start:]))
        if LOCAL in carries:
            break
        if carries == list(given[first : first + count]):
            others = plan.outputs[start + count :]
            return plan._replace(outputs=[*plan.outputs[:start], *carries, *others])
        given = [*given[:first], *carries, *given[first + count :]]
    return None


def _join(first: Sharding, second: Sharding) -> Sharding:
    """One that both can be made into, or `LOCAL`."""
    if first == second:
        return first
    other = second if first is None else first
    return other if None in (first, second) and (other == SUM or type(other) is int) else LOCAL


def _plan_graph(graph: Graph, given: Shardings, rows: int) -> GraphPlan | None:
    shardings, plans = dict(zip(graph.inputs, given, strict=True)), {}
    for node in graph.nodes:
        if not (plan := plan_node(node, [shardings[x] for x in node.inputs], rows)):
            return None
        plans[node] = plan
        shardings.update(zip(node.outputs, plan.outputs, strict=True))
    outputs = [shardings[x] for x in graph.outputs]
    return None if LOCAL in outputs else GraphPlan(graph, given, outputs, plans)
