"""Emits nodes of a loop's body for many passes at once.

This is batching, with two differences. A carried array is not given the batch axis: all lanes
share it, and write their own places. And checks are gathered, to raise what the first pass to fail
would have raised. That the passes are independent is the caller's to prove.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tracejit.ir import Graph, Node, Value, current_builder, replay
from tracejit.ops import apply, gather, iota, move_axis, reduce
from tracejit.ops.contraction import Contract
from tracejit.ops.control import Scan, Trips, split
from tracejit.ops.indexing import Gather, Scatter
from tracejit.ops.library import Library
from tracejit.ops.primitive import Values
from tracejit.ops.shapes import align_batched, broadcast, constant
from tracejit.transforms.batching import batch
from tracejit.transforms.dependence import reached_in_loop
from tracejit.transforms.flags import select
from tracejit.transforms.loops.parallel.branches import is_harmless
from tracejit.transforms.storage import TINY
from tracejit.transforms.subgraphs import dependents


def may_run_in_lockstep(node: Node, varying: Collection[Value], masked: bool) -> bool:
    """An inner loop may if every lane takes the same passes, and they do not fill vectors."""
    operation = node.operation
    if operation.has_effect or isinstance(operation, Library):
        return False
    if not isinstance(operation, Scan):
        is_safe = not masked or is_harmless(operation) or isinstance(operation, Contract)
        return is_safe and not operation.subgraphs
    if node.inputs[0] in varying:
        return False
    body = operation.body
    takes = reached_in_loop(operation, [x in varying for x in node.inputs])[0]
    inner = dependents(select(body.inputs, takes), body.nodes)
    return all(
        may_run_in_lockstep(x, inner, masked) and _is_short(x) and not runs_unbounded(x)
        for x in body.nodes
    )


def runs_unbounded(node: Node) -> bool:
    return isinstance(node.operation, Scan) and node.operation.trips is Trips.UNBOUNDED


def _is_short(node: Node) -> bool:
    if isinstance(node.operation, Scatter):
        return node.inputs[1].size < TINY
    return isinstance(node.operation, Scan) or all(x.size < TINY for x in node.outputs)


class Lockstep:
    """`values` has what is emitted for each value of a body. Those in `wide` have the batch axis,
    and those in `shared` are the carried arrays. Only the lanes that are `asked` have an effect."""

    def __init__(
        self,
        lanes: int,
        asked: Value | None,
        values: dict[Value, Value],
        wide: Collection[Value],
        shared: Collection[Value],
    ) -> None:
        self._lanes, self._asked, self.values = lanes, asked, values
        self._wide, self._shared = set(wide), set(shared)

    def run(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            results: Values
            with current_builder().on_behalf_of(node):
                if isinstance(node.operation, Scatter) and node.inputs[0] in self._shared:
                    results = [self._write(node.operation, node)]
                    self._shared.update(node.outputs)
                elif isinstance(node.operation, Scan):
                    results = self._loop(node.operation, node)
                else:
                    results = self._batched(node)
            for old, new in zip(node.outputs, results, strict=True):
                self.values.setdefault(old, new)

    def stacked(self, x: Value) -> Value:
        return broadcast(self.values[x], (self._lanes, *x.shape))

    def raise_first(self, checks: Sequence[Node], reverse: bool) -> None:
        """Emit the checks, of which only the first to fail in the earliest pass raises."""
        lanes, turn = self._lanes, iota(self._lanes)
        turn = apply("subtract", lanes - 1, turn) if reverse else turn
        turn = apply("where", self._asked, turn, lanes) if self._asked else turn
        failures = [
            reduce("minimum", apply("where", self.values[x.inputs[0]], lanes, turn), [0])
            for x in checks
        ]
        limit = constant(lanes - 1)
        for failure in failures[1:]:
            limit = apply("minimum", limit, failure)
        for node, failure in zip(checks, failures, strict=True):
            lane = apply("subtract", lanes - 1, failure) if reverse else failure
            details = [
                gather(self.values[x], [0], [lane]) if x in self._wide else self.values[x]
                for x in node.inputs[1:]
            ]
            replay(node, [apply("less", limit, failure), *details])

    def _batched(self, node: Node) -> Values:
        inputs, flags = [self.values[x] for x in node.inputs], self._flags(node.inputs)
        alone = Graph(node.inputs, (node,), node.outputs)
        results, widened = batch(alone, inputs, flags, self._asked)
        self._wide.update(x for x in select(node.outputs, widened) if x not in self.values)
        return results

    def _flags(self, values: Values) -> list[bool]:
        return [x in self._wide for x in values]

    def _write(self, scatter: Scatter, node: Node) -> Value:
        base, new, *indices = node.inputs
        rank, array, terms = max(x.ndim for x in indices), self.values[base], self.stacked(new)
        places = [
            align_batched(self.values[x], rank) if x in self._wide else self.values[x]
            for x in indices
        ]
        commutes, is_uniform = node.derived and scatter.combine, self._wide.isdisjoint(indices)
        if is_uniform and not commutes:  # proved independent only where no pass is ever made
            places[0] = align_batched(self.stacked(indices[0]), rank)
        if self._asked:
            idle = -0.0 if scatter.combine else Gather(scatter.axes)(array, *places)
            terms = apply("where", align_batched(self._asked, new.ndim), terms, idle)
        if commutes and is_uniform:
            return scatter(array, reduce("add", terms, [0]), *places)
        unique = not commutes and (scatter.unique or all(x.size == 1 for x in indices))
        return replace(scatter, unique=unique)(array, terms, *places)

    def _loop(self, loop: Scan, node: Node) -> Values:
        body, is_shared = loop.body, [x in self._shared for x in node.inputs]
        varies = [x in self._wide or x in self._shared for x in node.inputs]
        takes, gives = reached_in_loop(loop, varies)
        takes = [wide and not shared for wide, shared in zip(takes, is_shared, strict=True)]
        gives[: loop.carries] = loop.parts(takes)[0]
        inputs = self._in_form(node.inputs, takes)
        carries, sequences, invariants = loop.parts(inputs)

        def step(k: Value, state: Values, rows: Values) -> tuple[Values, Values]:
            values = dict(zip(body.inputs, [k, *state, *rows, *invariants], strict=True))
            wide, shared = select(body.inputs, takes), select(body.inputs, is_shared)
            inner = Lockstep(self._lanes, self._asked, values, wide, shared)
            inner.run(body.nodes)
            following, stacked = split(inner._in_form(body.outputs, gives), loop.carries)
            return following, stacked

        sequences = _swap_leading(sequences, loop.parts(takes)[1])
        last, stacked = loop.emit_like(inputs[0], step, carries, sequences)
        self._wide.update(x for x in select(node.outputs, gives) if x not in self.values)
        self._shared.update(select(node.outputs[: loop.carries], loop.parts(is_shared)[0]))
        return [*last, *_swap_leading(stacked, gives[loop.carries :])]

    def _in_form(self, values: Values, wide: Sequence[bool]) -> list[Value]:
        pairs = zip(values, wide, strict=True)
        return [self.stacked(x) if flag else self.values[x] for x, flag in pairs]


def _swap_leading(values: Values, flags: Sequence[bool]) -> list[Value]:
    return [move_axis(x, 0, 1) if flag else x for x, flag in zip(values, flags, strict=True)]
