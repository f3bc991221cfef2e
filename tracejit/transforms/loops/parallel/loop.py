"""A scan by the values of its body, and strip-mining: its passes, a strip of them at a time.

A strip has a static number of lanes. Where the count is known only at run time, or the strips do
not divide it, the lanes past the count are masked. Memory for what is stacked grows with the
strip, and not with the loop.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from tracejit.ir import Node, Value
from tracejit.ops import apply, constant, gather, iota, reshape, slice_axis
from tracejit.ops.control import Scan, Trips, emit_loop, split
from tracejit.ops.primitive import INDEX, Values, producer
from tracejit.ops.shapes import Broadcast, Iota
from tracejit.transforms.loops.parallel.lockstep import Lockstep
from tracejit.transforms.storage import TINY, size_in_bytes
from tracejit.transforms.subgraphs import compute, dependents, leading_to

FEWEST_PASSES = 4
_FREELY_STACKED = 2**22  # bytes; beyond this, a loop may stack twice what it reads and stacks now
_FUSED_AWAY = 16  # how much larger than that bound a value between the moved nodes may be
_MASKED_LANES = 32  # in a strip of a run-time count, of which about half a strip goes to waste
_LONG_COUNT = 1024  # a bound from which such strips are twice as wide
_STRIP_BYTES = 2**17  # the most that a strip of a static count stacks, so that it stays in cache


class Loop:
    """`starts`, `sequences` and `invariants` give the operand for each input of the body."""

    def __init__(self, scan: Scan, operands: Values) -> None:
        self.scan, self.nodes, self.count = scan, scan.body.nodes, operands[0]
        self.index = scan.body.inputs[0]
        pairs = list(zip(scan.body.inputs, operands, strict=True))
        self.starts, self.sequences, self.invariants = map(dict, scan.parts(pairs))
        following, self.stacked = split(scan.body.outputs, scan.carries)
        self.following = dict(zip(self.starts, following, strict=True))
        self.at_hand = {self.index, *self.sequences, *self.invariants}
        self.varying = dependents([self.index, *self.starts, *self.sequences], self.nodes)
        self.readers = Counter([*scan.body.outputs, *(x for n in self.nodes for x in n.inputs)])
        self.last_reader = {x: node for node in self.nodes for x in node.inputs}

    def lanes(self, stacked: Values, between: Values, most: int | None = None) -> int | None:
        """The width of strips that stack these values and compute those, if any is worth having."""
        scan, length = self.scan, self.scan.length
        stored = [x for x in self.sequences.values() if not producer(x, Iota)]
        budget = max(
            _FREELY_STACKED, 2 * size_in_bytes(stored) + 2 * length * size_in_bytes(self.stacked)
        )
        operands = [*self.starts.values(), *self.invariants.values()]
        fused = max(_FUSED_AWAY * budget, 4 * max(map(_bytes, operands), default=0))
        widest = max([_bytes(x) for x in between if not producer(x, Broadcast)], default=0)
        row = size_in_bytes(stacked)
        fit = min(budget // max(row, 1), fused // max(widest, 1), most or 2**31)
        is_short = scan.is_exact or (scan.trips is Trips.BOUNDED and length < 2 * _MASKED_LANES)
        if is_short and length <= fit:
            return length
        if widest >= TINY * INDEX.itemsize and not (scan.is_exact and most):
            return None  # long rows fill vectors by themselves
        if not scan.is_exact:
            is_long = scan.trips is Trips.BOUNDED and length >= _LONG_COUNT
            return _MASKED_LANES * (1 + is_long)
        fit = min(fit, _STRIP_BYTES // max(row, 1))
        if fit < _MASKED_LANES:
            return None
        strips = -(-length // fit)
        dividing = (n for n in range(strips, min(2 * strips, strips + 4096)) if not length % n)
        return -(-length // next(dividing, strips))

    def is_masked(self, lanes: int) -> bool:
        return not self.scan.is_exact or self.scan.length % lanes > 0

    def is_whole(self, lanes: int) -> bool:
        """Whether one strip holds every pass."""
        return self.scan.trips is not Trips.UNBOUNDED and lanes >= self.scan.length

    def in_strips(self, lanes: int, run: "Callable[[Strip], tuple[Values, Values]]") -> Values:
        """Emit the loop's results. `run` gives a strip's last carries and its stacked results."""
        scan, count = self.scan, self.count
        if self.is_whole(lanes):
            left = None if scan.is_exact else count
            last, stacked = run(Strip(self, lanes, None, left, self.starts, dict(self.sequences)))
            return [*last, *stacked]
        if scan.trips is Trips.BOUNDED:
            count = apply("minimum", count, scan.length)
        count = constant(scan.length, INDEX) if scan.is_exact else apply("maximum", count, 0)

        def step(k: Value, state: Values, _: Values) -> tuple[Values, Values]:
            first = apply("multiply", k, lanes)
            left = apply("subtract", count, first) if self.is_masked(lanes) else None
            indices = apply("add", first, iota(lanes))
            rows = {x: gather(whole, [0], [indices]) for x, whole in self.sequences.items()}
            starts = dict(zip(self.starts, state, strict=True))
            return run(Strip(self, lanes, first, left, starts, rows))

        bound = -(-scan.length // lanes)
        strips = apply("add", _quotient(apply("subtract", count, 1), lanes), 1)
        starts = list(self.starts.values())
        last, stacked = emit_loop(strips, bound, scan.trips, step, starts, (), scan.reverse)
        joined = [reshape(x, (bound * lanes, *x.shape[2:])) for x in stacked]
        return [*last, *(slice_axis(x, 0, 0, scan.length) for x in joined)]


def _quotient(x: Value, n: int) -> Value:
    if n & (n - 1):
        return apply("floor_divide", x, n)
    return apply("right_shift", x, n.bit_length() - 1)


def _bytes(x: Value) -> int:
    return size_in_bytes([x])


@dataclass
class Strip:
    """The passes from index `first` on, of which `left` remain if that may be fewer than `lanes`.

    `stacks` holds the values of the body that exist for all of these passes.
    """

    loop: Loop
    lanes: int
    first: Value | None
    left: Value | None
    starts: dict[Value, Value]
    stacks: dict[Value, Value]

    @property
    def asked(self) -> Value | None:
        return self.left and apply("less", iota(self.lanes), self.left)

    def in_lockstep(
        self, targets: Values, shared: Collection[Value] = (), checks: Sequence[Node] = ()
    ) -> Lockstep:
        """Emit `targets` for all the passes, from what is stacked and from the `shared` carries."""
        loop = self.loop
        wide = {loop.index: self._shifted(iota(self.lanes))} | self.stacks
        known = loop.invariants | wide | {x: self.starts[x] for x in shared}
        lockstep = Lockstep(self.lanes, self.asked, known, wide, shared)
        checked = [x for node in checks for x in node.inputs]
        wanted = {*leading_to([*targets, *checked], known, loop.nodes), *checks}
        lockstep.run([node for node in loop.nodes if node in wanted])
        if checks:
            lockstep.raise_first(loop.scan.reverse)
        return lockstep

    def step_by_step(self, carries: Values, rows: Values, effects: bool) -> list[list[Value]]:
        """Emit a scan of these carries, which reads what is stacked already and stacks `rows`."""
        loop, stacks = self.loop, dict(self.stacks)
        if not (carries or rows or (effects and loop.scan.has_effect)):
            return [[], []]

        def step(k: Value, state: Values, current: Values) -> tuple[Values, Values]:
            known = dict(zip([*stacks, *carries], [*current, *state], strict=True))
            known |= loop.invariants | {loop.index: self._shifted(k)}
            targets = [*(loop.following[x] for x in carries), *rows]
            outputs = compute(targets, known, loop.nodes, effects)
            return outputs[: len(carries)], outputs[len(carries) :]

        count = self.left or constant(self.lanes, INDEX)
        trips, starts = (
            Trips.BOUNDED if self.left else Trips.EXACT,
            [self.starts[x] for x in carries],
        )
        return emit_loop(
            count, self.lanes, trips, step, starts, [*stacks.values()], loop.scan.reverse
        )

    def _shifted(self, k: Value) -> Value:
        return apply("add", self.first, k) if self.first else k
