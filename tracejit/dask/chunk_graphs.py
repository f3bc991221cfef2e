"""From the plans of a graph over all the rows to the graph that one chunk runs.

`select` picks the nodes, once. `Emitter` emits them again for each length of chunk, with the
number of the chunk's first row as a run-time value.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tracejit import ops
from tracejit.dask.sharding import SUM, GraphPlan, Plan, Sharding, plan_share
from tracejit.ir import ArrayType, Node, Value, current_builder, emit, inline
from tracejit.ops import control
from tracejit.ops.indexing import Slice
from tracejit.ops.primitive import Values
from tracejit.ops.shapes import Broadcast, Iota, Reshape

# A value of the whole graph, as a chunk holds it.
Share = tuple[Value, Sharding]


class Selection(NamedTuple):
    """The nodes to emit, and the shares that they read and do not make."""

    nodes: list[tuple[Node, Plan]]
    needs: list[Share]


def select(
    nodes: Sequence[Node],
    plans: Mapping[Node, Plan],
    wanted: Sequence[Share],
    effects: Collection[Node],
    rows: int,
    is_body: bool = False,
) -> Selection:
    """In a body, a chunk cuts its share out of a replicated value. Elsewhere it is sent that."""
    demands: defaultdict[Value, dict[Sharding, None]] = defaultdict(dict)
    chosen: list[tuple[Node, Plan]] = []

    def demand(shares: Sequence[Share]) -> None:
        for value, sharding in shares:
            demands[value][sharding] = None

    def choose(node: Node, plan: Plan) -> None:
        chosen.append((node, plan))
        demand(list(zip(node.inputs, plan.inputs, strict=True)))
        for value, sharding in zip(node.outputs, plan.outputs, strict=True):
            demands[value].pop(sharding, None)

    demand(wanted)
    for node in reversed(nodes):
        plan = plans.get(node)
        is_replicated = not plan or all(sharding is None for sharding in plan.inputs)
        for k, value in enumerate(node.outputs):
            for sharding in [x for x in demands[value] if not plan or x != plan.outputs[k]]:
                axis = sharding if is_replicated and isinstance(sharding, int) else None
                if axis is not None and (share := plan_share(node, axis, rows)):
                    choose(node, share)
                elif is_body or sharding == SUM:
                    demands[value][None] = None
                    if sharding == SUM:  # made from the whole, which a chunk may make itself
                        del demands[value][SUM]
        made = zip(node.outputs, plan.outputs, strict=True) if plan else ()
        if plan and (node in effects or any(sharding in demands[x] for x, sharding in made)):
            choose(node, plan)
    needs = [(x, None if s == SUM else s) for x, shardings in demands.items() for s in shardings]
    return Selection(chosen[::-1], list(dict.fromkeys(needs)))


def chunk_type(share: Share, length: int, rows: int) -> ArrayType:
    (shape, dtype), axis = share[0].type, share[1]
    return ArrayType(
        tuple(n // rows * length if k == axis else n for k, n in enumerate(shape)), dtype
    )


class Emitter(NamedTuple):
    """For a chunk of `length` of the `rows`, which starts at row `first`."""

    first: Value
    length: int
    rows: int

    def emit(
        self, selection: Selection, given: Mapping[Share, Value], wanted: Sequence[Share]
    ) -> list[Value]:
        known = dict(given)
        for node, plan in selection.nodes:
            with current_builder().on_behalf_of(node):
                shares = zip(node.inputs, plan.inputs, strict=True)
                results = self._node(node, plan, [self._share(x, known) for x in shares])
            known.update(zip(zip(node.outputs, plan.outputs, strict=True), results, strict=True))
        return [self._share(share, known) for share in wanted]

    def _share(self, share: Share, known: Mapping[Share, Value]) -> Value:
        if share in known:
            return known[share]
        whole, axis = known[share[0], None], share[1]
        if not isinstance(axis, int):  # a term of a sum: the first chunk's is the whole
            return ops.apply("where", ops.apply("equal", self.first, 0), whole, 0)
        return ops.move_axis(
            ops.gather(whole, [axis], [self._positions(whole.shape[axis])]), 0, axis
        )

    def _positions(self, total: int) -> Value:
        """This chunk's, on an axis of that length."""
        each = total // self.rows
        return ops.apply(
            "add", ops.iota(self.length * each), ops.apply("multiply", self.first, each)
        )

    def _node(self, node: Node, plan: Plan, inputs: list[Value]) -> Sequence[Value]:
        operation = node.operation
        if plan.shifted:
            k, each = plan.shifted
            inputs[k] = ops.apply("subtract", inputs[k], ops.apply("multiply", self.first, each))
        match operation:
            case Iota(size) if plan.outputs[0] == 0:
                return [self._positions(size)]
            case Broadcast() | Reshape() | Slice():
                share = node.outputs[0], plan.outputs[0]
                operation = replace(
                    operation, shape=chunk_type(share, self.length, self.rows).shape
                )
            case control.Scan() if not plan.bodies:
                return self._row_loop(operation, inputs)
            case control.Scan() | control.While() | control.Cond():
                return self._control(operation, plan, inputs)
        return emit(operation, *inputs)

    def _row_loop(self, loop: control.Scan, inputs: list[Value]) -> Sequence[Value]:
        """The passes that belong to this chunk's rows."""
        each, (carries, sequences, fixed) = loop.length // self.rows, loop.parts(inputs)
        first = ops.apply("multiply", self.first, each)

        def advance(k: Value, state: list[Value], row: list[Value]) -> tuple[Values, Values]:
            results = inline(loop.body, [ops.apply("add", k, first), *state, *row, *fixed])
            return results[: loop.carries], results[loop.carries :]

        own = replace(loop, length=each * self.length)
        last, stacked = own.emit_like(inputs[0], advance, carries, sequences)
        return [*last, *stacked]

    def _control(self, operation: object, plan: Plan, inputs: list[Value]) -> Sequence[Value]:
        body = plan.bodies[0]
        if isinstance(operation, control.Scan):
            count = operation.carries
            carries, sequences, fixed = operation.parts(inputs)

            def advance(k: Value, carries: list[Value], row: list[Value]) -> tuple[Values, Values]:
                results = self._body(body, [k, *carries, *row, *fixed])
                return results[:count], results[count:]

            last, stacked = operation.emit_like(inputs[0], advance, carries, sequences)
            return [*last, *stacked]
        if isinstance(operation, control.While):
            carries, fixed = control.split(inputs[1:], len(plan.outputs))

            def repeat(carries: list[Value]) -> tuple[Value, list[Value]]:
                again, *following = self._body(body, [*carries, *fixed])
                return again, following

            return control.while_loop(inputs[0], repeat, carries)
        return control.cond(
            inputs[0],
            lambda: self._body(body, inputs[1:]),
            lambda: self._body(plan.bodies[1], inputs[1:]),
        )

    def _body(self, body: GraphPlan, inputs: Sequence[Value]) -> list[Value]:
        graph = body.graph
        wanted = list(zip(graph.outputs, body.outputs, strict=True))
        effects = {node for node in graph.nodes if node.operation.has_effect}
        selection = select(graph.nodes, body.plans, wanted, effects, self.rows, is_body=True)
        shares = zip(graph.inputs, body.inputs, strict=True)
        return self.emit(selection, dict(zip(shares, inputs, strict=True)), wanted)
