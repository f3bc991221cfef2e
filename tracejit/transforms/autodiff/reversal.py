"""Splits a loop body or a branch arm into a forward half, its residuals and a backward half.

The forward half saves as few bytes as it can. The backward half gets the rest from its own inputs,
by repeating cheap work, and by undoing the writes to an array that the loop updates in place.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from tracejit.ir import Builder, Graph, Node, Value, inline
from tracejit.ops.control import close, split
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Gather, Scatter, Update
from tracejit.ops.primitive import Flags, Tangents, Values, is_differentiable
from tracejit.transforms.autodiff.forward import present
from tracejit.transforms.autodiff.reverse import Tape
from tracejit.transforms.flags import select, spread
from tracejit.transforms.storage import WRITES, cheapest_cut, is_cheap, size_in_bytes
from tracejit.transforms.subgraphs import compute, dependents

_LARGE_TAPE = 2**23  # bytes for one value; beyond it, one that dwarfs the carries is recomputed


class Reversal:
    """`body` takes `carries` values that it gives again, then `rows` others that vary by step.

    The backward half is given all inputs but the carries. `rows_are_taped` holds for a branch,
    whose rows a loop around it would have to tape. `saved` lists what the forward half saves,
    and `restored` the positions of the carries whose writes the backward half undoes.
    """

    def __init__(
        self,
        body: Graph,
        active: Flags,
        carries: int,
        rows: int,
        steps: int,
        rows_are_taped: bool = False,
    ) -> None:
        with Builder() as builder:
            inputs = [builder.add_input(x.type) for x in body.inputs]
            self._tape = Tape(body, inputs, active)
        self._inputs, self._nodes, self._carries = inputs, builder.nodes, carries
        outputs = self._tape.outputs
        varying = dependents(inputs[: carries + rows], builder.nodes)
        large = max(_LARGE_TAPE // max(steps, 1), 4 * size_in_bytes(inputs[:carries]))

        def may_recompute(node: Node) -> bool:
            if varying.isdisjoint(node.inputs) and not rows_are_taped:
                return not (node.operation.has_effect or node.operation.subgraphs)
            if isinstance(node.operation, Map) and size_in_bytes(node.outputs) > large:
                return True
            return is_cheap(node)

        chains = {k: _writes_between(inputs[k], outputs[k]) for k in range(carries)}
        bundles: dict[Hashable, tuple[int, Sequence[Value]]] = {
            k: (_log_bytes(chain), [inputs[k], *(node.outputs[0] for node in chain)])
            for k, chain in chains.items()
            if chain and 2 * _log_bytes(chain) < size_in_bytes([inputs[k]])
        }
        *_, needed = self._backward_graph(list(map(is_differentiable, outputs)), active)
        free = set() if rows_are_taped else set(inputs[carries:])
        cut = dict.fromkeys(cheapest_cut(needed, free, may_recompute, bundles))
        given = set(inputs[carries:])
        self._kept = [x for x in cut if isinstance(x, Value) and x not in given]
        self.restored = [k for k in chains if k in cut]
        self._writes = [chains[k] for k in self.restored]
        with builder:
            log = [x for chain in self._writes for node in chain for x in _overwritten(node)]
        self.saved = [*self._kept, *log]
        self._forward = Graph(tuple(inputs), tuple(builder.nodes), (*outputs, *self.saved)).pruned()

    def forward(self, inputs: Values) -> list[list[Value]]:
        """Emit the body, and return its outputs and the values to save."""
        return split(inline(self._forward, inputs), len(self._tape.outputs))

    def backward(
        self, saved: Values, given: Values, written: Values, cotangents: Tangents, totals: Tangents
    ) -> tuple[list[Value], Tangents]:
        """The `restored` carries as they were before the step, and the inputs' new totals.

        `written` holds those carries as the step left them.
        """
        kept, log = split(saved, len(self._kept))
        known = dict(zip(self._inputs[self._carries :], given, strict=True))
        known.update(zip(self._kept, kept, strict=True))
        restored = []
        for chain, array in zip(reversed(self._writes), reversed(written), strict=True):
            known[chain[-1].outputs[0]] = array
            for node in reversed(chain):
                assert isinstance(node.operation, WRITES)
                log, entry = split(log, len(log) - len(node.inputs) + 1)
                array = known[node.inputs[0]] = replace(node.operation, combine=None)(array, *entry)
            restored.append(array)
        graph, nonzero, needed = self._backward_graph(present(cotangents), present(totals))
        seeds = [x for x in (*cotangents, *totals) if x]
        results = inline(graph, [*seeds, *compute(needed, known, self._nodes)])
        return restored[::-1], spread(results, nonzero)

    def _backward_graph(self, seeded: Flags, started: Flags) -> tuple[Graph, Flags, list[Value]]:
        """The pullback, which inputs it gives totals for, and the forward values that it reads."""
        nonzero: list[bool] = []

        def body(*seeds: Value) -> Values:
            cotangents, initial = split(seeds, sum(seeded))
            totals = self._tape.backward(spread(cotangents, seeded), spread(initial, started))
            nonzero.extend(present(totals))
            return [total for total in totals if total]

        seeds = [*select(self._tape.outputs, seeded), *select(self._inputs, started)]
        graph, needed = close(body, [x.type for x in seeds])
        return graph, nonzero, needed


def _writes_between(first: Value, last: Value) -> list[Node]:
    """The writes that turn `first` into `last`, in order, or none if something else does."""
    chain = []
    while last.node and isinstance(last.node.operation, WRITES):
        chain.append(last.node)
        last = last.node.inputs[0]
    return chain[::-1] if last is first else []


def _log_bytes(chain: Sequence[Node]) -> int:
    """One more than the bytes, since plain values are quicker to read than writes are to undo."""
    return 1 + sum(size_in_bytes(node.inputs[1:]) for node in chain)


def _overwritten(node: Node) -> list[Value]:
    """The operands, after the base, of the write that undoes this one."""
    base, new, *indices = node.inputs
    if isinstance(node.operation, Update):
        return [node.operation.region(new.shape)(base)]
    assert isinstance(node.operation, Scatter)
    return [Gather(node.operation.axes)(base, *indices), *indices]
