"""The reverse rules of loops and branches, which choose where each keeps its tape."""

import math
from dataclasses import replace

from tracejit.ir import Graph, Node, Value, replay
from tracejit.ops import apply, zeros
from tracejit.ops.checks import Check
from tracejit.ops.control import COUNT, Cond, Scan, While, cond, counted_loop, split, zero_past
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.indexing import Concatenate, Gather
from tracejit.ops.primitive import Flags, Primitive, Tangents, Values
from tracejit.ops.reductions import Reduce
from tracejit.ops.shapes import Empty
from tracejit.transforms.autodiff.control.costs import likely_passes
from tracejit.transforms.autodiff.control.logs import (
    Budget,
    Log,
    budget_for,
    columns_of,
    largest_tape,
)
from tracejit.transforms.autodiff.control.passes import BackwardPasses, Passes
from tracejit.transforms.autodiff.control.restarts import Restarts, fits_the_cache
from tracejit.transforms.autodiff.control.reversal import Reversal
from tracejit.transforms.autodiff.control.surroundings import Reversible, Surroundings, nested_rule
from tracejit.transforms.autodiff.control.undoing import versions_of
from tracejit.transforms.autodiff.forward import instantiate, present
from tracejit.transforms.autodiff.reverse import Pullback, Rule, Tape, vjp_rule
from tracejit.transforms.dependence import needed, passes_derivative
from tracejit.transforms.flags import both, only, spread
from tracejit.transforms.storage import TINY, VIEWS, WRITES, size_in_bytes
from tracejit.transforms.subgraphs import without_effects

_PLAIN = (*VIEWS, *WRITES, Check, Concatenate, Cond, Convert, Gather, Map, Reduce)
_SMALL_ROW = 256  # bytes; a tape this small gets room in every run, even in those that skip it


def final_rule(graph: Graph) -> Rule:
    """The `vjp_rule` for a gradient of all of `graph`, with long logs where those are allowed."""
    budget = budget_for(graph)

    def rule(
        operation: Primitive, node: Node, inputs: Values, wanted: Flags
    ) -> tuple[Values, Pullback]:
        if isinstance(operation, Scan | While | Cond):
            return _outermost(operation, node, inputs, wanted, budget)
        return vjp_rule(operation, node, inputs, wanted)

    return rule


@vjp_rule.register(Scan)
@vjp_rule.register(While)
@vjp_rule.register(Cond)
def _outermost(
    operation: Primitive, node: Node, inputs: Values, wanted: Flags, budget: Budget | None = None
) -> tuple[Values, Pullback]:
    found = nested_rule(operation, node, inputs, wanted, Surroundings([0] * len(inputs), budget))
    return found.outputs, lambda cotangents, totals: found.pullback(cotangents, totals)[0]


def _wastes_room(size: float, around: Surroundings) -> bool:
    """Whether a tape that may go unused, of `size` bytes at most, is better kept in a log."""
    if not (around.budget and around.in_loop) or size <= _SMALL_ROW:
        return False
    return size * around.runs > around.budget.share


@nested_rule.register(Scan)
@nested_rule.register(While)
def _loop(
    loop: Scan | While, node: Node, inputs: Values, wanted: Flags, around: Surroundings
) -> Reversible:
    passes = Passes(loop, node, inputs, wanted, around)
    saved = passes.reversal.saved
    size = passes.bound * size_in_bytes(saved) if size_in_bytes(saved) else 0
    is_exact = isinstance(loop, Scan) and loop.is_exact
    if not is_exact and _wastes_room(size, around):
        return _taped(passes, around, Log(saved, around.budget, passes.bound * around.runs))
    is_too_large = size > max(largest_tape(), 2 * size_in_bytes([*passes.carries, *saved]))
    needs_log = saved and math.isinf(passes.bound)
    is_root = passes.reversal.logs and not around.in_loop
    if is_too_large or needs_log or is_root or fits_the_cache(passes, around):
        return Restarts(passes, around).reversible()
    return _taped(passes, around, None)


def _taped(passes: Passes, around: Surroundings, log: Log | None) -> Reversible:
    """A loop that tapes its one run, into `log` or else into stacked results."""
    loop, reversal = passes.loop, passes.reversal
    inner = [Value(x.type) for x in reversal.logs]
    cursor, own = Value(COUNT), [Value(type) for type in log.types] if log else []
    sizes = len(passes.carries), len(inner)

    def step(k: Value, state: Values, rows: Values) -> tuple[Values, Values]:
        carries, logs, columns = split(state, *sizes)
        carries, others, saved, logs = passes.forward(k, carries, rows, logs)
        if log:
            columns, saved = log.write(columns, apply("add", cursor, k), saved), []
        return [*carries, *logs, *columns], [*others, *saved]

    count, state, stacked = passes.run(step, [*passes.carries, *inner, *own])
    last, logs, columns = split(state, *sizes)
    stacked, tape = split(stacked, len(passes.node.outputs) - len(last))

    def pullback(cotangents: Tangents, totals: Tangents) -> tuple[Tangents, Values]:
        back = BackwardPasses(passes, cotangents, totals)

        def step_back(k: Value, state: Values, rows: Values) -> tuple[Values, Values]:
            saved, rows = split(rows, len(tape))
            saved = log.read(columns, apply("add", cursor, k)) if log else saved
            return back.step(k, state, saved, rows, columns_of(logs))

        state = [*(last[k] for k in passes.undone), *back.sums]
        if isinstance(loop, Scan):
            rows, first = [*tape, *passes.sequences, *back.of_stacked], passes.inputs[0]
            opposite = replace(loop, reverse=not loop.reverse)
            state, of_sequences = opposite.emit_like(first, step_back, state, rows)
            of_sequences = [x if loop.is_exact else zero_past(first, x) for x in of_sequences]
        else:
            state, of_sequences = counted_loop(0, count, step_back, state, reverse=True)
        restored, sums = split(state, len(passes.undone))
        asked = [restored[passes.undone.index(k)] for k in around.undone]
        return back.new_totals(sums, of_sequences), asked

    if log:
        inner, after = [*inner, cursor, *own], [*logs, apply("add", cursor, count), *columns]
    size = likely_passes(loop) * (reversal.likely_bytes if log else reversal.logged_bytes)
    return Reversible([*last, *stacked], pullback, inner, after if log else logs, logged_bytes=size)


