"""Takes no derivative through an extreme that only keeps exponentials in range.

    top = np.max(x, axis=-1, keepdims=True)
    np.log(np.sum(np.exp(x - top), axis=-1, keepdims=True)) + top

Any other `top` would give the same result, so the derivative through it is zero, to every order.
Computed, it costs a search for the ties and gives rounding noise. To prove that it cancels, each
element of `top` is moved by some `d`, and that change is followed until it is gone.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tracejit.ir import Graph, Node, Value, replay
from tracejit.ops import apply
from tracejit.ops.contraction import Contract
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.indexing import Gather
from tracejit.ops.primitive import Values, operands, producer
from tracejit.ops.reductions import Reduce
from tracejit.ops.shapes import Broadcast, Iota, Reshape, Transpose, uniform_value
from tracejit.transforms.autodiff.kinks.survey import all_nodes, bodies, with_changes


class _Change(NamedTuple):
    """A value gains `rate * d`, or is multiplied by `exp(rate * d)` if `is_factor`.

    axes  Those of the value along which `d` varies, counted from the last, in the extreme's order.
    """

    rate: Fraction
    is_factor: bool
    axes: tuple[int, ...]


def hold_stabilisers(graph: Graph) -> Graph:
    scopes = [graph, *(body for node in all_nodes(graph) for body in bodies(node))]
    return with_changes(graph, {node: _held for scope in scopes for node in _stabilisers(scope)})


def _held(node: Node, inputs: Values, _: object) -> Values:
    return replay(node, [apply("stop_gradient", inputs[0])])


def _stabilisers(graph: Graph) -> list[Node]:
    extremes = list(filter(_is_extreme, graph.nodes))
    users: dict[Value, list[int]] = defaultdict(list)
    for position, node in enumerate(graph.nodes if extremes else ()):
        for x in node.inputs:
            users[x].append(position)
    return [node for node in extremes if _cancels(node.outputs[0], graph, users)]


def _is_extreme(node: Node) -> bool:
    operation = node.operation
    is_extreme = isinstance(operation, Reduce) and operation.combine in ("maximum", "minimum")
    return is_extreme and node.outputs[0].dtype.kind == "f"


def _cancels(top: Value, graph: Graph, users: Mapping[Value, list[int]]) -> bool:
    changes = {top: _Change(Fraction(1), False, _long_axes(top))}
    pending, done = sorted(users.get(top, ())), -1
    while pending:
        position = heapq.heappop(pending)
        node = graph.nodes[position]
        if position == done or not node.outputs:
            continue
        change, done = _through(node, [changes.get(x) for x in node.inputs]), position
        if change is None:
            return False
        if change.rate:
            changes[node.outputs[0]] = change
            for later in users.get(node.outputs[0], ()):
                heapq.heappush(pending, later)
    return changes.keys().isdisjoint(graph.outputs)


def _long_axes(x: Value) -> tuple[int, ...]:
    return tuple(k - x.ndim for k, n in enumerate(x.shape) if n != 1)


def _through(node: Node, given: Sequence[_Change | None]) -> _Change | None:
    """The change of the node's result, or None if it is not of a known kind."""
    operation, (first, *rest) = node.operation, given
    if len(node.outputs) != 1 or node.outputs[0].dtype.kind != "f":
        return None
    if isinstance(operation, Map):
        return _through_function(operation.name, node.inputs, given)
    if isinstance(operation, Broadcast | Convert):
        return first
    if isinstance(operation, Contract) and given.count(None) == 1:
        labels = operation.left if first else operation.right
        kept = {
            k - len(labels): operation.result.index(label) - len(operation.result)
            for k, label in enumerate(labels)
            if label in operation.result
        }
        change = first or rest[0]
        return _moved(change, kept) if change and change.is_factor else None
    if first and (not isinstance(operation, Reduce) or _commutes(operation, first)):
        return _moved(first, _kept_axes(node))
    return None


def _commutes(reduction: Reduce, change: _Change) -> bool:
    return reduction.combine == "add" and change.is_factor


def _moved(change: _Change, kept: Mapping[int, int] | None) -> _Change | None:
    if kept is None or not kept.keys() >= set(change.axes):
        return None
    return change._replace(axes=tuple(kept[k] for k in change.axes))


def _kept_axes(node: Node) -> dict[int, int] | None:
    """Where the operand's axes are in the result, if that is made of its elements or their sums."""
    operation, x, result = node.operation, node.inputs[0], node.outputs[0]
    if isinstance(operation, Reshape):
        pairs = list(zip(_long_axes(x), _long_axes(result), strict=False))
        return dict(pairs) if all(x.shape[a] == result.shape[b] for a, b in pairs) else None
    if isinstance(operation, Transpose):
        return {old - x.ndim: new - x.ndim for new, old in enumerate(operation.axes)}
    if not isinstance(operation, Gather | Reduce):
        return None
    others = [k - x.ndim for k in range(x.ndim) if k not in operation.axes]
    kept = dict(zip(others, range(-len(others), 0), strict=True))
    for axis, index in zip(operation.axes, node.inputs[1:], strict=False):
        counted = operands(index)[0] if producer(index, Reshape) else index
        if producer(counted, Iota) and index.size == x.shape[axis] and len(_long_axes(index)) == 1:
            kept[axis - x.ndim] = _long_axes(index)[0] - len(others)  # `z[arange(n), labels]`
    return kept


def _through_function(name: str, inputs: Values, given: Sequence[_Change | None]) -> _Change | None:
    changes = list(filter(None, given))
    if len({(x.is_factor, x.axes) for x in changes}) > 1:
        return None
    change, rates = changes[0], [x.rate if x else Fraction(0) for x in given]
    if name == ("log" if change.is_factor else "exp"):
        return change._replace(is_factor=not change.is_factor)
    rate = (_of_factors if change.is_factor else _of_terms)(name, inputs, rates)
    return None if rate is None else change._replace(rate=rate)


def _of_factors(name: str, inputs: Values, rates: Sequence[Fraction]) -> Fraction | None:
    if name in ("multiply", "divide"):
        return rates[0] + rates[1] if name == "multiply" else rates[0] - rates[1]
    if name == "where":  # a mask leaves zeros, which any factor keeps
        rates = [r for r, x in zip(rates[1:], inputs[1:], strict=True) if uniform_value(x) != 0]
    is_linear = name in ("add", "subtract", "negative", "where")
    return rates[0] if is_linear and len(set(rates)) == 1 else None


def _of_terms(name: str, inputs: Values, rates: Sequence[Fraction]) -> Fraction | None:
    if name in ("add", "subtract"):
        return rates[0] + rates[1] if name == "add" else rates[0] - rates[1]
    if name == "negative":
        return -rates[0]
    if name == "multiply" or (name == "divide" and not rates[1]):
        rate, number = rates[0] or rates[1], uniform_value(inputs[1 if rates[0] else 0])
        if number and np.isfinite(number):
            return rate * Fraction(float(number)) ** (1 if name == "multiply" else -1)
    return None
