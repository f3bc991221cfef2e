"""Boolean selections: NumPy's results, and one compilation for all counts where they stay lazy."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_agrees


def updated(x, m):
    x[m] = np.sqrt(x[m] ** 2 + 1)
    x[~m] += 1
    x[x > 2] = 0


def updated_by_places(x, m):
    (rows,) = np.nonzero(m)
    x[rows] *= 2
    x[np.where(x > 0)] = 3
    np.add.at(x, rows // 2, x[m])


LAZY = {
    "sum": lambda x, m: np.log(x[x > 0]).sum(),
    "moments": lambda x, m: (x[m].mean(), x[m].var(0, ddof=1), np.std(x[m])),
    "extremes": lambda x, m: (x[m].max(), np.min(x[m], 0)),
    "two selections": lambda x, m: np.sum(x[x > 0] * (2 * x)[x > 0]),
    "rows": lambda x, m: np.prod(x[m].sum(1) - (x[m] * x[0]).max(axis=1)),
    "columns": lambda x, m: np.sum(x[m, 0] * x[m][:, 1]),
    "counts": lambda x, m: (len(x[m]) + 0.5, x[m].size + 0.5),
    "products": lambda x, m: (np.sum(x[m] @ x[0]), x[m, 0] @ x[m, 1]),
    "choices": lambda x, m: np.where(x[m] > 0, x[m], 1).clip(0, 1).astype(int).sum(),
    "truth": lambda x, m: (np.any(x[m] > 1), np.all(x[m] > -1)),
    "selected twice": lambda x, m: x[m][x[m][:, 0] > 0].sum(),
    "shape": lambda x, m: x[m].shape[0] + 0.5,
    "by places": lambda x, m: (x[np.where(m)[0], 1].mean(), x[np.nonzero(x > 0)].sum()),
    "by labels": lambda x, m: x[np.where(m, 1, 99)[m]].sum(),
    "other axes": lambda x, m: (
        np.exp(x.T[:, m]).mean(1),
        x.T[..., m].std(),
        x.T[:, m].sum(0).max(),
    ),
    "writes to other axes": lambda x, m: x.T.__setitem__((..., m), x.T[:, m] * x[0, :, None]),
    "writes": updated,
    "writes by places": updated_by_places,
}
GUARDED = {
    "returned": lambda x, m: x[m],
    "indexed": lambda x, m: x[m][-1],
    "places with values": lambda x, m: x.__setitem__((np.where(m)[0], 0), np.arange(m.sum())),
    "returned columns": lambda x, m: (x.T[:, m], x.T[:, m].ravel("K"), x.T[:, m].copy().ravel("K")),
    "other masks": lambda x, m: x[m] + x[m[::-1]],
    "same length": lambda x, m: x[m] * np.arange(len(x[m]))[:, None],
    "filled": lambda x, m: x.__setitem__(m, np.ones((m.sum(), 2))),
    "integer powers": lambda x, m: np.sum(2 ** np.where(m, 3, -1)[m]),
    "places": lambda x, m: (np.nonzero(x > 0), np.where(m)),
}


def arguments(count):
    return lambda: [np.random.default_rng(count).normal(size=(6, 2)), np.arange(6) % 5 < count]


@pytest.mark.parametrize("name", LAZY)
def test_a_changing_count_does_not_recompile(name):
    compiled = tj.jit(LAZY[name], backend="numpy")
    for count in (2, 5, 1, 0):
        assert_agrees(LAZY[name], arguments(count), compiled=compiled)
    assert compiled.cache_info().currsize == 1


@pytest.mark.parametrize("name", GUARDED)
def test_other_uses_guard_the_count(name):
    compiled = tj.jit(GUARDED[name], backend="numpy")
    for count in (2, 5, 0, 2):
        assert_agrees(GUARDED[name], arguments(count), compiled=compiled)


def test_a_selection_is_a_copy_with_views_of_its_own():
    def write(x, m):
        chosen = x[m]
        head = chosen[:1]
        chosen += 1
        head *= 2
        return chosen.sum(), head + 0

    assert_agrees(write, arguments(3))


def test_elements_left_out_do_not_reach_the_gradient():
    def loss(w, x):
        seen = ~np.isnan(x[:, 0])
        return np.sum(np.log(x[seen] @ w)) + np.mean(w * x[seen])

    x, w = np.array([[1.0, 2.0], [np.nan, 1.0], [3.0, 1.0]]), np.array([1.0, 2.0])
    want = x[0] / (x[0] @ w) + x[2] / (x[2] @ w) + (x[0] + x[2]) / 4
    np.testing.assert_allclose(tj.grad(loss, backend="numpy")(w, x), want)
