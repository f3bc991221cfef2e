"""Plans a group of stages as a region: for one block, or in tiles for a grid of blocks."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

from tracejit.ir import dense_strides
from tracejit.schedule.cpu.accumulators import Accumulator, privatise
from tracejit.schedule.fuse.nests import Bundle, bundle, expressions_of, loads_of
from tracejit.schedule.fuse.regions import Group
from tracejit.schedule.gpu.kernels import BlockNest, Kernel
from tracejit.schedule.gpu.target import WARP, GpuTarget
from tracejit.schedule.gpu.threads import ThreadBlock, by_distance, owning_variables, register_words
from tracejit.schedule.gpu.transposes import find_transpose
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.program import Buffer, Nest, Region, Stage, Tile
from tracejit.schedule.memory import ALIGNMENT, workspace_of
from tracejit.schedule.rounding import pieces, power_above, power_below, round_up


def plan_for_block(
    stages: Sequence[Stage], private: Set[Buffer], threads: int, target: GpuTarget
) -> Region:
    """A region with no tiles. Nothing outside it touches the `private` buffers."""
    bundles = bundle([replace(stage, tiled=()) for stage in stages], private, target)
    return Region(with_barriers(_nests(bundles, ThreadBlock(target, threads))))


def plan_for_grid(
    group: Group, private: Set[Buffer], target: GpuTarget
) -> tuple[Kernel, list[Stage]]:
    """The group's kernel, and the stages that join its blocks' accumulators afterwards."""
    return _GridPlanner(group, private, target).plan()


def has_enough_tiles(group: Group, target: GpuTarget) -> bool:
    """Whether the axes that it shares give most processors a tile, or its tiles are small."""
    cells = math.prod(v.extent for v in group.stages[0].tiled)
    largest = max(stage.size for stage in group.stages)
    small = largest <= cells * 4 * target.tile_elements
    return cells > 1 and (small or 2 * cells >= target.threads)


def alone(stage: Stage, target: GpuTarget, may_accumulate: bool = True) -> Group:
    """A stage tiled along its results, and along its sums too if the results are too few."""
    tiled = [v for v in stage.variables if v not in stage.reduced]
    if stage.ordered:
        tiled = owning_variables(stage)
    group = Group([replace(stage, tiled=tuple(tiled))])
    results = math.prod(v.extent for v in tiled)
    few = results < target.threads * (WARP if by_distance([stage])[0] in tiled else 1)
    if may_accumulate and few and stage.reduced and not stage.running:
        tiled, group = list(stage.variables), Group([replace(stage, tiled=stage.variables)])
    placed = all(v in stage.indices for v in tiled)
    group.placements[stage.buffer] = tuple(map(stage.indices.index, tiled)) if placed else None
    return group


def with_barriers(nests: Iterable[BlockNest], unsettled: Set[Buffer] = frozenset()) -> list[Nest]:
    """The nests, each waiting if it must. Other threads may be using `unsettled` at the start."""
    read, written, result = set[Buffer](), set(unsettled), list[Nest]()
    for nest in nests:
        reads, writes = {e.data for e in loads_of(nest.stages)}, {s.buffer for s in nest.stages}
        waits = bool(written & (reads | writes) or read & writes)
        read, written = (reads, writes) if waits else (read | reads, written | writes)
        result.append(replace(nest, waits=waits))
    return result


def fit_in_shared(buffers: Iterable[Buffer], room: int) -> list[Buffer]:
    """Give shared memory to as many as it holds, the smallest first."""
    chosen = []
    for buffer in sorted(buffers, key=shared_bytes):
        room -= shared_bytes(buffer)
        if room >= 0 and buffer.size:
            buffer.home = "stack"
            chosen.append(buffer)
    return chosen


def shared_bytes(buffer: Buffer) -> int:
    return round_up(buffer.nbytes, 16)


def _nests(bundles: Iterable[Bundle], block: ThreadBlock) -> list[BlockNest]:
    return [nest for stages in bundles for nest in block.nests(stages)]


class _GridPlanner:
    def __init__(self, group: Group, private: Set[Buffer], target: GpuTarget) -> None:
        self.transpose = find_transpose(group, target)
        self.copies, group = self.transpose[:2] if self.transpose else ([], group)
        self.target, self.stages, self.placements = target, group.stages, group.placements
        self.private = {buffer for buffer in private if self.placements.get(buffer)}
        self.tiles = tuple(Tile.over(v.extent) for v in self.stages[0].tiled)
        self.cells = math.prod(tile.extent for tile in self.tiles)
        self.combining: dict[Buffer, list[Stage]] = defaultdict(list)
        for stage in self.stages:
            if stage.combine and not self.placements.get(stage.buffer):
                self.combining[stage.buffer].append(stage)

    def plan(self) -> tuple[Kernel, list[Stage]]:
        target = self.target
        bundles = self._bundles(self.stages)
        written = dict.fromkeys(stage.buffer for stages in bundles for stage in stages)
        held = [buffer for buffer in written if buffer in self.private]
        heaviest = max(
            bundles, key=lambda stages: (stages[0].size, len(stages)), default=self.stages
        )
        if self.transpose:
            for axis in self.transpose.along, self.transpose.across:
                self.tiles[axis].size = int(min(self.tiles[axis].extent, WARP))
        else:
            self._size_tiles(heaviest, sum(buffer.nbytes for buffer in held) / self.cells)
        staged = [stage.buffer for stage in self.copies]
        held += staged
        for buffer in held:
            buffer.window = dict(zip(self.placements[buffer] or (), self.tiles, strict=True))
            buffer.strides = dense_strides(buffer.held_shape)
            if self.transpose and buffer in staged:
                self.transpose.lay_out(buffer)
        shared = fit_in_shared(held, target.shared_bytes)
        spilled = [buffer for buffer in held if buffer not in shared]

        contested = {buffer for buffer in self.combining if self._is_contested(buffer)}
        copied = [buffer for buffer in self.combining if buffer not in contested]
        count = math.prod(tile.count for tile in self.tiles)
        resident = self._resident_blocks(bundles, copied, contested)
        passes = pieces(count, self._most_blocks(resident, copied, spilled))
        parts = pieces(count, passes)
        part = ex.variable(object(), parts)
        stages, accumulators = privatise(self.stages, copied, part)
        for accumulator in accumulators:
            accumulator.copies.strides = dense_strides(accumulator.copies.shape)
        rows = {accumulator.copies for accumulator in accumulators}
        block = ThreadBlock(target, target.block_threads, self.tiles, passes, rows, contested)
        nests = _nests(self._bundles(stages), block)

        # What is not held in registers across tiles is touched again by the next tile.
        stored = {
            stage.buffer
            for nest in nests
            for stage, handling in zip(nest.stages, nest.handlings, strict=True)
            if not handling.lasts
        }
        reused = {*held, *(rows & stored)}
        region = Region(with_barriers(nests, reused), self.tiles, parts, part)
        region.workspace = _workspace(spilled, parts)
        self._accumulate(region, accumulators, stored if passes > target.plain_additions else set())
        kernel = Kernel([region], parts, target.block_threads, shared, resident=resident)
        return kernel, [accumulator.closing() for accumulator in accumulators]

    def _bundles(self, stages: Sequence[Stage]) -> list[Bundle]:
        """The copies of a transpose are kept apart, or their values would stay in registers."""
        copies = bundle(self.copies, set(), self.target)
        return copies + bundle(stages, self.private, self.target)

    def _resident_blocks(
        self, bundles: Sequence[Bundle], copied: Sequence[Buffer], contested: Set[Buffer]
    ) -> int:
        """How many blocks a processor has registers for, judged by a draft of the nests."""
        target = self.target
        block = ThreadBlock(target, target.block_threads, self.tiles, 1, set(copied), contested)
        words = max((sum(register_words(nest)) for nest in _nests(bundles, block)), default=0)
        cost = max((sum(e.cost for e in expressions_of(each)) for each in bundles), default=0)
        halvings = max(words // target.crowded_words, cost // target.crowded_cost)
        return max(1, target.resident_blocks >> halvings)

    def _size_tiles(self, heaviest: Bundle, row_bytes: float) -> None:
        """Each gets a power of two, or its whole axis. `row_bytes` are of shared memory."""
        target, largest = self.target, heaviest[0]
        row, threads = largest.size / self.cells, target.block_threads
        rows = target.tile_elements / row
        rows = max(rows, threads // WARP if rows >= 1 else 1)  # a row for each warp
        # Two tiles for each processor come first, unless that would leave threads idle.
        rows = min(rows, max(self.cells / (2 * target.threads), threads / row))
        order = by_distance(heaviest)
        if order[0] in largest.tiled:  # a warp lies along the tile
            rows = max(rows, WARP)
        rows = max(1, min(rows, target.tile_shared_bytes / max(row_bytes, 1)))
        left = power_below(int(rows))
        for v in (v for v in order if v in largest.tiled):
            tile = self.tiles[largest.tiled.index(v)]
            tile.size = int(min(tile.extent, left))
            left //= power_above(tile.size)

    def _is_contested(self, result: Buffer) -> bool:
        """Whether atomics on the result itself beat a copy of it for each block."""
        stages, blocks = self.combining[result], self.target.threads * self.target.resident_blocks
        few_terms = sum(stage.size for stage in stages) < 2 * blocks * result.size
        large = result.nbytes > self.target.near_cache_bytes
        return (few_terms or large) and not any(stage.fresh for stage in stages)

    def _most_blocks(
        self, resident: int, copied: Sequence[Buffer], spilled: Sequence[Buffer]
    ) -> int:
        """Fewer where each block takes memory, which is to stay small beside the work."""
        target = self.target
        most = target.threads * resident
        if not copied and not spilled:
            return 2 * most
        each = sum(buffer.size for buffer in copied) + sum(b.nbytes // 8 for b in spilled)
        affordable = max(stage.size for stage in self.stages) // (4 * max(each, 1))
        return min(most, max(target.threads, affordable))

    def _accumulate(
        self, region: Region, accumulators: Sequence[Accumulator], long: Set[Buffer]
    ) -> None:
        """Start the accumulators, and compensate the `long` ones that tiles add to in memory."""
        for accumulator in accumulators:
            if accumulator.copies in long:
                accumulator.compensate()
        rows = {buffer for accumulator in accumulators for buffer in accumulator.buffers}

        def nests(stages: list[Stage]) -> list[BlockNest]:
            block = ThreadBlock(self.target, self.target.block_threads)
            return _nests(bundle(stages, set(), self.target), block)

        region.opening = with_barriers(nests([s for a in accumulators for s in a.opening()]))
        region.settling = with_barriers(
            nests([s for a in accumulators for s in a.settling()]), rows
        )
        region.settle_every = self.target.plain_additions // 4 if region.settling else 0


def _workspace(buffers: Sequence[Buffer], parts: int) -> Buffer | None:
    """A row of device memory for each block, for tile buffers that shared memory cannot hold."""
    size = 0
    for buffer in buffers:
        buffer.home, buffer.place = "tile", size
        size += round_up(buffer.nbytes, ALIGNMENT)
    return workspace_of(parts, size)
