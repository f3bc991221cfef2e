"""Each native routine against its primitive's NumPy evaluation, called as a compiled step does."""

import ctypes
import itertools
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
from scipy.linalg import cython_lapack

from tracejit.ir import ArrayType
from tracejit.ops.fourier import Fourier
from tracejit.ops.linalg.banded import BandedSolve
from tracejit.ops.linalg.determinants import UpperCofactors
from tracejit.ops.linalg.eigen import Eig, Eigh
from tracejit.ops.linalg.elimination import LU
from tracejit.ops.linalg.orthogonal import QR
from tracejit.ops.linalg.schur import Balance, Schur, TriangularSylvester
from tracejit.ops.linalg.singular import SVD
from tracejit.ops.linalg.triangular import Cholesky, CholeskyPullback, TriangularSolve
from tracejit.ops.sorting import Argsort
from tracejit.runtime.routines import find_routine, gemm_routine

FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3)
MARGIN = 64
some_dtypes = pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
doubles = pytest.mark.parametrize("dtype", ["float64", "complex128"])


def run(routine, inputs, output_types):
    """The outputs. They start as rubbish, and no byte around them or in an input may change."""
    sizes = [*(t.size * t.dtype.itemsize for t in output_types), routine.workspace_bytes]
    blocks = [np.full(size + 2 * MARGIN, 0xFF, np.uint8) for size in sizes]
    *outputs, workspace = (block[MARGIN:-MARGIN] for block in blocks)
    given = [np.array(x, order="C") for x in inputs]
    addresses = np.array([x.ctypes.data for x in (*given, *outputs)], np.int64)
    settings = np.array(routine.settings, np.int64)
    arguments = (x.ctypes.data for x in (addresses, settings, workspace))
    assert FUNCTION(routine.address)(*arguments) == 0
    assert all((b[:MARGIN] == 0xFF).all() and (b[-MARGIN:] == 0xFF).all() for b in blocks)
    assert [x.tobytes() for x in given] == [x.tobytes() for x in inputs]
    return [x.view(t.dtype).reshape(t.shape) for x, t in zip(outputs, output_types, strict=True)]


def native(operation, *inputs):
    types = [ArrayType(x.shape, x.dtype) for x in inputs]
    return run(find_routine(operation, types), inputs, operation.infer(*types))


def agrees(operation, *inputs):
    for got, expected in zip(native(operation, *inputs), operation.evaluate(*inputs), strict=True):
        assert got.dtype == expected.dtype
        tolerance = 500 * np.finfo(got.dtype).eps if got.dtype.kind in "fc" else 0
        size = float(np.abs(expected).max())
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * size)


def normal(dtype, *shape):
    real, imaginary = np.random.default_rng(shape).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def dominant(dtype, n):
    return normal(dtype, 2, n, n) / n + 3 * np.eye(n, dtype=dtype)


@some_dtypes
def test_triangular_solve(dtype):
    for n, width, *flags in itertools.product([1, 4, 20], [1, 3], *[[False, True]] * 3):
        agrees(TriangularSolve(*flags), dominant(dtype, n), normal(dtype, 2, n, width))


def test_the_thread_count_of_blas_is_put_back():
    a = dominant("float64", 40)
    native(Cholesky(), a)  # loads the library
    with threadpoolctl.threadpool_limits(2):
        before = threadpoolctl.threadpool_info()
        native(Cholesky(), a)
        assert threadpoolctl.threadpool_info() == before


def test_a_zero_on_the_diagonal_gives_no_finite_solution():
    for dtype, n in itertools.product(["float64", "complex128"], [2, 20]):
        (x,) = native(TriangularSolve(True), np.zeros((n, n), dtype), np.ones((n, 2), dtype))
        assert not np.isfinite(x).any()


@some_dtypes
def test_cholesky_and_its_pullback(dtype):
    for n in (1, 5, 32, 33, 100):
        a = dominant(dtype, n)
        agrees(Cholesky(), a)
        agrees(CholeskyPullback(), Cholesky().evaluate(a)[0], normal(dtype, 2, n, n))


@pytest.mark.parametrize("n", [4, 20])
def test_cholesky_reports_the_first_bad_minor(n):
    a = dominant("float64", n)
    a[1, 2, 2] = a[1, 3, 3] = -1
    assert native(Cholesky(), a)[1].tolist() == [0, 3]


