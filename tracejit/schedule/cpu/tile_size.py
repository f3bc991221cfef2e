"""Chooses how many rows of its last tiled axis a region takes at a time.

A tile should fit the nearest cache. It grows beyond that for full vectors, for whole cache lines
and for matrix products, but stays within the next cache and leaves each thread a share.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tracejit.ir.lengths import varies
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
        rows = self._product_rows()
        room = self.target.tile_bytes * (4 if rows else 1)
        return min(share, max(self._shortest(), self._fewest(), int(room / self.row_bytes)))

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
        if rows := self._product_rows():
            wanted = max(wanted if rows == 1 else 1, pieces(target.product_tile, rows))
            granule = max(granule, 8 if rows == 1 else 1)
        *outer, extent = (v.extent for v in self.stages[0].tiled)
        size = max(1, min(wanted, longest))
        count = pieces(extent, size)
        if not outer and not varies([extent]) and count < target.uneven_tiles * self.parts:
            count = round_up(count, self.parts)
            counts = [count, count + self.parts] if granule > 1 else [count]
            sizes = [min(extent, round_up(pieces(extent, n), granule)) for n in counts]
            return min(sizes, key=lambda size: self._busiest(extent, size))
        return min(int(extent), power_below(size))

    def _busiest(self, extent: int, size: int) -> int:
        """The most rows that a thread gets, with each of its tiles counted as some more."""
        count = pieces(extent, size)
        ends = [k * count // self.parts for k in range(self.parts + 1)]
        extra = self.target.tile_overhead
        return max(min(b * size, extent) - a * size + (b - a) * extra for a, b in pairwise(ends))

    def _shortest(self) -> int:
        cut = (buffer for buffer, axes in self.shared.items() if axes and cuts_rows(buffer, axes))
        return max((self.target.shortest_run // buffer.dtype.itemsize for buffer in cut), default=1)

    def _product_rows(self) -> int:
        """The fewest rows or terms that a row of the tile gives to a product. Zero if none."""
        products = (stage for stage in self.stages if product_sides(stage, self.target))
        return min(filter(None, map(_rows_in_a_row, products)), default=0)

    def _fewest(self) -> int:
        """Deep products gain more from full blocks of registers than from a tile in the cache."""
        target = self.target
        for stage in self.stages:
            if stage.tiled[-1] in (product_sides(stage, target) or ()):
                depth = math.prod(v.extent for v in stage.reduced)
                if depth >= target.product_tile and stage.size >= target.heavy_product:
                    return target.vector_bytes
        return 1


def _rows_in_a_row(product: Stage) -> int:
    """Zero if it is tiled along an axis of its batch."""
    row, (a, b) = product.tiled[-1], (x.variables for x in product.value.operands)
    if row in product.reduced:
        return math.prod(v.extent for v in product.reduced) // row.extent
    if row in a and row in b:
        return 0
    own = (a - b if row in a else b - a).intersection(product.variables)
    return (
        1 if row.extent >= max(v.extent for v in own) else math.prod(v.extent for v in own - {row})
    )


def _adds_rows_in_memory(choice: Choice) -> bool:
    """Whether it has a sum that grows in memory, uncompensated, by each row of the tile."""
    rows = choice.stages[0].tiled[-1]
    inner = set(choice.order[choice.order.index(rows) :])
    sums = (stage for stage in choice.stages if stage.is_float_sum and rows in stage.reduced)
    return rows is not choice.vector and any(not inner.issubset(s.reduced) for s in sums)
