"""Splits a loop body or a branch arm into a forward half, its tape and a backward half.

The forward half tapes as few bytes as it can. The backward half gets the rest from its own inputs,
by repeating cheap work, and by undoing the writes to arrays that the nest updates in place.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, cast

from tracejit.ir import Builder, Graph, Node, Value, inline, replay
from tracejit.ops.control import Cond, Scan, While, close, split
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Gather, Scatter, Update
from tracejit.ops.primitive import Flags, Primitive, Tangents, Values, is_differentiable
from tracejit.transforms.autodiff.control.costs import LONG_TAPE, work_of
from tracejit.transforms.autodiff.control.logs import columns_of
from tracejit.transforms.autodiff.control.packing import Packing, likely_bytes
from tracejit.transforms.autodiff.control.surroundings import Surroundings, nested_rule
from tracejit.transforms.autodiff.forward import present
from tracejit.transforms.autodiff.reverse import Pullback, Tape, vjp_rule
from tracejit.transforms.flags import select, spread
from tracejit.transforms.storage import WRITES, cheapest_cut, is_cheap, size_in_bytes
from tracejit.transforms.subgraphs import dependents, leading_to, without_effects


class _Backward(NamedTuple):
    """`graph` takes the seeds and the `needed` forward values. It gives the totals that are
    `nonzero`, and then the `restored` versions."""

    graph: Graph
    nonzero: Flags
    needed: list[Value]
    restored: list[Value]


class Reversal:
    """The backward half is given the inputs of `body` that are not `carried`, at the prices in
    `around`, and undoes the `chains`, each a list of versions. `fixed` inputs are the same in
    every pass. A value of over `large` bytes is computed again even if that is costly.

    `saved` lists what the forward half tapes, and `logs` what it carries for inner loops.
    """

    def __init__(
        self,
        body: Graph,
        active: Flags,
        carried: Flags,
        chains: Sequence[Values],
        around: Surroundings,
        fixed: Flags | None = None,
        large: float = float("inf"),
    ) -> None:
        self._around, self._large = around, large
        self._prices = _prices(body, around.prices, chains)
        self._later_versions = {x for versions in chains for x in versions[1:]}
        self._pinned: set[Value] = set()
        self._last_read: dict[Value, int] = {}
        self._written_at: dict[Value, int] = {}
        self._restored: dict[Value, Value] = {}
        self._backward_graphs: dict[tuple[bool, ...], _Backward] = {}
        self.logs: list[Value] = []
        self.logged_bytes = 0.0
        self._logs_after: list[Value] = []
        with Builder() as self._builder:
            inputs = [self._builder.add_input(x.type) for x in body.inputs]
            links = {x.node for x in self._later_versions}
            self._tape = Tape(body, inputs, active, self._rule, always=links)
        self._inputs, self._nodes = inputs, self._builder.nodes
        self._given = select(inputs, [not flag for flag in carried])
        self._chains = [[self._tape.values[x] for x in versions] for versions in chains]
        changing = select(inputs, [not flag for flag in fixed]) if fixed else inputs
        self._varying = dependents([*changing, *self.logs], self._nodes)

        outputs = self._tape.outputs
        needed = self._backward_graph(list(map(is_differentiable, outputs)), active).needed
        prices = dict(zip(inputs, around.prices, strict=True))
        prices = {x: prices[x] for x in self._given}
        free = {x for x, price in prices.items() if not price}
        free.update(*self._chains, columns_of(self._logs_after))
        for versions in self._chains:
            self._pinned.update(self._outliving(versions))
        sizes = likely_bytes(self._nodes) | prices
        cut = cheapest_cut(needed, free, self._may_recompute, sizes, self._price_again)
        self._packing = Packing([x for x in cut if x not in prices], self._nodes)
        at_hand = free.union(cut).difference(*self._chains, self._packing.padded)
        cut += cheapest_cut(self._packing.lengths, at_hand, self._may_recompute, prices)
        self._kept = [x for x in cut if x not in prices]
        with self._builder:
            self.saved = list(map(self._packing.packed, self._kept))
        results = (*outputs, *self.saved, *self._logs_after)
        self._forward = Graph((*inputs, *self.logs), tuple(self._nodes), results).pruned()

    def forward(self, inputs: Values, logs: Values, again: bool = False) -> list[list[Value]]:
        """Emit the body, and return its outputs, the values to tape, and the logs."""
        results = inline(self._forward_again if again else self._forward, [*inputs, *logs])
        return split(results, len(self._tape.outputs), len(self.saved))

    def backward(
        self,
        saved: Values,
        given: Values,
        written: Values,
        columns: Values,
        cotangents: Tangents,
        totals: Tangents,
    ) -> tuple[list[Value], Tangents]:
        """The first version of each chain, from its last in `written`; and the inputs' new totals.

        `columns` are those of the logs, at any time after the forward half.
        """
        known = dict(zip(self._given, given, strict=True))
        for versions, array in zip(self._chains, written, strict=True):
            known.pop(versions[0], None)
            known[versions[-1]] = array
        known.update(zip(self._kept, saved, strict=True))
        known.update(self._packing.unpacked(known))
        known.update(zip(columns_of(self._logs_after), columns, strict=True))
        backward = self._backward_graph(present(cotangents), present(totals))
        results = self._emit(backward, [x for x in (*cotangents, *totals) if x], known)
        return [known[versions[0]] for versions in self._chains], spread(results, backward.nonzero)

    @property
    def likely_bytes(self) -> float:
        """Of the tape of one run, with what it adds to the logs."""
        return size_in_bytes(self.saved) + self.logged_bytes

    @cached_property
    def _forward_again(self) -> Graph:
        return without_effects(self._forward)

    def _rule(
        self, operation: Primitive, node: Node, inputs: Values, wanted: Flags
    ) -> tuple[Values, Pullback]:
        now = len(self._builder.nodes)
        undone = [k for k, x in enumerate(node.outputs) if x in self._later_versions]
        if isinstance(operation, Scan | While | Cond):
            outputs, pullback = self._nested(operation, node, inputs, wanted, undone)
        elif undone:
            outputs, pullback = self._undone_write(cast(Scatter, operation), node, inputs, wanted)
            inputs = inputs[2:]
        else:
            outputs, pullback = vjp_rule(operation, node, inputs, wanted)
        self._last_read.update(dict.fromkeys(inputs, now))
        self._written_at.update({outputs[k]: now for k in undone})
        return outputs, pullback

    def _nested(
        self, operation: Primitive, node: Node, inputs: Values, wanted: Flags, undone: list[int]
    ) -> tuple[Values, Pullback]:
        prices = [self._prices[x] for x in node.inputs]
        around = replace(self._around, prices=prices, undone=undone)
        inner = nested_rule(operation, node, inputs, wanted, around)
        self.logs += inner.logs_before
        self._logs_after += inner.logs_after
        self.logged_bytes += inner.logged_bytes
        self._pinned.update(inner.pinned)

        def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
            totals, arrays = inner.pullback(cotangents, totals)
            self._restored.update(zip([inner.outputs[k] for k in undone], arrays, strict=True))
            return totals

        return inner.outputs, pullback

    def _undone_write(
        self, write: Scatter | Update, node: Node, inputs: Values, wanted: Flags
    ) -> tuple[Values, Pullback]:
        base, new, *indices = inputs
        read = write.region(new.shape) if isinstance(write, Update) else Gather(write.axes)
        old = read(base, *indices)
        self._pinned.add(old)
        outputs, differentiate = vjp_rule(write, node, inputs, wanted)

        def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
            self._restored[outputs[0]] = replace(write, combine=None)(outputs[0], old, *indices)
            return differentiate(cotangents, totals) if any(cotangents) else totals

        return outputs, pullback

    def _outliving(self, versions: Values) -> set[Value]:
        """What comes of reading a version, and is still used at the next write or after it.

        The backward half needs such a value before it has restored that version.
        """
        last_read = dict(self._last_read)
        for now, node in enumerate(self._nodes):
            is_link = isinstance(node.operation, WRITES) and node.outputs[0] in versions
            for x in () if is_link else node.inputs:
                last_read[x] = max(now, last_read.get(x, 0))
        ends = {x: self._written_at[after] for x, after in pairwise(versions)}
        found, own = set(), set(versions)
        for node in self._nodes:
            end = min((ends[x] for x in node.inputs if x in ends), default=None)
            for x in () if end is None or node.operation.subgraphs else node.outputs:
                if x in own or x in self._pinned:
                    continue
                if last_read.get(x, 0) >= cast(int, end):
                    found.add(x)
                else:
                    ends[x] = cast(int, end)
        return found

    def _may_recompute(self, node: Node) -> bool:
        if not self._pinned.isdisjoint(node.outputs):
            return False
        if self._varying.isdisjoint(node.inputs):  # it will be hoisted
            return not (node.operation.has_effect or node.operation.subgraphs)
        is_large = isinstance(node.operation, Map) and size_in_bytes(node.outputs) > self._large
        return is_large or is_cheap(node)

    def _price_again(self, node: Node) -> float | None:
        """Of a costly function, in bytes of tape. A short tape is cheaper than any."""
        is_long = size_in_bytes(node.outputs) * self._around.runs > LONG_TAPE / 4
        is_open = isinstance(node.operation, Map) and self._pinned.isdisjoint(node.outputs)
        return work_of(node) if is_long and is_open else None

    def _backward_graph(self, seeded: Flags, started: Flags) -> _Backward:
        key = (*seeded, *started)
        if key in self._backward_graphs:
            return self._backward_graphs[key]
        nonzero: list[bool] = []

        def body(*seeds: Value) -> Values:
            cotangents, initial = split(seeds, sum(seeded))
            totals = self._tape.backward(spread(cotangents, seeded), spread(initial, started))
            nonzero.extend(present(totals))
            arrays = [self._restored[x] for versions in self._chains for x in versions[1:]]
            return [*(total for total in totals if total), *arrays]

        seeds = [*select(self._tape.outputs, seeded), *select(self._inputs, started)]
        graph, needed = close(body, [x.type for x in seeds])
        restored = [x for versions in self._chains for x in versions[:-1]]
        self._backward_graphs[key] = _Backward(graph, nonzero, needed, restored)
        return self._backward_graphs[key]

    def _emit(self, backward: _Backward, seeds: Values, known: dict[Value, Value]) -> Values:
        """Inline the graph. Each forward value is computed as soon as its version is restored."""
        graph, count = backward.graph, sum(backward.nonzero)
        restores = dict(zip(graph.outputs[count:], backward.restored, strict=True))
        forward = dict(zip(graph.inputs[len(seeds) :], backward.needed, strict=True))
        values = dict(zip(graph.inputs, seeds, strict=False))
        pending = leading_to(backward.needed, {*known, *backward.restored}, self._nodes)
        pending = _emit_ready(pending, known)
        for node in graph.nodes:
            operands = [values.get(x) or known[forward[x]] for x in node.inputs]
            values.update(zip(node.outputs, replay(node, operands), strict=True))
            if arrays := {restores[x]: values[x] for x in node.outputs if x in restores}:
                known.update(arrays)
                pending = _emit_ready(pending, known)
        return [values.get(x) or known[forward[x]] for x in graph.outputs[:count]]


def _emit_ready(nodes: Sequence[Node], known: dict[Value, Value]) -> list[Node]:
    """Emit the nodes whose inputs are known, and return the others."""
    waiting = []
    for node in nodes:
        if all(x in known for x in node.inputs):
            results = replay(node, [known[x] for x in node.inputs])
            for old, new in zip(node.outputs, results, strict=True):
                known.setdefault(old, new)
        else:
            waiting.append(node)
    return waiting


def _prices(
    body: Graph, of_inputs: Sequence[float], chains: Sequence[Values]
) -> dict[Value, float]:
    """For each value, roughly the bytes of tape in a pass for the backward half to have it."""
    prices = dict(zip(body.inputs, of_inputs, strict=True))
    prices.update((x, 0) for versions in chains for x in versions)
    for node in body.nodes:
        again = sum(prices[x] for x in set(node.inputs)) if is_cheap(node) else float("inf")
        for x in node.outputs:
            prices.setdefault(x, min(again, size_in_bytes([x])))
    return prices
