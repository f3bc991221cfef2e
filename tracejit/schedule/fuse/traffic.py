"""Estimates the memory traffic of a region, by which one choice of tiled axes beats another."""

import math
from collections.abc import Iterable, Mapping

from tracejit.schedule.fuse.fusion import Trial
from tracejit.schedule.fuse.nests import product_sides
from tracejit.schedule.loop_ir.program import Buffer, Stage

Sizes = Mapping[Buffer, int]


def footprints(stages: Iterable[Stage]) -> dict[Buffer, int]:
    """The bytes of each buffer that the stages touch: in a loop, perhaps one row of many."""
    sizes: dict[Buffer, int] = {}
    for stage in stages:
        for buffer, size in stage.footprint:
            sizes[buffer] = max(size, sizes.get(buffer, 0))
    return sizes


def cuts_rows(buffer: Buffer, axes: tuple[int, ...]) -> bool:
    """Whether a tile along these axes of a buffer is several short runs of memory, not one."""
    axis = buffer.contiguous_axis
    return axis in axes[:-1] or (axis == axes[-1] and len(buffer.shape) > len(axes))


def merit(trial: Trial) -> float:
    """Roughly the bytes of traffic that a region saves, discounted if its tiles are awkward."""
    target, extents = trial.target, trial.extents
    if not extents:
        return 0
    tiled = {buffer: axes for buffer, axes in trial.placements.items() if axes}
    sizes = footprints(trial.members)
    touched = [tiled.keys() & {stage.buffer, *stage.reads} for stage in trial.members]
    apart = [sum(sizes[buffer] for buffer in buffers) for buffers in touched]
    together = max(1, sum(sizes[buffer] for buffer in tiled))
    row_bytes = max(1, max(apart) / math.prod(extents))
    saved = 1 + sum(apart) - 0.9 * together
    if _cuts_long_columns(trial, tiled, row_bytes):
        saved = 0
    saved += 0.1 * sum(footprints([next(iter(trial.members))]).values())  # from threads alone
    if row_bytes > target.far_cache_bytes:  # even the shortest tile leaves the cache
        saved /= 1.5 + math.log2(row_bytes / target.far_cache_bytes) / 8
    saved *= target.occupancy(math.prod(extents))
    if _starves_a_product(trial):
        saved /= target.awkward_tiles**2
    rows = min(extents[-1] / target.threads, max(1, target.tile_bytes / row_bytes))
    if rows < target.thin_tile and _reads_a_large_operand_whole(trial, sizes):
        saved /= target.awkward_tiles
    # Short runs of memory waste cache lines and defeat the prefetcher.
    wasted = 0.0
    for buffer, axes in tiled.items():
        if cuts_rows(buffer, axes):
            run = buffer.dtype.itemsize * (rows if buffer.contiguous_axis == axes[-1] else 1)
            wasted += sizes[buffer] * min(target.awkward_tiles, 4 * target.shortest_run / run)
    return saved * 0.99 ** len(extents) / (1 + wasted / together)  # in a tie, the fewest axes


def _cuts_long_columns(trial: Trial, tiled: Mapping[Buffer, tuple[int, ...]], size: float) -> bool:
    """Whether a tile of whole cache lines would leave the cache, if a column has this `size`."""
    target = trial.target
    if any(product_sides(stage, target) for stage in trial.members):
        return False  # it packs what it reads
    given = [buffer for buffer in tiled if buffer.home == "argument"]
    cut = [buffer for buffer in given if cuts_rows(buffer, tiled[buffer])]
    if 2 * sum(buffer.size for buffer in cut) <= sum(buffer.size for buffer in given):
        return False
    return size * target.shortest_run / cut[0].dtype.itemsize > 2 * target.far_cache_bytes


def _starves_a_product(trial: Trial) -> bool:
    """Outer tiled axes are walked one value at a time, and so a product would reuse nothing."""
    for stage, tiled in trial.members.items():
        sides = product_sides(stage, trial.target)
        if sides and any(v in sides or v in stage.reduced for v in tiled[:-1]):
            return True
    return False


def _reads_a_large_operand_whole(trial: Trial, sizes: Sizes) -> bool:
    """Of a product. Each tile would bring that operand in from memory again."""
    products = (stage for stage in trial.members if product_sides(stage, trial.target))
    whole = (b for stage in products for b in stage.reads if not trial.placements[b])
    return any(sizes[buffer] > 4 * trial.target.far_cache_bytes for buffer in whole)
