"""Slices with a run-time start."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_agrees, assert_same

X = np.arange(16.0).reshape(8, 2)


def test_a_moving_window_does_not_recompile():
    window = lambda x, start: x[start : start + 3].sum(0)
    compiled = tj.jit(window, backend="numpy")
    for start in (0, 2, 5, -4):
        assert_agrees(window, lambda s=start: [X, s], compiled=compiled)
    assert compiled.cache_info().misses == 1
    for start in (6, -2, 9):
        assert_agrees(window, lambda s=start: [X, s], compiled=compiled)


@pytest.mark.parametrize(
    "window",
    [
        lambda x, k, width: x[k : k + 2],
        lambda x, k, width: x[k - width : k, 1],
        lambda x, k, width: x[k * width : (k + 1) * width],
    ],
)
def test_a_window_moves_from_row_to_row_under_vmap(window):
    rows = tj.jit(lambda x, ks, n: tj.vmap(lambda k: window(x, k, n))(ks), backend="numpy")
    for width in (1, 2):
        assert_same(
            rows(X, np.array([2, 3]), width), np.stack([window(X, k, width) for k in (2, 3)])
        )


def test_a_window_whose_length_changes_under_vmap_is_an_error():
    with pytest.raises(tj.TraceError, match="7:9 is cut short"):
        tj.vmap(lambda k: X[k : k + 2])(np.array([0, 7]))
    with pytest.raises(tj.TraceError, match="row to row"):
        tj.vmap(lambda k: X[k : 2 * k])(np.array([0, 1]))
