"""Finds the loop-carried dependences of each repeat, and from them which repeats become loops.

In a loop, each operand either comes from outside or has one link: it is always the same result of
the same step, a fixed number of iterations back.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from tracejit.ir import Graph, Node, Source, Value
from tracejit.ir.graph import renamed
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.indexing import Slice
from tracejit.ops.shapes import Broadcast, Constant, Reshape
from tracejit.transforms.loops.reroll.repeats import FEWEST_ITERATIONS, find_repeats
from tracejit.transforms.loops.reroll.signatures import Signatures
from tracejit.transforms.storage import size_in_bytes

FEWEST_SAVED = 64  # nodes; less is quick to compile, and quicker to run, as it is
_LOOP_WEIGHT = 8  # nodes that take as long to compile as an empty loop or arm
_FARTHEST_BACK = 16  # iterations; a longer link ends the loop, and the next one reads its stack
_SHORT, _SMALL = 16, 1000  # iterations and nodes of a loop over large arrays that stays unrolled
_ONE_PASS = 300  # nodes of a longer one that stays, if all of it fuses into one pass
_LARGE_ARRAY, _LARGE_ARGUMENT = 4096, 256  # elements
_LARGE_STACK = 2**24  # bytes; not to be spent on rows that nothing reads


class Link(NamedTuple):
    distance: int
    step: int
    result: int


class RepeatedRun(NamedTuple):
    """`links` has an entry for each operand of each step of an iteration."""

    start: int
    period: int
    length: int
    links: list[Link | None]

    @property
    def end(self) -> int:
        return self.start + self.period * self.length


class Steps:
    """The nodes of a graph but for constants and reshapes, which a tracer emits irregularly.

    A node's place is its position in `nodes`, in `operands` and in `numbers`, its signature.
    `made_at` gives each result's place and its position among that node's results.
    """

    def __init__(self, graph: Graph, signatures: Signatures) -> None:
        self.nodes: list[Node] = []
        self.operands: list[tuple[Value, ...]] = []
        self.numbers: list[int] = []
        self.roots: dict[Value, Value] = {}  # what each reshaped value is a reshape of
        self.made_at: dict[Value, tuple[int, int]] = {}
        self.last_read: dict[Value, int] = {}
        self.refusals: dict[Source | None, str] = {}
        roots, weights = self.roots, [0]
        # All in one pass: the nodes of a long trace are far larger than the cache.
        for node in graph.nodes:
            kind = type(node.operation)
            if kind is Reshape:
                roots[node.outputs[0]] = roots.get(node.inputs[0], node.inputs[0])
            elif kind is not Constant:
                place, operands = len(self.nodes), renamed(node.inputs, roots)
                self.nodes.append(node)
                self.operands.append(operands)
                self.numbers.append(signatures.of_node(node))
                weights.append(weight(node))
                for x in operands:
                    self.last_read[x] = place
                for k, x in enumerate(node.outputs):
                    self.made_at[x] = place, k
        self.last_read.update(dict.fromkeys(renamed(graph.outputs, roots), len(self.nodes)))
        self._weights = list(accumulate(weights))

    def weight(self, start: int, end: int) -> int:
        return self._weights[end] - self._weights[start]

    @staticmethod
    def is_row(node: Node) -> bool:
        """Whether it only picks from an array. `stacking` deals with a list of those."""
        return isinstance(node.operation, Slice)

    def refuse(self, start: int, period: int, reason: str) -> None:
        self.refusals.update({node.source: reason for node in self.nodes[start : start + period]})


def weight(node: Node) -> int:
    """Roughly, the time to compile it, counted in plain nodes."""
    total = 1
    for graph in node.operation.subgraphs:
        total += _LOOP_WEIGHT + sum(map(weight, graph.nodes))
    return total


def find_loops(steps: Steps) -> list[RepeatedRun]:
    """The innermost loops that are worth rolling, in order."""
    repeats = [
        (start, end, period, frozenset(steps.numbers[start : start + period]))
        for start, end, period in find_repeats(steps.numbers)
        if not all(map(steps.is_row, steps.nodes[start : start + period]))
    ]
    weights = defaultdict(set)
    for start, end, _, kind in repeats:
        weights[kind].add(steps.weight(start, end))
    loops, models, taken = [], {}, bytearray(len(steps.nodes))

    def take(loop: RepeatedRun) -> None:
        loops.append(loop)
        taken[loop.start : loop.end] = b"\1" * (loop.end - loop.start)

    for start, end, period, kind in repeats:
        # Every run of a triangular loop must be rolled, or the loop around it does not repeat.
        ragged = len(weights[kind]) >= FEWEST_ITERATIONS and sum(weights[kind]) >= 2 * FEWEST_SAVED
        too_light = steps.weight(start, end) < FEWEST_SAVED and not ragged
        if too_light or taken.find(1, start, end) >= 0:
            continue
        period = period if ragged else _period_of_links(steps, start, end, period)
        for loop in _split(steps, start + _best_rotation(steps, start, end, period), end, period):
            if ragged:
                models[steps.numbers[loop.start]] = loop
            elif reason := _reason_to_keep(steps, loop):
                steps.refuse(loop.start, period, reason)
                continue
            take(loop)
    for place, number in enumerate(steps.numbers if models else ()):
        if number in models and not taken[place]:
            short = _short_run(steps, place, models[number])
            if short and taken.find(1, place, short.end) < 0:
                take(short)
    return sorted(loops)


def _short_run(steps: Steps, start: int, model: RepeatedRun) -> RepeatedRun | None:
    """A run of the loop `model` that is too short to be found as a repeat."""
    period, end = model.period, start
    while steps.numbers[end : end + period] == steps.numbers[model.start : model.start + period]:
        end += period
        if end - start >= FEWEST_ITERATIONS * period:
            return None
    loop = _grow(steps, start, end, period) if end - start > period else None
    return loop if loop and loop.length > 1 and loop.links == model.links else None


def _period_of_links(steps: Steps, start: int, end: int, period: int) -> int:
    """An inner loop over a short list repeats its steps sooner than its links."""
    for longer in range(period, _FARTHEST_BACK * period + 1, period):
        sample = 2 * _FARTHEST_BACK * period + FEWEST_ITERATIONS * longer
        first = start + longer
        if first + sample > end:
            break
        if _grow(steps, first, first + sample, longer).length * longer > _FARTHEST_BACK * period:
            return longer
    return period


def _best_rotation(steps: Steps, start: int, end: int, period: int) -> int:
    """Where in the period an iteration should begin, so that it has the fewest carries."""
    lifetimes: dict[tuple[int, int], tuple[int, int]] = {}
    for place in range(end - period, end):
        for x in steps.operands[place]:
            made, result = steps.made_at.get(x, (-1, 0))
            if made >= max(start, place - 2 * period):
                key = (made - start) % period, result
                lifetimes[key] = max(lifetimes.get(key, (0, 0)), (place - made, x.size))
    changes = [0] * (3 * period + 2)
    for (made, _), (lifetime, size) in lifetimes.items():
        changes[made + 1] += size
        changes[made + 1 + lifetime] -= size
    alive = list(accumulate(changes))
    return min(range(period), key=lambda offset: sum(alive[offset::period]))


def _split(steps: Steps, start: int, end: int, period: int) -> Iterator[RepeatedRun]:
    while end - start >= FEWEST_ITERATIONS * period:
        loop = _grow(steps, start, end, period)
        if loop.length < FEWEST_ITERATIONS:
            steps.refuse(start, period, "its iterations read earlier ones in no regular pattern")
            start += period
            continue
        yield loop
        start = loop.end


def _grow(steps: Steps, start: int, end: int, period: int) -> RepeatedRun:
    """The longest loop that begins at `start`."""
    made_at, outside, most = steps.made_at, (-1, 0), (end - start) // period
    large = [
        (step, result)
        for step, node in enumerate(steps.nodes[start : start + period])
        for result, x in enumerate(node.outputs)
        if most * size_in_bytes([x]) > _LARGE_STACK
    ]

    def read_later(first: int, step: int, result: int) -> bool:
        return steps.last_read.get(steps.nodes[first + step].outputs[result], 0) >= end

    # Each operand's maker, relative to the start of the iteration that reads it.
    pattern: list[tuple[int, int] | None] = []
    length = 0
    for first in range(start, end - period + 1, period):
        makers = [
            made_at.get(x, outside) for xs in steps.operands[first : first + period] for x in xs
        ]
        found = [(made - first, result) if made >= start else None for made, result in makers]
        if length and found != pattern:
            # A link shows first when it reaches back to the first iteration.
            changes = ((old, new) for old, new in zip(pattern, found, strict=True) if old != new)
            if length > _FARTHEST_BACK or not all(
                old is None and new and new[0] // period == -length for old, new in changes
            ):
                break
        if length and any(read_later(first - period, *k) > read_later(first, *k) for k in large):
            break
        pattern, length = found, length + 1
    links = [x and Link(-(x[0] // period), x[0] % period, x[1]) for x in pattern]
    return RepeatedRun(start, period, length, links)


def _reason_to_keep(steps: Steps, loop: RepeatedRun) -> str | None:
    nodes = steps.weight(loop.start, loop.end)
    first, last = (
        [x for operands in steps.operands[place : place + loop.period] for x in operands]
        for place in (loop.start, loop.end - loop.period)
    )
    arguments = {y for x, y in zip(first, last, strict=True) if x is not y and y.node is None}
    if nodes - nodes // loop.length - loop.length * len(arguments) < FEWEST_SAVED:
        return "rolling it would save too little"
    # Stacking an argument copies it, and the body of a loop does not fuse with its neighbours.
    if nodes < _SMALL and any(x.size >= _LARGE_ARGUMENT for x in arguments):
        return "each iteration has large arguments of its own"
    body = steps.nodes[loop.start : loop.start + loop.period]
    large = [node for node in body if any(x.size >= _LARGE_ARRAY for x in node.outputs)]
    elementwise = all(isinstance(node.operation, Map | Convert | Broadcast) for node in large)
    if large and nodes < _SMALL and (loop.length < _SHORT or (elementwise and nodes < _ONE_PASS)):
        return "it is short, and its large arrays fuse better that way"
    return None
