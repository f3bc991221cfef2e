"""Tapes an array of run-time length at the cost of that length, though its row has the bound.

The forward half writes no padding, and the backward half pads the array again.
"""

from collections.abc import Sequence
from dataclasses import replace

from tracejit.ir import Node, Value
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Gather
from tracejit.ops.prefixes import Prefix, is_padded
from tracejit.ops.primitive import Values, operands, producer
from tracejit.transforms.storage import TINY
from tracejit.transforms.subgraphs import compute

Padding = tuple[Prefix, Values]  # with its lengths

_LIKELY_PART = 8  # of its bound


class Packing:
    """For the taped `values`, which `nodes` compute. The backward half needs `lengths`."""

    def __init__(self, values: Values, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self.padded = {x: found for x in values if x.size > TINY and (found := _padding(x, nodes))}
        self.lengths = list(dict.fromkeys(n for _, own in self.padded.values() for n in own))

    def packed(self, x: Value) -> Value:
        """Emit what to tape in its place."""
        if x not in self.padded:
            return x
        padding, lengths = self.padded[x]
        return replace(padding, is_loose=True)(x, *lengths)

    def unpacked(self, known: dict[Value, Value]) -> dict[Value, Value]:
        """Emit the padded values, for which `known` has what was taped."""
        others = {x: value for x, value in known.items() if x not in self.padded}
        found = dict(zip(self.lengths, compute(self.lengths, others, self._nodes), strict=True))
        return {
            x: padding(known[x], *[found[n] for n in lengths])
            for x, (padding, lengths) in self.padded.items()
        }


def likely_bytes(nodes: Sequence[Node]) -> dict[Value, float]:
    """For padded values, a low guess. A high one would tape the whole array that they lie in."""
    padded = (node.outputs[0] for node in nodes if isinstance(node.operation, Prefix))
    return {
        x: max(TINY, x.size // _LIKELY_PART) * x.dtype.itemsize for x in padded if x.size > TINY
    }


def _padding(x: Value, nodes: Sequence[Node]) -> Padding | None:
    """One that changes nothing of `x` that matters."""
    if padding := producer(x, Prefix):
        return None if padding.is_loose else (padding, operands(x)[1:])
    if producer(x, Gather):
        return _padding_of_indices(x)
    if not (producer(x, Map) and any(map(is_padded, operands(x)))):
        return None
    readers = {(node.operation, node.inputs[1:]) for node in nodes if x in node.inputs}
    operation, lengths = readers.pop() if len(readers) == 1 else (None, ())
    return (Prefix(operation.axes), lengths) if isinstance(operation, Prefix) else None


def _padding_of_indices(x: Value) -> Padding | None:
    indices, lengths = operands(x)[1:], dict[int, Value]()
    rank = max(index.ndim for index in indices)
    for index in indices:
        if (padding := producer(index, Prefix)) and padding.fill == -1:  # which reads as zero
            for axis, n in zip(padding.axes, operands(index)[1:], strict=True):
                place = axis + rank - index.ndim
                if not n.shape and index.shape[axis] == x.shape[place]:
                    lengths[place] = n
    axes = tuple(sorted(lengths))
    return (Prefix(axes), [lengths[axis] for axis in axes]) if axes else None
