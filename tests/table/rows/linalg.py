"""`np.linalg`."""

import numpy as np
from numpy import linalg

from tests.table.row import complexes, definite, integers, real, row


def vector_norms(x):
    orders = (None, 0, 1, 2, 3, 0.5, -1, np.inf)
    return [linalg.norm(x, order, axis=-1) for order in orders], linalg.norm(x, keepdims=True)


def matrix_norms(x):
    orders = ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
    return [linalg.norm(x, order, (2, 0), keepdims=k % 2) for k, order in enumerate(orders)]


def shifted(a):
    """Well conditioned and not symmetric, with each triangle standing for a definite matrix."""
    return a + 9 * np.eye(a.shape[-1], dtype=a.dtype)


def solves(a, b):
    return linalg.solve(shifted(a), b), linalg.solve(shifted(a), b[:, 0])


def choleskies(a):
    return linalg.cholesky(shifted(a)), linalg.cholesky(shifted(a), upper=True)


def svds(a):
    return linalg.svd(a), linalg.svd(a.mT, full_matrices=False), linalg.svd(a, compute_uv=False)


def hermitian_svds(a):
    return linalg.svd(a, hermitian=True), linalg.svd(a, compute_uv=False, hermitian=True)


def qrs(a):
    return linalg.qr(a), linalg.qr(a, "complete"), linalg.qr(a, "r"), linalg.qr(a.mT)


def pseudo_inverses(a):
    deficient = a @ a.mT.conj()
    return linalg.pinv(a), linalg.pinv(a.mT, rtol=None), linalg.pinv(deficient, rcond=1e-6)


def chains(v, a, b, w):
    return [linalg.multi_dot(x) for x in ([v, a, b, w], [a, b, w], [v, a, b], [a, b, a], [a, b])]


ROWS = [
    row(linalg.norm, vector_norms, real(3, 4)),
    row(linalg.norm, vector_norms, complexes(3, 4)),
    row(linalg.norm, matrix_norms, real(3, 2, 4)),
    row(linalg.norm, real(3, 2, 2)),
    row(linalg.norm, real(4), ord=-np.inf),
    row(linalg.vector_norm, real(3, 2, 4), axis=(2, 0), ord=3, keepdims=True),
    row(linalg.vector_norm, real(3, 2)),
    row(linalg.matrix_norm, complexes(2, 3, 4), ord=1),
    row(linalg.cond, lambda a: [linalg.cond(a, p) for p in (None, -2)], real(2, 3, 3), skip="tied"),
    row(linalg.cond, lambda a: [linalg.cond(shifted(a), p) for p in (1, "fro")], real(3, 3)),
    row(linalg.solve, solves, real(2, 3, 3), real(3, 2)),
    row(linalg.solve, complexes(3, 3), real(2, 3, 4)),
    row(linalg.inv, lambda a: linalg.inv(shifted(a)), real(2, 3, 3)),
    row(linalg.inv, complexes(4, 4), skip="tied"),
    row(linalg.det, real(2, 3, 3)),
    row(linalg.det, complexes(4, 4)),
    row(linalg.slogdet, real(2, 3, 3)),
    row(linalg.slogdet, complexes(3, 3)),
    row(linalg.cholesky, choleskies, real(2, 3, 3)),
    row(linalg.cholesky, choleskies, complexes(3, 3)),
    row(linalg.cholesky, definite(4)),
    row(linalg.matrix_power, lambda a: [linalg.matrix_power(a, n) for n in (0, 1, 5)], real(3, 3)),
    row(linalg.matrix_power, definite(2, 3), -3),
    row(linalg.matrix_power, integers(3, 3), 6),
    row(linalg.tensorsolve, real(2, 4, 2), real(4), axes=(0, 2), skip="tied"),
    row(linalg.tensorinv, real(2, 2, 4), skip="tied"),
    row(linalg.eigh, real(2, 3, 3)),
    row(linalg.eigh, complexes(3, 3), UPLO="U"),
    row(linalg.eigvalsh, complexes(2, 3, 3)),
    row(linalg.eig, complexes(2, 3, 3)),
    row(linalg.eig, definite(3), skip="vmap"),  # whether the result is complex depends on the data
    row(linalg.eigvals, real(4, 4), skip="vmap"),
    row(linalg.svd, svds, real(2, 4, 3)),
    row(linalg.svd, complexes(3, 4), full_matrices=False),
    row(linalg.svd, hermitian_svds, real(3, 3)),
    row(linalg.svdvals, real(2, 3, 4)),
    row(linalg.qr, qrs, real(2, 4, 3)),
    row(linalg.qr, complexes(4, 3)),
    row(linalg.pinv, pseudo_inverses, real(4, 3), skip="float32", tolerance=1e-8),
    row(linalg.pinv, complexes(2, 3, 4)),
    row(linalg.pinv, real(4, 4), rcond=0.5),
    row(linalg.pinv, real(3, 3), hermitian=True),
    row(linalg.lstsq, real(5, 3), real(5), skip="vmap"),  # the rank decides the residuals' shape
    row(linalg.lstsq, complexes(3, 4), real(3, 2)),
    row(linalg.matrix_rank, lambda a: linalg.matrix_rank(a @ a.mT), real(2, 4, 3), smooth=False),
    row(linalg.matrix_rank, real(4, 3), tol=1.5, smooth=False),
    row(linalg.multi_dot, chains, real(3), real(3, 4), real(4, 3), real(3)),
    row(linalg.matmul, real(3, 4), real(4)),
    row(linalg.tensordot, real(3, 4), real(4, 2), axes=1),
    row(linalg.vecdot, complexes(3, 4), complexes(3, 4), axis=0),
    row(linalg.outer, real(3), real(4)),
    row(linalg.cross, real(2, 3), real(3)),
    row(linalg.trace, real(2, 3, 4), offset=1),
    row(linalg.diagonal, real(2, 3, 4), offset=-1),
    row(linalg.matrix_transpose, real(2, 3, 4)),
]
