"""Plans one group of stages as a region: its threads, tile size, nests and buffer layouts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import replace

from tracejit.schedule import expressions as ex
from tracejit.schedule.accumulators import Accumulator, privatise
from tracejit.schedule.loops import build_nests
from tracejit.schedule.nests import Bundle, bundle, loads_of, product_sides
from tracejit.schedule.packing import Packer
from tracejit.schedule.prefetch import with_prefetches
from tracejit.schedule.program import Buffer, Nest, Region, Stage, Tile, dense_strides
from tracejit.schedule.regions import Group
from tracejit.schedule.target import Target
from tracejit.schedule.traffic import cuts_rows, footprints
from tracejit.schedule.vectors import Choice, Chooser, lay_out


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
        self.cells = math.prod(tile.extent for tile in self.tiles)
        self.sizes = footprints(self.stages)
        self.work = sum(_instructions(stage, target) for stage in self.stages)
        self.parts = target.threads_for(self.work, self.cells)
        if not self._needs_tiles():
            self.tiles, self.placements = (), {}
            self.stages = [replace(stage, tiled=()) for stage in self.stages]

    def regions(self) -> list[Region]:
        target, part = self.target, ex.variable(object(), self.parts)
        unplaced = [buffer for buffer, axes in self.placements.items() if axes is None]
        stages, accumulators = privatise(self.stages, unplaced, part)
        self.private.difference_update(unplaced)
        bundles = bundle(stages, self.private, target)
        free = {b for b in self.private if b.strides is None} | {a.copies for a in accumulators}
        for buffer in unplaced:
            buffer.fix_layout()
        slab = self._slab(bundles)
        chooser = Chooser(target, free, self._longest_tile(slab))
        choices = chooser.choose_all(bundles)
        if self.tiles:  # the tile suits the choices, and then they are made again to suit it
            self.tiles[-1].size = self._tile_size(choices, slab, chooser.rows)
            chooser = Chooser(target, free, self.tiles[-1].size)
            choices = chooser.choose_all(bundles)
        packer = Packer(chooser, self.placements, self.private, self._tile_count())
        choices = packer.apply(choices)
        shared = {b: axes for b, axes in self.placements.items() if b not in self.private}
        nests = with_prefetches(self._nests(choices, chooser), self.tiles, shared, target)
        region = Region(nests, self.tiles, self.parts, part)
        after = self._accumulate(region, accumulators, chooser)
        for buffer in self.private:
            buffer.window = dict(zip(self.placements.get(buffer) or (), self.tiles, strict=False))
            buffer.home = "tile" if self.tiles else buffer.home
            if buffer not in free:
                buffer.strides = dense_strides(buffer.held_shape)
        rows = {buffer for accumulator in accumulators for buffer in accumulator.buffers}
        for buffer in free:
            lay_out(buffer, chooser.innermost.get(buffer), target, shared=buffer in rows)
        return [*packer.before, *([region] if region.nests else []), *after]

    def _needs_tiles(self) -> bool:
        """For threads, for the cache, or so that sums down columns and along rows share a nest."""
        if self.parts > 1 or sum(self.sizes.values()) > 2 * self.target.near_cache_bytes:
            return True
        sums = {(s.variables, s.reduced) for s in self.stages if s.is_float_sum and not s.product}
        are_crossed = len(sums) > len({variables for variables, _ in sums})
        return are_crossed and self.cells > 2 * self.target.longest_plain_sum

    def _nests(self, choices: Sequence[Choice], chooser: Chooser) -> list[Nest]:
        return [nest for choice in choices for nest in build_nests(choice, self.tiles, chooser)]

    def _tile_count(self) -> int:
        return math.prod(tile.count for tile in self.tiles)

    def _slab(self, bundles: Sequence[Bundle]) -> float:
        """The bytes that a tile touches for each of its rows."""
        touched = {load.data for stages in bundles for load in loads_of(stages)}
        touched.update(stage.buffer for stages in bundles for stage in stages)
        return max(1, sum(self.sizes[b] for b in touched if self.placements.get(b)) / self.cells)

    def _longest_tile(self, slab: float) -> int:
        if not self.tiles:
            return 1
        extent = self.tiles[-1].extent
        share = -(-extent // -(-self.parts * extent // self.cells))
        # A product's operands are not all in use at once, and it gains most from long tiles.
        room = self.target.tile_bytes * (4 if self._has_product() else 1)
        return min(share, max(self._shortest_tile(), int(room / slab)))

    def _shortest_tile(self) -> int:
        shared = ((b, axes) for b, axes in self.placements.items() if b not in self.private)
        cut = [buffer for buffer, axes in shared if axes and cuts_rows(buffer, axes)]
        return max((self.target.shortest_run // b.dtype.itemsize for b in cut), default=1)

    def _has_product(self) -> bool:
        sides = ((stage, product_sides(stage, self.target)) for stage in self.stages)
        return any(both and stage.tiled[-1] in (*both, *stage.reduced) for stage, both in sides)

    def _tile_size(self, choices: Sequence[Choice], slab: float, longest: int) -> int:
        """Long enough for full vectors and for products, and otherwise to fit the nearest cache."""
        wanted, granule = max(4, self._shortest_tile(), self.target.near_cache_bytes / 2 / slab), 1
        for choice in choices:
            first = choice.stages[0]
            if choice.vector is first.tiled[-1] and choice.cost * 8 > self.work:
                granule = max(granule, choice.lanes)
                summed = any(choice.vector in stage.reduced for stage in choice.stages)
                wanted = max(wanted, choice.lanes * (32 if summed else 8))
            if _adds_rows_in_memory(choice):
                longest = min(longest, self.target.longest_plain_sum // 2)
        if self._has_product():
            wanted, granule = max(wanted, 128), max(granule, 8)
        extent, size = self.tiles[-1].extent, max(1, min(int(wanted), longest))
        count = -(-extent // size)
        if count < 8 * self.parts and len(self.tiles) == 1:  # few tiles must share out evenly
            size = -(-extent // (count + -count % self.parts))
            return min(extent, size + -size % granule)
        return min(extent, 1 << size.bit_length() - 1)

    def _accumulate(
        self, region: Region, accumulators: Sequence[Accumulator], chooser: Chooser
    ) -> list[Region]:
        """Give the region what its accumulators need, and return the region that joins them."""
        if not accumulators:
            return []
        region.settle_every, long = self._compensation(region, accumulators)
        for accumulator in long:
            accumulator.compensate()
            chooser.free.update(accumulator.buffers)
        for accumulator in accumulators:
            axis = chooser.innermost.get(accumulator.copies, len(accumulator.result.shape))
            chooser.innermost.update(dict.fromkeys(accumulator.buffers, axis))

        def nests(stages: list[Stage]) -> list[Nest]:
            return self._nests(
                list(map(chooser.choose, bundle(stages, set(), self.target))), chooser
            )

        region.opening = nests([stage for a in accumulators for stage in a.opening()])
        region.settling = nests([stage for a in accumulators for stage in a.settling()])
        return [Region(nests([accumulator.closing() for accumulator in accumulators]))]

    def _compensation(
        self, region: Region, accumulators: Sequence[Accumulator]
    ) -> tuple[int, list[Accumulator]]:
        """After how many tiles to settle the accumulators, and which of them need it."""
        target, count = self.target, self._tile_count()
        additions = Counter[Buffer]()  # to each element of a sum, in one tile
        for nest in region.nests:
            for stage in (stage for stage in nest.stages if stage.is_float_sum):
                most = max(additions[stage.buffer], nest.additions_in_memory(stage))
                additions[stage.buffer] = most
        limit = target.longest_plain_sum
        long = [a for a in accumulators if additions[a.copies] * count > limit * self.parts]
        # Others are settled while it is cheap: small ones, at a thirtieth of the region's work.
        small = [a for a in accumulators if 4 * a.result.nbytes <= target.tile_bytes]
        settling = 8 * sum(a.result.nbytes for a in small) / target.vector_bytes
        period = max(16, int(32 * settling * count / self.work))
        if count <= 2 * period * self.parts:
            small = []
        period = min([period, *(max(1, limit // additions[a.copies]) for a in long)])
        chosen = [a for a in accumulators if a in long or a in small]
        return period if chosen else 0, chosen


def _adds_rows_in_memory(choice: Choice) -> bool:
    """Whether it has a sum that grows in memory, uncompensated, by each row of the tile."""
    rows = choice.stages[0].tiled[-1]
    inner = set(choice.order[choice.order.index(rows) :])
    sums = (s for s in choice.stages if s.is_float_sum and rows in s.reduced)
    return rows is not choice.vector and any(not inner <= set(s.reduced) for s in sums)


def _instructions(stage: Stage, target: Target) -> float:
    cost = 1 if product_sides(stage, target) else stage.cost
    return stage.size * cost * max(stage.value.dtype.itemsize, 4) / target.vector_bytes
