"""The rules of checkpoints and of functions with custom derivatives, and their final inlining."""

import functools
import math
from collections.abc import Callable
from itertools import chain

from tracejit.ir import (
    ArrayType,
    Graph,
    Node,
    Value,
    build_graph,
    current_builder,
    emit,
    inline,
    replay,
)
from tracejit.ops import apply, concatenate, convert, iota, reduce, reshape, slice_axis, zeros
from tracejit.ops.calls import (
    HIGHEST_ORDER,
    Call,
    Callback,
    Checkpoint,
    Custom,
    CustomJvp,
    CustomVjp,
    Refined,
)
from tracejit.ops.control import close, scan, split
from tracejit.ops.primitive import Flags, Tangents, Values, is_differentiable
from tracejit.transforms.batching import batch, batch_node, batch_size, widen
from tracejit.transforms.forward import instantiate, jvp, present, push
from tracejit.transforms.reverse import Pullback, Tape, accumulate_each, record
from tracejit.transforms.reverse_control import only
from tracejit.transforms.subgraphs import (
    emit_changed,
    map_subgraphs,
    passes_derivative,
    reached,
    replace_nodes,
    spread,
    without_effects,
)


def checkpoint(body: Callable[[], Values], repeats: bool = False) -> Values:
    """Emit `body()` as a call whose inner values reverse mode computes again."""
    graph, operands = close(body, ())
    return emit(Checkpoint(graph, repeats), *operands)


def checkpointed_scan(
    step: Callable[[list[Value], list[Value]], tuple[Values, Values]],
    carries: Values,
    sequences: Values,
    length: int,
    reverse: bool = False,
) -> list[list[Value]]:
    """`scan`, as a scan over checkpoints of about sqrt(length) steps each."""
    if length < 4:
        return scan(step, carries, sequences, length, reverse)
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


def inline_calls(graph: Graph) -> Graph:
    """The graph with the body of each call in its place. It must not be differentiated again."""
    if not any(node.operation.subgraphs for node in graph.nodes):
        return graph
    calls = (node for node in graph.nodes if isinstance(node.operation, Checkpoint))
    first_runs = {x for node in calls if not _repeats(node) for x in node.inputs}

    def rule(node: Node, inputs: Values) -> Values:
        if not isinstance(node.operation, Call):
            return emit_changed(node, inputs, inline_calls)
        body = inline_calls(node.operation.body)
        with current_builder().on_behalf_of(node):
            if not _repeats(node) or first_runs.isdisjoint(node.inputs):
                return inline(body, inputs)
            # No pass moves work out of a scan of one step, so the two runs stay apart.
            _, results = scan(lambda *_: ([], inline(body, inputs)), [], [], 1)
            return [reshape(x, x.shape[1:]) for x in results]

    return replace_nodes(graph, rule)


def _repeats(node: Node) -> bool:
    return isinstance(node.operation, Checkpoint) and node.operation.repeats


@push.register
def _push_checkpoint(
    call: Checkpoint, node: Node, inputs: Values, tangents: Tangents
) -> tuple[Values, Tangents]:
    gives = reached(call.body, present(tangents), passes_derivative)

    def body() -> Values:
        outputs, outgoing = jvp(call.body, inputs, tangents)
        return [*outputs, *instantiate(outputs, outgoing, gives)]

    outputs, outgoing = split(checkpoint(body, call.repeats), len(gives))
    return outputs, spread(outgoing, gives)


