"""Python divides ints, and compares one with a float, without first rounding it to a float.

Beyond 2**53 that shows. So an int is held here as two floats: the nearest, and what that lacks.
"""

from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.elementwise import Term, call
from tracejit.tracing.array.coercion import to_value
from tracejit.tracing.array.tracer import Tracer

_EXACT = 2**53
_LOW_BITS = 2**32 - 1
_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}


def unrounded(name: str, operands: tuple[Any, ...]) -> Value | None:
    """The result of an operator that is about to be done in floats, if that might be wrong."""
    are_ints = [isinstance(x, int) for x in operands]
    are_small = [
        isinstance(x, bool) or (not isinstance(x, Tracer) and abs(x) < _EXACT) for x in operands
    ]
    if name == "divide" and all(are_ints) and not all(are_small):
        return _quotient(*_parts(operands[0]), *_parts(operands[1])).value
    if name in _COMPARISONS and any(are_ints) and not any(are_small):
        (x, x_rest), (y, y_rest) = map(_parts, operands)
        return call("where", x.equals(y), call(name, x_rest, y_rest), call(name, x, y)).value
    return None


def _parts(number: Any) -> tuple[Term, Term]:
    nearest = Term(to_value(number, np.float64))
    if not isinstance(number, int) or isinstance(number, bool):
        return nearest, nearest.like(0)
    if not isinstance(number, Tracer):
        return nearest, nearest.like(float(number - int(float(number))))
    low = ops.apply("bitwise_and", number.value, _LOW_BITS)
    high = Term(ops.apply("subtract", number.value, low)).astype(np.float64)
    return nearest, (high - nearest) + Term(low).astype(np.float64)


def _quotient(x: Term, x_rest: Term, y: Term, y_rest: Term) -> Term:
    """The quotient of the floats, corrected by its remainder."""
    rough = x / y
    remainder = (x - rough * y) - call("product_error", rough, y) + x_rest - rough * y_rest
    is_right = (x_rest.equals(0) & y_rest.equals(0)) | x.equals(0)
    return call("where", is_right, rough, rough + remainder / y)
