"""Refuses, under a derivative, code that recognises the point that an earlier call was made at.

Such code goes on with results that it stored then. They are plain data to this call, so their
derivative would silently be zero.
"""

from typing import Any

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Value
from tracejit.ops.checks import escaped
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.indexing import Concatenate, Gather
from tracejit.ops.primitive import is_differentiable, operands, producer
from tracejit.tracing import trees
from tracejit.tracing.array import Tracer
from tracejit.tracing.core.refusal import at_line, refuse, user_source
from tracejit.tracing.core.state import current_trace
from tracejit.transforms.storage import VIEWS

_COPIES = (*VIEWS, Concatenate, Convert, Gather)
_CAUSE = "finds a differentiated argument equal to a stored one, as a cache of results would"
_REMEDY = (
    "What an earlier call stored has no derivative, so compute it afresh. If nothing is reused,"
    " compare tracejit.stop_gradient of the argument."
)


def check_comparison(combine: str, tests: Value, result: Value) -> None:
    """`result` combines `tests`. It must not say that such an argument equals an input whole."""
    test = producer(tests, Map)
    wanted = {"bitwise_and": "equal", "bitwise_or": "not_equal"}.get(combine)
    if test is None or test.name != wanted or result.shape or not tests.size:
        return
    first, second = map(_origin, operands(tests))
    inputs = current_trace().builder.inputs
    if any(_is_differentiated(x) and y in inputs for x, y in ((first, second), (second, first))):
        differs = ops.apply("invert", result) if wanted == "equal" else result
        ops.check(differs, TraceError, escaped(at_line(_CAUSE, _REMEDY, user_source())))


def check_found_key(key: Any) -> None:
    """`key` has been found in a dict that was filled before this call."""
    leaves, _ = trees.flatten(key)
    if any(isinstance(x, Tracer) and _is_differentiated(_origin(x.value)) for x in leaves):
        refuse(_CAUSE, _REMEDY)


def _origin(value: Value) -> Value:
    """What `value` takes its elements from. After arithmetic, equality may hold nearby too."""
    while value.node and isinstance(value.node.operation, _COPIES) and operands(value):
        if not is_differentiable(operands(value)[0]):
            break
        value = operands(value)[0]
    return value


def _is_differentiated(value: Value) -> bool:
    trace = current_trace()
    return value in trace.differentiated and value not in trace.out_of_scope
