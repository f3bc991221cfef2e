"""Diagonals, triangles, special products, windows and convolutions."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.table.row import complexes, real, row


def in_all_modes(function):
    def code(x, y):
        return [
            function(*pair, mode) for pair in ((x, y), (y, x)) for mode in ("full", "same", "valid")
        ]

    return code


ROWS = [
    row(np.tri, lambda x: np.tri(3, k=-1) * x, real(3)),
    row(np.tril, lambda x: (np.tril(x), np.tril(x, -1), np.tril(x[0, 0])), real(2, 3, 4)),
    row(np.triu, lambda x: (np.triu(x), np.triu(x, 2)), real(3, 4)),
    row(
        np.diag,
        lambda x: (np.diag(x, 1), np.diag(x[0]), np.diag(x[0], 2), np.diag(x[1], -1)),
        real(2, 3),
    ),
    row(np.diagflat, real(2, 2), -1),
    row(np.trace, lambda x: (np.trace(x), np.trace(x, 1, 1, 2)), real(2, 3, 4)),
    row(np.ndarray.trace, lambda x: x.trace(), complexes(3, 3)),
    *[
        row(f, lambda x, f=f: x[f(x)], real(3, 3))
        for f in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from)
    ],
    row(np.kron, lambda x, y: (np.kron(x, y), np.kron(y[0], x)), real(2, 3), complexes(3, 2)),
    row(
        np.cross,
        lambda x, y: (np.cross(x, y), np.cross(y, y[::-1]), np.cross(x.T, y, axis=0)),
        real(2, 3),
        real(3),
    ),
    row(np.vander, lambda x: (np.vander(x), np.vander(x, 4, True), np.vander(x, 1)), real(3)),
    row(
        sliding_window_view,
        lambda x: (sliding_window_view(x, (2, 3)), sliding_window_view(x, 2, -1)),
        real(3, 4),
    ),
    row(np.convolve, in_all_modes(np.convolve), real(7), real(4)),
    row(np.correlate, in_all_modes(np.correlate), complexes(5), complexes(2)),
]
