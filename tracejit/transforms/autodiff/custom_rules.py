"""Derivatives and batching of calls with custom rules. A rule for one mode serves both."""

import functools

import numpy as np

from tracejit.ir import ArrayType, Graph, Node, Value, build_graph, current_builder, emit, inline
from tracejit.ir.rewriter import map_subgraphs
from tracejit.ops import apply, convert, iota, reduce, reshape, zeros
from tracejit.ops.calls import HIGHEST_ORDER, Callback, Custom, CustomForward, CustomJvp, CustomVjp
from tracejit.ops.control import counted_loop, split
from tracejit.ops.elementwise import Term
from tracejit.ops.primitive import Flags, Tangents, Values, accumulate, is_differentiable
from tracejit.transforms.autodiff.forward import instantiate, jvp, jvp_rule, present
from tracejit.transforms.autodiff.reverse import Pullback, Tape, accumulate_each, vjp_rule
from tracejit.transforms.batching import batch, batch_node, batch_size, widen
from tracejit.transforms.flags import only
from tracejit.transforms.subgraphs import dependents, rebuild


@jvp_rule.register
def _custom_jvp(
    call: Custom, node: Node, inputs: Values, tangents: Tangents
) -> tuple[Values, Tangents]:
    arguments, outer = _covered(call, inputs, present(tangents))
    tangents, count = tangents[: call.arguments], len(node.outputs)
    if isinstance(call, CustomJvp):
        results = inline(_rule_of(call), [*arguments, *instantiate(arguments, tangents), *outer])
        return results[:count], results[count:]
    assert isinstance(call, CustomVjp)
    outputs, residuals = split(inline(call.forward, inputs), count)
    opaque = any(isinstance(inner.operation, Callback) for inner in call.backward.nodes)
    transpose = _transpose_by_rows if opaque else _transpose
    return outputs, transpose(_backward_of(call), residuals, outputs, outer, tangents)


@vjp_rule.register
def _custom_vjp(call: Custom, node: Node, inputs: Values, wanted: Flags) -> tuple[Values, Pullback]:
    arguments, outer = _covered(call, inputs, wanted)
    count = len(node.outputs)
    if isinstance(call, CustomVjp):
        outputs, residuals = split(inline(call.forward, inputs), count)
    else:
        assert isinstance(call, CustomJvp)
        linear = [zeros(x.type) for x in arguments]
        flags = [*[False] * len(arguments), *wanted]
        tape = Tape(_rule_of(call), [*arguments, *linear, *outer], flags)
        outputs = tape.outputs[:count]

    def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
        terms: Tangents
        if isinstance(call, CustomVjp):
            terms = inline(
                _backward_of(call), [*residuals, *instantiate(outputs, cotangents), *outer]
            )
            terms = [*terms, *[None] * len(outer)]
        else:
            terms = tape.backward([*[None] * count, *cotangents])[len(arguments) :]
        return accumulate_each(totals, only(terms, wanted))

    return outputs, pullback


@jvp_rule.register
def _forward_jvp(
    call: CustomForward, node: Node, inputs: Values, tangents: Tangents
) -> tuple[Values, Tangents]:
    return jvp(call.forward, inputs, tangents)


@vjp_rule.register
def _forward_vjp(
    call: CustomForward, node: Node, inputs: Values, wanted: Flags
) -> tuple[Values, Pullback]:
    tape = Tape(call.forward, inputs, wanted)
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


def _rule_of(call: CustomJvp) -> Graph:
    return _as_derivative_code(call.rule, call.rule.inputs[call.arguments : 2 * call.arguments])


def _backward_of(call: CustomVjp) -> Graph:
    count = len(call.body.outputs)
    start = len(call.forward.outputs) - count
    return _as_derivative_code(call.backward, call.backward.inputs[start : start + count])


def _as_derivative_code(graph: Graph, seeds: Values) -> Graph:
    """Marks a rule's work on its tangents or cotangents, so that structural zeros hold in it."""
    linear = dependents(seeds, graph.nodes)

    def marked(node: Node, inputs: Values, _: object) -> Values:
        operation = node.operation
        if not isinstance(operation, Custom):
            operation = map_subgraphs(operation, lambda x: _as_derivative_code(x, x.inputs))
        return current_builder().append(operation, tuple(inputs), node.source, True)

    return rebuild(graph, {x for x in graph.nodes if not linear.isdisjoint(x.inputs)}, marked)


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
        def element(k: Value, *_: Values) -> tuple[Values, Values]:
            unit = apply("equal", reshape(iota(target.size), target.shape), k)
            unit = apply("multiply", convert(unit, target.dtype), factor)
            cotangents = [unit if x is target else zeros(x.type) for x in like]
            total = zeros(ArrayType((), target.dtype))
            pulled = inline(linear, [*before, *cotangents, *after])
            for row, seed in zip(pulled, seeds, strict=True):
                if seed:
                    real = np.finfo(seed.dtype).dtype
                    product = (Term(seed) * Term(row).conjugate()).astype(real)
                    term = reduce("add", product.value, range(seed.ndim))
                    total = apply("add", total, convert(term, target.dtype))
            return [], [apply("multiply", total, factor)]

        return reshape(counted_loop(0, target.size, element, [])[1][0], target.shape)

    factors: dict[str, list[complex]] = {"f": [1], "c": [1, 1j]}
    parts = [[elements(x, factor) for factor in factors.get(x.dtype.kind, ())] for x in like]
    return [functools.reduce(accumulate, terms, None) for terms in parts]
