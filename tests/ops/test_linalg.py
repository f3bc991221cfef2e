"""The derivative and batching rules of the library primitives, against finite differences."""

import itertools

import numpy as np
import pytest

from tracejit import ops
from tracejit.ir import ArrayType, build_graph, emit, verify
from tracejit.ops.fourier import Fourier
from tracejit.ops.linalg.banded import BandedSolve
from tracejit.ops.linalg.determinants import determinant, log_determinant
from tracejit.ops.linalg.eigen import Eig, Eigh
from tracejit.ops.linalg.elimination import LU, factorise, solve
from tracejit.ops.linalg.orthogonal import QR
from tracejit.ops.linalg.singular import SVD
from tracejit.ops.linalg.triangular import Cholesky, TriangularSolve
from tracejit.ops.primitive import is_differentiable
from tracejit.ops.sorting import argsort, take_in_order
from tracejit.transforms.autodiff.forward import instantiate, jvp
from tracejit.transforms.autodiff.reverse import Tape
from tracejit.transforms.batching import batch

pytestmark = pytest.mark.parametrize("dtype", ["float64", "complex128"])
STEP = 1e-6


def sort(x):
    return take_in_order(x, argsort(x))


def normal(dtype, *shape, seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype)


def like(arrays, seed):
    return [normal(x.dtype, *x.shape, seed=seed + k) for k, x in enumerate(arrays)]


def graph_of(body, arrays):
    def floats(*values):
        results = body(*values) if not hasattr(body, "infer") else emit(body, *values)
        return list(filter(is_differentiable, results))

    graph = build_graph(floats, [ArrayType(x.shape, x.dtype) for x in arrays])
    verify(graph)
    return graph


def run(body, arrays):
    return ops.interpret(graph_of(body, arrays), arrays)


def inner(xs, ys):
    return sum(np.vdot(x, y).real for x, y in zip(xs, ys, strict=True))


def check_derivatives(body, arrays, order):
    graph, count = graph_of(body, arrays), len(arrays)

    def forward(*values):
        return instantiate(*jvp(graph, values[:count], values[count:]))

    def backward(*values):
        tape = Tape(graph, values[:count], [True] * count)
        return instantiate(values[:count], tape.backward(values[count:]))

    tangents, cotangents = like(arrays, 10 * order), like(graph.outputs, 100 * order)
    ahead, behind = (
        ops.interpret(graph, [x + step * t for x, t in zip(arrays, tangents, strict=True)])
        for step in (STEP, -STEP)
    )
    changes = run(forward, [*arrays, *tangents])
    for change, a, b in zip(changes, ahead, behind, strict=True):
        slope = (a - b) / (2 * STEP)
        np.testing.assert_allclose(change, slope, atol=1e-6 * (1 + np.abs(slope).max()))
    pulled = run(backward, [*arrays, *cotangents])
    assert inner(pulled, tangents) == pytest.approx(inner(cotangents, changes))
    if order > 1:
        check_derivatives(forward, [*arrays, *tangents], order - 1)
        check_derivatives(backward, [*arrays, *cotangents], order - 1)


def check(body, *arrays, order=2):
    """Both modes to `order`, then each way of batching, and the derivatives of that."""
    check_derivatives(body, arrays, order)
    graph = graph_of(body, arrays)
    for flags in filter(any, itertools.product([False, True], repeat=len(arrays))):
        others = [1.1 * x if flag else x for x, flag in zip(arrays, flags, strict=True)]
        triples = zip(arrays, others, flags, strict=True)
        stacked = [np.stack([x, y]) if flag else x for x, y, flag in triples]
        batched = lambda *values, flags=flags: batch(graph, values, flags)[0]
        expected = zip(ops.interpret(graph, arrays), ops.interpret(graph, others), strict=True)
        for got, pair in zip(run(batched, stacked), expected, strict=True):
            np.testing.assert_allclose(got, np.stack(pair), atol=1e-10)
        check_derivatives(batched, stacked, 1)


def test_triangular_solve(dtype):
    a, b = normal(dtype, 2, 3, 3) + 3 * np.eye(3), normal(dtype, 2, 3, 2)
    for flags in itertools.product([False, True], repeat=3):
        check(TriangularSolve(*flags), a, b)


def test_cholesky(dtype):
    check(Cholesky(), normal(dtype, 2, 4, 4) + 8 * np.eye(4), order=3)


def test_lu(dtype):
    check(LU(), normal(dtype, 2, 4, 4))


@pytest.mark.parametrize("adjoint", [False, True])
def test_solve_broadcasts(dtype, adjoint):
    body = lambda a, b: [solve(factorise(a), b, adjoint)]
    a, b = normal(dtype, 2, 1, 3, 3), normal(dtype, 4, 3, 2)
    expected = np.linalg.solve(a.mT.conj() if adjoint else a, b)
    np.testing.assert_allclose(run(body, [a, b])[0], expected)
    check(body, a, b)


@pytest.mark.parametrize("n", [1, 2, 3, 5])
def test_determinants(dtype, n):
    a = normal(dtype, 2, n, n)
    body = lambda a: [determinant(a), *log_determinant(a)]
    for got, expected in zip(
        run(body, [a]), [np.linalg.det(a), *np.linalg.slogdet(a)], strict=True
    ):
        np.testing.assert_allclose(got, expected)
    check(body, a, order=3)


@pytest.mark.parametrize("n", [2, 3, 4])
def test_determinant_at_awkward_matrices(dtype, n):
    hollow = normal(dtype, n, n) * (np.arange(n) > 0)
    for a in (np.zeros((n, n)), np.ones((n, n)), np.eye(n), np.eye(n, k=1), hollow):
        check_derivatives(lambda a: [determinant(a)], [a.astype(dtype)], 2)


def test_eigh(dtype):
    for lower, vectors in itertools.product([False, True], repeat=2):
        check(Eigh(lower, vectors), normal(dtype, 2, 4, 4))


@pytest.mark.parametrize("vectors", [False, True])
def test_eig(dtype, vectors):
    check(Eig(vectors), normal(dtype, 2, 4, 4))


def test_repeated_eigenvalues_each_count_once(dtype):
    total = lambda a: [ops.reduce("add", emit(Eig(vectors=False), a)[0], [0])]
    check_derivatives(total, [np.eye(3, dtype=dtype)], 1)


@pytest.mark.parametrize("shape", [(2, 3, 3), (4, 3), (3, 4), (9, 2), (2, 9)])
def test_svd_and_qr(dtype, shape):
    for operation in (SVD("values"), SVD("reduced"), QR(complete=False)):
        check(operation, normal(dtype, *shape))


def test_complements(dtype):
    check(QR(complete=True), normal(dtype, 5, 2))


def test_banded_solve(dtype):
    for (lower, upper), adjoint in itertools.product([(0, 1), (2, 1)], [False, True]):
        bands = normal(dtype, 2, lower + upper + 1, 5)
        bands[:, upper] += 3
        check(BandedSolve(lower, upper, adjoint), bands, normal(dtype, 2, 5, 2))


def test_fourier(dtype):
    kinds = ["rfft"] if dtype == "float64" else ["fft", "ifft", "irfft"]
    for kind, n, power in itertools.product(kinds, [1, 4, 5], [0, 0.5, 1]):
        x = normal(dtype, 2, n // 2 + 1 if kind == "irfft" else n, 3)
        check(Fourier(kind, 1, n, power), x, order=1)


def test_sort(dtype):
    x = normal(dtype, 2, 3, 5)
    np.testing.assert_array_equal(run(lambda x: [sort(x)], [x])[0], np.sort(x))
    check(lambda x: [sort(x)], x)
