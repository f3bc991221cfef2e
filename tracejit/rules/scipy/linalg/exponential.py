"""The exponential of a matrix: halve it until Taylor's series holds, then square as often.

The fastest rate decides the number of halvings. A slow one then moves its diagonal element from 1
by less than a rounding error, which the squarings would magnify. So an element is held as its
difference from 1 for as long as it is near 1. Needless halvings then cost no digits, and since
nothing is pivoted, neither do the units of the variables. Derivatives are those of the same steps.
"""

import math
from typing import Any

import numpy as np
import scipy.linalg

from tracejit.ir import Value
from tracejit.ops.control import while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.ops.linalg.matrices import (
    anywhere,
    as_column,
    as_row,
    depth,
    diagonal,
    identity,
    one_norm,
    over_last,
    product,
)
from tracejit.ops.primitive import Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import full
from tracejit.rules.numpy.linalg.operands import doubled, require_stack, result
from tracejit.tracing.array import as_array, rule

# Up to the norm _REACH, the series of this degree and two derivatives hold to double precision.
_DEGREE, _REACH = 20, 1.25
_BLOCK = 4  # powers that are formed; the series is a polynomial in the last, by Horner's rule


def _series(a: Term) -> Term:
    """The exponential of a small matrix, less the identity."""
    powers = [a]
    while len(powers) < _BLOCK:
        powers.append(product(powers[-1], a))

    def block(start: int) -> Term:
        first, *rest = (x * (1 / math.factorial(k)) for k, x in enumerate(powers, start + 1))
        return sum(rest, first)

    total = block(_DEGREE - _BLOCK)
    for start in reversed(range(0, _DEGREE - _BLOCK, _BLOCK)):
        total = block(start) + product(powers[-1], total)
    return total


def _exponential(a: Term) -> Term:
    unit = identity(a.value.shape[-1], a.dtype)
    halvings = call("ceil", call("log2", one_norm(a) / _REACH))
    halvings = where((halvings > 0) & (halvings < np.inf), halvings, 0)

    def squared(carries: list[Value]) -> tuple[Value, Values]:
        """The matrix is `rest`, plus 1 on the diagonal where `near` holds."""
        rest, near, left = map(Term, carries)
        leaves = near & (abs(diagonal(rest)) > 0.5)
        rest, near = rest + unit * as_row(leaves.astype(a.dtype)), near & ~leaves
        ones = near.astype(a.dtype)
        square = product(rest, rest) + (as_row(ones) + as_column(ones)) * rest
        following = where(left > 0, square, rest), near, left - 1
        return anywhere(left > 1), [x.value for x in following]

    small = _series(a * call("exp2", -halvings).astype(a.dtype))
    start = [small.value, full(a.value.shape[:-1], True, np.dtype(bool)), halvings.value]
    rest, near, _ = map(Term, while_loop(anywhere(halvings > 0), squared, start))
    return _with_structure(rest + unit * as_row(near.astype(a.dtype)), a)


def _with_structure(exponential: Term, a: Term) -> Term:
    """As in SciPy, no NaN or overflow reaches the zeros or the diagonal of a triangular matrix."""
    below = depth(*a.value.shape[-2:])
    upper, lower = (
        as_column(as_column(over_last("bitwise_and", a.equals(0) | inside, 2)))
        for inside in (below <= 0, below >= 0)
    )
    known = (upper & (below >= 0)) | (lower & (below <= 0))
    lost = known & ~call("isfinite", exponential)
    on_diagonal = lost & below.equals(0)
    rates = where(diagonal(on_diagonal), diagonal(a), 0)
    return where(on_diagonal, as_row(call("exp", rates)), where(lost, 0, exponential))


@rule(scipy.linalg.expm)
def expm(A: Any) -> Any:
    a = as_array(A)
    (matrix,), dtype = doubled(a.reshape(1, 1) if a.size == 1 and a.ndim < 2 else a)
    require_stack(matrix.value.shape, square=True)
    return result(_exponential(matrix) if a.size else matrix, dtype)
