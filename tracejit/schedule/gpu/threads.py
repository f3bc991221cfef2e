"""Turns a bundle into nests for one block: which threads take which values, and in what order.

Neighbouring threads take the axis that lies most nearly along memory. The rest go first to axes
that are not reduced, so a row gets a warp, or more of the block when a tile has few rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace

from tracejit.schedule.fuse.nests import Bundle, expressions_of, loads_of
from tracejit.schedule.gpu.kernels import ACROSS_TILES, BlockNest, Handling, ThreadLoop
from tracejit.schedule.gpu.target import WARP, GpuTarget
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.expressions import Expression
from tracejit.schedule.loop_ir.program import Buffer, Nest, Stage, Tile, may_regroup
from tracejit.schedule.memory import with_offsets
from tracejit.schedule.rounding import pieces, power_above, round_up

_SECTOR_BYTES = 32  # device memory moves in pieces of this size


@dataclass
class ThreadBlock:
    """What the nests of one region share.

    passes       How many tiles each block takes.
    accumulated  Buffers that have a row for each block, which may be held across its tiles.
    contested    Buffers that all blocks combine into.
    """

    target: GpuTarget
    threads: int
    tiles: tuple[Tile, ...] = ()
    passes: int = 1
    accumulated: Set[Buffer] = frozenset()
    contested: Set[Buffer] = frozenset()
    _held_words: int = field(default=0, init=False)

    def nests(self, stages: Bundle) -> list[BlockNest]:
        """Usually one nest. Reductions that would need too many registers get their own."""
        room = self.target.held_words
        lasting = [stage for stage in stages if self._may_last(stage)]
        while True:
            nest = _NestPlanner(self, stages, lasting).nest()
            words = dict(zip(stages, register_words(nest), strict=True))
            if self._held_words + sum(words[stage] for stage in lasting) <= room:
                break
            lasting.remove(max(lasting, key=words.__getitem__))
        passing = [stage for stage in stages if words[stage] and stage not in lasting]
        if sum(map(words.__getitem__, passing)) > room:
            axes = max(passing, key=words.__getitem__).reduced
            if any(stage.reduced not in (axes, ()) for stage in stages):
                # No load of a bundle sees its reductions, so they may run before the rest.
                apart = [stage for stage in stages if stage.reduced == axes]
                return self.nests(apart) + self.nests([s for s in stages if s not in apart])
        self._held_words += sum(words[stage] for stage in lasting)
        return [nest]

    def _may_last(self, stage: Stage) -> bool:
        same_places = bool(stage.tiled) and set(stage.tiled) <= set(stage.reduced)
        return stage.buffer in self.accumulated and same_places


def register_words(nest: BlockNest) -> list[int]:
    """How many 32-bit registers each stage is held in."""
    words = []
    for stage, (depth, _, compensated) in zip(nest.stages, nest.handlings, strict=True):
        each = pieces(stage.buffer.dtype.itemsize, 4) * (2 if compensated else 1)
        words.append(0 if depth is None else each * nest.registers(stage, depth))
    return words


class _NestPlanner:
    def __init__(self, block: ThreadBlock, stages: Bundle, lasting: Sequence[Stage]) -> None:
        self.block, self.target, self.stages, self.lasting = block, block.target, stages, lasting
        self.first = first = stages[0]
        self.tile_of = dict(zip(first.tiled, block.tiles, strict=False))
        self.spans = {v: ThreadLoop(v, self.tile_of.get(v)).lengths[0] for v in first.variables}
        self.addressed = with_offsets(Nest((), tuple(stages))).stages
        self.atomic = [self._is_atomic(stage) for stage in stages]

    def nest(self) -> BlockNest:
        shared = [v for v in by_distance(self.stages) if self.spans[v] > 1]
        if self.first.ordered:
            shared = [v for v in shared if v in owning_variables(self.first)]
        if (running := self.first.running) and not self._scans_in_warps(running, shared):
            shared.remove(running)
        copies, packed = self._packing(shared[0]) if shared else (1, frozenset())
        lanes = self._lanes(shared, copies)
        loops = [
            ThreadLoop(
                v,
                self.tile_of.get(v),
                lanes.get(v, 1),
                copies if [v] == shared[:1] else 1,
                self.first.reverse and v is running,
                spacing=math.prod(lanes[u] for u in shared[: shared.index(v)]) if v in lanes else 1,
            )
            for v in self._order(shared)
        ]
        handlings = tuple(self._handling(k, loops) for k in range(len(self.stages)))
        nest = BlockNest(tuple(loops), self.addressed, handlings=handlings, packed=packed)
        return replace(nest, loops=self._unrolled(nest))

    def _scans_in_warps(self, running: Expression, shared: Sequence[Expression]) -> bool:
        return shared[0] is running and may_regroup(self.first.combine, self.first.buffer.dtype)

    def _lanes(self, shared: Sequence[Expression], copies: int) -> dict[Expression, int]:
        """A power of two for each variable: first with few idle threads, then with any left."""
        lanes = dict.fromkeys(shared, 1)

        def widen(v: Expression, most: int, waste: float) -> None:
            steps = pieces(self.spans[v], copies if v is shared[0] else 1)
            most = min(most, WARP) if v is self.first.running else most
            spare = self.block.threads * lanes[v] // math.prod(lanes.values())
            n = min(most, power_above(steps), spare)
            while n > lanes[v] and round_up(steps, n) > waste * steps:
                n //= 2
            lanes[v] = max(n, lanes[v])

        for v in shared[:1]:
            widen(v, WARP, 1.5)
        joined = {v for s in self.stages if s not in self.lasting for v in s.reduced}
        for waste in (1.25, math.inf):
            for v in sorted(shared, key=lambda v: v in joined):
                widen(v, self.block.threads, waste)
        return lanes

    def _order(self, shared: Sequence[Expression]) -> list[Expression]:
        """Outermost first. The more stages reduce over a variable, the further in it goes."""
        if self.first.ordered:
            return list(self.first.variables)
        passing = [stage for stage in self.stages if stage not in self.lasting]

        def depth(v: Expression) -> tuple[bool, int, bool]:
            return self.spans[v] > 1, sum(v in s.reduced for s in passing), [v] == shared[:1]

        return sorted(self.first.variables, key=depth)

    def _handling(self, position: int, loops: Sequence[ThreadLoop]) -> Handling:
        stage, atomic = self.stages[position], self.atomic[position]
        along = [k for k, o in enumerate(loops) if o.variable in stage.reduced and o.lengths[0] > 1]
        depth, terms = min(along, default=None), 1
        if stage in self.lasting:
            depth, terms = ACROSS_TILES, self.block.passes
        terms *= math.prod(loops[k].steps * loops[k].copies for k in along)
        return Handling(depth, atomic, stage.is_float_sum and terms > self.target.plain_additions)

    def _is_atomic(self, stage: Stage) -> bool:
        """Whether two threads may combine into one place at the same time."""
        if not stage.combine or stage.buffer in self.block.contested:
            return bool(stage.combine)
        if self.block.threads == 1 or stage.ordered:  # one thread does all that collide
            return False
        rivals = (s for s in self.stages if s.buffer is stage.buffer and s is not stage)
        if any(ex.may_meet(stage.indices, rival.indices) for rival in rivals):
            return True
        owning = owning_variables(stage)
        return any(v not in (*owning, *stage.reduced) for v, n in self.spans.items() if n > 1)

    def _packing(self, v: Expression) -> tuple[int, frozenset[tuple[Buffer, Expression]]]:
        """How many adjacent values a thread takes, and the accesses that move them at once."""
        accesses = [(e.data, e.operands[0], e.operands[1]) for e in loads_of(self.addressed)]
        accesses += [(s.buffer, s.indices[0], s.mask) for s in self.addressed if not s.combine]
        along = {(buffer, offset) for buffer, offset, _ in accesses if ex.slope(offset, v) == 1}
        floats = [buffer.dtype.itemsize for buffer, _ in along if buffer.dtype.kind == "f"]
        copies = self.target.vector_bytes // max(floats or [4])
        plenty = math.prod(self.spans.values()) >= self.block.threads * copies
        if not plenty or self.first.running or self.first.ordered:
            return 1, frozenset()
        masked = {(buffer, offset) for buffer, offset, mask in accesses if not ex.is_true(mask)}
        packed = [place for place in along - masked if self._is_aligned(*place, v, copies)]
        if not packed or 2 * len(packed) < len(along) or self.spans[v] < 2 * copies:
            return 1, frozenset()
        return copies, frozenset(packed)

    def _is_aligned(self, buffer: Buffer, offset: Expression, v: Expression, copies: int) -> bool:
        if buffer.home == "argument" and buffer.place in self.target.unaligned:
            return False
        terms, shift = ex.linear(offset)
        steps = {tile.start: tile.size * (tile.count > 1) for tile in self.block.tiles}
        moves = [factor * steps.get(term, 1) for term, factor in terms.items() if term is not v]
        return not any(move % copies for move in (shift, *moves))

    def _unrolled(self, nest: BlockNest) -> tuple[ThreadLoop, ...]:
        """Registers need constant indices. A light innermost loop needs more loads in flight."""
        counts = dict.fromkeys(self.spans, 1)
        cost = sum(e.cost for e in expressions_of(self.stages))
        for loop in [loop for loop in nest.loops if loop.steps > 1][-1:]:
            counts[loop.variable] = 4 if cost <= 2 * self.target.light_cost else 1
        for stage, (depth, _, _) in zip(nest.stages, nest.handlings, strict=True):
            for loop in () if depth is None else nest.kept_loops(stage, depth):
                counts[loop.variable] = loop.steps
        return tuple(replace(o, unrolled=min(counts[o.variable], o.steps)) for o in nest.loops)


def by_distance(stages: Sequence[Stage]) -> list[Expression]:
    """The variables, by how much memory a warp touches if its threads differ in that one."""
    places = [(e.data, e.operands[:-1]) for e in loads_of(stages)]
    places += [(stage.buffer, stage.indices) for stage in stages if not stage.combine]
    offsets = [(b, ex.affine(zip(i, b.strides or (), strict=True))) for b, i in places]

    def touched(v: Expression) -> float:
        total = 0.0
        for buffer, offset in offsets:
            slope = ex.slope(offset, v)
            step = _SECTOR_BYTES if slope is None else abs(slope) * buffer.dtype.itemsize
            is_near = buffer.home == "stack" or 16 * buffer.size < stages[0].size  # and so cached
            total += min(step, _SECTOR_BYTES) / (8 if is_near else 1)
        return total

    variables = stages[0].variables
    return sorted(variables, key=lambda v: (touched(v), -variables.index(v)))


def owning_variables(stage: Stage) -> list[Expression]:
    """Those that alone decide an index, so that their different values never write one place."""
    own = set(stage.variables)
    return [
        v
        for v in stage.variables
        if any(index.variables & own == {v} and ex.slope(index, v) for index in stage.indices)
    ]
