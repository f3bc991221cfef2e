"""`quad` and its kin. SciPy's own runs on the compiled integrand.

A derivative is another integral. By Leibniz's rule it gains a term for each limit that moves, and
for each place inside where the integrand jumps: see `breaks`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import integrate

from tracejit import ops
from tracejit.ir import ArrayType, Graph, Node, Value, current_builder, emit, replay
from tracejit.ops.calls import Custom
from tracejit.ops.control import close
from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import Flags, Tangents, Values, accumulate
from tracejit.ops.scalars.arithmetic import where
from tracejit.rules.scipy.integrate.adaptive import Accuracy, derivative_integral
from tracejit.rules.scipy.integrate.breaks import breaks_of
from tracejit.rules.scipy.solving import (
    REAL,
    Closure,
    hosted,
    require_varying,
    solver,
    with_arguments,
)
from tracejit.tracing.array import Flavour, static, to_value, wrap
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Dependence, current_trace
from tracejit.tracing.trees import Abstract
from tracejit.transforms.autodiff.forward import instantiate, jvp, jvp_rule, present
from tracejit.transforms.autodiff.reverse import Pullback, Tape, accumulate_each, vjp_rule
from tracejit.transforms.batching import batch_node, one_by_one
from tracejit.transforms.flags import select, spread
from tracejit.transforms.subgraphs import without_effects

_DEFAULT_TOLERANCE = 1.49e-8


@dataclass(frozen=True)
class Integral(Custom):
    """Takes `(value, a, b, *outer)` and gives `value`: that of `integrand(x, *outer)`."""

    integrand: Graph
    accuracy: Accuracy = field(repr=False)


def _integral(value: Value, limits: Values, integrand: Closure, accuracy: Accuracy) -> Value:
    operands = [value, *limits, *integrand.outer]
    body, _ = close(lambda value, *_: [value], [x.type for x in operands])
    return emit(Integral(body, "an integral", len(operands), integrand.graph, accuracy), *operands)[
        0
    ]


def _derived(integral: Integral, limits: Values, body: Callable[[Value], Value]) -> Value:
    integrand, accuracy = Closure.of(body, REAL), integral.accuracy
    is_complex = integrand.result.dtype.kind == "c"

    def run(given: Sequence[Any]) -> list[Any]:
        function, a, b = given
        return [derivative_integral(function, a, b, accuracy, is_complex)]

    (value,) = hosted("an integral", run, [integrand, *limits], [integrand.result])
    return _integral(value, limits, integrand, accuracy)


def _gain_at_limit(integrand: Closure, limits: Values, k: int) -> Term:
    limit, other = map(Term, limits[:: 1 - 2 * k])
    is_finite = call("isfinite", limit)
    at = where(is_finite, limit, where(call("isfinite", other), other, 0))
    gain = where(is_finite, Term(integrand(at.value)), 0)
    return gain if k else -gain


def _parts(integral: Integral, inputs: Values) -> tuple[Values, Closure]:
    return inputs[1:3], Closure(without_effects(integral.integrand), inputs[3:])


@jvp_rule.register
def _integral_jvp(
    integral: Integral, node: Node, inputs: Values, tangents: Tangents
) -> tuple[Values, Tangents]:
    outputs, (limits, integrand), moves = (
        replay(node, inputs),
        _parts(integral, inputs),
        tangents[3:],
    )

    def change(x: Value) -> Value:
        return instantiate(*jvp(integrand.graph, [x, *integrand.outer], [None, *moves]))[0]

    total = _derived(integral, limits, change) if any(moves) else None
    breaks = breaks_of(integrand, limits, present(moves), integral.accuracy)
    with current_builder().on_behalf_of(node, derived=True):
        for k, tangent in enumerate(tangents[1:3]):
            if tangent:
                gain = _gain_at_limit(integrand, limits, k)
                total = accumulate(total, (gain * Term(tangent).astype(gain.dtype)).value)
        if breaks:
            seeds = [*moves, *[None] * (len(breaks.inputs) - len(moves))]
            (shifts,) = instantiate(*jvp(breaks.places, breaks.inputs, seeds))
            axes = range(breaks.gains.ndim)
            shifts = ops.convert(shifts, breaks.gains.dtype)
            total = accumulate(total, ops.contract(shifts, [0], breaks.gains, axes, axes[1:]))
    return outputs, [total]


@vjp_rule.register
def _integral_vjp(
    integral: Integral, node: Node, inputs: Values, wanted: Flags
) -> tuple[Values, Pullback]:
    (limits, integrand), moves = _parts(integral, inputs), wanted[3:]
    chosen = select(integrand.outer, moves)

    def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
        (cotangent,) = cotangents
        assert cotangent

        def weighed(gain: Term, axes: range) -> Value:
            product = (Term(cotangent) * gain.conjugate()).astype(float)
            return ops.reduce("add", product.value, axes)

        def pulled(x: Value) -> Value:
            tape = Tape(integrand.graph, [x, *integrand.outer], [False, *moves])
            terms = instantiate(integrand.outer, tape.backward([cotangent])[1:], moves)
            dtype = np.result_type(float, *[y.dtype for y in terms])
            return ops.concatenate(
                [ops.reshape(ops.convert(y, dtype), (y.size,)) for y in terms], 0
            )

        terms: list[Value | None] = [None] * len(inputs)
        for k in (0, 1):
            if wanted[1 + k]:
                terms[1 + k] = weighed(_gain_at_limit(integrand, limits, k), range(cotangent.ndim))
        if chosen:
            terms[3:] = spread(_cut(_derived(integral, limits, pulled), chosen), moves)
        if breaks := breaks_of(integrand, limits, moves, integral.accuracy):
            flags = [*moves, *[False] * (len(breaks.inputs) - len(moves))]
            weights = weighed(Term(breaks.gains), range(1, breaks.gains.ndim))
            more = Tape(breaks.places, breaks.inputs, flags).backward([weights])
            terms[3:] = accumulate_each(terms[3:], more[: len(moves)])
        return accumulate_each(totals, terms)

    return replay(node, inputs), pullback


def _cut(flat: Value, like: Values) -> list[Value]:
    starts = np.cumsum([0, *(x.size for x in like)]).tolist()
    parts = [ops.slice_axis(flat, 0, start, x.size) for start, x in zip(starts, like, strict=False)]
    return [ops.convert(ops.reshape(y, x.shape), x.dtype) for x, y in zip(like, parts, strict=True)]


@batch_node.register
def _batch_integral(
    _: Integral, node: Node, inputs: Values, batched: Flags
) -> tuple[Values, Flags]:
    return one_by_one(node, inputs, batched)


def _integrated(
    function: Any, users: Callable[[Any], Any], given: dict[str, Any]
) -> tuple[Any, Any]:
    """The integral and SciPy's estimate of its error. `given` has the limits and the options."""
    for name in ("full_output", "weight"):
        if static(given.get(name)):
            refuse(f"gives {function.__name__} `{name}`", "Leave it out.")
    is_scalar, is_complex = function is integrate.quad, static(given.get("complex_func"))

    def widened(x: Any) -> Any:
        value = to_value(users(x))
        if is_scalar and (value.size != 1 or (value.dtype.kind == "c" and not is_complex)):
            raise TypeError("quad needs a real number from its integrand")
        value = ops.convert(value, complex if is_complex or value.dtype.kind == "c" else float)
        return wrap(ops.reshape(value, ()) if is_scalar else value)

    integrand = Closure.traced(widened, Abstract(REAL, Flavour.PYTHON))
    limits = [ops.reshape(to_value(given[name], float), ()) for name in "ab"]
    require_varying(*integrand.outer, *limits)
    options = {name: x for name, x in given.items() if name not in ("a", "b", "args", "func", "f")}

    def run(real: Sequence[Any]) -> Sequence[Any]:
        return function(real[0], float(real[1]), float(real[2]), **real[3])

    bound = ArrayType((), integrand.result.dtype) if is_complex else REAL
    given_all = [integrand, *limits, options]
    value, error = hosted(function.__name__, run, given_all, [integrand.result, bound])
    relative = static(given.get("epsrel", _DEFAULT_TOLERANCE)) or _DEFAULT_TOLERANCE
    accuracy = Accuracy(relative, _steady(given.get("points")))
    value = _integral(value, limits, integrand.prepared(), accuracy)
    return wrap(value, Flavour.PYTHON if is_scalar else None), wrap(error, Flavour.PYTHON)


