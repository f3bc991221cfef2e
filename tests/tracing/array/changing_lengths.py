"""Bodies of loops whose slices and temporaries change their length from pass to pass."""

import functools

import numpy as np
import pytest
from scipy import linalg, special

import tracejit as tj

STARTS, PLACES = np.array([0, 2, 2, 3, 7, 8, 11]), np.array([3, 0, -1, 2, 2, 5, 1, -6, 4, 0, 3])


def weigh(v):
    """A number that depends on the shape of `v`, and on the place of each element."""
    total = np.sum(np.sin(v))
    for axis in range(v.ndim):
        total = total + np.sum(np.cos(np.cumsum(v, axis) * (axis + 0.5))) + v.shape[axis]
    return total


def looped(body):
    """The function of `x` and `a` that runs `body` in a compiled loop, and its plain twin."""

    def step(i, carry):
        total, x, a = carry
        x, a = x.copy(), a.copy()
        found = body(x, a, i)
        return total * 0.9 + (0.0 if found is None else weigh(np.asarray(found))), x, a

    def finish(total, x, a):
        return total + weigh(x) + weigh(a)

    def traced(x, a):
        return finish(*tj.fori_loop(0, len(x), step, (np.float64(0), x, a)))

    def plain(x, a):
        return finish(*functools.reduce(lambda c, i: step(i, c), range(len(x)), (0.0, x, a)))

    return traced, plain


def assign(x, key, new):
    x[key] = new


def add_to(x, key, new):
    x[key] += new


def scale_a_view(x, a, i):
    view = a[i:, :i].T[::-1]
    view *= x[i:]
    view[1:, 0] = x[0]


def see_a_later_write(x, a, i):
    view = x[: i + 1]
    x[0] = a[i, i]
    return view


def write_into_a_temporary(x, a, i):
    t = x[: i + 1] * 2
    t[0] += a[i, 0]
    t[-1] *= 3
    t[1:] -= t[:-1]
    t /= 1 + x[0]
    return t


def eliminate(x, a, k):
    a[k, k] += 10
    a[k + 1 :, k] /= a[k, k]
    a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


def reflect(x, a, k):
    v = a[k:, k].copy()
    v[0] += 2 * np.linalg.norm(v)
    v /= np.linalg.norm(v)
    a[k:, k:] -= 2 * np.outer(v, v @ a[k:, k:])


def overwrite_the_length(x, a, i):
    ends = (a[0] * 5).astype(int) * 0 + np.arange(len(x))
    ends[0] = 2
    part = x[: ends[i]] * 2
    ends[i] = 1
    return part * ends.sum()


def definite(rows):
    return rows @ rows.T + np.eye(len(rows))


def factors(x, a, i):
    square = definite(a[: i + 1])
    low = np.linalg.cholesky(square)
    half = linalg.solve_triangular(low, x[: i + 1], lower=True)
    return linalg.cho_solve(linalg.cho_factor(square), half) + np.log(np.diag(low)).sum()


def readings(x, a, i):
    seen = a[i] > 1
    spread = definite(a[seen]) + x[0] * np.eye(seen.sum())
    return np.linalg.slogdet(spread)[1] + x[seen] @ np.linalg.solve(spread, a[seen])


def block_of_a_mask(x, a, i):
    seen = a[i] > 1
    block = a[np.ix_(seen, seen)] + a[seen][:, seen].T
    x[seen] += np.sin(block @ x[seen]) / 9
    a[np.ix_(seen, ~seen)] *= 0.99
    return block


def group(i):
    starts = np.asarray(STARTS)
    return np.asarray(PLACES)[starts[i % 6] : starts[i % 6 + 1]]


