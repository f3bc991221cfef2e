"""Turns a bundle and its choice of vector axis into nests: their loops, how their reductions start
and are compensated, and where their conditions are known."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from tracejit.ops.elementwise import SCALAR_FUNCTIONS
from tracejit.ops.primitive import INDEX
from tracejit.schedule.cpu.unrolling import copies_of_loops, lanes_in_a_step
from tracejit.schedule.cpu.vectors import Choice, Chooser
from tracejit.schedule.fuse.nests import expressions_of, loads_of, product_sides
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.expressions import Expression, Indices
from tracejit.schedule.loop_ir.program import Loop, Nest, Stage, Tile
from tracejit.schedule.target import Target

_NO_WRAP = 2**60


def build_nests(choice: Choice, tiles: Sequence[Tile], chooser: Chooser) -> list[Nest]:
    """The bundle's nest, after any that give its reductions their starting values.

    Only a sum in registers is compensated, so a long one that this order of loops would keep in
    memory gets a nest of its own. It may run first, since no load of a bundle sees its reductions.
    """
    nest, target = Nest(_loops(choice, tiles, chooser), tuple(choice.stages)), chooser.target
    for stage in nest.stages:
        if stage.is_float_sum and nest.additions_in_memory(stage) > target.longest_plain_sum:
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
    first = choice.stages[0]
    tile_of = dict(zip(first.tiled, tiles, strict=False))
    copies, lanes = copies_of_loops(choice, chooser), lanes_in_a_step(choice, chooser)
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
    for v, stop in first.limits:
        k = choice.order.index(v)
        loops[k] = _with_stop(loops[k], stop, loops[:k], choice)
    if loops and loops[-1].lanes > 1 and not loops[-1].stop:
        last, outer = loops[-1], loops[:-1]
        if not last.tile and _moves_at_run_time(last.variable, choice):
            loops[-1] = _with_stop(last, ex.size(last.variable.extent), outer, choice)
        else:
            loops[-1] = _with_interior(last, choice)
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


def _start_of(stage: Stage) -> Stage:
    return replace(
        stage,
        variables=tuple(v for v in stage.variables if v not in stage.reduced),
        value=ex.constant(stage.identity, stage.buffer.dtype),
        combine=None,
        fresh=False,
        product=False,
        limits=tuple((v, stop) for v, stop in stage.limits if v not in stage.reduced),
    )


def _with_stop(loop: Loop, stop: Expression, outer: Sequence[Loop], choice: Choice) -> Loop:
    """The loop, told which masks hold throughout if they hold at both of its ends."""
    v, expressions = loop.variable, expressions_of(choice.stages)
    unsettled = set(choice.order) - {o.variable for o in outer if o.lanes * o.copies == 1} - {v}
    masks = [s.mask for s in choice.stages] + [e.operands[-1] for e in loads_of(choice.stages)]

    def is_limit(test: Expression) -> bool:
        return ex.is_length_test(test) or _is_end_of_strip(test, v)

    tests = [
        test
        for test in dict.fromkeys([*masks, *filter(is_limit, expressions)])
        if v in test.variables and unsettled.isdisjoint(test.variables) and _is_interval(test, v)
    ]
    ends = ex.constant(0), ex.affine([(stop, 1)], -1)
    at_ends = [test for end in ends for test in ex.substitute(tests, {v: end})]
    regular = ex.both(*at_ends)
    return replace(loop, stop=stop, regular=regular, decided=dict.fromkeys(tests, True))


def _moves_at_run_time(v: Expression, choice: Choice) -> bool:
    """Whether it is a strip of a longer loop, so that only the last strip needs its masks."""
    if len(choice.order) > 1 or v.extent < 4 * choice.lanes or choice.stages[0].ordered:
        return False
    return any(_is_end_of_strip(e, v) for e in expressions_of(choice.stages))


def _is_end_of_strip(test: Expression, v: Expression) -> bool:
    """Whether it is `v + start < stop`, where one of the two is known only at run time."""
    if test.kind != "less" or v not in test.operands[0].variables or not _is_interval(test, v):
        return False
    terms = ex.linear(ex.affine(zip(test.operands, (1, -1), strict=True)))[0]
    return terms.get(v) == 1 and sum(term.kind != "parameter" for term in terms) > 1


def _is_interval(test: Expression, v: Expression) -> bool:
    """Whether the values of `v` at which it holds have no gaps."""
    if test.kind == "bitwise_and":
        return all(v not in part.variables or _is_interval(part, v) for part in test.operands)
    if test.kind not in ("less", "less_equal"):
        return False
    slopes = [ex.slope(side, v) if side.dtype == INDEX else None for side in test.operands]
    return 0 in slopes and all(x is not None and abs(x) * v.extent < _NO_WRAP for x in slopes)


def _with_interior(loop: Loop, choice: Choice) -> Loop:
    """The loop, told the longest stretch over which comparisons of its index do not change."""
    extent, tests = loop.variable.extent, _index_tests(choice, loop.variable)
    cuts = []
    for test, (sign, offset) in tests.items():
        changes_after_tie = (test.kind == "less") == (sign < 0)
        cuts.append(ex.affine([(offset, -sign)], changes_after_tie))
    places = {0, int(extent), *[min(max(_planned(cut), 0), int(extent)) for cut in cuts]}
    low, high = max(itertools.pairwise(sorted(places)), key=lambda pair: pair[1] - pair[0])
    if not tests or high - low < 6 * loop.lanes:
        return loop
    decided = {
        test: bool(SCALAR_FUNCTIONS[test.kind].evaluate(sign * low + _planned(offset), 0))
        for test, (sign, offset) in tests.items()
    }
    # Each test keeps the answer that it has in the plan for as long as its cut stays on one side.
    moving = [cut for cut in cuts if cut.kind != "constant"]
    fixed = [int(cut.data) for cut in cuts if cut.kind == "constant"]
    start = ex.constant(max([0, *[cut for cut in fixed if cut <= low]]))
    stop = ex.constant(min([int(extent), *[cut for cut in fixed if cut > low]]))
    interior = (
        ex.fold("maximum", [start, *[cut for cut in moving if _planned(cut) <= low]]),
        ex.fold("minimum", [stop, *[cut for cut in moving if _planned(cut) > low]]),
    )
    # The body is printed twice, so it is unrolled only if a panel's width requires it.
    copies = loop.copies if choice.stages[0].buffer.panel else 1
    return replace(loop, copies=copies, interior=interior, decided=decided)


def _planned(index: Expression) -> int:
    """A sum of parameters, at the values that the code is tuned for."""
    terms, offset = ex.linear(index)
    return offset + sum(factor * term.data.planned for term, factor in terms.items())


def _index_tests(choice: Choice, variable: Expression) -> dict[Expression, tuple[int, Expression]]:
    """Comparisons whose left side less their right is `sign * variable + offset`."""
    tests = {}
    for e in expressions_of(choice.stages):
        compares = e.kind in ("less", "less_equal") and e.variables == {variable}
        if compares and all(side.bounds for side in e.operands):  # neither side wraps
            terms, offset = ex.linear(ex.affine(zip(e.operands, (1, -1), strict=True)))
            sign = terms.pop(variable, 0)
            if abs(sign) == 1 and all(term.kind == "parameter" for term in terms):
                tests[e] = sign, ex.affine(terms.items(), offset)
    return tests