class _Arm:
    """One arm of a branch. `logs` are those of its loops, and then its own if it has one."""

    def __init__(self, graph: Graph, wanted: Flags, around: Surroundings) -> None:
        chains = [versions_of(graph, k) or [] for k in around.undone]
        inside = replace(around, prices=around.prices[1:], in_branch=True)
        self.reversal = reversal = Reversal(graph, wanted, [False] * len(wanted), chains, inside)
        self.logs, self.saved, self._log = (
            [Value(x.type) for x in reversal.logs],
            reversal.saved,
            None,
        )
        if _wastes_room(size_in_bytes(reversal.saved), around):
            self._log = Log(reversal.saved, around.budget, around.runs)
            self.logs += [Value(type) for type in (COUNT, *self._log.types)]
            self.saved = []

    def forward(self, operands: Values) -> list[list[Value]]:
        """Gives the outputs, the values to tape, and the logs."""
        logs, own = split(self.logs, len(self.reversal.logs))
        outputs, saved, logs = self.reversal.forward(operands, logs)
        if not self._log:
            return [outputs, saved, logs]
        columns = self._log.write(own[1:], own[0], saved)
        return [outputs, [], [*logs, apply("add", own[0], 1), *columns]]

    def tape(self, saved: Values, logs: Values) -> tuple[Values, Values]:
        """What the forward half taped, and the columns of its loops' logs."""
        count = len(self.reversal.logs)
        saved = self._log.read(logs[count + 1 :], self.logs[count]) if self._log else saved
        return saved, columns_of(logs[:count])


@nested_rule.register
def _branch(
    branch: Cond, node: Node, inputs: Values, wanted: Flags, around: Surroundings
) -> Reversible:
    test, *operands = inputs
    if not around.undone and all(map(_is_brief, branch.subgraphs)):
        return _repeated_branch(branch, node, inputs, wanted)
    arms = [_Arm(graph, wanted[1:], around) for graph in branch.subgraphs]

    def run(taken: _Arm) -> Values:
        results, saved, logs = taken.forward(operands)
        for arm in arms:
            blanks = (Empty(x.type)() if around.budget else zeros(x.type) for x in arm.saved)
            results += [*saved, *logs] if arm is taken else [*blanks, *arm.logs]
        return results

    results = cond(test, lambda: run(arms[0]), lambda: run(arms[1]))
    sizes = [len(part) for arm in arms for part in (arm.saved, arm.logs)]
    outputs, *parts = split(results, len(node.outputs), *sizes)

    def pullback(cotangents: Tangents, totals: Tangents) -> tuple[Tangents, Values]:
        useful = both(wanted, needed(node, present(cotangents), passes_derivative))
        written = [outputs[k] for k in around.undone]

        def run_back(k: int) -> Values:
            saved, columns = arms[k].tape(*parts[2 * k : 2 * k + 2])
            started = only(totals, useful)[1:]
            restored, sums = arms[k].reversal.backward(
                saved, operands, written, columns, cotangents, started
            )
            return [*restored, *instantiate(operands, sums, useful[1:])]

        restored, sums = split(cond(test, lambda: run_back(0), lambda: run_back(1)), len(written))
        pairs = zip(spread(sums, useful), totals, strict=True)
        return [new or old for new, old in pairs], restored

    before, after = [*arms[0].logs, *arms[1].logs], [*parts[1], *parts[3]]
    size = max(arm.reversal.likely_bytes - size_in_bytes(arm.saved) for arm in arms)
    return Reversible(outputs, pullback, before, after, logged_bytes=size)


def _is_brief(arm: Graph) -> bool:
    """Whether it only computes a few numbers, so that running it again is cheaper than a tape."""
    values = (*arm.inputs, *(x for node in arm.nodes for x in node.outputs))
    return all(x.size <= 4 * TINY for x in values) and all(
        isinstance(node.operation, _PLAIN) and all(map(_is_brief, node.operation.subgraphs))
        for node in arm.nodes
    )


def _repeated_branch(branch: Cond, node: Node, inputs: Values, wanted: Flags) -> Reversible:
    """Tapes nothing: the backward half runs the arm again."""
    test, *operands = inputs

    def pullback(cotangents: Tangents, totals: Tangents) -> tuple[Tangents, Values]:
        useful = both(wanted, needed(node, present(cotangents), passes_derivative))

        def run_back(arm: Graph) -> Values:
            tape = Tape(without_effects(arm), operands, wanted[1:])
            sums = tape.backward(cotangents, only(totals, useful)[1:])
            return instantiate(operands, sums, useful[1:])

        found = cond(test, lambda: run_back(branch.if_true), lambda: run_back(branch.if_false))
        return [new or old for new, old in zip(spread(found, useful), totals, strict=True)], []

    return Reversible(replay(node, inputs), pullback)