@some_dtypes
def test_lu(dtype):
    for n in (1, 2, 7, 30):
        a = normal(dtype, 3, n, n)
        a[1, :, n // 2] = 0
        agrees(LU(), a)


@doubles
def test_upper_cofactors(dtype):
    a = normal(dtype, 2, 6, 6)
    a[1, 2, 2] = 0
    agrees(UpperCofactors(), a)


@doubles
def test_banded_solve(dtype):
    for (lower, upper), adjoint in itertools.product([(0, 0), (1, 1), (2, 1)], [False, True]):
        bands = normal(dtype, 2, lower + upper + 1, 7)
        agrees(BandedSolve(lower, upper, adjoint), bands, normal(dtype, 2, 7, 3))


@doubles
def test_qr(dtype):
    for shape, complete in itertools.product([(5, 3), (3, 5), (1, 1), (70, 70)], [False, True]):
        agrees(QR(complete), normal(dtype, 2, *shape))


@doubles
def test_iterative_decompositions(dtype):
    square = normal(dtype, 2, 3, 5, 5)
    for vectors in (False, True):
        for operation in (Eigh(True, vectors), Eigh(False, vectors), Eig(vectors)):
            agrees(operation, square)
    for mode, shape in itertools.product(["values", "reduced", "full"], [(2, 5, 3), (3, 5)]):
        agrees(SVD(mode), normal(dtype, *shape))


@doubles
def test_eigh_gives_the_signs_of_scipy(dtype):
    for n, lower, subset in itertools.product([3, 150], [False, True], [None, (1, 3)]):
        agrees(Eigh(lower, True, "evr", subset), normal(dtype, 2, n, n))
    agrees(Eigh(True, True, "evr"), normal(dtype, 1, 1))


@pytest.fixture
def wide_lapack(monkeypatch):
    """Puts NumPy's own LAPACK, whose integers have 64 bits, in the place of SciPy's."""
    paths = list(Path(np.__file__).parents[1].glob("numpy.libs/*openblas64*"))
    if not paths:
        pytest.skip("needs the OpenBLAS of a NumPy wheel")
    library = ctypes.CDLL(str(paths[0]))
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    capsule, table = kind(("PyCapsule_New", ctypes.pythonapi)), cython_lapack.__pyx_capi__
    for name in list(table):
        if function := getattr(library, f"scipy_{name}_64_", None):
            monkeypatch.setitem(table, name, capsule(function, None, None))


@pytest.mark.slow
def test_lapack_may_have_integers_of_64_bits(wide_lapack):
    for test in (test_lu, test_banded_solve, test_qr):
        test("float64")
    for n in (1, 2, 9):
        a = dominant("float64", n)
        t = np.triu(a)
        agrees(Cholesky(), a)
        agrees(Balance(), a)
        agrees(TriangularSylvester(), t, t, a)
        t, z = native(Schur(), a)
        np.testing.assert_allclose(z @ t @ z.mT, a, atol=1e-12)
        w, v, converged = native(Eigh(True, True, "evr"), a + a.mT)
        np.testing.assert_allclose(v * w[:, None] @ v.mT, a + a.mT, atol=1e-12)
        assert converged


def test_a_failure_to_converge_is_reported_once():
    assert not native(SVD("reduced"), np.full((3, 3), np.nan))[-1]
    assert native(SVD("reduced"), np.eye(3))[-1]


@pytest.mark.parametrize("real", ["float32", "float64"])
def test_fourier(real):
    kinds = ["fft", "ifft", "rfft", "irfft"]
    for kind, axis, n, power in itertools.product(kinds, range(3), [1, 6, 37], [0, 0.5, 1]):
        shape = [3, 9, 4]
        shape[axis] = n // 2 + 1 if kind == "irfft" else n
        x = normal(real if kind == "rfft" else np.result_type(real, 1j), *shape)
        agrees(Fourier(kind, axis, n, power), x)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64", "uint64", "bool"])
def test_argsort(dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    for n in (1, 9, 96, 97, 5000):
        x = rng.integers(0, 2 if dtype.kind == "b" else 256, (2, n * dtype.itemsize), np.uint8)
        x = x.view(dtype)
        special = [np.nan, -np.nan, 0.0, -0.0, np.inf, -np.inf] if dtype.kind == "f" else [0, 1]
        x[1, ::2] = rng.choice(special, x[1, ::2].size)
        agrees(Argsort(), x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gemm(dtype):
    for k, flip_a, flip_b in itertools.product([0, 5], [False, True], [False, True]):
        a, b = normal(dtype, 2, 3, k), normal(dtype, 2, k, 4)
        routine = gemm_routine(np.dtype(dtype), 2, 3, 4, k, flip_a, flip_b)
        stored = [a.mT if flip_a else a, b.mT if flip_b else b]
        (got,) = run(routine, stored, [ArrayType((2, 3, 4), a.dtype)])
        np.testing.assert_allclose(got, a @ b, atol=1e-5)
