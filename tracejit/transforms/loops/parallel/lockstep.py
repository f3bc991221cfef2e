"""Emits nodes of a loop's body for many passes at once.

This is batching, with two differences. A carried array is not given the batch axis: all lanes
share it, and write their own places. And checks are gathered, to raise what the first pass to fail
would have raised. That the passes are independent is the caller's to prove.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import cast

from tracejit.ir import Graph, Node, Value, current_builder, replay
from tracejit.ops import apply, full, gather, iota, move_axis, reduce
from tracejit.ops.checks import Check
from tracejit.ops.contraction import Contract
from tracejit.ops.control import Scan, Trips, While, split, while_loop
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Gather, Scatter
from tracejit.ops.library import Library
from tracejit.ops.primitive import BOOL, Values, operands, producer
from tracejit.ops.shapes import Constant, align_batched, broadcast, constant, uniform_value
from tracejit.transforms.batching import batch, rows_loop_apart
from tracejit.transforms.dependence import reached_in_loop
from tracejit.transforms.flags import select, spread
from tracejit.transforms.loops.parallel.branches import is_harmless
from tracejit.transforms.storage import TINY
from tracejit.transforms.subgraphs import contains, dependents


def may_run_in_lockstep(node: Node, varying: Collection[Value], masked: bool) -> bool:
    """An inner loop may if its passes do not fill vectors, and it has no checks of its own."""
    operation = node.operation
    if operation.has_effect or isinstance(operation, Library):
        return False
    if not isinstance(operation, Scan | While):
        is_safe = not masked or is_harmless(operation) or isinstance(operation, Contract)
        return is_safe and not operation.subgraphs
    if diverges(node, varying) and rows_loop_apart.get():
        return False
    body, masked = operation.body, masked or diverges(node, varying)
    if isinstance(operation, Scan) and diverges(node, varying):
        has_rows = operation.sequences or len(node.outputs) > operation.carries
        if has_rows or contains(body, Scatter):  # which may be a write to a shared array
            return False
    takes = _reached(operation, [x in varying for x in node.inputs])[0]
    inner = dependents(select(body.inputs, takes), body.nodes)
    return all(
        may_run_in_lockstep(x, inner, masked) and _is_short(x) and not may_run_for_ever(x)
        for x in body.nodes
    )


def diverges(node: Node, varying: Collection[Value]) -> bool:
    """Whether it is a loop that lanes may leave at different passes."""
    operation = node.operation
    return isinstance(operation, While) or (
        isinstance(operation, Scan) and node.inputs[0] in varying
    )


def may_run_for_ever(node: Node) -> bool:
    """Whether it is a `While` with no count among its conditions, as `for` with `break` has."""
    if not isinstance(node.operation, While):
        return False
    body = node.operation.body
    following = dict(zip(body.outputs[1:], body.inputs, strict=False))
    invariants, pending = body.inputs[len(body.outputs) - 1 :], [body.outputs[0]]
    for test in pending:
        if producer(test, Map) == Map("bitwise_and"):
            pending += operands(test)
        elif producer(test, Map) == Map("less"):
            k, stop = operands(test)
            is_fixed = stop in invariants or producer(stop, Constant)
            if is_fixed and k.dtype.kind == "i" and producer(k, Map) == Map("add"):
                before, step = operands(k)
                if following.get(k) is before and uniform_value(step) == 1:
                    return False
    return True


def _reached(loop: Scan | While, varies: Sequence[bool]) -> tuple[list[bool], list[bool]]:
    """Which inputs and outputs of the body vary, given which operands do. The index does not.

    Lanes join a reversed loop at different passes if their counts differ, so all its carries vary.
    """
    flags = [False] * isinstance(loop, Scan) + list(varies[1:])
    if isinstance(loop, Scan) and loop.reverse and varies[0]:
        flags[1 : 1 + loop.carries] = [True] * loop.carries
    return reached_in_loop(loop, flags)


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
        self._checks: list[Node] = []

    def run(self, nodes: Sequence[Node]) -> None:
        """The checks among the nodes wait for `raise_first`."""
        for node in nodes:
            results: Values = []
            with current_builder().on_behalf_of(node):
                if isinstance(node.operation, Check):
                    self._checks.append(node)
                elif isinstance(node.operation, Scatter) and node.inputs[0] in self._shared:
                    results = [self._write(node.operation, node)]
                    self._shared.update(node.outputs)
                elif diverges(node, self._wide):
                    results = self._diverging_loop(node)
                elif isinstance(node.operation, Scan):
                    results = self._loop(node.operation, node)
                else:
                    results = self._batched(node)
            for old, new in zip(node.outputs, results, strict=True):
                self.values.setdefault(old, new)

    def stacked(self, x: Value) -> Value:
        return broadcast(self.values[x], (self._lanes, *x.shape))

    def raise_first(self, reverse: bool) -> None:
        """Emit the checks, of which only the first to fail in the earliest pass raises."""
        checks = self._checks
        lanes, turn, bits = self._lanes, iota(self._lanes), len(checks).bit_length()
        turn = apply("subtract", lanes - 1, turn) if reverse else turn
        # A failure's rank is its pass, and then its check in the low bits. There is one search.
        passes, rank = apply("left_shift", turn, bits), constant(lanes << bits | len(checks))
        none = rank
        for k, node in reversed(list(enumerate(checks))):
            ok = self.values[node.inputs[0]]
            if ok.shape:
                rank = apply("where", ok, rank, apply("add", passes, k))
            else:
                rank = apply("minimum", rank, apply("add", passes, apply("where", ok, none, k)))
        rank = apply("where", self._asked, rank, none) if self._asked else rank
        first = reduce("minimum", rank, [0])
        which, lane = apply("bitwise_and", first, 2**bits - 1), apply("right_shift", first, bits)
        lane = apply("subtract", lanes - 1, lane) if reverse else lane
        for k, node in enumerate(checks):
            details = [
                gather(self.values[x], [0], [lane]) if x in self._wide else self.values[x]
                for x in node.inputs[1:]
            ]
            replay(node, [apply("not_equal", which, k), *details])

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
        takes, gives = _reached(loop, varies)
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
        count = inputs[0]
        if loop.trips is Trips.UNBOUNDED and (self._asked or self._checks):
            count = apply("where", reduce("bitwise_or", self._alive(), [0]), count, 0)
        last, stacked = loop.emit_like(count, step, carries, sequences)
        self._wide.update(x for x in select(node.outputs, gives) if x not in self.values)
        self._shared.update(select(node.outputs[: loop.carries], loop.parts(is_shared)[0]))
        return [*last, *_swap_leading(stacked, gives[loop.carries :])]

    def _diverging_loop(self, node: Node) -> Values:
        """It runs until every lane has left. A carry that is the same in all lanes stays one
        number, and each lane keeps a copy of it as it leaves."""
        loop, count = cast(Scan | While, node.operation), len(node.outputs)
        takes = _reached(loop, self._flags(node.inputs))[0]
        is_wide = takes[isinstance(loop, Scan) :][:count]
        starts, invariants = split(node.inputs[1:], count)
        invariants = [self.values[x] for x in invariants]

        def advance(active: Value, index: Values, state: Values) -> tuple[Values, Values]:
            kept, alike = split(state, count)
            pairs = zip(kept, spread(alike, [not x for x in is_wide]), strict=True)
            inputs = [*index, *(same or own for own, same in pairs), *invariants]
            values = dict(zip(loop.body.inputs, inputs, strict=True))
            inner = Lockstep(self._lanes, active, values, select(loop.body.inputs, takes), ())
            inner.run(loop.body.nodes)
            test, following = split(loop.body.outputs, len(loop.body.outputs) - count)
            kept = [
                apply("where", align_batched(active, new.ndim), values[new], old)
                for new, old in zip(following, kept, strict=True)
            ]
            alike = [values[x] for x, wide in zip(following, is_wide, strict=True) if not wide]
            return [values[x] for x in test], [*kept, *alike]

        def repeated(state: Values) -> tuple[Value, Values]:
            (go,), following = advance(state[0], [], state[1:])
            active = apply("bitwise_and", state[0], go)
            return reduce("bitwise_or", active, [0]), [active, *following]

        def counted(k: Value, state: Values, _: Values) -> tuple[Values, Values]:
            return advance(apply("less", k, first), [k], state)[1], []

        state = list(map(self.stacked, starts))
        state += [self.values[x] for x, wide in zip(starts, is_wide, strict=True) if not wide]
        first = self.values[node.inputs[0]]
        first = apply("where", self._alive(), first, constant(0, first.dtype))
        self._wide.update(x for x in node.outputs if x not in self.values)
        if isinstance(loop, Scan):
            return loop.emit_like(reduce("maximum", first, [0]), counted, state, [])[0][:count]
        return while_loop(reduce("bitwise_or", first, [0]), repeated, [first, *state])[1:][:count]

    def _alive(self) -> Value:
        """The lanes that are asked, and have passed their checks so far. Only these start loops."""
        alive = self._asked or full((self._lanes,), True, BOOL)
        for check in self._checks:
            alive = apply("bitwise_and", alive, self.values[check.inputs[0]])
        return alive

    def _in_form(self, values: Values, wide: Sequence[bool]) -> list[Value]:
        pairs = zip(values, wide, strict=True)
        return [self.stacked(x) if flag else self.values[x] for x, flag in pairs]


def _swap_leading(values: Values, flags: Sequence[bool]) -> list[Value]:
    return [move_axis(x, 0, 1) if flag else x for x, flag in zip(values, flags, strict=True)]
