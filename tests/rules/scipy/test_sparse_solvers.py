"""Sparse systems and eigenvalues, against SciPy and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse import linalg

import tracejit as tj
from tests.rules.scipy.solver_checks import assert_differentiates, assert_forward_and_batched
from tracejit.ops.sparse import Factoriser

N = 12
POINT = [0.8, 1.3, 0.4]
LOAD = np.sin(np.arange(N))
SECOND = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(N, N), format="csc")
SKEW = sparse.eye_array(N, k=2, format="csc")
FACTORS, SOLVE = linalg.splu(SECOND + SKEW), linalg.factorized(SECOND)


class Shifted(linalg.LinearOperator):
    def __init__(self, shift):
        super().__init__(float, (N, N))
        self.shift = shift

    def _matvec(self, x):
        return SECOND @ x + self.shift * x


SHIFTED, WRAPPED = Shifted(2.0), linalg.aslinearoperator(SKEW)


def symmetric(p):
    return (p[0] * SECOND + sparse.diags_array(p[1] + p[2] * LOAD)).tocsc()


def general(p):
    return (symmetric(p) + p[2] * SKEW).tocsc()


def stencil(p):
    def product(x):
        return p[1] * x - p[0] * np.diff(np.pad(x, 1), 2)

    return linalg.LinearOperator((N, N), product, dtype=float)


def preconditioned(p):
    inverse = linalg.LinearOperator((N, N), linalg.spilu(general(p)).solve)
    return linalg.gmres(general(p), LOAD, M=inverse, rtol=1e-12)[0]


def stepped(p):
    solve, u = linalg.factorized(general(p)), LOAD
    for _ in range(60):
        u = solve(np.sin(u) + 1)
    return u


def modes(p):
    values, vectors = linalg.eigsh(symmetric(p), 2, sparse.diags_array(p[1] + LOAD**2), sigma=0)
    return values * (LOAD @ vectors) ** 2


SOLVES = {
    "spsolve": lambda p: linalg.spsolve(general(p), p[0] * LOAD),
    "columns": lambda p: linalg.spsolve(symmetric(p).tocsr(), np.outer(LOAD, p)),
    "complex": lambda p: abs(linalg.spsolve(general(p) + 1j * p[0] * SKEW, LOAD * (p[1] - 2j))),
    "transposed": lambda p: linalg.splu(general(p) * (1 + 1j)).solve(LOAD, "T").imag,
    "triangular": lambda p: linalg.spsolve_triangular(sparse.tril(general(p), 0, "csr"), LOAD),
    "in a loop": stepped,
    "captured factors": lambda p: FACTORS.solve(np.cos(p[0] * LOAD)) + SOLVE(p[1] * LOAD),
    "cg": lambda p: linalg.cg(symmetric(p), p[2] * LOAD, rtol=1e-12)[0],
    "bicgstab": lambda p: linalg.bicgstab(general(p), LOAD, rtol=1e-12)[0],
    "operator": lambda p: linalg.cg(stencil(p), LOAD, x0=p[2] * LOAD, rtol=1e-12)[0],
    "captured operators": lambda p: linalg.cg(SHIFTED, WRAPPED @ (p[0] * LOAD), rtol=1e-12)[0],
    "preconditioned": preconditioned,
    "eigenvalues": lambda p: linalg.eigsh(symmetric(p), 3, return_eigenvectors=False) * [1, 2, 3],
    "modes": modes,
    "of an operator": lambda p: linalg.eigsh(stencil(p), 2, which="SA")[1] ** 2 * p[2],
}


def loss_of(name):
    return lambda p: np.sum(np.sin(SOLVES[name](p)))


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SOLVES)
def test_derivatives(name, order):
    assert_differentiates(
        loss_of(name), POINT, order=order, backend="numpy" if order == 1 else None
    )


@pytest.mark.parametrize("name", ["spsolve", "captured factors", "cg"])
def test_forward_mode_and_vmap(name):
    assert_forward_and_batched(loss_of(name), POINT, "numpy")


def test_one_factorisation_serves_every_solve_and_its_adjoint(monkeypatch):
    made, factorise = [], Factoriser._factorise
    monkeypatch.setattr(Factoriser, "_factorise", lambda *xs: made.append(xs[0]) or factorise(*xs))
    slope = tj.grad(loss_of("in a loop"))
    for count in range(1, 4):
        slope(np.array(POINT) + count)
        assert len(made) == count and len(made[-1]._kept) == 1


def test_a_singular_matrix_acts_as_in_scipy():
    singular = lambda p: sparse.diags_array(p, format="csc")
    with pytest.warns(linalg.MatrixRankWarning):
        assert np.isnan(tj.jit(lambda p: linalg.spsolve(singular(p), p))(np.arange(3.0))).all()
    with pytest.raises(RuntimeError, match="exactly singular"):
        tj.jit(lambda p: linalg.splu(singular(p)).solve(p))(np.arange(3.0))


def test_an_unconverged_solve_has_scipys_value_and_no_gradient():
    def loss(p):
        x, info = linalg.cg(symmetric(p), LOAD, maxiter=2)
        return x.sum(), info

    (value, info), gradient = tj.value_and_grad(loss, has_aux=True)(np.array(POINT))
    assert_allclose([value, info], loss(np.array(POINT)))
    assert np.isnan(gradient).all()
