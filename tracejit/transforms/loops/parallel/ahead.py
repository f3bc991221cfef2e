"""Moves ahead of a loop the work that depends on no recurrence, and batches it.

That includes the writes to carried arrays that are proved independent, the sums of derivative code
and the checks. Where that is all there is, the loop goes. Inner loops are done first, so a nest
becomes array work an axis at a time. An inner loop that stays can run for many outer passes.
"""

from dataclasses import replace
from functools import cached_property
from typing import cast

from tracejit.ir import Graph, Node, Operation, Value, emit
from tracejit.ops.checks import Check
from tracejit.ops.contraction import Contract
from tracejit.ops.control import Scan, While
from tracejit.ops.elementwise import Map
from tracejit.ops.primitive import Values
from tracejit.ranges.walking import RangeRewriter
from tracejit.transforms.loops.parallel import costs
from tracejit.transforms.loops.parallel.accesses import Access
from tracejit.transforms.loops.parallel.branches import without_branches
from tracejit.transforms.loops.parallel.deferral import with_checks_deferred
from tracejit.transforms.loops.parallel.independence import independent_arrays, strides
from tracejit.transforms.loops.parallel.lockstep import may_run_for_ever, may_run_in_lockstep
from tracejit.transforms.loops.parallel.loop import Loop, Strip
from tracejit.transforms.loops.parallel.totals import factors, find_totals, summed
from tracejit.transforms.storage import TINY, cheapest_cut
from tracejit.transforms.subgraphs import contains, dependents, leading_to, may_not_end

_LANES_AROUND_A_LOOP = 512  # so that an inner loop's carries stay in the nearest cache
_LEAST_WORTH_A_FISSION = 0.85  # of the cost: strips around a recurrence take time to compile


def move_ahead(graph: Graph) -> Graph:
    return _Mover()(graph)


def move_around_recurrences(graph: Graph) -> Graph:
    """Does first the loops whose inner loops are recurrences, as one over rays that march is."""
    return _OuterMover()(graph) if _has_such_a_loop(graph) else graph


def _has_such_a_loop(graph: Graph) -> bool:
    return any(
        (isinstance(operation, Scan) and _holds_only_recurrences(operation))
        or any(map(_has_such_a_loop, operation.subgraphs))
        for operation in (node.operation for node in graph.nodes)
    )


class _Mover(RangeRewriter):
    keeps_recurrences = True

    def replacement(self, node: Node, operands: Values) -> Values | None:
        if not isinstance(node.operation, Scan):
            return None
        scan = cast(Scan, self.with_subgraphs(node))
        if costs.is_candidate(scan) and not costs.fills_vectors(scan):
            for form in dict.fromkeys([without_branches(scan), scan]):
                if (results := self._moved(Loop(form, operands), node, scan)) is not None:
                    return results
        return emit(scan, *operands)

    def with_subgraphs(self, node: Node) -> Operation:
        """Nothing is asked about the carries, which saves a walk of each body."""
        loop = node.operation
        if not isinstance(loop, Scan | While):
            return super().with_subgraphs(node)
        if not contains(loop.body, Scan):
            return loop
        with self.ranges.in_loop(loop, node.inputs, {}):
            return replace(loop, body=self.rewritten(loop.body))

    def _lanes(self, plan: "_Plan") -> int:
        is_wanted = self.keeps_recurrences or not plan.has_recurrence
        return (is_wanted and plan.is_promising() and plan.lanes) or 0

    def _moved(self, loop: Loop, node: Node, original: Scan) -> Values | None:
        scan, lanes = loop.scan, 0
        for masked in dict.fromkeys([not scan.is_exact, True]):
            arrays = independent_arrays(scan, node.inputs, self.ranges, masked)
            plan = _Plan(loop, arrays, masked)
            if not (lanes := self._lanes(plan)):
                return None
            if masked or not loop.is_masked(lanes):
                break
        if plan.has_recurrence and scan is original and loop.is_whole(lanes) and scan.is_exact:
            pays = True  # by `gains`
        else:
            after = plan.cost(strides(scan, node.inputs, self.ranges))
            after /= _LEAST_WORTH_A_FISSION if plan.has_recurrence else 1
            pays = after <= max(costs.cost_alone(original.body.nodes), costs.SHORTEST_PASS)
        return loop.in_strips(lanes, plan.run) if pays else None


class _OuterMover(_Mover):
    keeps_recurrences = False

    def replacement(self, node: Node, operands: Values) -> Values | None:
        scan = node.operation
        if not (isinstance(scan, Scan) and _holds_only_recurrences(scan)):
            return None
        if not costs.is_candidate(scan):
            return None
        form = with_checks_deferred(without_branches(scan))
        return self._moved(Loop(form, operands), node, scan)