def _steady(points: Any) -> tuple[float, ...]:
    """The break points that no argument moves."""
    trace = current_trace()
    values = [] if points is None else [to_value(x, float) for x in points]
    steady = [x for x in values if trace.dependence(x) is not Dependence.ARGUMENT]
    return tuple(float(trace.concrete(x)) for x in steady)


@solver(integrate.quad, integrate.quad_vec)
def quad(function: Any, given: dict[str, Any]) -> Any:
    return _integrated(function, with_arguments(next(iter(given.values())), given), given)


@solver(integrate.dblquad, integrate.tplquad)
def nested(function: Any, given: dict[str, Any]) -> Any:
    """The estimate of the error is that of the outermost integral."""
    options: dict[str, Any] = {name: given[name] for name in ("epsabs", "epsrel") if name in given}
    pairs = [("a", "b"), ("gfun", "hfun"), ("qfun", "rfun")][: 2 + ("qfun" in given)]

    def inside(*outer: Any) -> Any:
        if len(outer) == len(pairs):
            return given["func"](*outer[::-1], *given.get("args", ())), None
        ends = [given[name] for name in pairs[len(outer)]]
        a, b = (end(*outer) if callable(end) else end for end in ends)
        limits: dict[str, Any] = {"a": a, "b": b, **options}
        return _integrated(integrate.quad, lambda x: inside(*outer, x)[0], limits)

    return inside()
