"""Software prefetching: spreads the loads of a region's next tile over the current one's nests.

A tile is fetched from memory by its first nest and then worked on in cache, so without this the
memory system and the arithmetic would take turns.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tracejit.ir import dense_strides
from tracejit.schedule.fuse.fusion import Placement
from tracejit.schedule.fuse.nests import expressions_of, product_sides
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.expressions import Expression
from tracejit.schedule.loop_ir.program import Buffer, Nest, Prefetch, Tile
from tracejit.schedule.target import Target


def with_prefetches(
    nests: Sequence[Nest], tiles: Sequence[Tile], shared: Mapping[Buffer, Placement], target: Target
) -> list[Nest]:
    """`shared` are the buffers that the region touches and that outlive it."""
    if not tiles or any(product_sides(nest.stages[0], target) for nest in nests):
        return list(nests)
    streams = _streams(nests, tiles, shared, target)
    if not streams:
        return list(nests)
    costs = list(map(_cost, nests))
    heaviest = max(costs)
    costs = [cost if 12 * cost > heaviest else 0 for cost in costs]  # light nests ask for nothing
    if sum(map(bool, costs)) < 2 and sum(map(bool, shared.values())) < 3:
        return list(nests)  # the processor follows one steady pass over two arrays by itself
    written = {stage.buffer for nest in nests for stage in nest.stages}
    result, done = [], 0.0
    for nest, cost in zip(nests, costs, strict=True):
        share, prefetches = cost / sum(costs), []
        for buffer, (start, size) in streams.items() if cost else ():
            first = ex.affine([(start, 1)], int(size * (1 + done)))
            needed = math.ceil(size * share * buffer.dtype.itemsize / _steps(nest))
            pace = min(needed, target.prefetch_bytes)
            prefetches.append(Prefetch(buffer, first, pace, buffer in written))
        result.append(replace(nest, prefetches=tuple(prefetches)))
        done += share
    return result


def _streams(
    nests: Sequence[Nest], tiles: Sequence[Tile], shared: Mapping[Buffer, Placement], target: Target
) -> dict[Buffer, tuple[Expression, int]]:
    """The large buffers whose tiles follow each other in memory: a tile's offset, and its size."""
    streams = {}
    for stage in (stage for nest in nests for stage in nest.stages):
        for buffer, indices in stage.accesses:
            axes = shared.get(buffer)
            if not axes or buffer.nbytes <= target.far_cache_bytes:
                continue
            strides = dense_strides(buffer.shape)
            row = indices[: axes[0]]  # of a loop's sequence or tape
            fixed = all(i.kind == "variable" and i not in stage.variables for i in row)
            if fixed and buffer.strides == strides and axes == tuple(range(axes[0], axes[-1] + 1)):
                start = zip([*row, *(tile.start for tile in tiles)], strides, strict=False)
                streams[buffer] = ex.affine(start), tiles[-1].size * strides[axes[-1]]
    return streams


def _steps(nest: Nest) -> int:
    return math.prod(loop.steps for loop in nest.loops)


def _cost(nest: Nest) -> int:
    body = len(nest.stages) + sum(e.cost + (e.kind == "load") for e in expressions_of(nest.stages))
    return body * _steps(nest) * math.prod(loop.copies for loop in nest.loops)
