"""Making and rearranging arrays, and what an array says of itself."""

import numpy as np

from tests.table.row import complexes, positive, real, row

X = real(3, 2, 4)


def filled(make):
    def code(x):
        y = make(x)
        y[...] = x
        return y

    return code


ROWS = [
    row(np.array, lambda x: (np.array([[x[0], 1], (2.5, x[1])]), np.array(x, ndmin=3)), real(3)),
    row(np.asarray, lambda x: np.asarray([x, 2 * x], complex), real(3)),
    *[row(f, X) for f in (np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.copy)],
    row(np.astype, real(3), np.complex128),
    row(np.ndarray.astype, lambda x: (x.astype(bool), x.astype(np.float32)), X, smooth=False),
    row(np.ndarray.copy, lambda x: x.copy(), X),
    row(np.float64, lambda x: (np.float64(x), np.float64(x.sum())), real(3)),
    row(np.zeros, lambda x: x + np.zeros((2, *x.shape), np.float32), real(3)),
    row(np.ones, lambda x: x * np.ones(x.shape, int), real(3)),
    row(np.empty, filled(lambda x: np.empty(x.shape)), real(3)),
    row(np.full, lambda x: (np.full((2, 3), x), np.full(2, 7) * x.sum()), real(3)),
    row(np.zeros_like, lambda x: x + np.zeros_like(x), X),
    row(np.ones_like, lambda x: x.sum() * np.ones_like(x, bool, shape=2), X),
    row(np.empty_like, filled(np.empty_like), X),
    row(np.full_like, lambda x: np.full_like(x, x.size / 5) * x, X),
    row(np.eye, lambda x: x * np.eye(3, 4, -1), real(4)),
    row(np.identity, lambda x: x * np.identity(3, int), real(3)),
    row(
        np.arange,
        lambda x: (np.arange(x, x + 1, 0.3), np.arange(9, 2, -2)),
        positive(),
        skip="vmap nan",
    ),
    row(np.reshape, lambda x: (np.reshape(x, (4, -1)), np.reshape(x, (6, 4), order="F")), X),
    row(np.ndarray.reshape, lambda x: (x.reshape(-1), x.reshape(2, 12)), X),
    row(np.ravel, lambda x: [np.ravel(x.T, order) for order in "CFAK"], X),
    row(np.ndarray.ravel, lambda x: x.ravel(), X),
    row(np.ndarray.flatten, lambda x: x.flatten("F"), X),
    row(np.transpose, lambda x: (np.transpose(x), np.transpose(x, (1, -1, 0))), X),
    row(np.ndarray.transpose, lambda x: (x.transpose(2, 0, 1), x.transpose()), X),
    row(np.ndarray.T, lambda x: x.T, X),
    row(np.ndarray.mT, lambda x: x.mT, X),
    row(np.matrix_transpose, X),
    row(np.swapaxes, X, 0, -1),
    row(np.ndarray.swapaxes, lambda x: x.swapaxes(0, 1), X),
    row(np.moveaxis, X, [0, 1], [-1, 0]),
    row(np.expand_dims, X, (0, -2)),
    row(np.squeeze, real(3, 1, 2, 1)),
    row(np.ndarray.squeeze, lambda x: x.squeeze(axis=1), real(3, 1, 1)),
    row(np.broadcast_to, real(3, 1), (2, 3, 4)),
    row(np.flip, lambda x: (np.flip(x), np.flip(x, (0, -1))), X),
    row(np.diagonal, X, -1, 2, 0),
    row(np.ndarray.diagonal, lambda x: (x.diagonal(), x.diagonal(2), x.diagonal(9)), real(3, 4)),
    row(
        np.concatenate,
        lambda x, y: (np.concatenate([x, y], -1), np.concatenate((x, 1), None)),
        real(3, 2),
        real(3, 4),
    ),
    row(np.stack, lambda x, y: (np.stack([x, y]), np.stack((x, y, x), -1)), X, X),
    row(np.roll, lambda x: (np.roll(x, 5), np.roll(x, (1, -1), (0, 2))), X),
    row(np.real, lambda z: (np.real(z), z.real, z.sum().real), complexes(3)),
    row(np.imag, lambda z: (np.imag(z), z.imag, z.real.imag), complexes(3)),
    row(np.ndarray.conj, lambda z: z.conj(), complexes(3)),
    row(np.shape, lambda x: x.sum() * np.ones(np.shape([x, x])), X),
    row(np.ndim, lambda x: x * np.ndim(x), X),
    row(np.size, lambda x: x * np.size(x) * x.nbytes, X),
    row(
        np.iscomplexobj, lambda x, z: (x * np.iscomplexobj(z), z * np.isrealobj(x)), X, complexes(2)
    ),
    row(np.result_type, lambda x: x.astype(np.result_type(x, 1j)), X),
    row(np.ndarray.item, lambda x: x.item(3) * x.item(1, 0) * x, real(3, 2), skip="float32"),
    row(np.ndarray.tolist, lambda x: np.array(x.tolist()), real(3, 2)),
]
