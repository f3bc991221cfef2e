"""Matrix products and `einsum`."""

import numpy as np

from tests.table.row import booleans, complexes, real, row


def matmul(a, b, v):
    return a @ b, v @ b, a @ v, v @ v, np.matmul(a[0, 0], b[0])


def einsum_of_one(a):
    return [np.einsum(s, a) for s in ("iij", "iij->ji", "...j->j...", "ijk->", "kji")]


def einsum_of_two(a, b):
    forms = ("ij,jk", "ij,jk->ijk", "ij,kl->li", "...j,j...", "ij,jk->j")
    return [np.einsum(s, a, b[:, :1]) for s in forms], np.einsum(a, [0, 1], b, [1, 2], [2, 0])


ROWS = [
    row(np.matmul, matmul, real(2, 1, 3, 4), real(5, 4, 2), real(4)),
    row(np.matmul, booleans(3, 4), booleans(4, 2)),
    row(
        np.dot,
        lambda a, b: (np.dot(a, b), np.dot(2, a), np.dot(a[0], b[0])),
        real(3, 4),
        real(2, 4, 5),
    ),
    row(np.ndarray.dot, lambda a, v: a.dot(v), real(3, 4), real(4)),
    row(np.inner, real(3, 4), real(2, 4)),
    row(np.outer, real(3, 2), real(4)),
    row(np.vdot, complexes(3, 2), complexes(2, 3)),
    row(np.vecdot, complexes(4, 3), real(4, 1), axis=0),
    row(np.tensordot, real(3, 4, 2), real(4, 5, 3), ([1, 0], [0, 2])),
    row(
        np.tensordot,
        lambda a, b: [np.tensordot(a, b, k) for k in (0, 1, 2)],
        real(3, 3),
        real(3, 3),
    ),
    row(np.einsum, einsum_of_one, real(3, 3, 2)),
    row(np.einsum, einsum_of_two, real(3, 4), real(4, 2)),
    row(np.einsum, "ij,ik,jkl,l->il", real(5, 3), real(5, 2), real(3, 2, 4), real(4)),
    row(np.matvec, real(2, 3, 4), real(4)),
    row(np.vecmat, complexes(3), real(2, 3, 4)),
]
