"""Chooses how many rows of its last tiled axis a region takes at a time.

A tile should fit the nearest cache. It grows beyond that for full vectors, for whole cache lines
and for matrix products, but stays within the next cache and leaves each thread a share.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tracejit.schedule.cpu.vectors import Choice
from tracejit.schedule.fuse.fusion import Placement
from tracejit.schedule.fuse.nests import product_sides
from tracejit.schedule.fuse.traffic import cuts_rows
from tracejit.schedule.loop_ir.program import Buffer, Stage
from tracejit.schedule.rounding import pieces, power_below, round_up
from tracejit.schedule.target import Target


@dataclass(frozen=True)
class TileSizer:
    """`shared` are the region's buffers that outlive it. One row of a tile touches `row_bytes`."""

    target: Target
    stages: Sequence[Stage]
    shared: Mapping[Buffer, Placement]
    parts: int
    row_bytes: float

    def longest(self) -> int:
        *outer, extent = (v.extent for v in self.stages[0].tiled)
        share = pieces(extent, pieces(self.parts, math.prod(outer)))
        # A product's operands are not all in use at once, and it gains most from long tiles.
        room = self.target.tile_bytes * (4 if self._has_product() else 1)
        return min(share, max(self._shortest(), int(room / self.row_bytes)))

    def best(self, choices: Sequence[Choice], work: float) -> int:
        """The size that suits these choices, which were made for the longest tile."""
        target, longest, granule = self.target, self.longest(), 1
        wanted = max(4, self._shortest(), int(target.near_cache_bytes / 2 / self.row_bytes))
        for choice in choices:
            is_heavy = 8 * choice.cost > work
            if is_heavy and choice.vector is choice.stages[0].tiled[-1]:
                summed = any(choice.vector in stage.reduced for stage in choice.stages)
                vectors = target.summed_tile_vectors if summed else target.tile_vectors
                wanted, granule = max(wanted, vectors * choice.lanes), max(granule, choice.lanes)
            if _adds_rows_in_memory(choice):
                longest = min(longest, target.longest_plain_sum // 2)
        if self._has_product():
            wanted, granule = max(wanted, target.product_tile), max(granule, 8)
        *outer, extent = (v.extent for v in self.stages[0].tiled)
        size = max(1, min(wanted, longest))
        count = pieces(extent, size)
        if not outer and count < target.uneven_tiles * self.parts:
            return min(extent, round_up(pieces(extent, round_up(count, self.parts)), granule))
        return min(extent, power_below(size))

    def _shortest(self) -> int:
        cut = (buffer for buffer, axes in self.shared.items() if axes and cuts_rows(buffer, axes))
        return max((self.target.shortest_run // buffer.dtype.itemsize for buffer in cut), default=1)

    def _has_product(self) -> bool:
        """One whose blocks of registers, or whose sums, run along the tile's rows."""
        sides = ((stage, product_sides(stage, self.target)) for stage in self.stages)
        return any(both and stage.tiled[-1] in (*both, *stage.reduced) for stage, both in sides)


def _adds_rows_in_memory(choice: Choice) -> bool:
    """Whether it has a sum that grows in memory, uncompensated, by each row of the tile."""
    rows = choice.stages[0].tiled[-1]
    inner = set(choice.order[choice.order.index(rows) :])
    sums = (stage for stage in choice.stages if stage.is_float_sum and rows in stage.reduced)
    return rows is not choice.vector and any(not inner.issubset(s.reduced) for s in sums)
