"""Sparse matrices with traced values, against SciPy and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import tracejit as tj
from tests.transforms.exact_points import differences

pytestmark = pytest.mark.filterwarnings(
    "ignore::scipy.sparse.SparseEfficiencyWarning", "ignore::PendingDeprecationWarning"
)

ROWS, COLUMNS = np.array([0, 2, 1, 2, 0, 3]), np.array([1, 3, 1, 3, 0, 2])
POINT = np.array([0.7, -1.2, 0.4, 2.0, 1.5, -0.3])
DENSE = np.random.default_rng(0).normal(size=(4, 4))
FIXED = sparse.csr_array(np.triu(DENSE))
KINDS = [getattr(sparse, f"{x}_{y}") for x in ("coo", "csr", "csc") for y in ("array", "matrix")]
OTHER_KINDS = [sparse.lil_matrix, sparse.dok_array, sparse.dia_array, sparse.bsr_matrix]


def built(p, kind=sparse.csr_array):
    return kind(sparse.coo_array((p, (ROWS, COLUMNS)), shape=(4, 4)))


def dense(x):
    return x.toarray() if sparse.issparse(x) else np.asarray(x)


def assert_like_scipy(function, point=POINT):
    want, got = function(point), tj.jit(function, backend="numpy")(point)
    assert type(got) is type(want) and got.dtype == want.dtype and got.shape == want.shape
    assert_allclose(dense(got), dense(want), rtol=1e-6 if want.dtype == "f" else 1e-12, atol=1e-14)

    def total(p):
        return np.sum(np.sin(np.real(dense(function(p)))))

    if want.dtype != "f":
        slopes = tj.grad(total, backend="numpy")(point)
        assert_allclose(slopes, differences(total, point, 1e-6), rtol=1e-6, atol=1e-8)


OPERATIONS = {
    "itself": lambda A, p: A,
    "scaled": lambda A, p: p[0] * A * 2 / p[1],
    "sums": lambda A, p: A + FIXED - A.T + sum([A, -A.T]),
    "product": lambda A, p: FIXED @ A @ A.T,
    "star": lambda A, p: A * A.T,
    "vector": lambda A, p: A @ p[:4] + p[2:] @ A + A.dot(p[1:5]),
    "matrix": lambda A, p: DENSE[:3] @ A @ DENSE[:, :2],
    "with dense": lambda A, p: A + DENSE,
    "elementwise": lambda A, p: A.multiply(p[:4]).multiply(FIXED),
    "powers": lambda A, p: abs(A).power(1.5) + A**2,
    "function": lambda A, p: A.tocsr().tanh(),
    "row sums": lambda A, p: A.sum(axis=1),
    "column means": lambda A, p: A.mean(axis=0),
    "total": lambda A, p: A.sum() + A.trace(),
    "diagonal": lambda A, p: A.diagonal(1),
    "rows": lambda A, p: A.tocsr()[[2, 0]][:, 1:],
    "mask": lambda A, p: A.tocsc()[:, np.array([True, False, True, True])],
    "element": lambda A, p: A.tolil()[2, 3] + A.tocsr()[3, 3],
    "one row": lambda A, p: A.tocsr()[2],
    "pairs": lambda A, p: A.tocsr()[[0, 2], [1, 3]],
    "reshaped": lambda A, p: A.reshape(2, 8),
    "single": lambda A, p: A.astype(np.float32),
    "complex": lambda A, p: ((1 + 2j) * A).conj().T @ A,
    "stacked": lambda A, p: sparse.vstack([sparse.hstack([A, FIXED]), sparse.hstack([-A, A])]),
    "blocks": lambda A, p: sparse.bmat([[A, None], [FIXED, A.T]], format="csc"),
    "along the diagonal": lambda A, p: sparse.block_diag([A, FIXED]),
    "kron": lambda A, p: sparse.kron(sparse.eye(2), A, format="csr"),
    "triangle": lambda A, p: sparse.triu(A, 1),
    "todense": lambda A, p: A.todense(),
}


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize(
    "kind",
    [*KINDS[1:3], *(pytest.param(x, marks=pytest.mark.slow) for x in (KINDS[0], *KINDS[3:]))],
)
def test_operations(name, kind):
    assert_like_scipy(lambda p: OPERATIONS[name](built(p, kind), p))


@pytest.mark.parametrize("kind", OTHER_KINDS)
def test_other_formats(kind):
    assert_like_scipy(lambda p: (built(p, kind) @ FIXED + 2 * built(p, kind).T).tocsr())


def assembled(p, kind=sparse.lil_matrix):
    K = kind((6, 6))
    for e in range(5):
        K[e, e] += p[e]
        K[np.ix_([e, e + 1], [e, e + 1])] += p[e] ** 2 * np.array([[1, -1], [-1, 1]])
    K[0, :] = 0
    K[0, 0] = 1
    return K.tocsr()


def with_a_boundary(p):
    A = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(4, 4)).tolil()
    alias = A
    A[3, 0] = p[0]
    A.setdiag(p[1:5])
    return alias.tocsc()


def in_its_data(p):
    A = FIXED.copy()
    values = A.data
    A[0, 1] = p[0]
    A *= p[1]
    return A.T @ A * values[1]


def sharing_with_its_transpose(p):
    values = 2 * p[:3]
    A = sparse.csr_array((values, [0, 2, 1], [0, 2, 3]), shape=(2, 3))
    transposed = A.T
    values[0] = p[5]
    A.data *= p[4]
    return transposed.toarray()


def through_a_view(p):
    A = built(p)
    A.tocoo(copy=False).data[0] = p[5]
    A.real.data[1] = p[4]
    return A


def filtered(p):
    weights = sparse.csr_matrix(abs(FIXED))
    return np.asarray(weights * p[:4, None] / weights.sum(1) + 1 / (p[0] * weights).sum(1))


def summed_in_a_loop(p):
    total = sparse.csr_array((4, 4))
    for k in range(60):
        if p[k % 6] > 0:
            total = total + p[k % 6] * FIXED
    return total


@pytest.mark.parametrize(
    "function",
    [
        lambda p: sparse.diags([p[:3], p[2:], p[3:]], [-1, 0, 1]),
        lambda p: sparse.diags_array([p[0], -2.0, 0.0], offsets=[-1, 0, 1], shape=(3, 4)),
        lambda p: sparse.spdiags(p.reshape(2, 3), [0, 1], 3, 3, format="csr"),
        lambda p: sparse.dia_array((p.reshape(2, 3), [0, -1]), shape=(3, 3)),
        lambda p: sparse.csc_matrix(([p[0], 1.0, p[1]], ([0, 1, 1], [0, 1, 1]))),
        lambda p: sparse.csr_array(np.outer(p, p[:2])),
        lambda p: sparse.kronsum(built(p), FIXED),
        lambda p: sparse.diags(1 / np.asarray(built(p, sparse.csr_matrix).sum(1)).ravel()) @ FIXED,
        lambda p: built(p).data * built(p).indices,
        assembled,
        lambda p: assembled(p, sparse.dok_array),
        with_a_boundary,
        in_its_data,
        sharing_with_its_transpose,
        through_a_view,
        filtered,
        lambda p: (built(p) @ FIXED + built(p)).data,
        lambda p: (p[0] * FIXED)[:, ::-1].data,
        summed_in_a_loop,
    ],
)
def test_construction_and_assignment(function):
    assert_like_scipy(function)


def test_an_entry_that_is_zero_keeps_its_derivative():
    def total(p):
        return ((sparse.csr_array(np.diag(p)) + sparse.diags_array(p)) @ np.ones(2)).sum()

    assert_allclose(tj.grad(total, backend="numpy")(np.zeros(2)), 2)
    with pytest.raises(tj.TraceError, match="computed zero"):
        tj.grad(lambda p: sparse.csr_array(np.diag(p)).data.sum(), backend="numpy")(np.zeros(2))


def test_a_captured_matrix_may_change_its_values_and_its_pattern():
    matrix = FIXED.copy()
    function = lambda p: (p[0] * matrix + built(p)) @ p[:4]
    compiled = tj.jit(function)
    assert_allclose(compiled(POINT), function(POINT))
    matrix.data *= 3
    assert_allclose(compiled(POINT), function(POINT))
    assert compiled.cache_info().misses == 1
    matrix.indices[-1] = 0
    assert_allclose(compiled(POINT), function(POINT))


def after_a_write_to_its_diagonals(p):
    diagonals = 2 * p.reshape(2, 3)
    A = sparse.spdiags(diagonals, [0, 1], 3, 3)
    diagonals[0, 2] = 1
    return A @ p[:3]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (after_a_write_to_its_diagonals, tj.TraceError, "share memory"),
        (lambda p: built(p) @ p, ValueError, "dimension mismatch"),
        (lambda p: built(p)[4, 0], IndexError, "out of"),
        (lambda p: built(p) + 1, NotImplementedError, "scalar"),
        (lambda p: built(p).max(), tj.TraceError, "`max`"),
        (lambda p: np.exp(built(p, sparse.csr_matrix).sum(0)), Exception, "matrix|ufunc"),
        (lambda p: FIXED.__setitem__((3, 0), p[0]), tj.TraceError, "captured"),
    ],
)
def test_errors(function, error, message):
    with pytest.raises(error, match=message):
        tj.jit(function, backend="numpy")(POINT)
