"""Turns a bundle and its choice of vector axis into loops: how far each is unrolled, and where
its conditions are known."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from tracejit.ops.elementwise import SCALAR_FUNCTIONS
from tracejit.ops.reductions import identity
from tracejit.schedule import expressions as ex
from tracejit.schedule.expressions import Expression, Indices
from tracejit.schedule.nests import expressions_of, loads_of, product_sides
from tracejit.schedule.program import Loop, Nest, Stage, Tile
from tracejit.schedule.target import Target
from tracejit.schedule.vectors import Choice, Chooser


def build_nests(choice: Choice, tiles: Sequence[Tile], chooser: Chooser) -> list[Nest]:
    """The bundle's nest, after any that give its reductions their starting values.

    Only a sum in registers is compensated, so a long one that this order of loops would keep in
    memory gets a nest of its own. It may run first, since no load of a bundle sees its reductions.
    """
    nest, target = Nest(_loops(choice, tiles, chooser), tuple(choice.stages)), chooser.target
    for stage in nest.stages:
        if stage.is_float_sum and nest.additions_in_memory(stage) > 2 * target.longest_plain_sum:
            parts = _with_sums_apart(choice, stage.reduced)
            return [nest for part in parts for nest in build_nests(part, tiles, chooser)]
    starts, stages = [], []
    for stage in nest.stages:
        if stage.fresh and len(nest.loops) - nest.held_from(stage) < len(stage.reduced):
            starts += build_nests(chooser.choose([_start_of(stage)]), tiles, chooser)
            stage = replace(stage, fresh=False)
        stages.append(stage)
    return [*starts, Nest(nest.loops, tuple(stages), _settling_period(nest, target))]


def _loops(choice: Choice, tiles: Sequence[Tile], chooser: Chooser) -> tuple[Loop, ...]:
    first, target = choice.stages[0], chooser.target
    tile_of = dict(zip(first.tiled, tiles, strict=False))
    copies, lanes = _copies(choice, chooser), choice.lanes
    roomy = choice.vector and chooser.span(first, choice.vector) >= 8 * lanes
    if roomy and target.vector_registers >= 32 and _depth(choice) > target.covered_latency:
        lanes *= 2  # each instruction becomes two that are independent, and side by side
    loops = [
        Loop(
            v,
            tile_of.get(v),
            lanes if v is choice.vector else 1,
            copies.get(v, 1),
            first.reverse and v is first.running,
        )
        for v in choice.order
    ]
    if loops and loops[-1].lanes > 1:
        loops[-1] = _with_interior(loops[-1], choice)
    return tuple(loops)


def _with_sums_apart(choice: Choice, reduced: Indices) -> list[Choice]:
    """The sums along `reduced`, with those loops innermost, and then any other stages."""
    sums = [stage for stage in choice.stages if stage.is_float_sum and stage.reduced == reduced]
    others = [stage for stage in choice.stages if stage not in sums]
    order = tuple(sorted(choice.order, key=lambda v: v in reduced))
    parts = replace(choice, stages=sums, order=order), replace(choice, stages=others)
    return [part for part in parts if part.stages]


def _settling_period(nest: Nest, target: Target) -> int:
    """After how many steps the sums in registers are compensated. Zero if all of them are short."""
    held = [nest.loops[nest.held_from(stage) :] for stage in nest.stages if stage.is_float_sum]
    longest = max((math.prod(loop.steps for loop in loops) for loops in held), default=0)
    if product_sides(nest.stages[0], target):  # with no register to spare, its totals are spilled
        return target.longest_plain_sum if longest > 4 * target.longest_plain_sum else 0
    return target.plain_additions if longest > target.plain_additions else 0


def panel_copies(vectors: int, target: Target) -> int:
    """How many vectors wide a product's block of registers is, if a row has this many."""
    most = target.vector_registers // 8
    return -(-vectors // -(-vectors // most))


def _depth(choice: Choice) -> int:
    """The cost of the longest chain of operations, each waiting for the one before."""
    depths: dict[Expression, int] = {}
    for e in expressions_of(choice.stages):
        depths[e] = e.cost + max((depths[operand] for operand in e.operands), default=0)
    return max(depths.values())


def _start_of(stage: Stage) -> Stage:
    assert stage.combine
    dtype = stage.buffer.dtype
    return replace(
        stage,
        variables=tuple(v for v in stage.variables if v not in stage.reduced),
        value=ex.constant(identity(stage.combine, dtype), dtype),
        combine=None,
        fresh=False,
        product=False,
    )


def _copies(choice: Choice, chooser: Chooser) -> dict[Expression, int]:
    """How many iterations of each loop to run side by side."""
    first, vector, target = choice.stages[0], choice.vector, chooser.target
    if vector is None or first.ordered:
        return {}
    vectors = -(-chooser.span(first, vector) // choice.lanes)
    if sides := product_sides(first, target):
        left, right = (factor.variables for factor in first.value.operands)
        if vector in first.reduced or (vector in left) == (vector in right):
            return {sides[0]: target.vector_registers // 8, sides[1]: 4}
        other, wide = sides[vector in left], panel_copies(vectors, target)
        most = min(12, (target.vector_registers - 2 - wide) // wide, chooser.span(first, other))
        even = [n for n in range(most, most // 2, -1) if chooser.span(first, other) % n == 0]
        return {vector: wide, other: even[0] if even else most}
    copies = {vector: 1}
    if first.buffer.panel:
        copies[vector] = first.buffer.panel[1] // choice.lanes
    elif choice.body_cost <= target.light_cost:
        # Short bodies need more in flight to cover the latency of their accumulators.
        reductions = sum(bool(stage.reduced) for stage in choice.stages)
        most = 4 if reductions in (1, 2) and 2 * choice.body_cost <= target.light_cost else 2
        copies[vector] = min(most, vectors)
    across = _transposing_axis(choice, chooser)
    if across:
        copies[across] = min(choice.lanes, 1 << chooser.span(first, across).bit_length() - 1)
        copies[vector] = copies[vector] if first.buffer.panel else 1
    return copies


def _transposing_axis(choice: Choice, chooser: Chooser) -> Expression | None:
    """An axis along which a far-strided operand is contiguous: it can be read in square blocks."""
    first, target = choice.stages[0], chooser.target
    if choice.body_cost > target.light_cost // 4 or any(s.combine for s in choice.stages):
        return None
    for load in loads_of(choice.stages):
        stride = chooser.stride(load.data, load.operands[:-1], choice.vector)
        if stride is None or abs(stride) > target.short_axis:
            for v in first.variables:
                if v is not choice.vector and chooser.stride(load.data, load.operands[:-1], v) == 1:
                    return v
    return None


def _with_interior(loop: Loop, choice: Choice) -> Loop:
    """The loop, told the longest stretch over which comparisons of its index do not change."""
    v, tests = loop.variable, {}
    for e in expressions_of(choice.stages):
        compares = e.kind in ("less", "less_equal") and e.variables == {v}
        if compares and all(side.bounds for side in e.operands):  # neither side wraps
            terms, offset = ex.linear(ex.affine(zip(e.operands, (1, -1), strict=True)))
            if terms in ({v: 1}, {v: -1}):
                tests[e] = terms[v], offset
    cuts = {0, v.extent}
    for e, (sign, offset) in tests.items():
        cut = -sign * offset + ((e.kind == "less") == (sign < 0))
        cuts.add(min(max(cut, 0), v.extent))
    edges = sorted(cuts)
    low, high = max(itertools.pairwise(edges), key=lambda pair: pair[1] - pair[0])
    if not tests or high - low < 6 * loop.lanes:
        return loop
    decided = {
        e: bool(SCALAR_FUNCTIONS[e.kind].evaluate(sign * low + offset, 0))
        for e, (sign, offset) in tests.items()
    }
    return replace(
        loop,
        copies=1 if not choice.stages[0].buffer.panel else loop.copies,
        interior=(low, high),
        decided=decided,
    )
