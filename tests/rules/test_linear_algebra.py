"""Linear algebra where the table's random samples do not reach: failures and awkward points."""

import re
from contextlib import suppress

import numpy as np
import pytest
import scipy.fft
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


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning", "ignore:The logm input")
@pytest.mark.parametrize(
    "function", [lambda a: scipy.linalg.sqrtm(a), lambda a: scipy.linalg.logm(a)]
)
def test_roots_and_logarithms_with_negative_or_zero_eigenvalues(function):
    compiled = tj.jit(function, backend="numpy")
    for a in (GOOD, GOOD - 3.1 * np.eye(2), np.diag([0.0, 2.0]), -GOOD, GOOD):
        np.testing.assert_allclose(compiled(a), function(a), atol=1e-13, strict=True)


def test_a_riccati_equation_with_mass_a_cross_term_or_free_control():
    a, b, e, s = matrix(3, 3), matrix(3, 2), matrix(4, 3)[1:] + 3 * np.eye(3), matrix(4, 2)[1:] / 9
    solve = lambda a, q, r, e, s: scipy.linalg.solve_discrete_are(a, b, q, r, e, s)
    compiled = tj.jit(solve, backend="numpy")
    for rest in (
        (np.eye(3), GOOD, e, s),
        (np.eye(3), 0 * GOOD, np.eye(3), 0 * s),
        (0 * e, GOOD, np.eye(3) / 4, 0 * s),
    ):
        np.testing.assert_allclose(compiled(a, *rest), solve(a, *rest), rtol=1e-8, atol=1e-10)


def test_a_large_and_a_singular_sylvester_equation():
    solve = lambda a, b, q: scipy.linalg.solve_sylvester(a, b, q)
    large = matrix(60, 60) + 20 * np.eye(60), matrix(50, 50), matrix(60, 50)
    for operands in (large, (np.diag([2.0, 1.0]), np.diag([-1.0, -3.0]), GOOD)):
        np.testing.assert_allclose(tj.jit(solve, backend="numpy")(*operands), solve(*operands))


def test_nan_stays_out_of_the_zeros_of_a_triangular_exponential():
    a = np.array([[1.0, np.nan], [0.0, 2.0]])
    found = tj.jit(lambda a: scipy.linalg.expm(a), backend="numpy")(a)
    np.testing.assert_allclose(found, [[np.e, np.nan], [0, np.e**2]])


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
@pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")
def test_options_with_no_rule_have_values_and_no_derivative(function):
    np.testing.assert_array_equal(tj.jit(function, backend="numpy")(GOOD)[0], function(GOOD)[0])
    with pytest.raises(tj.TraceError, match=r"test_linear_algebra\.py"):
        tj.grad(lambda a: np.sum(function(a)[0].real))(GOOD)


def test_a_stack_of_no_matrices_raises_where_scipy_does():
    empty = np.zeros((0, 2, 2))
    for function in (lambda a: scipy.linalg.cholesky(a), lambda a: scipy.linalg.inv(a)):
        compiled = tj.jit(function, backend="numpy")
        try:
            expected = function(empty)
        except ValueError as error:
            with pytest.raises(ValueError, match=re.escape(str(error))):
                compiled(empty)
        else:
            assert compiled(empty).shape == expected.shape


def matrix(*shape, dtype=float):
    parts = np.random.default_rng(shape).normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1] if dtype is complex else parts[0]).astype(dtype)


def with_singular_values(values, m, n, dtype=float):
    u, _, vh = np.linalg.svd(matrix(m, n, dtype=dtype), full_matrices=False)
    return (u * values) @ vh


def forward(function):
    return lambda t: tj.jvp(function, (t,), (1.0,))[1]


def assert_slopes(function, a, second=True, tolerance=1e-6):
    """Compares both modes with differences along one direction, to first and `second` order."""
    step = matrix(3, *a.shape, dtype=complex if a.dtype.kind == "c" else float)[0]
    weights = matrix(2, *np.shape(function(a)), dtype=complex)[0]
    loss = lambda t: np.sum(weights * function(a + t * step)).real
    slope = (loss(1e-6) - loss(-1e-6)) / 2e-6
    bend = (loss(1e-4) - 2 * loss(0.0) + loss(-1e-4)) / 1e-8 if second else None
    for mode in (tj.grad, forward):
        assert tj.jit(mode(loss), backend="numpy")(0.0) == pytest.approx(slope, rel=tolerance)
        if second:
            found = tj.jit(mode(mode(loss)), backend="numpy")(0.0)
            assert found == pytest.approx(bend, rel=100 * tolerance)


@pytest.mark.parametrize(
    "a",
    [
        with_singular_values([2, 2, 0.7, 0.7], 6, 4),
        pytest.param(with_singular_values([3, 2, 0.5, 0], 4, 5, complex), marks=pytest.mark.slow),
    ],
)
def test_a_cutoff_that_drops_large_singular_values(a):
    assert_slopes(lambda a: np.linalg.pinv(a, 0.4), a)


