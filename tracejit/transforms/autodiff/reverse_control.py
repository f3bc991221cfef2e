"""Reverse mode for scans and branches: the same construct again, around the backward half."""

from tracejit.ir import Node
from tracejit.ops import zeros
from tracejit.ops.control import Cond, Scan, cond, scan, split
from tracejit.ops.primitive import Flags, Tangents, Values
from tracejit.transforms.autodiff.forward import instantiate, present
from tracejit.transforms.autodiff.reversal import Reversal
from tracejit.transforms.autodiff.reverse import Pullback, accumulate_each, vjp_rule
from tracejit.transforms.dependence import needed, passes_derivative, reached_in_loop
from tracejit.transforms.flags import both, only, spread


@vjp_rule.register
def _scan_vjp(loop: Scan, node: Node, inputs: Values, wanted: Flags) -> tuple[Values, Pullback]:
    counts = loop.carries, loop.sequences
    active, gives = reached_in_loop(loop, wanted, passes_derivative)
    reversal = Reversal(loop.body, active, *counts, loop.length)
    carries, sequences, invariants = split(inputs, *counts)

    def step(state: Values, rows: Values) -> tuple[Values, Values]:
        outputs, saved = reversal.forward([*state, *rows, *invariants])
        return outputs[: loop.carries], [*outputs[loop.carries :], *saved]

    last, stacked = scan(step, carries, sequences, loop.length, loop.reverse)
    stacked, tape = split(stacked, len(node.outputs) - loop.carries)

    def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
        cotangents = only(cotangents, gives)
        useful = both(active, needed(node, present(cotangents), passes_derivative))
        carried, scanned, summed = split(useful, *counts)
        of_last, of_stacked = split(cotangents, loop.carries)
        varying, of_invariants = split(totals, sum(counts))
        sizes = len(reversal.restored), sum(carried)

        def step_back(state: Values, rows: Values) -> tuple[Values, Values]:
            written, of_state, sums = split(state, *sizes)
            saved, rows, of_rows = split(rows, len(tape), loop.sequences)
            written, results = reversal.backward(
                saved,
                [*rows, *invariants],
                written,
                [*spread(of_state, carried), *spread(of_rows, present(of_stacked))],
                [*[None] * sum(counts), *spread(sums, summed)],
            )
            results = instantiate(loop.body.inputs, results, useful)
            of_state, of_rows, sums = split(results, sum(carried), sum(scanned))
            return [*written, *of_state, *sums], of_rows

        start = [
            *(last[k] for k in reversal.restored),
            *instantiate(last, of_last, carried),
            *instantiate(invariants, of_invariants, summed),
        ]
        rows = [*tape, *sequences, *(x for x in of_stacked if x)]
        state, of_sequences = scan(step_back, start, rows, loop.length, not loop.reverse)
        _, of_carries, sums = split(state, *sizes)
        found = spread([*of_carries, *of_sequences], [*carried, *scanned])
        terms = only(found, wanted[: len(varying)])
        pairs = zip(spread(sums, summed), of_invariants, strict=True)
        return [*accumulate_each(varying, terms), *(new or old for new, old in pairs)]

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
