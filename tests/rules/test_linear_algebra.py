"""Linear algebra where the table's random samples do not reach: failures and awkward points."""

import numpy as np
import pytest
import scipy.linalg

import tracejit as tj

GOOD = np.array([[4.0, 1.0], [1.0, 3.0]])
SINGULAR = np.array([[1.0, 2.0], [3.0, 6.0]])
# SciPy 1.18 gives LAPACK's bare code. The earlier words say more, and so are kept.
REWORDED = {
    "Internal potrf return info = [2] for slices [0].": (
        "2-th leading minor of the array is not positive definite"
    )
}


def gradient(function, *arguments):
    return tj.grad(function, backend="numpy")(*arguments)


def differences(function, x, step=1e-6):
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + h) - function(x - h)) / (2 * step) for h in steps], x.shape)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda a: np.linalg.cholesky(a), -GOOD),
        (lambda a: np.linalg.solve(a, a[0]), SINGULAR),
        (lambda a: np.linalg.svdvals(a), GOOD * np.nan),
        (lambda a: np.linalg.eigvals(a), GOOD * np.inf),
        (lambda a: scipy.linalg.cho_factor(a)[0], GOOD * [1, -1]),
        (lambda a: scipy.linalg.solve_triangular(a, a), GOOD * [1, 0]),
        (lambda a: scipy.linalg.solve_triangular(a, a[1]), GOOD * [[1, 1], [np.nan, 1]]),
        (lambda a: scipy.linalg.solve_banded((1, 0), a, a), GOOD * [1, 0]),
    ],
)
def test_a_warm_call_raises_as_the_library_does(function, bad, backend):
    compiled = tj.jit(function, backend=backend)
    compiled(GOOD)
    with pytest.raises(ValueError) as expected:
        function(bad)
    with pytest.raises(ValueError) as raised:
        compiled(bad)
    message = REWORDED.get(str(expected.value), str(expected.value))
    assert (raised.type, str(raised.value)) == (expected.type, message)
    np.testing.assert_allclose(compiled(GOOD), function(GOOD), atol=1e-14)


def test_an_unused_factorisation_still_raises():
    with pytest.raises(np.linalg.LinAlgError):
        tj.grad(lambda a: (np.linalg.cholesky(a), a.sum())[1])(-GOOD)


def test_eigenvalues_turn_complex_with_the_data():
    compiled = tj.jit(lambda a: np.linalg.eigvals(a), backend="numpy")
    for a in (GOOD, np.array([[0.0, 1.0], [-1.0, 0.0]]), GOOD):
        np.testing.assert_allclose(compiled(a), np.linalg.eigvals(a), strict=True)


@pytest.mark.parametrize("order", [None, 1, 3, np.inf, "fro", "nuc"])
def test_a_norm_is_flat_at_zero(order):
    zero = np.zeros((2, 2) if isinstance(order, str) else 3)
    np.testing.assert_array_equal(gradient(lambda x: np.linalg.norm(x, order), zero), zero)


def test_a_simple_eigenvector_beside_repeated_eigenvalues():
    loss = lambda a: np.sum(np.linalg.eigh(a)[1][:, 0] * [3.0, 1.0, 2.0]) ** 2
    a = np.diag([1.0, 4.0, 4.0])
    np.testing.assert_allclose(gradient(loss, a), differences(loss, a), atol=1e-7)


def test_a_function_of_a_matrix_with_many_tiny_eigenvalues():
    x, y = np.random.default_rng(0).normal(size=(2, 40))
    kernel = lambda p: np.exp(p[0] - p[1] * (x[:, None] - x) ** 2)

    def by_solving(p):
        noisy = kernel(p) + p[2] * np.eye(40)
        return y @ np.linalg.solve(noisy, y) + np.linalg.slogdet(noisy)[1]

    def loss(p):
        w, v = np.linalg.eigh(kernel(p))
        return np.sum((y @ v) ** 2 / (w + p[2]) + np.log(w + p[2]))

    p = np.array([0.3, 0.5, 0.2])
    expected = gradient(by_solving, p)
    np.testing.assert_allclose(gradient(loss, p), expected, rtol=1e-9)
    assert tj.jvp(loss, (p,), (p,))[1] == pytest.approx(expected @ p, rel=1e-9)


def test_a_squared_norm_keeps_its_curvature_at_zero():
    hessian = tj.hessian(lambda w: np.linalg.norm(w) ** 2)(np.zeros(2))
    np.testing.assert_array_equal(hessian, 2 * np.eye(2))


def test_a_square_root_that_is_not_real_raises():
    with pytest.raises(tj.TraceError, match="no eigenvalue that is zero or negative"):
        tj.jit(lambda a: scipy.linalg.sqrtm(a), backend="numpy")(GOOD - 3.1 * np.eye(2))


def test_fits_at_repeated_singular_values():
    a, b = np.eye(4, 3), np.arange(1.0, 5.0)
    for loss in (
        lambda a: np.sum(np.linalg.lstsq(a, b)[0] ** 2),
        lambda a: np.sum(np.linalg.lstsq(a, b)[1]),
        lambda a: np.sum(np.linalg.pinv(a) @ b),
        lambda a: np.linalg.norm(a, "nuc"),
    ):
        np.testing.assert_allclose(gradient(loss, a), differences(loss, a), atol=1e-7)


@pytest.mark.parametrize("size", [0, 1e-9, 1, 300])
def test_the_exponential_at_any_size(size):
    a = size * np.array([[-1.0, 0.4, 0.6], [0.5, -0.5, 0.0], [0.1, 2.0, -2.1]])
    weights = np.arange(9.0).reshape(3, 3)
    loss = lambda a: np.sum(weights * scipy.linalg.expm(a))
    value, got = tj.value_and_grad(loss, backend="numpy")(a)
    assert value == pytest.approx(loss(a), rel=1e-12)
    np.testing.assert_allclose(got, scipy.linalg.expm_frechet(a.T, weights)[1], rtol=1e-10)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.linalg.qr(a, "raw"),
        lambda a: scipy.linalg.qr(a, pivoting=True),
        lambda a: scipy.linalg.eig(a, a),
        lambda a: scipy.linalg.svd(a, lapack_driver="gesvd"),
        lambda a: scipy.linalg.lu_factor(a[:1]),
        lambda a: scipy.linalg.lstsq(a, a, lapack_driver="gelsy"),
    ],
)
def test_options_with_no_rule_are_refused(function):
    with pytest.raises(tj.TraceError, match=r"test_linear_algebra\.py"):
        tj.jit(function)(GOOD)
