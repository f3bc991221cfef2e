"""`jacobian` and `hessian` with `sparse=True`, against the dense ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import tracejit as tj

N = 30
POINT = np.random.default_rng(0).uniform(0.5, 1.5, N)
NEIGHBOURS = np.random.default_rng(1).integers(N, size=(50, 2))
BANDED = np.eye(N) + np.eye(N, k=3)
MATRIX = sparse.csr_array(BANDED)


def by_elements(u):
    out = np.zeros(N)
    for i in range(1, N - 1):
        out[i] = u[i - 1] * u[i + 1] if u[i] > 1 else u[i]
    return out


def on_edges(u):
    out = np.zeros(N)
    np.add.at(out, NEIGHBOURS[:, 0], np.sin(u[NEIGHBOURS[:, 1]]))
    return out


def recurrence(u):
    return tj.scan(lambda last, x: (x, last * x), 1.0, u)[1]


@pytest.mark.parametrize(
    ("function", "most"),
    [
        (lambda u: np.diff(np.pad(u, 1), 2) + u**3, 3 * N),
        (lambda u: np.roll(u, 7) * u[::-1], 2 * N),
        (lambda u: np.append(u * u, u.sum()), 2 * N),
        (lambda u: u * u[0], 2 * N),
        (lambda u: np.sum(u.reshape(10, 3) ** 2, axis=1), N),
        (lambda u: np.cumsum(u.reshape(10, 3), axis=1).T, 3 * N),
        (lambda u: np.tanh(u.reshape(10, 3) @ POINT[:6].reshape(3, 2)), 2 * N),
        (lambda u: 2 * BANDED @ u**2, 2 * N),
        (lambda u: MATRIX @ u**2, 2 * N),
        (lambda u: np.where(np.arange(N) < 9, u, u[::-1]), N),
        (np.sort, N * N),
        (lambda u: np.ones(4), 0),
        (by_elements, 3 * N),
        (on_edges, 50),
        (recurrence, 2 * N),
    ],
)
def test_the_values_are_the_dense_ones(function, most):
    found = tj.jacobian(function, sparse=True, backend="numpy")(POINT)
    assert type(found) is sparse.csr_array and found.nnz <= most
    want = tj.jacobian(function, backend="numpy")(POINT)
    assert_allclose(found.toarray(), want.reshape(-1, N), atol=1e-14)


def test_a_hessian():
    found = tj.hessian(optimize.rosen, sparse=True)(POINT)
    assert found.nnz == 3 * N - 2
    assert_allclose(found.toarray(), optimize.rosen_hess(POINT))


def test_new_indices_give_a_new_pattern():
    slopes = tj.jacobian(lambda u, k: u[k] ** 2, sparse=True)
    for k in NEIGHBOURS.T:
        assert_allclose(slopes(POINT, k).toarray(), 2 * np.diag(POINT)[k])


def test_it_serves_least_squares():
    residuals = lambda u: np.diff(np.pad(u, 1), 2) - u**3 + 1
    found = optimize.least_squares(residuals, POINT, tj.jacobian(residuals, sparse=True))
    assert found.cost < 1e-12


def test_a_large_dense_one_is_refused_quickly():
    with pytest.raises(tj.TraceError, match="depend on most"):
        tj.jacobian(lambda u: u - u.mean(), sparse=True)(np.ones(100_000))
