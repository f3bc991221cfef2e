"""Hoists the packing of loop-invariant operands, such as weights, out of their loop."""

from collections.abc import Sequence
from dataclasses import replace

from tracejit.schedule.loop_ir.program import Region, Repeat, Step


def hoist(steps: Sequence[Step]) -> list[Step]:
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Repeat):
            body, changing = hoist(step.body), set(step.writes)
            packs = (inner for inner in body if isinstance(inner, Region) and inner.repacks)
            fixed: list[Step] = [pack for pack in packs if changing.isdisjoint(pack.reads)]
            result += fixed
            step = replace(step, body=[inner for inner in body if inner not in fixed])
        result.append(step)
    return result
