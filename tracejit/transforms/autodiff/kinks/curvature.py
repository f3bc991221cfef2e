"""Keeps the curvature that a kink with a slope of zero would take from a second derivative.

`cosh(abs(x))` has curvature 1 at 0, but the chain rule multiplies that twice by a slope of 0.
So under a second derivative the function becomes the mean of two copies, one for each side. Slopes
stay as they were, since each such kink splits a tie evenly. A length has no two sides: its
curvature at zero is NaN instead.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tracejit.ir import Builder, Graph, Node, Value, replay
from tracejit.ops import zeros
from tracejit.ops.contraction import Contract
from tracejit.ops.elementwise import Convert, Term, call
from tracejit.ops.indexing import Concatenate, Gather, Scatter, Update
from tracejit.ops.linalg.lengths import Length
from tracejit.ops.primitive import Flags, Tangents, Values, is_differentiable
from tracejit.ops.reductions import Cumulative, Reduce
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.surrogates import Surrogate, differentiated_as
from tracejit.transforms.autodiff.kinks.orders import in_order, is_order_statistic, opposed_extremes
from tracejit.transforms.autodiff.kinks.polar import is_radius, squared_radius
from tracejit.transforms.autodiff.kinks.sides import (
    ABSOLUTE,
    EXTREMES,
    Kink,
    kinks_by_switch,
    on_side,
)
from tracejit.transforms.autodiff.kinks.survey import (
    Survey,
    all_nodes,
    bodies,
    name_of,
    with_changes,
)
from tracejit.transforms.autodiff.kinks.switches import Switches
from tracejit.transforms.dependence import passes_derivative
from tracejit.transforms.storage import VIEWS
from tracejit.transforms.subgraphs import without_effects

_COPIES = (Concatenate, Convert, Gather, Scatter, Update, *VIEWS)
_PIECEWISE_LINEAR = {*ABSOLUTE, *EXTREMES, "add", "clip", "held", "negative", "subtract", "where"}

# How many derivatives will be taken of the code that is being traced.
derivative_order: ContextVar[int] = ContextVar("tracejit_derivative_order", default=0)


@contextmanager
def differentiating() -> Iterator[None]:
    """A derivative that is taken in the block will be differentiated again."""
    token = derivative_order.set(derivative_order.get() + 1)
    try:
        yield
    finally:
        derivative_order.reset(token)


@dataclass(frozen=True)
class Cusp(Length):
    """A length of zero. Its slope is zero too, but the slope of that is the root's."""

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        root = call("sqrt", where(Term(result).equals(0), Term(arguments[0]), 1))
        factor = differentiated_as(zeros(result.type), (1 / root).value)
        return tangents[0] and (Term(tangents[0]) * Term(factor)).value


def keep_curvature(graph: Graph, wanted: Flags) -> Graph:
    if not (derivative_order.get() and any(map(_is_kink, all_nodes(graph)))):
        return graph
    survey = Survey(graph, wanted)
    curved = _curved(survey)
    lengths = [x for x in survey.nodes if _is_length(x) and x.outputs[0] in curved]
    if lengths:
        graph = with_changes(graph, dict.fromkeys(lengths, _with_cusp))
        survey = Survey(graph, wanted)
        curved = _curved(survey)
    switches, kinks = Switches(survey.aliases), []
    found = [switches.of(x) for x in curved if name_of(x.node) in ("add", "subtract")]
    sums = {frozenset(x.atoms) for x in found if x}
    for group in kinks_by_switch(survey, switches).values():
        split = [x for x in group if name_of(x.node) in (*ABSOLUTE, *EXTREMES)]
        bent = [x for x in split if x.node.outputs[0] in curved]
        is_lone = len({switches.number(x.node.outputs[0]) for x in split}) == 1
        if any(not is_lone or _is_even(x, sums, switches) for x in bent):
            kinks += split
    extremes = opposed_extremes(survey, switches, curved)
    if not (kinks or extremes):
        return graph

    def on(side: bool) -> Graph:
        changes = {x.node: on_side({0: x.switch.rises == side}) for x in kinks}
        return with_changes(graph, changes | in_order(extremes, side))

    return _mean(on(True), without_effects(on(False)))