class _Plan:
    """What moves: the writes to `shared`, the `sums`, the `checks`, and all that is not `bound`.

    `carries` and the `staying` nodes are left in a loop, which reads `early` values.
    """

    def __init__(self, loop: Loop, arrays: dict[Value, list[Access]], masked: bool) -> None:
        self.loop, totals = loop, find_totals(loop)
        checks = [node for node in loop.nodes if isinstance(node.operation, Check)]
        pinned = _pinned(loop, masked) - set(checks)
        self.shared, self.sums = arrays, {x: t for x, t in totals.items() if t.in_any_order}
        while True:
            self.carries = [x for x in loop.starts if x not in self.shared and x not in self.sums]
            held = [x for node in pinned for x in node.outputs]
            self.bound = dependents([*self.carries, *held], loop.nodes)
            staying = {n for n in loop.nodes if n in pinned or not self.bound.isdisjoint(n.inputs)}
            shared = {
                x: accesses
                for x, accesses in self.shared.items()
                if staying.isdisjoint(access.path[0] for access in accesses)
            }
            sums = {x: total for x, total in self.sums.items() if staying.isdisjoint(total.steps)}
            if (len(shared), len(sums)) == (len(self.shared), len(self.sums)):
                break
            self.shared, self.sums = shared, sums

        # Effects keep their order, so either all of them move or none does.
        self.effects_stay = any(node.operation.has_effect for node in staying)
        self.checks = [] if self.effects_stay else checks
        staying.update(checks if self.effects_stay else ())
        self.staying = [node for node in loop.nodes if node in staying]
        self.has_recurrence = bool(pinned) or not totals.keys() >= set(self.carries)
        read = [x for node in self.staying for x in node.inputs]
        read += [loop.following[x] for x in self.carries]
        self.early = [x for x in read if x not in self.bound]
        self.rows = [x for x in loop.stacked if x in self.bound]
        self.results = [x for x in loop.stacked if x not in self.bound]
        self.results += [loop.following[x] for x in self.shared]
        self.results += [x for total in self.sums.values() for x in factors(loop, total)]
        # An inner loop must not start on a count that a check, left behind, would have refused.
        ahead = [node.operation for node in loop.nodes if node not in staying]
        self._runs_unchecked = self.effects_stay and any(map(may_not_end, ahead))
        self._memory = {a.path[0] for accesses in self.shared.values() for a in accesses}

    def is_promising(self) -> bool:
        nodes = self._batched(self.early)
        if self._runs_unchecked:
            return False
        if self.has_recurrence:
            return any(costs.gains(self.loop, node) for node in nodes)
        return bool(nodes or not self.staying)

    @cached_property
    def cut(self) -> list[Value]:
        """The values to stack for the loop that stays."""
        return cast(list[Value], cheapest_cut(self.early, self.loop.at_hand, self._may_recompute))

    @cached_property
    def lanes(self) -> int | None:
        loop, nodes = self.loop, self._batched(self.cut)
        arrays = {x for node in self._memory for x in node.outputs if self._is_array(x)}
        between = [x for n in nodes for x in n.outputs if x in loop.varying and x not in arrays]
        has_loops = any(node.operation.subgraphs for node in nodes)
        return loop.lanes(self.cut, between, _LANES_AROUND_A_LOOP if has_loops else None)

    def cost(self, steps: dict[tuple[Node, ...], int]) -> float:
        loop, lanes = self.loop, cast(int, self.lanes)
        passes = costs.typical_passes(loop)
        spent = max(lanes, passes + lanes / 2) if not loop.scan.is_exact else passes
        spent = lanes if loop.is_whole(lanes) else spent
        total = costs.cost_in_lockstep(
            self._batched(self.cut), steps, loop.sequences, (), loop.varying
        )
        total = (total + len(self.checks)) * spent / passes
        if self.staying:
            again = leading_to(self.early, {*loop.at_hand, *self.cut}, loop.nodes)
            total += max(costs.cost_alone([*again, *self.staying]), costs.SHORTEST_PASS)
            total += costs.CROSSING * sum(x.size for x in self.cut)
        return total

    def run(self, strip: Strip) -> tuple[Values, Values]:
        loop = self.loop
        lockstep = strip.in_lockstep([*self.cut, *self.results], self.shared, self.checks)
        strip.stacks.update({x: lockstep.stacked(x) for x in self.cut})
        last, stacks = strip.step_by_step(self.carries, self.rows, self.effects_stay)
        results = dict(zip(self.carries, last, strict=True))
        results |= {x: lockstep.values[loop.following[x]] for x in self.shared}
        results |= {x: summed(strip, lockstep, x, total) for x, total in self.sums.items()}
        rows = dict(zip(self.rows, stacks, strict=True))
        stacked = [rows.get(x) or lockstep.stacked(x) for x in loop.stacked]
        return [results[x] for x in loop.starts], stacked

    def _batched(self, stacked: Values) -> list[Node]:
        checked = [x for node in self.checks for x in node.inputs]
        return leading_to([*stacked, *self.results, *checked], self.loop.at_hand, self.loop.nodes)

    def _is_array(self, x: Value) -> bool:
        """Whether a result of an access is one of the shared arrays."""
        return any(x.type == array.type for array in self.shared) and x.size > 1

    def _may_recompute(self, node: Node) -> bool:
        """Beside a recurrence, cheap work costs next to nothing. Beside a total, only loads do."""
        operation = node.operation
        if node in self._memory or operation.subgraphs or costs.gains(self.loop, node):
            return False
        if self.has_recurrence or self.loop.varying.isdisjoint(node.inputs):
            return True
        return not isinstance(operation, Map | Contract) or node.inputs[-1].dtype.kind == "i"


def _pinned(loop: Loop, masked: bool) -> set[Node]:
    """The nodes that must run pass by pass. A later pass must not start a loop that may never end,
    if an earlier one may raise."""
    return {
        node
        for node in loop.nodes
        if not may_run_in_lockstep(node, loop.varying, masked)
        or (loop.scan.has_effect and may_run_for_ever(node))
    }


def _holds_only_recurrences(scan: Scan) -> bool:
    """Whether it has inner loops, and none of them can become array work by itself."""
    inner = [node for node in scan.body.nodes if isinstance(node.operation, Scan | While)]
    return bool(inner) and all(map(_is_recurrence, inner))


def _is_recurrence(node: Node) -> bool:
    if not isinstance(node.operation, Scan):
        return True
    loop = Loop(node.operation, node.inputs)
    totals = find_totals(loop)
    return any(x.size < TINY and x not in totals for x in loop.starts)
