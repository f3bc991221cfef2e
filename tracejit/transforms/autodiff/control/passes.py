"""The passes of a `Scan` or a `While`, forward and backward, wherever their tape is kept."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tracejit.ir import Graph, Node, Value
from tracejit.ops import apply, constant
from tracejit.ops.control import COUNT, Item, Scan, Trips, While, split, while_loop
from tracejit.ops.primitive import INDEX, Flags, Tangents, Values
from tracejit.transforms.autodiff.control.costs import LONG_TAPE, sure_passes
from tracejit.transforms.autodiff.control.reversal import Reversal
from tracejit.transforms.autodiff.control.surroundings import Surroundings
from tracejit.transforms.autodiff.control.undoing import carried_versions, pays_to_undo
from tracejit.transforms.autodiff.forward import instantiate, present
from tracejit.transforms.autodiff.reverse import accumulate_each
from tracejit.transforms.dependence import carry_count, needed, passes_derivative, reached_in_loop
from tracejit.transforms.flags import both, only, spread
from tracejit.transforms.storage import size_in_bytes

# Takes the index, a state and the rows. Gives the next state, then the rows to stack or the test.
Step = Callable[[Value, list[Value], list[Value]], tuple[Values, Values]]


class Passes:
    """A loop on `inputs`. `body` is that of a scan: a while loop's gets an index that it ignores,
    and gives its test last. `undone` lists the carries whose writes the backward half undoes."""

    def __init__(
        self, loop: Scan | While, node: Node, inputs: Values, wanted: Flags, around: Surroundings
    ) -> None:
        self.loop, self.node, self.inputs, self.wanted = loop, node, inputs, wanted
        count, body = carry_count(loop), loop.body
        if isinstance(loop, Scan):
            self.reverse, self._counts = loop.reverse, (count, loop.sequences)
            self.bound = math.inf if loop.trips is Trips.UNBOUNDED else loop.length
            self.active, self.gives = reached_in_loop(loop, wanted, passes_derivative)
        else:
            self.reverse, self._counts, self.bound = False, (count, 0), math.inf
            takes, gives = reached_in_loop(loop, wanted[1:], passes_derivative)
            self.active, self.gives = [False, *takes], gives[1:]
            go, *following = body.outputs
            body = Graph((Value(COUNT), *body.inputs), body.nodes, (*following, go))
        self.body = body
        self.carries, self.sequences, self.invariants = self.parts(inputs)
        self.undone, chains = [], []
        passes = sure_passes(loop)
        for k, x in enumerate(self.carries):
            versions = carried_versions(loop, k) if x.shape or k in around.undone else None
            last_price = around.in_loop * size_in_bytes([x]) / passes
            if versions and (k in around.undone or pays_to_undo(loop.body, versions, last_price)):
                self.undone.append(k)
                chains.append(versions)

        _, of_sequences, of_invariants = self.parts(around.prices)
        prices: list[float] = [0, *(size_in_bytes([x]) for x in self.carries)]
        prices += [x / max(1, self.bound) for x in of_sequences]
        prices += [x / passes for x in of_invariants]
        inside = replace(around, prices=prices, runs=around.runs * max(1, self.bound), in_loop=True)
        carried = [0 < k <= count for k in range(len(inputs))]
        fixed = [k > sum(self._counts) for k in range(len(inputs))]
        steps = passes if math.isinf(self.bound) else max(1, self.bound)
        large = max(LONG_TAPE / steps, 4 * size_in_bytes(self.carries))
        self.reversal = Reversal(body, self.active, carried, chains, inside, fixed, large)

    def parts(self, items: Sequence[Item]) -> list[list[Item]]:
        return split(items[1:], *self._counts)

    def run(self, step: Step, state: Values) -> tuple[Value, list[Value], list[Value]]:
        """Emit the loop with another body. Gives the count, the last state and what is stacked."""
        loop, first = self.loop, self.inputs[0]
        if isinstance(loop, Scan):
            last, stacked = loop.emit_like(first, step, state, self.sequences)
            if loop.is_exact:
                return constant(loop.length, INDEX), last, stacked
            count = apply("maximum", first, 0)
            is_bounded = loop.trips is Trips.BOUNDED
            return apply("minimum", count, loop.length) if is_bounded else count, last, stacked

        def counting(state: list[Value]) -> tuple[Value, Values]:
            following, (go,) = step(state[0], state[1:], [])
            return go, [apply("add", state[0], 1), *following]

        count, *last = while_loop(first, counting, [constant(0, INDEX), *state])
        return count, last, []

    def forward(
        self, k: Value, carries: Values, rows: Values, logs: Values, again: bool = False
    ) -> list[list[Value]]:
        """One pass. Gives the carries, the other outputs, the values to tape, and the logs."""
        inputs = [k, *carries, *rows, *self.invariants]
        outputs, saved, logs = self.reversal.forward(inputs, logs, again)
        return [*split(outputs, len(carries)), saved, logs]


class BackwardPasses:
    """One use of a loop's pullback. Its `sums` are the cotangents of the carries and invariants
    that matter. `of_stacked` are the nonzero cotangents of the stacked results."""

    def __init__(self, passes: Passes, cotangents: Tangents, totals: Tangents) -> None:
        self._passes, self._totals = passes, totals
        cotangents = only(cotangents, passes.gives)
        self._useful = both(
            passes.active, needed(passes.node, present(cotangents), passes_derivative)
        )
        self._carried, self.scanned, self._summed = passes.parts(self._useful)
        of_last, of_stacked = split(cotangents, len(passes.carries))
        self._seeded = present(of_stacked) if isinstance(passes.loop, Scan) else [False]
        self.of_stacked = [x for x in of_stacked if x]
        self.sums = [
            *instantiate(passes.carries, of_last, self._carried),
            *instantiate(passes.invariants, passes.parts(totals)[2], self._summed),
        ]

    def step(
        self, k: Value, state: Values, saved: Values, rows: Values, columns: Values
    ) -> tuple[Values, Values]:
        """One pass. `state` holds the undone arrays and then the sums, and `rows` those of the
        sequences and of `of_stacked`. Gives the next state, and the cotangents of the rows."""
        passes = self._passes
        written, of_carries, sums = split(state, len(passes.undone), sum(self._carried))
        rows, of_rows = split(rows, len(passes.sequences))
        written, results = passes.reversal.backward(
            saved,
            [k, *rows, *passes.invariants],
            written,
            columns,
            [*spread(of_carries, self._carried), *spread(of_rows, self._seeded)],
            [*[None] * (1 + len(passes.carries) + len(rows)), *spread(sums, self._summed)],
        )
        found = instantiate(passes.body.inputs, results, self._useful)
        of_carries, of_rows, sums = split(found, sum(self._carried), sum(self.scanned))
        return [*written, *of_carries, *sums], of_rows

    def new_totals(self, sums: Values, of_sequences: Values) -> Tangents:
        of_carries, sums = split(sums, sum(self._carried))
        found = spread([*of_carries, *of_sequences], [*self._carried, *self.scanned])
        varying, of_invariants = split(self._totals[1:], len(found))
        terms = only(found, self._passes.wanted[1 : 1 + len(found)])
        pairs = zip(spread(sums, self._summed), of_invariants, strict=True)
        return [None, *accumulate_each(varying, terms), *(new or old for new, old in pairs)]
