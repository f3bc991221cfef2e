"""Buffer assignment: gives each buffer its memory by live range, and turns indices into offsets.

Temporaries share one arena by lifetime. A region's tile buffers share its workspace in the same
way, and the workspace is itself a temporary.
"""

from __future__ import annotations

import bisect
import heapq
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tracejit.schedule.fuse.nests import touched_by
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.expressions import Expression
from tracejit.schedule.loop_ir.program import (
    LONG_REGION,
    Branch,
    Buffer,
    Nest,
    Region,
    Repeat,
    Step,
    all_steps,
)
from tracejit.schedule.rounding import round_up
from tracejit.schedule.target import Target

ALIGNMENT = 128  # a pair of cache lines, which some processors fetch together
_PAGE = 4096
Lifetimes = dict[Buffer, tuple[int, int]]


def assign_memory(steps: Sequence[Step], target: Target) -> int:
    """Place every buffer, rewrite the nests to use offsets, and return the arena's size."""
    regions = [step for step in all_steps(steps) if isinstance(step, Region)]
    for region in regions:
        _place_tile_buffers(region)
        for nests in (region.opening, region.nests, region.settling):
            nests[:] = map(with_offsets, nests)
    lifetimes: Lifetimes = {}
    _find_lifetimes(steps, lifetimes, {}, 0)
    for buffer in lifetimes:
        if buffer.ring:  # each may hold the memory of any other, unless its loop has no passes
            spans = [lifetimes[member] for member in buffer.ring if member in lifetimes]
            lifetimes[buffer] = min(first for first, _ in spans), max(last for _, last in spans)
    in_memory = {b for region in regions if len(region.stages) > LONG_REGION for b in region.writes}
    room = target.total_stack_bytes
    for buffer in lifetimes:
        may_move = buffer.home == "temporary" and not buffer.ring and buffer not in in_memory
        if may_move and buffer.nbytes <= min(room, target.stack_bytes):
            buffer.home, room = "stack", room - buffer.nbytes
    return _pack({b: span for b, span in lifetimes.items() if b.home == "temporary"})


def _place_tile_buffers(region: Region) -> None:
    lifetimes: Lifetimes = {}
    for k, nest in enumerate(region.nests):
        for buffer in touched_by(nest.stages):
            if buffer.home == "tile":
                lifetimes[buffer] = lifetimes.get(buffer, (k, k))[0], k
    region.workspace = workspace_of(region.parts, apart(_pack(lifetimes), region.parts))


def apart(size: int, parts: int) -> int:
    """The bytes from one thread's memory to the next's. Prefetchers stray within a page."""
    return round_up(size, ALIGNMENT) + (_PAGE if parts > 1 and size > 2 * ALIGNMENT else 0)


def workspace_of(parts: int, size: int) -> Buffer | None:
    """A row of `size` bytes for each part of a region, if it needs any."""
    return Buffer((parts, size), np.dtype(np.uint8), strides=(size, 1)) if size else None


def _find_lifetimes(
    steps: Sequence[Step], lifetimes: Lifetimes, loop_starts: dict[Buffer, int], time: int
) -> int:
    """Record when each buffer is first and last used, and return the time after the steps.

    A buffer that is used both inside and outside a loop lasts through all of it. `loop_starts`
    has, for each buffer first used in a loop that has ended, the time when that loop began.
    """
    for step in steps:
        start, used = time, dict.fromkeys([*step.reads, *step.writes])
        for buffer in used.keys() & loop_starts.keys():
            lifetimes[buffer] = loop_starts.pop(buffer), time
        if isinstance(step, Repeat | Branch):
            inner = [buffer for buffer in used if buffer not in lifetimes and not buffer.ring]
            for body in step.bodies:
                time = _find_lifetimes(body, lifetimes, loop_starts, time + 1)
            for buffer in inner:
                loop_starts[buffer] = start
                del used[buffer]
        for buffer in used:
            lifetimes[buffer] = min(start, lifetimes.get(buffer, (start, start))[0]), time
        time += 1
    return time


def _pack(lifetimes: Lifetimes) -> int:
    """Give each buffer the lowest place that is free for its whole life; return the room needed."""
    taken: list[tuple[int, int]] = []
    endings: list[tuple[int, tuple[int, int]]] = []
    total = 0
    for buffer in sorted(lifetimes, key=lambda b: (lifetimes[b][0], -lifetimes[b][1])):
        first, last = lifetimes[buffer]
        while endings and endings[0][0] < first:
            taken.remove(heapq.heappop(endings)[1])
        size, place = round_up(buffer.nbytes, ALIGNMENT), 0
        if size and size % _PAGE == 0:
            size += 3 * ALIGNMENT  # arrays that are walked together should not share cache sets
        for start, stop in taken:
            if place + size <= start:
                break
            place = max(place, stop)
        buffer.place, total = place, max(total, place + size)
        bisect.insort(taken, (place, place + size))
        heapq.heappush(endings, (last, (place, place + size)))
    return total


def with_offsets(nest: Nest) -> Nest:
    def fetched(e: Expression) -> Expression | None:
        if e.kind != "load":
            return None
        return ex.make("fetch", (_offset(e.data, e.operands[:-1]), e.operands[-1]), e.dtype, e.data)

    roots = iter(ex.transform([root for stage in nest.stages for root in stage.roots], fetched))
    stages = []
    for stage in nest.stages:
        stops = [next(roots) for _ in stage.limits]
        *indices, mask, value = (next(roots) for _ in stage.roots[len(stops) :])
        stages.append(stage.with_roots([*stops, _offset(stage.buffer, indices), mask, value]))
    loops = list(nest.loops)
    for k, loop in enumerate(loops):
        if loop.stop and loop.regular:
            stop, regular, *tests = ex.transform([loop.stop, loop.regular, *loop.decided], fetched)
            loops[k] = replace(loop, stop=stop, regular=regular, decided=dict.fromkeys(tests, True))
    return replace(nest, loops=tuple(loops), stages=tuple(stages))


def _offset(buffer: Buffer, indices: Sequence[Expression]) -> Expression:
    assert buffer.strides is not None
    assert len(indices) == len(buffer.strides)
    terms = [(ex.weighted(indices, buffer.strides), 1)]
    terms += [(tile.start, -buffer.strides[axis]) for axis, tile in buffer.window.items()]
    if buffer.panel:
        # Its loops step a panel at a time, so the first lane's index tells which panel it is in.
        index, held = indices[buffer.panel[0]], buffer.held_shape
        leader = ex.make("leader", (index,), index.dtype)
        terms.append((leader, math.prod(held) // held[buffer.panel[0]] - 1))
    return ex.affine(terms)
