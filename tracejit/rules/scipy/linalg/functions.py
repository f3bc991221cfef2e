"""The square root and the logarithm of a matrix, by its Schur form."""

from typing import Any

import numpy as np
import scipy.linalg

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Value
from tracejit.ops.control import while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.ops.linalg.elimination import divided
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
    real_part,
)
from tracejit.ops.linalg.schur import SchurForm, TriangularRoot, schur_form
from tracejit.ops.primitive import Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.surrogates import differentiated_as
from tracejit.rules.numpy.linalg.decompositions import is_real
from tracejit.rules.numpy.linalg.operands import one_stack, result
from tracejit.rules.scipy.linalg.operands import terms
from tracejit.tracing.array import rule, wrap
from tracejit.tracing.array.layout import unknown_strides
from tracejit.tracing.core.refusal import attempt

# Gauss's rule for log(1 + x), the integral of x / (1 + t x) from 0 to 1, holds up to this size.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_NEAR = 0.25
_FOR_ZERO = 1e-20  # the eigenvalue whose logarithm SciPy takes in place of a zero's
_TURNS_COMPLEX = (
    "A real matrix has a negative eigenvalue, so its square root or logarithm is complex, but the "
    "dtype cannot change here. Convert the matrix to complex first."
)


def _restored(form: SchurForm, function: Term, a: Term) -> Term:
    """The function in the basis of `a`. As in SciPy, it is real where it can be."""
    whole = product(form.basis, function, form.inverse)
    if a.dtype.kind == "c":
        return whole
    values = diagonal(form.triangle)
    negative = anywhere(is_real(values) & (real_part(values) < 0))

    def must_be_real(_: Exception) -> bool:
        ops.check(ops.apply("invert", negative), TraceError, _TURNS_COMPLEX)
        return False

    return whole if attempt(lambda: bool(wrap(negative)), must_be_real) else real_part(whole)


@rule(scipy.linalg.sqrtm)
def sqrtm(A: Any) -> Any:
    matrix, dtype = one_stack(A, square=True)
    form = schur_form(matrix, complex_values=True)
    return result(_restored(form, Term(TriangularRoot()(form.triangle.value)), matrix), dtype)


def _logarithm(triangle: Term) -> Term:
    """Take square roots until near the identity, then double the logarithm as often.

    The difference from the identity goes along, since subtracting at the end would cancel.
    """
    n = triangle.value.shape[-1]
    unit = identity(n, triangle.dtype)

    def far(difference: Term) -> Value:
        size = one_norm(difference)
        return anywhere((size > _NEAR) & (size < np.inf))

    def rooted(carries: list[Value]) -> tuple[Value, Values]:
        root = Term(TriangularRoot()(carries[0]))
        difference = divided(call("stop_gradient", root) + unit, Term(carries[1]))
        return far(difference), [root.value, difference.value, (2 * Term(carries[2])).value]

    zero = depth(n, n).equals(0) & as_row(diagonal(triangle).equals(0))
    singular = as_column(as_column(over_last("bitwise_or", zero, 2)))
    no_slope = triangle * where(singular, np.nan, triangle.like(1))
    triangle = Term(differentiated_as(where(zero, _FOR_ZERO, triangle).value, no_slope.value))
    x = call("stop_gradient", triangle) - unit
    root, difference, times = while_loop(far(x), rooted, [triangle.value, x.value, x.like(1).value])
    x, total = Term(differentiated_as(difference, root)), x.like(0)
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        total = total + weight / 2 * divided(unit + (node + 1) / 2 * x, x)
    return Term(times) * total


@rule(scipy.linalg.logm)
def logm(A: Any) -> Any:
    matrix, _ = one_stack(A, square=True)
    terms(A, check_finite=True)
    form = schur_form(matrix, complex_values=True)
    logarithm = result(_restored(form, _logarithm(form.triangle), matrix), matrix.dtype)
    if matrix.dtype.kind == "f":  # with complex eigenvalues, SciPy's is a view of real parts
        logarithm.layout = unknown_strides(logarithm.ndim)
    return logarithm
