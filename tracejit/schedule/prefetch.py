"""Spreads the reading of a region's next tile over the nests that compute on the current one.

A tile is fetched from memory by its first nest and then worked on in cache, so without this the
memory system and the arithmetic would take turns.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tracejit.schedule import expressions as ex
from tracejit.schedule.nests import expressions_of, product_sides
from tracejit.schedule.program import Buffer, Nest, Prefetch, Tile, dense_strides
from tracejit.schedule.regions import Placement
from tracejit.schedule.target import Target


def with_prefetches(
    nests: Sequence[Nest], tiles: Sequence[Tile], shared: Mapping[Buffer, Placement], target: Target
) -> list[Nest]:
    """`shared` are the buffers that the region touches and that outlive it."""
    streams = [
        buffer
        for buffer, axes in shared.items()
        if axes == tuple(range(len(tiles)))
        and buffer.nbytes > target.far_cache_bytes
        and buffer.strides == dense_strides(buffer.shape)
    ]
    if not tiles or not streams or any(product_sides(n.stages[0], target) for n in nests):
        return list(nests)
    steps = [math.prod(loop.steps for loop in nest.loops) for nest in nests]
    costs = [
        count * math.prod(loop.copies for loop in nest.loops) * _cost(nest)
        for nest, count in zip(nests, steps, strict=True)
    ]
    costs = [cost * (16 * cost > sum(costs)) for cost in costs]
    if sum(map(bool, costs)) < 2:
        return list(nests)
    written = {stage.buffer for nest in nests for stage in nest.stages}
    result, done = [], 0.0
    for nest, count, cost in zip(nests, steps, costs, strict=True):
        share, prefetches = cost / sum(costs), []
        for buffer in streams if cost else ():
            strides = dense_strides(buffer.shape)
            size = tiles[-1].size * strides[len(tiles) - 1]
            starts = zip([tile.start for tile in tiles], strides, strict=False)
            first = ex.affine(starts, int(size * (1 + done)))
            pace = math.ceil(size * share * buffer.dtype.itemsize / count)
            prefetches.append(
                Prefetch(buffer, first, min(pace, target.prefetch_bytes), buffer in written)
            )
        result.append(replace(nest, prefetches=tuple(prefetches)))
        done += share
    return result


def _cost(nest: Nest) -> int:
    work = sum(e.cost + (e.kind == "load") for e in expressions_of(nest.stages))
    return work + len(nest.stages)
