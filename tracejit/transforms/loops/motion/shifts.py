"""Stores a large carry's history once, where a scan stacks it both before and after each step.

The earlier stack is the first carry followed by the later one. A scan that reads it picks each row
from those two, so that it is never put together.
"""

from tracejit.ir import Graph, Operation, Value, emit, inline
from tracejit.ops import apply, concatenate, gather, reshape, slice_axis
from tracejit.ops.control import Scan, split
from tracejit.ops.primitive import Values
from tracejit.transforms.storage import size_in_bytes
from tracejit.transforms.subgraphs import replace_nodes

_WORTH_SHARING = 2**18  # bytes


def share_shifted_stacks(graph: Graph) -> Graph:
    # For each shifted stack: its one new row, the stack that has the rest, and the offset into it.
    shifted: dict[Value, tuple[Value, Value, int]] = {}

    def row_of(stack: Value, k: Value) -> Value:
        first, rest, offset = shifted[stack]
        at_edge = apply("equal", k, 0 if offset < 0 else stack.shape[0] - 1)
        return apply("where", at_edge, first, gather(rest, [0], [apply("add", k, offset)]))

    def read(loop: Scan, inputs: Values) -> Values:
        carries, sequences, invariants = loop.parts(inputs)
        whole = [x for x in sequences if x not in shifted]

        def step(k: Value, state: Values, rows: Values) -> tuple[Values, Values]:
            row = dict(zip(whole, rows, strict=True))
            rows = [row.get(x) or row_of(x, k) for x in sequences]
            outputs = inline(loop.body, [k, *state, *rows, *invariants])
            return outputs[: loop.carries], outputs[loop.carries :]

        last, stacked = loop.emit_like(inputs[0], step, carries, whole)
        return [*last, *stacked]

    def shift(loop: Scan, first: Value, rest: Value) -> Value:
        parts = [
            reshape(first, (1, *first.shape)),
            slice_axis(rest, 0, int(loop.reverse), loop.length - 1),
        ]
        stack = concatenate(parts[::-1] if loop.reverse else parts, 0)
        shifted[stack] = first, rest, 1 if loop.reverse else -1
        return stack

    def rule(loop: Operation, inputs: Values) -> Values | None:
        if not isinstance(loop, Scan) or loop.length < 2:
            return None
        following, rows = split(loop.body.outputs, loop.carries)
        stacked, own = set(rows), loop.parts(loop.body.inputs)[0]
        starts, sequences, _ = loop.parts(inputs)
        twice = [
            (before, after, first)
            for before, after, first in zip(own, following, starts, strict=True)
            if loop.is_exact and before is not after and stacked.issuperset((before, after))
            if loop.length * size_in_bytes([after]) >= _WORTH_SHARING
        ]
        reads = any(x in shifted for x in sequences)
        if not (reads or twice):
            return None
        last, stacks = split(read(loop, inputs) if reads else emit(loop, *inputs), loop.carries)
        stack_of = dict(zip(rows, stacks, strict=True))
        for before, after, first in twice:
            stack_of[before] = shift(loop, first, stack_of[after])
        return [*last, *(stack_of[x] for x in rows)]

    return replace_nodes(graph, share_shifted_stacks, rule)
