"""The rates at which a gradient's numerators change, as repeated values move apart.

The pullback asks for them with `Rates` nodes. `with_rates` takes the forward derivative of the
whole gradient, in which each decomposition moves its crowded values at speeds of its own choosing,
and answers each such node with the tangents of its operands.

All decompositions do so at once. That is harmless where a numerator vanishes with its gap whatever
else happens, and it is what a second decomposition of the same matrix needs. A trial tests just
that: it moves the arguments too, and the values at other speeds, and must find the same limit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import (
    ArrayType,
    Builder,
    Graph,
    Node,
    Operation,
    Value,
    build_graph,
    current_builder,
    emit,
    inline,
    replay,
)
from tracejit.ir.rewriter import map_subgraphs
from tracejit.ops.calls import Callback, Custom, CustomForward
from tracejit.ops.elementwise import Map, Term, call
from tracejit.ops.linalg.eigen import Spectral
from tracejit.ops.linalg.gaps import Quotients, largest, quotient
from tracejit.ops.linalg.matrices import as_column, over_last
from tracejit.ops.primitive import Flags, Primitive, Tangents, Values, is_differentiable
from tracejit.ops.scalars.arithmetic import where
from tracejit.transforms.autodiff.forward import instantiate, jvp, jvp_rule
from tracejit.transforms.autodiff.repeated_values.crowding import Survey

_CLOSE = 1e-2  # of the largest value: a crowded vector that turned across such a gap would race


@dataclass(frozen=True)
class Rates(Primitive):
    """Takes `(values, *numerators)` and gives their tangents. It never reaches a back end."""

    trial: bool

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return operands


@dataclass(frozen=True)
class _Followed(Primitive):
    """An operation that has a forward rule of its own while values part."""

    operation: Primitive
    survey: Survey
    trial: bool

    @property
    def has_effect(self) -> bool:
        return self.operation.has_effect

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return self.operation.infer(*operands)


def with_rates(gradient: Graph, moving: Flags, survey: Survey) -> Graph:
    """The graph with its `Rates` found. The trial moves the inputs that are `moving`."""
    for trial in (True, False):
        gradient = _answered(gradient, moving, survey, trial)
    return gradient


def _answered(gradient: Graph, moving: Flags, survey: Survey, trial: bool) -> Graph:
    def follow(operation: Operation, inputs: Values) -> Operation:
        own = isinstance(operation, Spectral | Rates | Callback | Custom)
        own = own and not isinstance(operation, CustomForward)
        if own or (isinstance(operation, Map) and _lacks_a_partial(operation, inputs)):
            assert isinstance(operation, Primitive)
            return _Followed(operation, survey, trial)
        return operation

    def body(*inputs: Value) -> Values:
        direction = _direction if trial else lambda x: ops.zeros(x.type)
        tangents = [direction(x) if flag else None for x, flag in zip(inputs, moving, strict=True)]
        return jvp(_replaced(gradient, follow), inputs, tangents)[0]

    found = build_graph(body, [x.type for x in gradient.inputs])
    return _replaced(found, lambda x, _: x.operation if isinstance(x, _Followed) else x)


def _replaced(graph: Graph, change: Callable[[Operation, Values], Operation]) -> Graph:
    def emit_node(node: Node, inputs: Values) -> Values:
        operation = change(node.operation, inputs)
        if operation is node.operation:
            operation = map_subgraphs(operation, lambda inner: _replaced(inner, change))
        with current_builder().on_behalf_of(node):
            return emit(operation, *inputs)

    return build_graph(lambda *xs: inline(graph, xs, emit_node), [x.type for x in graph.inputs])


def _lacks_a_partial(function: Map, inputs: Values) -> bool:
    tangents = [x if is_differentiable(x) else None for x in inputs]
    with Builder():
        outputs = emit(function, *inputs)
        try:
            if any(tangents) and is_differentiable(outputs[0]):
                function.jvp(inputs, outputs, tangents)
        except TraceError:
            return True
    return False


@jvp_rule.register
def _followed_jvp(
    followed: _Followed, node: Node, inputs: Values, tangents: Tangents
) -> tuple[Values, Tangents]:
    operation, still = followed.operation, [None] * len(node.outputs)
    if isinstance(operation, Rates):
        asked = operation.trial == followed.trial
        return instantiate(inputs, tangents) if asked else replay(node, inputs), still
    if isinstance(operation, Spectral):
        outputs = emit(operation, *inputs)
        assert tangents[0]
        return outputs, _part(operation, inputs[0], outputs, Term(tangents[0]), followed)
    try:
        with Builder() as attempt:
            plain = Node(operation, node.inputs, node.source, node.derived)
            found = jvp_rule(operation, plain, inputs, tangents)
    except (TraceError, TypeError):  # it has a first derivative, but no second
        outputs = emit(operation, *inputs)
        return outputs, _arbitrary(outputs, tangents)
    current_builder().nodes += attempt.nodes
    return found


def _part(
    decomposition: Spectral, a: Value, outputs: Values, da: Term, followed: _Followed
) -> Tangents:
    """The true tangents, but that crowded values part and their vectors do not turn together."""
    if not a.size:
        return [None] * len(outputs)
    listed = decomposition.values_among(outputs)
    values = Term(listed)
    crowded, top = followed.survey.crowded(decomposition, values), largest(values)

    def divide(values: Term, numerators: Quotients) -> Quotients:
        quotients = {}
        for gap, x in numerators.items():
            divisor, joined = gap.between(values), gap.added(crowded.astype(np.float64)) > 0
            held = joined & (abs(divisor) <= _CLOSE * top)
            quotients[gap] = quotient(x, divisor, gap.applies(x) & ~held)
        return quotients

    da = where(call("isfinite", da), da, 0)
    speed = over_last("maximum", abs(values))
    speed = where(speed > 0, speed, 1)
    if followed.trial:  # as fast as the matrix moves, but never faster and faster in a loop
        ratio = over_last("maximum", abs(da), 2) / speed
        speed = speed * where(ratio > 0, call("minimum", ratio, 1 / (2 + call("log1p", ratio))), 1)
    n = listed.shape[-1]
    rates = call("stop_gradient", as_column(speed) * (Term(ops.iota(n)) + 1).astype(np.float64) / n)
    changes = list(decomposition.tangents(a, outputs, da, divide))
    place = list(outputs).index(listed)
    (true,) = instantiate([listed], [changes[place]])
    changes[place] = where(crowded, rates.astype(values.dtype), Term(true)).value
    return changes


def _direction(x: Value) -> Value:
    """An irregular change, in proportion to each element that is not zero."""
    sizes = abs(Term(x))
    sizes = where(call("isfinite", sizes), sizes, 0)
    mean = over_last("add", sizes, x.ndim) / max(x.size, 1)
    sizes = where(sizes > 0, sizes, where(mean > 0, mean, 1))
    return (sizes.astype(x.dtype) * Term(irregular(x.type))).value


def _arbitrary(outputs: Values, tangents: Tangents) -> Tangents:
    """Tangents that are not linear in those given, so that the trial differs if they matter."""
    sizes = [over_last("add", abs(Term(x)).astype(np.float64), x.ndim) for x in tangents if x]
    size = call("sqrt", sum(sizes[1:], sizes[0]))
    return [
        (size.astype(x.dtype) * (Term(_direction(x)) + 1)).value if is_differentiable(x) else None
        for x in outputs
    ]


def irregular(type: ArrayType) -> Value:
    """Fixed numbers near 1, with no pattern that a computation is likely to share."""
    steps = Term(ops.iota(type.size)).astype(np.float64) + 1
    parts = [call("remainder", steps * steps * root, 1) + 0.5 for root in (2**0.5, 3**0.5)]
    numbers = call("complex", *parts) if type.dtype.kind == "c" else parts[0]
    return ops.reshape(numbers.astype(type.dtype).value, type.shape)
