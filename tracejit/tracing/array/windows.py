"""Slices whose start is a run-time value, such as `x[t : t + 3]`. Only their length is fixed.

Ordinarily a guard keeps the length. In a compiled loop, or under vmap, there is no one value to
guard, so the length is worked out from how the two ends were computed, and checked at each step.
"""

import math
from collections import Counter

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Value
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.primitive import INDEX, operands, producer
from tracejit.tracing.array.coercion import to_value
from tracejit.tracing.array.masks import same_value
from tracejit.tracing.array.views import Span
from tracejit.tracing.core.refusal import attempt
from tracejit.tracing.core.state import Dependence, current_trace

# The coefficient of each product of unknowns, which are numbered.
Polynomial = Counter[tuple[int, ...]]

_DEPTH = 6  # of the arithmetic that is followed back from each end
_CUT_SHORT = "a slice in a compiled loop or under vmap must keep its length, but {}:{} is cut short"


def moving_span(start: Value, stop: Value, size: int) -> Span:
    trace, length = current_trace(), to_value(size, INDEX)
    first, last = (
        ops.apply("minimum", ops.apply("maximum", from_start(end, length), 0), length)
        for end in (start, stop)
    )
    found = ops.apply("maximum", ops.apply("subtract", last, first), 0)

    def by_bounds(_: TraceError) -> int:
        count = min(max(_distance(start, stop), 0), size)
        ops.check(ops.apply("equal", found, count), TraceError, _CUT_SHORT, start, stop)
        return count

    count = attempt(lambda: int(trace.concrete(found)), by_bounds)
    return Span(first if count else 0, 1, count)


def from_start(index: Value, length: Value) -> Value:
    """`index`, where a negative one counts back from `length`."""
    negative = ops.apply("less", index, to_value(0, INDEX))
    return ops.apply("where", negative, ops.apply("add", index, length), index)


def _distance(start: Value, stop: Value) -> int:
    """`stop - start`. Refuses unless all that changes from step to step cancels."""
    unknowns: list[Value] = []
    difference = _expand(stop, unknowns, _DEPTH)
    difference.subtract(_expand(start, unknowns, _DEPTH))
    return sum(
        coefficient * math.prod(int(current_trace().concrete(unknowns[k])) for k in factors)
        for factors, coefficient in difference.items()
        if coefficient
    )


def _expand(value: Value, unknowns: list[Value], depth: int) -> Polynomial:
    trace = current_trace()
    if trace.dependence(value) is Dependence.CONSTANT:
        return Counter({(): int(trace.peek(value))})
    if depth and producer(value, Convert) and operands(value)[0].dtype.kind == "i":
        return _expand(operands(value)[0], unknowns, depth - 1)
    function = producer(value, Map)
    if depth and function and function.name in ("add", "subtract", "multiply"):
        left, right = (_expand(x, unknowns, depth - 1) for x in operands(value))
        if function.name != "multiply":
            (left.update if function.name == "add" else left.subtract)(right)
            return left
        product: Polynomial = Counter()
        for factors, coefficient in left.items():
            product.update({tuple(sorted(factors + f)): coefficient * c for f, c in right.items()})
        return product
    unknowns.append(value)
    return Counter({(next(k for k, x in enumerate(unknowns) if same_value(x, value)),): 1})