@record.register
def _record_checkpoint(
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


@push.register
def _push_custom(
    call: Custom, node: Node, inputs: Values, tangents: Tangents
) -> tuple[Values, Tangents]:
    arguments, outer = _covered(call, inputs, present(tangents))
    tangents, count = tangents[: call.arguments], len(node.outputs)
    if isinstance(call, CustomJvp):
        results = inline(call.rule, [*arguments, *instantiate(arguments, tangents), *outer])
        return results[:count], results[count:]
    assert isinstance(call, CustomVjp)
    outputs, residuals = split(inline(call.forward, inputs), count)
    opaque = any(isinstance(inner.operation, Callback) for inner in call.backward.nodes)
    transpose = _transpose_by_rows if opaque else _transpose
    return outputs, transpose(call.backward, residuals, outputs, outer, tangents)


@record.register
def _record_custom(
    call: Custom, node: Node, inputs: Values, wanted: Flags
) -> tuple[Values, Pullback]:
    arguments, outer = _covered(call, inputs, wanted)
    count = len(node.outputs)
    if isinstance(call, CustomVjp):
        outputs, residuals = split(inline(call.forward, inputs), count)
    else:
        assert isinstance(call, CustomJvp)
        linear = [zeros(x.type) for x in arguments]
        flags = [*[False] * len(arguments), *wanted]
        tape = Tape(call.rule, [*arguments, *linear, *outer], flags)
        outputs = tape.outputs[:count]

    def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
        terms: Tangents
        if isinstance(call, CustomVjp):
            terms = inline(call.backward, [*residuals, *instantiate(outputs, cotangents), *outer])
            terms = [*terms, *[None] * len(outer)]
        else:
            terms = tape.backward([*[None] * count, *cotangents])[len(arguments) :]
        return accumulate_each(totals, only(terms, wanted))

    return outputs, pullback


@push.register
def _push_refined(
    call: Refined, node: Node, inputs: Values, tangents: Tangents
) -> tuple[Values, Tangents]:
    return jvp(call.careful, inputs, tangents)


@record.register
def _record_refined(
    call: Refined, node: Node, inputs: Values, wanted: Flags
) -> tuple[Values, Pullback]:
    tape = Tape(call.careful, inputs, wanted)
    return tape.outputs, tape.backward


@batch_node.register
def _batch_custom(call: Custom, node: Node, inputs: Values, batched: Flags) -> tuple[Values, Flags]:
    size = batch_size(inputs, batched)

    def widened(graph: Graph) -> Graph:
        types = [ArrayType((size, *x.shape), x.dtype) for x in graph.inputs]
        return build_graph(lambda *xs: widen(*batch(graph, xs, [True] * len(xs)), size), types)

    results = emit(map_subgraphs(call, widened), *widen(inputs, batched, size))
    return results, [True] * len(results)


def _covered(call: Custom, inputs: Values, active: Flags) -> list[list[Value]]:
    """The arguments and the outer values, once it is sure that the rule gives what is asked."""
    if type(call) is Custom:
        raise TypeError(
            f"{call.name} has no rule for this derivative. Give it one with defvjp or defjvp; "
            f"rules that call functions with rules reach order {HIGHEST_ORDER}."
        )
    if any(active[call.arguments :]):
        raise TypeError(
            f"{call.name} has a custom derivative, and closes over a value that is being "
            "differentiated. Pass that value as an argument, and cover it in the rule."
        )
    return split(inputs, call.arguments)


def _transpose(
    linear: Graph, before: Values, like: Values, after: Values, seeds: Tangents
) -> Tangents:
    """Apply the transpose of a graph that is linear in its inputs between `before` and `after`."""
    flags = [*[False] * len(before), *map(is_differentiable, like), *[False] * len(after)]
    tape = Tape(linear, [*before, *(zeros(x.type) for x in like), *after], flags)
    return split(tape.backward(seeds), len(before), len(like))[1]


def _transpose_by_rows(
    linear: Graph, before: Values, like: Values, after: Values, seeds: Tangents
) -> Tangents:
    """`_transpose` for a graph that can only be run: once for each element of the result."""

    def elements(target: Value, factor: complex) -> Value:
        def element(_: Values, rows: Values) -> tuple[Values, Values]:
            unit = apply("equal", reshape(iota(target.size), target.shape), rows[0])
            unit = apply("multiply", convert(unit, target.dtype), factor)
            cotangents = [unit if x is target else zeros(x.type) for x in like]
            total = zeros(ArrayType((), target.dtype))
            for row, seed in zip(
                inline(linear, [*before, *cotangents, *after]), seeds, strict=True
            ):
                if seed:
                    product = (Term(seed) * Term(row).conjugate()).astype(
                        np.finfo(seed.dtype).dtype
                    )
                    term = reduce("add", product.value, range(seed.ndim))
                    total = apply("add", total, convert(term, target.dtype))
            return [], [apply("multiply", total, factor)]

        return reshape(scan(element, [], [iota(target.size)], target.size)[1][0], target.shape)

    factors = {"f": [1], "c": [1, 1j]}
    parts = [[elements(x, factor) for factor in factors.get(x.dtype.kind, ())] for x in like]
    return [functools.reduce(accumulate, terms, None) for terms in parts]
