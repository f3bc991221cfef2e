"""Moves behind a recurrence the costly work that it does not depend on, and batches that work.

for x in xs:                        for x in xs: h = step(h, x); hs.append(h)
    h = step(h, x)                  terms = log(hs)
    total += log(h)                 for term in terms: total += term
"""

from typing import cast

from tracejit.ir import Graph, Node, Operation, Value
from tracejit.ops.checks import Check
from tracejit.ops.control import Scan
from tracejit.ops.primitive import Values
from tracejit.transforms.loops.parallel.costs import (
    fills_vectors,
    gains,
    is_candidate,
    typical_passes,
)
from tracejit.transforms.loops.parallel.independence import used_as_memory
from tracejit.transforms.loops.parallel.lockstep import may_run_in_lockstep
from tracejit.transforms.loops.parallel.loop import Loop, Strip
from tracejit.transforms.loops.parallel.totals import factors, find_totals, outer_product, summed
from tracejit.transforms.storage import cheapest_cut, is_cheap
from tracejit.transforms.subgraphs import dependents, leading_to, replace_nodes


def move_behind(graph: Graph) -> Graph:
    def rule(scan: Operation, operands: Values) -> Values | None:
        if isinstance(scan, Scan) and is_candidate(scan) and not fills_vectors(scan):
            return _move(Loop(scan, operands))
        return None

    return replace_nodes(graph, move_behind, rule)


def _move(loop: Loop) -> Values | None:
    totals, masked = find_totals(loop), not loop.scan.is_exact
    pinned = {
        node
        for node in loop.nodes
        if node.operation.subgraphs or not may_run_in_lockstep(node, loop.varying, masked)
    }
    chained = [x for x in loop.starts if x not in totals]
    only_checks = all(isinstance(node.operation, Check) for node in pinned)
    if only_checks and used_as_memory(loop.scan).keys() >= set(chained):
        return None  # there may be no recurrence at all, which is for `move_ahead` to find
    held = [x for node in pinned for x in (*node.inputs, *node.outputs)]
    fixed = {*leading_to([*(loop.following[x] for x in chained), *held], (), loop.nodes), *pinned}
    fixed.update(node for total in totals.values() for node in total.steps)
    movable = [node for node in loop.nodes if node not in fixed]
    unordered = {x for total in totals.values() if total.in_any_order for x in total.terms}
    products = {product for x in unordered if (product := outer_product(loop, x))}
    seeds = [node for node in movable if node in products or gains(loop, node)]
    moved = dependents([x for node in seeds for x in node.outputs], movable) & loop.varying
    if not moved:
        return None

    totals = {x: total for x, total in totals.items() if not moved.isdisjoint(total.terms)}
    sums = {x: total for x, total in totals.items() if total.in_any_order}
    ordered = [x for x in totals if x not in sums]
    terms = [x for total in totals.values() for x in total.terms]
    read = [*terms, *(x for node in movable if node.outputs[0] in moved for x in node.inputs)]
    kept = [x for x in loop.stacked if x not in moved]
    at_hand = {*loop.at_hand, *kept}

    def may_recompute(node: Node) -> bool:
        return is_cheap(node) or (loop.varying.isdisjoint(node.inputs) and node not in pinned)

    needed = [x for x in read if x not in moved]
    cut = cast(list[Value], cheapest_cut(needed, at_hand, may_recompute))
    in_order = [x for carry in ordered for x in totals[carry].terms]
    targets = [*loop.stacked, *in_order, *(x for t in sums.values() for x in factors(loop, t))]
    batched = leading_to(targets, {*at_hand, *cut}, loop.nodes)
    between = [x for node in batched for x in node.outputs if x in loop.varying]
    lanes = loop.lanes([*cut, *in_order], between)
    if not lanes or 2 * typical_passes(loop) < min(lanes, 32):
        return None
    if loop.is_masked(lanes) and not all(may_run_in_lockstep(x, (), True) for x in batched):
        return None

    def run(strip: Strip) -> tuple[Values, Values]:
        carries = [x for x in loop.starts if x not in totals]
        last, stacks = strip.step_by_step(carries, [*kept, *cut], effects=True)
        results = dict(zip(carries, last, strict=True))
        strip.stacks.update(zip([*kept, *cut], stacks, strict=True))
        lockstep = strip.in_lockstep(targets)
        strip.stacks.update({x: lockstep.stacked(x) for x in in_order if x is not loop.index})
        results.update(zip(ordered, strip.step_by_step(ordered, [], effects=False)[0], strict=True))
        results.update({x: summed(strip, lockstep, x, total) for x, total in sums.items()})
        return [results[x] for x in loop.starts], list(map(lockstep.stacked, loop.stacked))

    return loop.in_strips(lanes, run)
