"""Plans one group of stages as a region: its threads, tiles, nests and buffer layouts.

A buffer that only the region touches shrinks to one tile. A reduction over the tiled axis goes to
`accumulators`, which a second, small region joins.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from tracejit.ir import dense_strides
from tracejit.ir.lengths import product, varies
from tracejit.schedule.cpu.accumulators import Accumulator, privatise
from tracejit.schedule.cpu.loops import build_nests
from tracejit.schedule.cpu.packing import Packer
from tracejit.schedule.cpu.prefetch import with_prefetches
from tracejit.schedule.cpu.tile_size import TileSizer
from tracejit.schedule.cpu.vectors import Choice, Chooser, lay_out
from tracejit.schedule.fuse.fusion import Placement, owns_its_sum
from tracejit.schedule.fuse.nests import Bundle, bundle, product_sides, touched_by
from tracejit.schedule.fuse.regions import Group
from tracejit.schedule.fuse.traffic import footprints
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.program import Buffer, Nest, Region, Stage, Tile, store
from tracejit.schedule.target import Target


def plan(group: Group, private: Set[Buffer], target: Target) -> list[Region]:
    """The group's region, with those that must run just before and after it.

    Nothing outside the group touches the `private` buffers, and only they may be without strides.
    """
    return _Planner(group, private, target).regions()


class _Planner:
    def __init__(self, group: Group, private: Set[Buffer], target: Target) -> None:
        self.target, self.stages, self.private = target, group.stages, set(private)
        self.placements = dict(group.placements)
        self.tiles = tuple(Tile.over(v.extent) for v in self.stages[0].tiled)
        self.rows = math.prod(tile.extent for tile in self.tiles)
        self.sizes = footprints(self.stages)
        self.work = sum(_instructions(stage, target) for stage in self.stages)
        self.parts = target.threads_for(self.work, self.rows)
        if not self._needs_tiles():
            self.tiles, self.placements = (), {}
            self.stages = [replace(stage, tiled=()) for stage in self.stages]

    def regions(self) -> list[Region]:
        part = ex.variable(object(), self.parts)
        whole = [buffer for buffer, axes in self.placements.items() if axes is None]
        for buffer in whole:
            buffer.fix_layout()
        self.private.difference_update(whole)
        owned = self._owned_sums(whole)
        fresh = (stage for stage in self.stages if stage.buffer in owned and stage.fresh)
        clearing = [region for stage in fresh for region in self._cleared(stage)]
        stages = [replace(s, fresh=False) if s.buffer in owned else s for s in self.stages]
        stages, accumulators = privatise(stages, [b for b in whole if b not in owned], part)
        free = {b for b in self.private if b.strides is None} | {a.copies for a in accumulators}
        chooser, choices = self._choose(bundle(stages, self.private, self.target), free)
        packer = Packer(chooser, self.placements, self.private, self._tile_count())
        nests = self._nests(packer.apply(choices), chooser)
        nests = with_prefetches(nests, self.tiles, self._shared(), self.target)
        region = Region(nests, self.tiles, self.parts, part, keeps_rows=bool(owned))
        if self.parts > 1:
            self._share_out_at_run_time(region)
        after = self._accumulate(region, accumulators, chooser)
        self._lay_out(chooser, accumulators)
        return [*clearing, *packer.before, *([region] if region.nests else []), *after]

    def _share_out_at_run_time(self, region: Region) -> None:
        """Where lengths vary, the work may be far less than the region was planned for."""
        target, tile = self.target, self.tiles[-1]
        heaviest = max(self.stages, key=lambda stage: _instructions(stage, target))
        work = product(*[v.extent for v in heaviest.variables])
        if varies([work]):
            region.work, region.threaded_work = work, int(work * target.threaded_cost / self.work)
        if tile.end and len(self.tiles) == 1:
            tile.few = target.uneven_tiles * self.parts
            tile.granule = max(min(tile.size, 8), min(tile.size // 8, target.vector_bytes))

    def _owned_sums(self, whole: Sequence[Buffer]) -> set[Buffer]:
        """Those that one stage adds to, in rows that no two threads share."""
        writers = Counter(stage.buffer for stage in self.stages)
        sums = (s for s in self.stages if s.buffer in whole and writers[s.buffer] == 1)
        return {s.buffer for s in sums if owns_its_sum(s, s.tiled, self.target)}

    def _cleared(self, total: Stage) -> list[Region]:
        indices, zero = ex.axes(total.buffer.shape), ex.constant(0, total.buffer.dtype)
        stage = store(indices, total.buffer, indices, zero, tiled=indices[:1], source=total.source)
        return plan(Group([stage], {total.buffer: (0,)}), set(), self.target)

    def _needs_tiles(self) -> bool:
        """For threads, for the cache, or so that sums down columns and along rows share a nest."""
        if self.parts > 1 or sum(self.sizes.values()) > 2 * self.target.near_cache_bytes:
            return True
        sums = {(s.variables, s.reduced) for s in self.stages if s.is_float_sum and not s.product}
        are_crossed = len(sums) > len({variables for variables, _ in sums})
        return are_crossed and self.rows > 2 * self.target.longest_plain_sum

    def _choose(self, bundles: Sequence[Bundle], free: set[Buffer]) -> tuple[Chooser, list[Choice]]:
        """Size the tile to suit the choices for the longest one, then choose again to suit it."""
        if not self.tiles:
            chooser = Chooser(self.target, free, 1)
            return chooser, chooser.choose_all(bundles)
        touched = {buffer for stages in bundles for buffer in touched_by(stages)}
        row_bytes = sum(self.sizes[b] for b in touched if self.placements.get(b)) / self.rows
        sizer = TileSizer(self.target, self.stages, self._shared(), self.parts, max(1, row_bytes))
        chooser = Chooser(self.target, free, sizer.longest())
        choices = chooser.choose_all(bundles)
        self.tiles[-1].size = sizer.best(choices, self.work)
        if self.tiles[-1].size != chooser.rows:
            chooser = Chooser(self.target, free, self.tiles[-1].size)
            choices = chooser.choose_all(bundles)
        return chooser, choices

    def _shared(self) -> Mapping[Buffer, Placement]:
        return {b: axes for b, axes in self.placements.items() if b not in self.private}

    def _tile_count(self) -> int:
        return math.prod(tile.count for tile in self.tiles)

    def _nests(self, choices: Sequence[Choice], chooser: Chooser) -> list[Nest]:
        return [nest for choice in choices for nest in build_nests(choice, self.tiles, chooser)]

    def _accumulate(
        self, region: Region, accumulators: Sequence[Accumulator], chooser: Chooser
    ) -> list[Region]:
        """Give the region what its accumulators need, and return the region that joins them."""
        if not accumulators:
            return []
        region.settle_every, settled = self._settling(region, accumulators)
        for accumulator in settled:
            accumulator.compensate()
        for accumulator in accumulators:
            axis = chooser.innermost.get(accumulator.copies, len(accumulator.result.shape))
            chooser.free.update(accumulator.buffers)
            chooser.innermost.update(dict.fromkeys(accumulator.buffers, axis))

        def nests(stages: list[Stage]) -> list[Nest]:
            bundles = bundle(stages, set(), self.target)
            return self._nests(list(map(chooser.choose, bundles)), chooser)

        region.opening = nests([stage for a in accumulators for stage in a.opening()])
        region.settling = nests([stage for a in accumulators for stage in a.settling()])
        return [Region(nests([accumulator.closing() for accumulator in accumulators]))]

    def _settling(
        self, region: Region, accumulators: Sequence[Accumulator]
    ) -> tuple[int, list[Accumulator]]:
        """After how many tiles to compensate, and which accumulators.

        A long sum needs it. Nothing tells how long a scatter's sums are, so it is also done for
        every small result, as often as costs little beside the region's work.
        """
        target, count = self.target, self._tile_count()
        small = [a for a in accumulators if 4 * a.result.nbytes <= target.tile_bytes]
        cost = 8 * sum(a.result.nbytes for a in small) / target.vector_bytes
        affordable = int(target.work_per_settling * cost * count / self.work)
        period = max(target.settling_period, affordable)
        settled = small if count > 2 * period * self.parts else []
        for accumulator in accumulators:
            additions = _additions_in_a_tile(region, accumulator.copies)
            if additions * count > target.longest_plain_sum * self.parts:
                period = min(period, max(1, target.longest_plain_sum // additions))
                settled.append(accumulator)
        return period if settled else 0, list(dict.fromkeys(settled))

    def _lay_out(self, chooser: Chooser, accumulators: Sequence[Accumulator]) -> None:
        for buffer in self.private:
            buffer.window = dict(zip(self.placements.get(buffer) or (), self.tiles, strict=False))
            buffer.home = "tile" if self.tiles else buffer.home
            if buffer not in chooser.free:
                buffer.strides = dense_strides(buffer.held_shape)
        per_part = {buffer for accumulator in accumulators for buffer in accumulator.buffers}
        for buffer in chooser.free:
            lay_out(buffer, chooser.innermost.get(buffer), self.target, shared=buffer in per_part)


def _additions_in_a_tile(region: Region, buffer: Buffer) -> int:
    """The most that one sum makes to each element of the buffer."""
    sums = ((nest, stage) for nest in region.nests for stage in nest.stages if stage.is_float_sum)
    return max((nest.additions_in_memory(s) for nest, s in sums if s.buffer is buffer), default=0)


def _instructions(stage: Stage, target: Target) -> float:
    cost = 1 if product_sides(stage, target) else stage.cost
    return stage.size * cost * max(stage.value.dtype.itemsize, 4) / target.vector_bytes