def _is_even(kink: Kink, sums: set[frozenset[int]], switches: Switches) -> bool:
    """Whether it is `abs(z)`, or may be a part of that, as in `2 * maximum(z, 0) - z`."""
    together = frozenset({switches.number(kink.node.outputs[0]), *kink.switch.atoms})
    return name_of(kink.node) in ABSOLUTE or together in sums


def _is_kink(node: Node) -> bool:
    return name_of(node) in (*ABSOLUTE, *EXTREMES) or _is_length(node) or is_order_statistic(node)


def _is_length(node: Node) -> bool:
    return (is_radius(node) or type(node.operation) is Length) and not node.derived


def _curved(survey: Survey) -> set[Value]:
    """The results of kinks that reach a function with curvature before they are summed."""
    kinks = [x.outputs[0] for x in survey.nodes if _is_kink(x) and x.outputs[0] in survey.active]
    bent = survey.forward(kinks, lambda node: not _is_sum(node))

    def is_linear(node: Node) -> bool:
        operation, name = node.operation, name_of(node)
        if name == "multiply" or isinstance(operation, Contract):
            return not bent.issuperset(node.inputs)
        if name == "divide":  # `x / (norm(x) + eps)` is a lone kink
            top, bottom = node.inputs
            return bottom not in bent or (top not in bent and top in survey.active)
        is_extreme = isinstance(operation, Reduce) and operation.combine != "multiply"
        is_copy = isinstance(operation, _COPIES) or type(operation) is Surrogate
        return name in _PIECEWISE_LINEAR or is_copy or is_extreme or _is_sum(node)

    def sources(node: Node) -> Values:
        if _is_sum(node) or not any(map(passes_derivative, node.outputs)):
            return ()
        return [x for x in _differentiated(node) if x in bent]

    used = survey.backward(survey.outputs, _differentiated)
    curving = [
        x
        for node in survey.nodes
        if not bodies(node) and not used.isdisjoint(node.outputs)
        if any(map(passes_derivative, node.outputs)) and not is_linear(node)
        for x in _differentiated(node)
        if x in bent
    ]
    return survey.backward(curving, sources)


def _differentiated(node: Node) -> Values:
    """A square, say, may take its derivative from a smooth formula and not from its operand."""
    return node.inputs[1:] if isinstance(node.operation, Surrogate) else node.inputs


def _is_sum(node: Node) -> bool:
    operation = node.operation
    adds = isinstance(operation, Reduce | Cumulative) and operation.combine == "add"
    is_single = isinstance(operation, Reduce) and node.inputs[0].size == node.outputs[0].size
    return (adds and not is_single) or isinstance(operation, Contract)


def _with_cusp(node: Node, inputs: Values, _: object) -> Values:
    (length,), legs = replay(node, inputs), list(map(Term, inputs))
    squares = legs[1] if isinstance(node.operation, Length) else squared_radius(legs)
    cusp = Term(Cusp()(length, squares.value))
    return [where(Term(length).equals(0), cusp, Term(length)).value]


def _mean(first: Graph, second: Graph) -> Graph:
    """Two graphs with the same inputs and values, which share the nodes that are alike."""
    with Builder() as builder:
        builder.inputs = list(first.inputs)
        builder.nodes += dict.fromkeys((*first.nodes, *second.nodes))
        outputs = [
            differentiated_as(x, (0.5 * Term(x) + 0.5 * Term(y)).value)
            if x is not y and is_differentiable(x)
            else x
            for x, y in zip(first.outputs, second.outputs, strict=True)
        ]
    return builder.finish(outputs)[0]
