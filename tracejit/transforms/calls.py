"""Checkpoints and their rules, and the final inlining of every kind of call."""

import math
from collections.abc import Callable
from itertools import chain

from tracejit.ir import ArrayType, Graph, Node, Operation, Value, emit, inline, replay
from tracejit.ops import concatenate, reshape, slice_axis
from tracejit.ops.calls import Call, Checkpoint
from tracejit.ops.control import ScanBody, close, scan, split
from tracejit.ops.primitive import Flags, Tangents, Values
from tracejit.transforms.autodiff.forward import instantiate, jvp, jvp_rule, present
from tracejit.transforms.autodiff.reverse import Pullback, Tape, vjp_rule
from tracejit.transforms.batching import batch, batch_node, batch_size, widen
from tracejit.transforms.dependence import passes_derivative, reached
from tracejit.transforms.flags import spread
from tracejit.transforms.loops.motion.invariants import hoist
from tracejit.transforms.subgraphs import compute, replace_nodes, without_effects


def checkpoint(body: Callable[[], Values], repeats: bool = False) -> Values:
    """Emit `body()` as a call whose inner values reverse mode computes again."""
    graph, operands = close(body, ())
    return emit(Checkpoint(graph, repeats), *operands)


def checkpointed_scan(
    step: ScanBody,
    carries: Values,
    sequences: Values,
    length: int,
    reverse: bool = False,
) -> list[list[Value]]:
    """`scan`, as a scan over checkpoints of about sqrt(length) steps each."""
    if length < 4:
        return scan(step, carries, sequences, length, reverse)
    step = _without_invariants(step, carries, sequences)
    # A chunk that divides the length spares the code for the steps that are left over.
    root = math.isqrt(length)
    size = min(range(root, 2 * root + 1), key=lambda n: length % n > 0)
    chunks, rest = divmod(length, size)

    def run(state: list[Value], rows: list[Value], steps: int = size) -> tuple[Values, Values]:
        results = checkpoint(lambda: [*chain(*scan(step, state, rows, steps, reverse))])
        return results[: len(carries)], results[len(carries) :]

    whole = [slice_axis(x, 0, rest if reverse else 0, length - rest) for x in sequences]
    whole = [reshape(x, (chunks, size, *x.shape[1:])) for x in whole]
    last, stacked = scan(run, carries, whole, chunks, reverse)
    stacked = [reshape(x, (length - rest, *x.shape[2:])) for x in stacked]
    if not rest:
        return [last, stacked]
    left = [slice_axis(x, 0, 0 if reverse else length - rest, rest) for x in sequences]
    final, more = run(last, left, rest)
    pairs = zip(more, stacked, strict=True) if reverse else zip(stacked, more, strict=True)
    return [list(final), [concatenate(pair, 0) for pair in pairs]]


def _without_invariants(step: ScanBody, carries: Values, sequences: Values) -> ScanBody:
    """Emits the loop invariants now, since nothing is hoisted out of a checkpoint."""
    types = [*(x.type for x in carries), *(ArrayType(x.shape[1:], x.dtype) for x in sequences)]
    body, outer = close(lambda *inputs: [*chain(*step(*split(inputs, len(carries))))], types)
    fixed = dict(zip(body.inputs[len(types) :], outer, strict=True))
    hoist(body, fixed, [*carries, *outer])

    def rest(state: Values, rows: Values) -> tuple[Values, Values]:
        known = fixed | dict(zip(body.inputs, [*state, *rows], strict=False))
        outputs = compute(body.outputs, known, body.nodes, effects=True)
        return outputs[: len(carries)], outputs[len(carries) :]

    return rest


def inline_calls(graph: Graph) -> Graph:
    """The graph with the body of each call in its place. It must not be differentiated again."""
    first_runs: set[Value] = set()

    def rule(call: Operation, inputs: Values) -> Values | None:
        if not isinstance(call, Call):
            return None
        if isinstance(call, Checkpoint) and not call.repeats:
            first_runs.update(inputs)
        elif isinstance(call, Checkpoint) and not first_runs.isdisjoint(inputs):
            # No pass moves work out of a scan of one step, so the two runs stay apart.
            _, results = scan(lambda *_: ([], inline(call.body, inputs)), [], [], 1)
            return [reshape(x, x.shape[1:]) for x in results]
        return inline(call.body, inputs)

    return replace_nodes(graph, inline_calls, rule)


@jvp_rule.register
def _checkpoint_jvp(
    call: Checkpoint, node: Node, inputs: Values, tangents: Tangents
) -> tuple[Values, Tangents]:
    gives = reached(call.body, present(tangents), passes_derivative)

    def body() -> Values:
        outputs, outgoing = jvp(call.body, inputs, tangents)
        return [*outputs, *instantiate(outputs, outgoing, gives)]

    outputs, outgoing = split(checkpoint(body, call.repeats), len(gives))
    return outputs, spread(outgoing, gives)


@vjp_rule.register
def _checkpoint_vjp(
    call: Checkpoint, node: Node, inputs: Values, wanted: Flags
) -> tuple[Values, Pullback]:
    def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
        nonzero: list[bool] = []

        def body() -> Values:
            sums = Tape(without_effects(call.body), inputs, wanted).backward(cotangents, totals)
            nonzero.extend(present(sums))
            return [x for x in sums if x]

        return spread(checkpoint(body, repeats=True), nonzero)

    return replay(node, inputs), pullback


@batch_node.register
def _batch_checkpoint(
    call: Checkpoint, node: Node, inputs: Values, batched: Flags
) -> tuple[Values, Flags]:
    size, gives = batch_size(inputs, batched), reached(call.body, batched)
    results = checkpoint(
        lambda: widen(*batch(call.body, inputs, batched), size, gives), call.repeats
    )
    return results, gives
