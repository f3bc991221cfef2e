"""Copies operands into the layout that their nests want.

An operand that a region makes, or reads a tile at a time, is copied tile by tile. Any other is
copied once, before the region. A product's wide operand is cut into contiguous panels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tracejit.ir import dense_strides
from tracejit.ir.lengths import varies
from tracejit.schedule.cpu.loops import build_nests
from tracejit.schedule.cpu.vectors import Choice, Chooser, contiguous_axis, lay_out, panel_copies
from tracejit.schedule.fuse.fusion import Placement
from tracejit.schedule.fuse.nests import bundle, product_sides
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.expressions import Expression
from tracejit.schedule.loop_ir.program import Buffer, Region, Stage, Tile, store
from tracejit.schedule.rounding import pieces


@dataclass
class Packer:
    """Adds the copies that it makes within the region to `placements` and `private`."""

    chooser: Chooser
    placements: dict[Buffer, Placement]
    private: set[Buffer]
    tile_count: int
    before: list[Region] = field(default_factory=list)

    def apply(self, choices: Sequence[Choice]) -> list[Choice]:
        """The choices, reading from copies where they should, with the copying among them."""
        result: list[Choice] = []
        copies: dict[tuple[Buffer, int, int], Buffer] = {}
        written = {stage.buffer for choice in choices for stage in choice.stages}
        for choice in choices:
            redirected: dict[Expression, Expression] = {}
            for load, (axis, width) in self._wanted(choice).items():
                source, key = load.data, (load.data, axis, width)
                if key not in copies:
                    copies[key] = Buffer(source.shape, source.dtype)
                    copies[key].panel = (axis, width) if width else None
                    if source in written or self.placements.get(source):
                        result += self._copy_each_tile(source, copies[key], axis)
                    else:
                        self.before.append(self._copy_once(source, copies[key], axis))
                redirected[load] = ex.load(copies[key], load.operands[:-1])
            if redirected:
                stages = [
                    stage.with_roots(ex.transform(stage.roots, redirected.get))
                    for stage in choice.stages
                ]
                choice = replace(choice, stages=stages)
            result.append(choice)
            changed = {stage.buffer for stage in choice.stages}
            copies = {key: copy for key, copy in copies.items() if key[0] not in changed}
        return result

    def _wanted(self, choice: Choice) -> dict[Expression, tuple[int, int]]:
        """For each load to repack, the axis to make contiguous, and a panel width or zero."""
        wanted = {load: (axis, 0) for load, axis in choice.repacked.items()}
        first, vector, target = choice.stages[0], choice.vector, self.chooser.target
        sides = product_sides(first, target, vector)
        if not sides or not vector or vector not in sides or first.limits:
            return wanted
        wanted |= self._far_operands(choice, sides)
        load = first.value.operands[sides.index(vector)]
        axis = contiguous_axis(load.operands[:-1], vector) if load.kind == "load" else None
        if axis is None or load.operands[axis] is not vector:
            return wanted
        width = choice.lanes * panel_copies(pieces(vector.extent, choice.lanes), target)
        operand = load.data
        batch = math.prod(v.extent for v in first.tiled[:-1] if v in load.variables)
        in_use = operand.nbytes / (self.tile_count if self.placements.get(operand) else batch)
        is_reused = first.size >= target.panel_reuse * operand.size and operand not in self.private
        needs_panels = in_use > target.near_cache_bytes and vector.extent > width
        if needs_panels and (load in wanted or is_reused):
            # A tile is one panel, and the last steps along a `Length` are narrower than a panel.
            wanted[load] = axis, 0 if vector in first.tiled or varies([vector.extent]) else width
        return wanted

    def _far_operands(
        self, choice: Choice, sides: Sequence[Expression]
    ) -> dict[Expression, tuple[int, int]]:
        """The factors whose terms lie so far apart that each would miss the cache."""
        product, chooser, target = choice.stages[0], self.chooser, self.chooser.target
        inner, found = choice.order[-1], {}
        for load, side, other in zip(product.value.operands, sides, sides[::-1], strict=True):
            if load.kind != "load" or load in choice.repacked:
                continue
            operand: Buffer = load.data
            axes = [contiguous_axis(load.operands[:-1], v) for v in (side, inner)]
            if axes[0] is None or axes[1] is None or chooser.innermost.get(operand) == axes[1]:
                continue
            strides = operand.strides or dense_strides(operand.shape)
            step = abs(strides[axes[1]]) * operand.dtype.itemsize
            walk = step * chooser.span(product, inner)
            if step < target.far_stride or walk <= target.tile_bytes // 2:
                continue
            reuse = product.size / operand.size
            if self.placements.get(operand):
                reuse *= chooser.span(product, other) / other.extent
            if side is not choice.vector and reuse >= target.product_tile:
                found[load] = axes[1], 0
            elif operand.strides and side in product.tiled and reuse > target.product_rows:
                found[load] = axes[0], 0
        return found

    def _copy_each_tile(self, source: Buffer, copy: Buffer, axis: int) -> list[Choice]:
        self.placements[copy] = self.placements.get(source)
        self.private.add(copy)
        self.chooser.free.add(copy)
        self.chooser.innermost[copy] = axis
        return _choices(_copying(source, copy, self.placements[copy] or ()), axis, self.chooser)

    def _copy_once(self, source: Buffer, copy: Buffer, axis: int) -> Region:
        target = self.chooser.target
        lay_out(copy, axis, target)
        chooser = Chooser(target, set(), target.vector_bytes // 2)
        long = [k for k, n in enumerate(source.shape) if k != axis and n > target.short_axis][:1]
        # Only the source's own rows are transposed in blocks. Any other axis may be cut anywhere.
        is_outer = long and source.contiguous_axis not in long and source.shape[long[0]] < 64
        chooser.rows = 1 if is_outer and len(source.shape) > 2 else chooser.rows
        tiles = tuple(Tile.over(source.shape[k], chooser.rows) for k in long)
        choices = _choices(_copying(source, copy, long), axis, chooser)
        nests = [nest for choice in choices for nest in build_nests(choice, tiles, chooser)]
        parts = target.threads_for(source.nbytes / 8, tiles[0].count if tiles else 1)
        return Region(nests, tiles, parts, ex.variable(object(), parts), repacks=True)


def _copying(source: Buffer, copy: Buffer, tiled: Sequence[int]) -> Stage:
    indices = ex.axes(source.shape)
    value = ex.load(source, indices)
    return store(indices, copy, indices, value, tiled=tuple(indices[k] for k in tiled))


def _choices(stage: Stage, axis: int, chooser: Chooser) -> list[Choice]:
    bundles = bundle([stage], set(), chooser.target)
    return [chooser.choose(stages, forced=stages[0].indices[axis]) for stages in bundles]
