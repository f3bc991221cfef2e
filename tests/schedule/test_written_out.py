"""Small matrices, Fourier transforms and tables of powers, which the CPU does in its own way."""

import numpy as np
import pytest
import scipy.linalg

import tracejit as tj
from tests.comparison import assert_same

COUNT = 70


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def calls(function, *args):
    return [kernel for kernel in function.explain(*args).kernels if kernel.startswith("call")]


MATRIX_FUNCTIONS = {
    "det": np.linalg.det,
    "slogdet": lambda a: np.prod(np.linalg.slogdet(a), axis=0),
    "inv": np.linalg.inv,
    "solve": lambda a: np.linalg.solve(a, a[..., :2] ** 2),
    "cholesky": lambda a: np.linalg.cholesky(a @ a.mT + np.eye(a.shape[-1])),
    "triangular": lambda a: scipy.linalg.solve_triangular(a + 4, a, trans="T", check_finite=False),
}


@pytest.mark.parametrize("n", [1, 3, pytest.param(4, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", MATRIX_FUNCTIONS)
def test_a_stack_of_small_matrices(name, n):
    function, a = MATRIX_FUNCTIONS[name], normal(2, COUNT, n, n)

    def loss(a):
        return np.arctan(result := function(a)).sum(), result

    step = tj.value_and_grad(loss, has_aux=True)
    assert not calls(step, a)
    (_, result), gradient = step(a)
    np.testing.assert_allclose(result, function(a), rtol=1e-9, atol=1e-12)
    assert_same(gradient, tj.grad(loss, has_aux=True, backend="numpy")(a)[0], 1e-7)


@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.cholesky])
def test_a_doubtful_matrix_raises_where_numpy_does(function):
    compiled, random = tj.jit(lambda a: function(a)), np.random.default_rng(0)
    stack, raised = np.tile(np.eye(3), (COUNT, 1, 1)), 0
    for k in range(COUNT):
        thin = random.integers(-9, 9, (3, 2))
        a = stack.copy()
        a[k] = thin @ thin.T
        try:
            expected = function(a)
        except np.linalg.LinAlgError:
            raised += 1
            with pytest.raises(np.linalg.LinAlgError):
                compiled(a)
        else:
            assert_same(compiled(a), expected)
    assert 0 < raised < COUNT


def test_determinants_at_special_values():
    a = normal(COUNT, 3, 3)
    a[0, :, 0], a[1, 2], a[2, 1, 1] = 0, a[1, 0], np.nan
    a[3] *= np.array([[1e200], [1e200], [1e-200]])
    with np.errstate(all="ignore"):
        assert_same(tj.jit(lambda a: np.linalg.det(a))(a), np.linalg.det(a))


@pytest.mark.parametrize("name", ["eigh", "svd", "qr", "inv"])
def test_threads_share_a_stack_of_larger_matrices(name):
    function, a = getattr(np.linalg, name), normal(41, 13, 13)
    compiled = tj.jit(lambda a: function(a))
    assert_same(compiled(a), function(a))
    if name == "svd":
        a[-1] = np.nan
        with pytest.raises(np.linalg.LinAlgError):
            compiled(a)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((256,), 0, "float64"),
        ((9, 60), 1, "float32"),
        ((3, 210, 11), 1, "float64"),
        ((1000, 2), 0, "float64"),
        ((17, 286), 1, "float64"),
        ((3, 2**14), 1, "float32"),
        ((70, 8), 1, "float32"),
    ],
)
def test_fourier_transforms(shape, axis, dtype):
    def transforms(x, z):
        inverse = np.fft.irfft(z, shape[axis], axis, "forward")
        return (
            np.fft.fft(z, axis=axis),
            np.fft.ifft(z, axis=axis),
            np.fft.rfft(x, axis=axis),
            inverse,
        )

    x, y = normal(2, *shape).astype(dtype)
    compiled, z = tj.jit(transforms), x + 1j * y
    assert not any("fourier" in call for call in calls(compiled, x, z))
    for got, want in zip(compiled(x, z), transforms(x, z), strict=True):
        bound = 8 * np.finfo(dtype).eps * np.abs(want).max()
        np.testing.assert_allclose(got, want, rtol=0, atol=bound, strict=True)


def test_lines_keep_their_nans_and_scales_to_themselves():
    x = normal(9, 64) * np.logspace(-150, 150, 9)[:, None]
    x[4, 7] = np.nan
    got, want = tj.jit(lambda x: np.fft.rfft(x))(x), np.fft.rfft(x)
    np.testing.assert_allclose(got, want, rtol=1e-12)
    assert not np.delete(got, 4, 0)[:, [0, -1]].imag.any()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("start", "stop"), [(0, 128), (1, 38)])
def test_a_table_of_powers(start, stop, dtype):
    table = lambda t: t[:, None] ** np.arange(start, stop, dtype=dtype)
    t = np.append(normal(500), [0, -0.0, 1, -1, 2, 1e-5, 1e9, np.inf, -np.inf, np.nan]).astype(
        dtype
    )
    compiled = tj.jit(table)
    assert "multiply" in str(compiled.explain(t).kernels)
    with np.errstate(all="ignore"):
        want = table(t.astype(np.longdouble)).astype(dtype)
    np.testing.assert_array_max_ulp(compiled(t), want, 4)
    np.testing.assert_array_equal(np.signbit(compiled(t[:-1])), np.signbit(want[:-1]))


@pytest.mark.parametrize("spread", [1, 1e-9, 0])
@pytest.mark.parametrize("shape", [(40, 300), (3, 5000)])
def test_sorting_rows_whose_leading_digits_may_tie(shape, spread):
    x = 1 + spread * normal(*shape).round(3)
    x[:, 5], x[:, 9] = -3, np.nan
    order = tj.jit(lambda x: np.argsort(x, kind="stable"))(x)
    np.testing.assert_array_equal(order, np.argsort(x, kind="stable"))
