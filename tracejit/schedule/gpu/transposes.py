"""Passes what a group reads across its rows through shared memory, in square tiles.

In `y[i, j] = x[j, i] + z[i, j]` a warp lies along `j`, and would use one element of each sector of
`x` that it touched. So a tile of `x` is first copied by warps that lie along `i`:

    tile[i, j] = x[j, i]
    y[i, j] = tile[i, j] + z[i, j]
"""

from __future__ import annotations

from typing import NamedTuple

from tracejit.schedule.fuse.nests import loads_of
from tracejit.schedule.fuse.regions import Group
from tracejit.schedule.gpu.target import WARP, GpuTarget
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.expressions import Expression, Indices
from tracejit.schedule.loop_ir.program import Buffer, Stage, may_regroup, store


class Transpose(NamedTuple):
    """`copies` fill the tiles that `group` reads. Both are tiled along all their variables.

    `along` and `across` are the axes on which the group's warps lie, and those of the copies.
    """

    copies: list[Stage]
    group: Group
    along: int
    across: int

    def lay_out(self, buffer: Buffer) -> None:
        """A row is one element longer than it need be, so that a column spans all the banks."""
        strides = {self.across: 1, self.along: buffer.held_shape[self.across] + 1}
        buffer.strides = tuple(strides.get(axis, 0) for axis in range(len(buffer.shape)))


def find_transpose(group: Group, target: GpuTarget) -> Transpose | None:
    stages, variables = group.stages, group.stages[0].variables
    written = {stage.buffer for stage in stages}
    loads = loads_of(stages)
    if not all(_is_pointwise(stage, variables, loads) for stage in stages):
        return None
    if len(written) < len(stages):
        return None
    # A small array stays in the cache, and costs little in any order.
    large = [e for e in loads if e.data not in written and 4 * e.data.size >= stages[0].size]
    axis_of = {e: _axis(e.data, e.operands[:-1], variables) for e in large}
    stores = (_axis(s.buffer, s.indices, variables) for s in stages if not s.combine)
    along = next((k for k in (*stores, *axis_of.values()) if k is not None), None)
    if along is None:
        return None
    crossing = [
        e
        for e, axis in axis_of.items()
        if axis not in (None, along) and variables[along] in e.variables
        if ex.is_true(e.operands[-1]) and not _is_indirect(e)
    ]
    across = axis_of[crossing[0]] if crossing else None
    if across is None or min(variables[along].extent, variables[across].extent) < WARP // 2:
        return None
    crossing = [e for e in crossing if axis_of[e] == across]
    if WARP * (WARP + 1) * sum(e.dtype.itemsize for e in crossing) > target.tile_shared_bytes:
        return None

    shape = tuple(v.extent for v in variables)
    tiles = {e: Buffer(shape, e.dtype) for e in crossing}
    copies = [
        store(variables, tile, variables, e, source=stages[0].source, tiled=variables)
        for e, tile in tiles.items()
    ]

    def from_tile(e: Expression) -> Expression | None:
        return ex.load(tiles[e], variables) if e in tiles else None

    result = Group(
        [s.with_roots(ex.transform(s.roots, from_tile), tiled=variables) for s in stages]
    )
    for stage in (*copies, *stages):
        placed = None if stage.combine else tuple(map(stage.indices.index, variables))
        result.placements[stage.buffer] = placed
    return Transpose(copies, result, along, across)


def _is_pointwise(stage: Stage, variables: Indices, loads: list[Expression]) -> bool:
    """Whether it gives the same in tiles of any shape: it is elementwise, or reduces everything."""
    if stage.variables != variables or stage.ordered or stage.running or stage.limits:
        return False
    reads = [e.operands[:-1] for e in loads if e.data is stage.buffer]
    if stage.combine:
        is_total = stage.reduced == variables and stage.buffer.size == 1
        return is_total and not reads and may_regroup(stage.combine, stage.buffer.dtype)
    is_whole = len(stage.indices) == len(variables) and set(stage.indices) == set(variables)
    return is_whole and all(indices == stage.indices for indices in reads)


def _is_indirect(load: Expression) -> bool:
    return any(e.kind == "load" for e in ex.walk(load.operands))


def _axis(buffer: Buffer, indices: Indices, variables: Indices) -> int | None:
    """Of the variable that steps from an element to its neighbour in memory."""
    offset = ex.affine(zip(indices, buffer.strides or (), strict=True))
    return next((k for k, v in enumerate(variables) if ex.slope(offset, v) in (1, -1)), None)
