"""Dependence analysis: which carried arrays all the passes of a loop may access in lockstep.

In lockstep, every pass makes its first access before any makes its second. That goes wrong only if
an earlier pass's later access meets a later pass's earlier one, and one of them writes:

    y[i] = y[i + 1]     right: all reads come first, as they do pass by pass
    y[i] = y[i - 1]     wrong: pass i must read what pass i - 1 writes

The indices are found as linear forms for two passes, `k` and `k + 1 + gap`. Two accesses are apart
if they provably differ on some axis. What cannot be proved counts as a dependence.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import product

from tracejit.ir import Graph, Value
from tracejit.ops.control import Scan
from tracejit.ops.indexing import Gather, Scatter
from tracejit.ranges import Form, Interval, Ranges
from tracejit.ranges.values import is_tracked
from tracejit.transforms.loops.parallel.accesses import Access, Path, Uses

MOST_LANES = 2**31  # passes in lockstep
_MOST_PAIRS = 600  # of accesses to one array, which keeps the analysis of a long body linear
_NO_WRAP = Interval(1 - 2**64, 2**64 - 1)

Places = dict[Path, dict[int, Form]]  # for a gather or scatter, the index on each axis


def used_as_memory(loop: Scan) -> dict[Value, list[Access]]:
    uses, carries = Uses(loop.body), loop.parts(loop.body.inputs)[0]
    found = {x: uses.of_carry(k) for k, x in enumerate(carries) if x.shape}
    return {x: accesses for x, accesses in found.items() if accesses}


def independent_arrays(
    loop: Scan, operands: Sequence[Value], ranges: Ranges, masked: bool
) -> dict[Value, list[Access]]:
    """The carries that may be accessed in lockstep. If it is `masked`, lanes past the count write
    back what they find, so they too must keep off the places that other lanes write."""
    arrays = {
        x: accesses
        for x, accesses in used_as_memory(loop).items()
        if len(accesses) * sum(a.writes and not a.commutes for a in accesses) <= _MOST_PAIRS
    }
    pairs = {x: _hazards(accesses) for x, accesses in arrays.items()}
    pairs = _proved_apart(loop, operands, ranges, pairs, counted=True)
    if masked:
        own = {x: [(a, b) for a, b in hazards if a == b] for x, hazards in pairs.items()}
        pairs = _proved_apart(loop, operands, ranges, own, counted=False)
    return {x: arrays[x] for x in pairs}


def _hazards(accesses: Sequence[Access]) -> list[tuple[Path, Path]]:
    """Each access of an earlier pass, with one of a later pass that lockstep may put before it."""
    writes = [x for x in accesses if x.writes and not x.commutes]
    additions = [x for x in accesses if x.commutes]
    reads = [x for x in accesses if not x.writes]
    clashes = [*product(writes, accesses), *product(additions, reads)]
    ordered = (pair for a, b in clashes for pair in ((a, b), (b, a)))
    return list(dict.fromkeys((a.path, b.path) for a, b in ordered if b.turn <= a.turn))


def _proved_apart(
    loop: Scan,
    operands: Sequence[Value],
    ranges: Ranges,
    pairs: dict[Value, list[tuple[Path, Path]]],
    counted: bool,
) -> dict[Value, list[tuple[Path, Path]]]:
    paths = {path for hazards in pairs.values() for pair in hazards for path in pair}
    if not paths:
        return pairs
    given = _given(loop, operands, ranges)
    with ranges.scope():
        count = ranges.count_of(loop, operands[0]) if counted else Form(2**63)
        low = ranges.index_below(count)
        high = low + 1 + Form.unknown(Interval(0, MOST_LANES))
        ranges.assume(count - 1 - high)
        indices = (high, low) if loop.reverse else (low, high)
        early, late = (_places(loop.body, [k, *given], ranges, paths) for k in indices)
        return {
            x: hazards
            for x, hazards in pairs.items()
            if all(_are_apart(early[a], late[b], ranges) for a, b in hazards)
        }


def _are_apart(first: Mapping[int, Form], second: Mapping[int, Form], ranges: Ranges) -> bool:
    for axis in first.keys() & second.keys():
        gap = first[axis] - second[axis]
        period = math.gcd(*[coefficient for _, coefficient in gap.terms])
        differs = gap.offset % period if period else gap.offset
        differs = differs or ranges.holds(gap - 1) or ranges.holds(-gap - 1)
        if differs and (gap.rough().within(_NO_WRAP) or ranges.interval(gap).within(_NO_WRAP)):
            return True
    return False


def never_written(
    loop: Scan,
    operands: Sequence[Value],
    ranges: Ranges,
    reads: Mapping[Path, tuple[Sequence[int], Sequence[Access]]],
) -> list[Path]:
    """Of reads that stay at one index on some axes, those that all the writes among some accesses
    miss on those axes."""
    writes = {path: [x.path for x in others if x.writes] for path, (_, others) in reads.items()}
    if not 0 < sum(map(len, writes.values())) <= _MOST_PAIRS:
        return []
    given = _given(loop, operands, ranges)
    with ranges.scope():
        index = ranges.index_below(ranges.count_of(loop, operands[0]))
        places = _places(loop.body, [index, *given], ranges, set(reads).union(*writes.values()))
        fixed = {path: {k: places[path][k] for k in axes} for path, (axes, _) in reads.items()}
        return [
            path
            for path in reads
            if all(_are_apart(fixed[path], places[x], ranges) for x in writes[path])
        ]


def strides(loop: Scan, operands: Sequence[Value], ranges: Ranges) -> dict[Path, int]:
    """How many elements each gather and scatter moves by from pass to pass, as far as its indices
    are linear in the pass. This serves estimates only."""
    given, found = _given(loop, operands, ranges), {}
    with ranges.scope():
        index = Form.unknown(Interval(0, max(loop.length, 2) - 1))
        atom = index.terms[0][0]
        for path, place in _places(loop.body, [index, *given], ranges, None).items():
            shape = path[-1].inputs[0].shape
            slopes = {axis: dict(form.terms).get(atom, 0) for axis, form in place.items()}
            found[path] = sum(slope * math.prod(shape[k + 1 :]) for k, slope in slopes.items())
    return found


def _given(loop: Scan, operands: Sequence[Value], ranges: Ranges) -> list[object]:
    """What is known of the body's inputs after its index: nothing, but for the invariants."""
    known = [ranges.lookup(x) if is_tracked(x) else None for x in loop.parts(operands)[2]]
    return [None] * (loop.carries + loop.sequences) + known


def _places(
    body: Graph, inputs: Sequence[object], ranges: Ranges, wanted: Collection[Path] | None
) -> Places:
    """The indices of the wanted accesses, or of all. Each call makes its own unknowns for whatever
    the body computes and is not linear, so two calls stand for two passes."""
    found: Places = {}
    inside = None if wanted is None else {p[:k] for p in wanted for k in range(1, len(p) + 1)}

    def visit(graph: Graph, around: Path) -> None:
        for node in graph.nodes:
            operation, path = node.operation, (*around, node)
            if inside is not None and path not in inside:
                continue
            if isinstance(operation, Gather | Scatter):
                indices = node.inputs[-len(operation.axes) :]
                found[path] = dict(zip(operation.axes, map(ranges.form, indices), strict=True))
            elif isinstance(operation, Scan):
                with ranges.in_loop(operation, node.inputs, {}):
                    visit(operation.body, path)

    with ranges.in_graph(body, inputs):
        visit(body, ())
    return found
