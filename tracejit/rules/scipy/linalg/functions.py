"""The exponential, square root and logarithm of a matrix."""

import math
from typing import Any

import numpy as np
import scipy.linalg

from tracejit.ir import Value
from tracejit.ops.control import while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.ops.linalg.matrices import anywhere, identity, product
from tracejit.ops.primitive import Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.rules.numpy.linalg.operands import doubled, one_stack, require_stack, result
from tracejit.rules.scipy.linalg.iteration import divided, one_norm, settle
from tracejit.tracing.array import as_array, rule
from tracejit.tracing.array.layout import unknown_strides

# The numerator of the exponential's Pade approximant of degree 13. Up to the size _REACH, it and
# its derivative are right to double precision (Al-Mohy and Higham, 2009).
_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_REACH = 4.74
# Gauss's rule for log(1 + x), the integral of x / (1 + t x) from 0 to 1, holds up to this size.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_NEAR = 0.25
_NO_ROOT = (
    "tracejit finds the square root and the logarithm only of a finite matrix with no eigenvalue "
    "that is zero or negative. For a Hermitian one, apply the function to the values of eigh."
)


def _exponential(a: Term) -> Term:
    """Halve the matrix until the approximant holds, then square the result as often."""
    square = product(a, a)
    fourth = product(square, square)
    sixth = product(fourth, square)
    # Roots of the norms of powers can be far below the norm, and needless squaring loses digits.
    octaves = call("maximum", call("log2", one_norm(fourth)) / 4, call("log2", one_norm(sixth)) / 6)
    halvings = call("ceil", octaves - math.log2(_REACH))
    halvings = where((halvings > 0) & (halvings < np.inf), halvings, 0)
    powers = [
        x * call("exp2", -degree * halvings).astype(a.dtype)
        for degree, x in ((1, a), (2, square), (4, fourth), (6, sixth))
    ]

    def even_series(c: list[float]) -> Term:
        low, high = (c[k] * powers[1] + c[k + 1] * powers[2] + c[k + 2] * powers[3] for k in (1, 4))
        return c[0] * identity(a.value.shape[-1], a.dtype) + low + product(powers[3], high)

    even, odd = even_series(_PADE[::2]), product(powers[0], even_series(_PADE[1::2]))
    start = divided(even - odd, even + odd).value

    def squared(carries: list[Value]) -> tuple[Value, Values]:
        x, left = map(Term, carries)
        return anywhere(left > 1), [where(left > 0, product(x, x), x).value, (left - 1).value]

    return Term(while_loop(anywhere(halvings > 0), squared, [start, halvings.value])[0])


@rule(scipy.linalg.expm)
def expm(A: Any) -> Any:
    a = as_array(A)
    (matrix,), dtype = doubled(a.reshape(1, 1) if a.size == 1 and a.ndim < 2 else a)
    require_stack(matrix.value.shape, square=True)
    return result(_exponential(matrix) if a.size else matrix, dtype)


def _square_root(a: Term) -> Term:
    """Denman and Beavers's iteration, which finds the root together with its inverse."""
    unit = identity(a.value.shape[-1], a.dtype)
    size = one_norm(a).astype(a.dtype)

    def step(root: Term, inverse: Term) -> list[Term]:
        return [0.5 * (root + divided(inverse, unit)), 0.5 * (inverse + divided(root, unit))]

    return settle(step, [a / size, unit], _NO_ROOT)[0] * call("sqrt", size)


@rule(scipy.linalg.sqrtm)
def sqrtm(A: Any) -> Any:
    matrix, dtype = one_stack(A, square=True)
    return result(_square_root(matrix), dtype)


@rule(scipy.linalg.logm)
def logm(A: Any) -> Any:
    """Take square roots until near the identity, then double the logarithm as often."""
    matrix, _ = one_stack(A, square=True)
    unit = identity(matrix.value.shape[-1], matrix.dtype)

    def far(x: Term) -> Value:
        return anywhere(one_norm(x - unit) > _NEAR)

    def rooted(carries: list[Value]) -> tuple[Value, Values]:
        root = _square_root(Term(carries[0]))
        return far(root), [root.value, (2 * Term(carries[1])).value]

    near, times = map(Term, while_loop(far(matrix), rooted, [matrix.value, matrix.like(1).value]))
    x, total = near - unit, matrix.like(0)
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        total = total + weight / 2 * divided(unit + (node + 1) / 2 * x, x)
    logarithm = result(times * total, matrix.dtype)
    if matrix.dtype.kind == "f":  # with complex eigenvalues, SciPy's is a view of real parts
        logarithm.layout = unknown_strides(logarithm.ndim)
    return logarithm