def test_a_default_cutoff_that_drops_a_column_in_small_units():
    a, b = matrix(2000, 3) * [1, 6e-13, 3e-13], matrix(2000, 1)[:, 0]
    mixed = lambda t: a + t * a[:, [0, 2, 1]]
    loss = lambda t: np.linalg.lstsq(mixed(t), b)[0][2]
    assert np.linalg.lstsq(a, b)[2] == 2
    assert gradient(loss, 0.0) == pytest.approx((loss(1e-3) - loss(-1e-3)) / 2e-3, rel=1e-3)


@pytest.mark.parametrize(
    "a", [matrix(2, 5, 2), pytest.param(matrix(5, 3, dtype=complex), marks=pytest.mark.slow)]
)
def test_the_extra_vectors_of_a_complete_qr(a):
    assert_slopes(lambda a: np.linalg.qr(a, "complete")[0], a)


def test_the_extra_vectors_where_qr_needs_no_reflection():
    for a in (np.eye(5, 2), np.c_[np.eye(5, 1), matrix(5, 2)]):
        assert_slopes(lambda a: scipy.linalg.qr(a)[0][:, 3:], a, second=False)


@pytest.mark.parametrize("a", [matrix(2, 5), matrix(2, 4, dtype=complex).T])
def test_the_extra_vectors_of_a_full_svd(a):
    def extra(a):
        u, _, vh = np.linalg.svd(a)
        return u[:, 2:] if len(u) > 2 else vh[2:].conj().T

    assert_slopes(lambda a: extra(a) @ extra(a).conj().T, a, second=False)
    for mode in (tj.grad, forward):
        with pytest.raises(tj.TraceError, match="basis of the null space"):
            tj.jit(mode(lambda t: extra(a + t)[0, 0].real), backend="numpy")(0.0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "loss",
    [
        lambda a: np.sum(np.linalg.qr(a, "r") ** 2),
        lambda a: np.sum(np.matmul(*scipy.linalg.lu(a, permute_l=True)) ** 2),
    ],
)
def test_factors_at_a_rank_that_only_rounding_makes_full(loss, dtype):
    found, a = tj.grad(loss, backend="numpy"), matrix(4, 4, dtype=dtype)
    np.testing.assert_allclose(found(a), 2 * a, rtol=1e-4)
    a[:, 2] = 0.3 * a[:, 0] + 0.7 * a[:, 1]
    slopes = found(a)
    assert not np.isfinite(slopes).all()
    np.testing.assert_allclose(np.where(np.isfinite(slopes), slopes, 2 * a), 2 * a, rtol=1e-4)


@pytest.mark.parametrize("kind", [np.polynomial.Polynomial, np.polynomial.Chebyshev])
def test_a_series_fitted_to_years_converts_to_another_basis(kind):
    def coefficients(x, y):
        fitted = kind.fit(x, y, 2)
        return np.r_[fitted.convert().coef, fitted.convert([0, 9], np.polynomial.Laguerre).coef]

    x, y = np.arange(2000.0, 2007.0), matrix(7, 1)[:, 0]
    found = tj.jit(coefficients, backend="numpy")(x, y)
    np.testing.assert_allclose(found, coefficients(x, y), rtol=1e-9)


def test_vectors_of_a_defective_matrix_that_rounding_has_split():
    def exponential(a):
        w, v = np.linalg.eig(a)
        return ((v * np.exp(w)) @ np.linalg.inv(v))[0, 0].real

    def simple_vector(a):
        w, v = np.linalg.eig(a)
        return abs(v[0, np.argmax(w.real)]) ** 2

    turn = np.linalg.qr(matrix(3, 3))[0]
    a = turn @ np.array([[1.0, 1, 0], [0, 1, 1], [0, 0, 3]]) @ turn.T
    with suppress(tj.TraceError):
        assert np.isnan(gradient(exponential, a)).all()
    np.testing.assert_allclose(gradient(simple_vector, a), differences(simple_vector, a), atol=1e-6)


def test_the_logarithm_of_a_singular_matrix_has_no_derivative():
    assert np.isnan(gradient(lambda a: np.sum(scipy.linalg.logm(a)), np.diag([0.0, 1, 2]))).all()


@pytest.mark.slow
def test_the_third_derivative_of_a_determinant_at_any_rank():
    step, b, times = matrix(5, 4)[1:], matrix(4, 4), np.arange(-2.0, 3)
    along = lambda t, a: np.linalg.det(a + t * step)
    third = tj.grad(tj.grad(tj.grad(along)), backend="numpy")
    for a in (np.eye(4), *[b[:, :rank] @ b[:rank] for rank in range(5)]):
        expected = 6 * np.polyfit(times, [along(t, a) for t in times], 4)[1]
        assert third(0.0, a) == pytest.approx(expected, abs=1e-9)


def test_nan_reaches_what_it_does_in_scipys_transforms_of_type_one():
    both = lambda x: (scipy.fft.dct(x, 1), scipy.fft.dst(x, 1))
    x = np.where(np.eye(7), np.nan, matrix(7, 7))
    np.testing.assert_allclose(tj.jit(both, backend="numpy")(x), both(x))
