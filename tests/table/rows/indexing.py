"""Reading and writing by index."""

import numpy as np

from tests.table.row import booleans, integers, real, row

X, PLACES = real(3, 2, 4), integers(5, low=-3, high=3)


def written(write):
    """Code that gives a copy of its first argument, after `write` has changed it."""

    def code(x, *others):
        x = x.copy()
        write(x, *others)
        return x

    return code


def set_slices(x, y):
    x[1:] = x[:-1]
    x[0, :, ::-2] = y
    x[-1][0][1] *= y[0]
    x.T[2] += 1


def set_by_arrays(x, places, y):
    x[places, 1] = y
    x[:, [1, 0], [0, 3]] += y[0, :2]


def set_by_masks(x, mask):
    x[mask] = 2
    x[x < 0] *= x[x < 0]
    x[:, mask[0]] -= 1


def set_flat(x, y):
    x.flat[::5] = y


def masked_reductions(x, mask):
    chosen = x[mask]
    return np.exp(chosen).sum(0), chosen.mean(), chosen.var(0), (chosen * x[mask]).max()


get, put = np.ndarray.__getitem__, np.ndarray.__setitem__
ROWS = [
    row(get, lambda x: (x[1], x[::-1, None, 1], x[..., 1:3], x[2, 1, -1], x[1:][1:, 0]), X),
    row(
        get,
        lambda x, i: (x[i], x[i, :, i], x[:, 1, i], x[i[0], :, 1:], x[i[:, None], [0, 1]]),
        X,
        PLACES,
    ),
    row(get, masked_reductions, X, booleans(3, 2)),
    row(get, lambda x, mask: (x[mask], x[:, mask[0]]), X, booleans(3, 2), skip="vmap"),
    row(put, written(set_slices), X, real(2)),
    row(put, written(set_by_arrays), X, PLACES, real(5, 4)),
    row(put, written(set_by_masks), X, booleans(3, 2)),
    row(np.take, lambda x, i: (np.take(x, i), np.take(x, 3 * i, 1, mode="wrap")), X, PLACES),
    row(np.ndarray.take, lambda x, i: (x.take(i, -1, mode="clip"), x.take(1, 0)), X, PLACES),
    row(np.nonzero, booleans(3, 4), skip="vmap"),
    row(np.ndarray.nonzero, lambda x: x.nonzero(), booleans(5), skip="vmap"),
    row(np.ndarray.flat, written(set_flat), X, real(2)),
    row(np.ndarray.fill, written(lambda x: x[1].fill(x[0, 0, 0])), X),
    row(
        np.copyto,
        written(lambda x, y, keep: np.copyto(x, y, where=keep)),
        X,
        real(4),
        booleans(2, 4),
    ),
    row(np.put, written(np.put), X, PLACES, real(2)),
    row(np.ndarray.put, written(lambda x, i: x.put(i, 7, mode="clip")), X, PLACES),
    row(np.fill_diagonal, written(np.fill_diagonal), real(3, 4), real(2)),
    row(np.fill_diagonal, written(lambda x: np.fill_diagonal(x, 1, wrap=True)), real(5, 2)),
]
