"""Schur's triangular form, and the Sylvester equations and square roots that it makes easy.

The form has no derivative where eigenvalues meet, and needs none. Its basis is held fixed, so the
matrix in that basis is triangular in value while its tangent is full:

    form = schur_form(a)
    root = form.basis @ TriangularRoot()(form.triangle) @ form.inverse
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tracejit.ir import ArrayType, emit
from tracejit.ops.elementwise import Term, call
from tracejit.ops.library import Library
from tracejit.ops.linalg.elimination import reorder_rows
from tracejit.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    diagonal,
    over_last,
    product,
    require_matrices,
    transposed,
)
from tracejit.ops.primitive import Array, Flags, Tangents, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import batch_all, zeros
from tracejit.ops.sorting import argsort
from tracejit.ops.surrogates import differentiated_as


@dataclass(frozen=True)
class Balance(Library):
    """The powers of two `d` that even out the rows and columns of a finite `a * d / d[:, None]`."""

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        (a,) = operands
        require_matrices(a)
        return [ArrayType(a.shape[:-1], np.finfo(a.dtype).dtype)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        from scipy.linalg import get_lapack_funcs

        (a,) = operands
        balance, scales = get_lapack_funcs("gebal", (a,)), np.empty(a.shape[:-1], a.real.dtype)
        for k in np.ndindex(a.shape[:-2]) if a.size else ():
            scales[k] = balance(a[k], scale=1, permute=0)[3]
        return [scales]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return [self(*inputs)]


@dataclass(frozen=True)
class Schur(Library):
    """Gives `t` and the unitary `z` of a finite `z @ t @ adjoint(z)`, or NaN on failure.

    `t` is upper triangular, but a real one has a 2 by 2 block for each complex pair of values.
    """

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        require_matrices(operands[0])
        return [operands[0]] * 2

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        from scipy.linalg import get_lapack_funcs

        (a,) = operands
        decompose, (t, z) = get_lapack_funcs("gees", (a,)), np.empty((2, *a.shape), a.dtype)
        for k in np.ndindex(a.shape[:-2]) if a.size else ():
            found, *_, z[k], _, info = decompose(lambda *_: 0, a[k], lwork=workspace(a.shape[-1]))
            t[k] = np.nan if info else found
        return [t, z]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return emit(self, *inputs)


def workspace(n: int) -> int:
    """Elements of scratch space that let LAPACK's Schur decomposition work in blocks."""
    return 66 * n + 4160


class SchurForm(NamedTuple):
    """A matrix as `basis @ triangle @ inverse`. Derivatives flow through the triangle alone."""

    basis: Term
    triangle: Term
    inverse: Term


def schur_form(a: Term, complex_values: bool = False) -> SchurForm:
    """With `complex_values` there are no blocks, and real eigenvalues stay exactly real.

    Small eigenvalues keep their digits best if the matrix is balanced and its diagonal descends.
    A matrix that is not finite has a triangle of NaN.
    """
    finite = call("isfinite", a)
    fixed = where(finite, call("stop_gradient", a), 0)
    scales = Term(Balance()(fixed.value)).astype(a.dtype)
    fixed = fixed * (as_row(scales) / as_column(scales))
    order = argsort((-abs(diagonal(fixed))).value)
    fixed = transposed(reorder_rows(transposed(reorder_rows(fixed, order)), order))
    t, z = map(Term, emit(Schur(), fixed.value))
    basis = reorder_rows(z, order, undo=True)
    if complex_values and a.dtype.kind == "f":
        dtype = np.result_type(a.dtype, 1j)
        t, z = map(Term, emit(Schur(), t.astype(dtype).value))
        a, scales, basis = a.astype(dtype), scales.astype(dtype), product(basis.astype(dtype), z)
    basis, inverse = as_column(scales) * basis, adjoint(basis) / as_row(scales)
    t = where(as_column(as_column(over_last("bitwise_and", finite, 2))), t, np.nan)
    moving = differentiated_as(t.value, product(inverse, a, basis).value)
    return SchurForm(basis, Term(moving), inverse)


@dataclass(frozen=True)
class TriangularSylvester(Library):
    """Takes `(a, b, c)` and solves `a @ x + x @ b = c`, perhaps with the adjoint of `a` or `b`.

    Both are triangles of Schur forms. A singular equation gives NaN, unless `c` is zero or
    LAPACK `perturbs` it.
    """

    left_adjoint: bool = False
    right_adjoint: bool = False
    perturbs: bool = False

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        a, b, c = operands
        require_matrices(c, square=False)
        if [a, b] != [ArrayType((*c.shape[:-2], n, n), c.dtype) for n in c.shape[-2:]]:
            raise ValueError(f"{a} and {b} make no equation for {c}")
        return [c]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        from scipy.linalg import get_lapack_funcs

        a, b, c = operands
        solve, forms = get_lapack_funcs("trsyl", (c,)), (self.left_adjoint, self.right_adjoint)
        x = np.empty(c.shape, c.dtype)
        for k in np.ndindex(c.shape[:-2]) if c.size else ():
            scaled, factor, singular = solve(a[k], b[k], c[k], *["NC"[x] for x in forms])
            x[k] = scaled / (np.nan if singular and not self.perturbs and c[k].any() else factor)
        return [x]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        (da, db, dc), x = tangents, Term(outputs[0])
        change = Term(dc or zeros(x.value.type))
        if da:
            change = change - product(_either(Term(da), self.left_adjoint), x)
        if db:
            change = change - product(x, _either(Term(db), self.right_adjoint))
        return [replace(self, perturbs=False)(*inputs[:2], change.value)]

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        assert cotangents[0]
        reverse = TriangularSylvester(not self.left_adjoint, not self.right_adjoint)
        to_c = Term(reverse(*inputs[:2], cotangents[0]))
        x = -adjoint(Term(outputs[0]))
        return [
            _either(product(to_c, x), self.left_adjoint).value if wanted[0] else None,
            _either(product(x, to_c), self.right_adjoint).value if wanted[1] else None,
            to_c.value if wanted[2] else None,
        ]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return emit(self, *batch_all(inputs, batched))


def _either(a: Term, is_adjoint: bool) -> Term:
    return adjoint(a) if is_adjoint else a


@dataclass(frozen=True)
class TriangularRoot(Library):
    """The principal square root of the triangle of a complex Schur form."""

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        require_matrices(operands[0])
        return operands

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        (t,) = operands
        root, n = np.zeros(t.shape, t.dtype), t.shape[-1]
        steps = np.arange(n)
        root[..., steps, steps] = values = np.sqrt(t[..., steps, steps] + 0j)  # -0j becomes 0j
        for j in range(n):
            column = t[..., :j, j].copy()
            for i in reversed(range(j)):
                divisor = np.where(column[..., i] == 0, 1, values[..., i] + values[..., j])
                root[..., i, j] = column[..., i] / divisor
                column[..., :i] -= root[..., :i, i] * root[..., i, j, None]
        return [root]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        assert tangents[0]
        return [TriangularSylvester()(outputs[0], outputs[0], tangents[0])]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return [self(*inputs)]