BODIES = {
    "head": lambda x, a, i: x[:i],
    "tail": lambda x, a, i: x[i:],
    "row": lambda x, a, i: a[i, i + 1 :],
    "corner": lambda x, a, i: a[i + 1 :, i:],
    "window": lambda x, a, i: x[np.maximum(0, i - 2) : i],
    "reversed": lambda x, a, i: x[:i][::-1] * x[1 : i + 1][:i],
    "convolution": lambda x, a, i: x[i::-1] @ a[0, : i + 1],
    "steps": lambda x, a, i: a[i::2, :i:3],
    "of a slice": lambda x, a, i: x[i:][1:-1],
    "ends": lambda x, a, i: x[i:][0] * x[: i + 1][-1] + a[i:, i:][-1, 0],
    "scalars": lambda x, a, i: np.exp(-x[0] * (x[i] - x[:i])) / a[0, 0],
    "logarithm": lambda x, a, i: np.log(x[:i]) / np.sqrt(a[i, :i]) ** x[1],
    "equal at run time": lambda x, a, i: x[:i] * x[len(x) - i :],
    "one broadcasts": lambda x, a, i: x[: 1 + (i % 2) * (i - 1)] * a[0, :i],
    "against a fixed length": lambda x, a, i: x[: 1 + 2 * (i % 2)] * a[0, :3],
    "column and row": lambda x, a, i: x[:i, None] - x[None, i:] * a[:i, i:],
    "fixed rows": lambda x, a, i: a[:, :i] * x[:, None] + x[:i],
    "sizes": lambda x, a, i: len(x[i:]) * x[0] + a[:i, 1:].size + np.shape(a[:, :i])[1],
    "extremes": lambda x, a, i: x[i:].max() * a[i:, : i + 1].min(0),
    "places": lambda x, a, i: x[i + np.argmax(x[i:])] * a[i:, :i].argmin(axis=0),
    "moments": lambda x, a, i: x[i:].mean() + a[:i, i:].var(axis=1) + a[i:].std(ddof=0.5),
    "product": lambda x, a, i: np.prod(x[:i]) + np.cumprod(x[i:]),
    "truth": lambda x, a, i: x[0] * (x[:i] > 1).any() + x[1] * np.all(x[i:] > 0.6),
    "logsumexp": lambda x, a, i: special.logsumexp(a[i:, : i + 1], axis=0),
    "softmax": lambda x, a, i: special.softmax(x[i:]),
    "norm": lambda x, a, i: np.linalg.norm(x[i:]) + np.linalg.norm(a[i:, i:], 1),
    "dot": lambda x, a, i: np.dot(a[i, :i], x[:i]),
    "matrix and vector": lambda x, a, i: a[i:, :i] @ x[:i] + x @ a[:, i:],
    "matrices": lambda x, a, i: a[i:, :i] @ a[:i, 1:] @ a[i:, 1:].T,
    "einsum": lambda x, a, i: np.einsum("ij,j,k->ki", a[i:, :i], x[:i], x[i:]),
    "where": lambda x, a, i: np.where(x[:i] > 1, a[0, :i], x[0]).clip(0.7, 1.5),
    "diff": lambda x, a, i: np.diff(a[i:, :i], axis=0),
    "join": lambda x, a, i: np.concatenate([x[:i], [1.5], a[0, i:], x[:2]]),
    "append": lambda x, a, i: np.append(x[:i], a[i, i]),
    "stack": lambda x, a, i: np.vstack([a[:i, i:], np.stack([x[i:], x[i:] ** 2])]),
    "reshape": lambda x, a, i: x[:i].reshape(-1, 1) * np.flip(x[i:]),
    "indices": lambda x, a, i: x[group(i)] * a[group(i), i],
    "rows by indices": lambda x, a, i: a[:i, group(i)],
    "fixed indices": lambda x, a, i: a[i:, :i][[0, -1]],
    "selection": lambda x, a, i: np.sum(x[:i][a[0, :i] > 1]) + a[:i][x[:i] > 1].sum(),
    "like": lambda x, a, i: np.ones_like(x[:i]) + x[:i].astype(np.float32).astype(int),
    "complex": lambda x, a, i: abs(np.prod(x[:i] + 1j) * np.exp(1j * x[i:])).sum(),
    "assign": lambda x, a, i: assign(a, np.s_[i, :i], x[:i]),
    "fill": lambda x, a, i: assign(a, np.s_[:i, i:], x[i]),
    "assign rows": lambda x, a, i: assign(a, np.s_[i:, :i], x[:i] * 2),
    "shift": lambda x, a, i: assign(x, np.s_[1 : i + 1], x[:i]),
    "add": lambda x, a, i: add_to(x, np.s_[i:], a[i:, i]),
    "assign by indices": lambda x, a, i: assign(x, group(i), a[i][group(i)]),
    "add at": lambda x, a, i: np.add.at(x, group(i), a[i][group(i)]),
    "assign by a mask": lambda x, a, i: assign(x[:i], x[:i] > 1, a[0, 0] / 3),
    "view": scale_a_view,
    "later write": see_a_later_write,
    "temporary": write_into_a_temporary,
    "elimination": eliminate,
    "reflection": reflect,
    "triangles": lambda x, a, i: np.tril(a[:i, i:]) - np.triu(a[:i, i:], 1) * np.trace(a[i:, :i]),
    "diagonals": lambda x, a, i: np.diag(np.diag(a[i:, i:]) * x[i:]) + np.eye(len(x[i:])),
    "inverse": lambda x, a, i: np.linalg.inv(definite(a[:i])) * np.linalg.det(a[i:, i:] / 3),
    "solve": lambda x, a, i: np.linalg.solve(definite(a[i:]), a[i:, :i]),
    "factors": factors,
    "length overwritten": overwrite_the_length,
    "readings": readings,
    "block of a mask": block_of_a_mask,
    "nonzero": lambda x, a, i: x[np.flatnonzero(a[i, i:] > 1)][::-1] * a[a > x[i]][:3].sum(),
}


def cases(quick):
    """All the bodies, of which only these run by default."""
    slow = pytest.mark.slow
    return [
        pytest.param(body, id=name, marks=() if name in quick else slow)
        for name, body in BODIES.items()
    ]
