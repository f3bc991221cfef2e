"""Reverse mode for scans and branches: the same construct again, around the backward half."""

from dataclasses import replace

from tracejit.ir import Node, Value
from tracejit.ops import zeros
from tracejit.ops.control import Cond, Scan, Trips, cond, split, zero_past
from tracejit.ops.primitive import Flags, Tangents, Values
from tracejit.transforms.autodiff.forward import instantiate, present
from tracejit.transforms.autodiff.reversal import Reversal
from tracejit.transforms.autodiff.reverse import Pullback, accumulate_each, vjp_rule
from tracejit.transforms.autodiff.reverse_while import unbounded_vjp
from tracejit.transforms.dependence import needed, passes_derivative, reached_in_loop
from tracejit.transforms.flags import both, only, spread


@vjp_rule.register
def _scan_vjp(loop: Scan, node: Node, inputs: Values, wanted: Flags) -> tuple[Values, Pullback]:
    if loop.trips is Trips.UNBOUNDED:
        return unbounded_vjp(loop, node, inputs, wanted)
    counts = loop.carries, loop.sequences
    active, gives = reached_in_loop(loop, wanted, passes_derivative)
    own, rows, others = loop.parts(loop.body.inputs)
    body = replace(loop.body, inputs=(*own, *rows, loop.body.inputs[0], *others))
    active, wanted, ahead = list(active[1:]), wanted[1:], sum(counts)
    flags = [*active[:ahead], False, *active[ahead:]]
    reversal = Reversal(body, flags, loop.carries, loop.sequences + 1, loop.length)
    carries, sequences, invariants = loop.parts(inputs)

    def step(k: Value, state: Values, rows: Values) -> tuple[Values, Values]:
        outputs, saved = reversal.forward([*state, *rows, k, *invariants])
        return outputs[: loop.carries], [*outputs[loop.carries :], *saved]

    last, stacked = loop.emit_like(inputs[0], step, carries, sequences)
    stacked, tape = split(stacked, len(node.outputs) - loop.carries)

    def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
        cotangents = only(cotangents, gives)
        useful = both(active, needed(node, present(cotangents), passes_derivative)[1:])
        carried, scanned, summed = split(useful, *counts)
        of_last, of_stacked = split(cotangents, loop.carries)
        varying, of_invariants = split(totals[1:], ahead)
        sizes = len(reversal.restored), sum(carried)

        def step_back(k: Value, state: Values, rows: Values) -> tuple[Values, Values]:
            written, of_state, sums = split(state, *sizes)
            saved, rows, of_rows = split(rows, len(tape), loop.sequences)
            written, results = reversal.backward(
                saved,
                [*rows, k, *invariants],
                written,
                [*spread(of_state, carried), *spread(of_rows, present(of_stacked))],
                [*[None] * (ahead + 1), *spread(sums, summed)],
            )
            results = instantiate(
                loop.body.inputs[1:], [*results[:ahead], *results[ahead + 1 :]], useful
            )
            of_state, of_rows, sums = split(results, sum(carried), sum(scanned))
            return [*written, *of_state, *sums], of_rows

        start = [
            *(last[k] for k in reversal.restored),
            *instantiate(last, of_last, carried),
            *instantiate(invariants, of_invariants, summed),
        ]
        rows = [*tape, *sequences, *(x for x in of_stacked if x)]
        back = replace(loop, reverse=not loop.reverse)
        state, of_sequences = back.emit_like(inputs[0], step_back, start, rows)
        if not loop.is_exact:
            of_sequences = [zero_past(inputs[0], x) for x in of_sequences]
        _, of_carries, sums = split(state, *sizes)
        found = spread([*of_carries, *of_sequences], [*carried, *scanned])
        terms = only(found, wanted[: len(varying)])
        pairs = zip(spread(sums, summed), of_invariants, strict=True)
        return [None, *accumulate_each(varying, terms), *(new or old for new, old in pairs)]

    return [*last, *stacked], pullback


@vjp_rule.register
def _cond_vjp(branch: Cond, node: Node, inputs: Values, wanted: Flags) -> tuple[Values, Pullback]:
    test, *operands = inputs
    arms = [
        Reversal(arm, wanted[1:], 0, len(operands), 1, rows_are_taped=True)
        for arm in branch.subgraphs
    ]

    def run(taken: int) -> Values:
        outputs, saved = arms[taken].forward(operands)
        unused = [zeros(x.type) for x in arms[1 - taken].saved]
        return [*outputs, *unused, *saved] if taken else [*outputs, *saved, *unused]

    results = cond(test, lambda: run(0), lambda: run(1))
    outputs, *saved = split(results, len(node.outputs), len(arms[0].saved))

    def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
        useful = both(wanted, needed(node, present(cotangents), passes_derivative))

        def run_back(taken: int) -> Values:
            started = only(totals, useful)[1:]
            _, sums = arms[taken].backward(saved[taken], operands, [], cotangents, started)
            return instantiate(operands, sums, useful[1:])

        sums = spread(cond(test, lambda: run_back(0), lambda: run_back(1)), useful)
        return [new or old for new, old in zip(sums, totals, strict=True)]

    return outputs, pullback
