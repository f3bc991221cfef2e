"""Questions about shared memory get NumPy's answers, for views, copies and merged arrays."""

import itertools

import numpy as np
import pytest

import tracejit as tj


@pytest.mark.parametrize("ask", [np.shares_memory, np.may_share_memory])
def test_views_and_copies(ask):
    def f(x):
        local, picked = np.ones(6), x
        for v in x:
            if v > 0:
                picked = x * v
        arrays = [x, x[::2], x[1::2], x[:2], x[:0], x.copy(), local, local[3:], picked, x[0]]
        return [ask(a, b) for a, b in itertools.product(arrays, repeat=2)]

    compiled = tj.jit(f, backend="numpy")
    for x in (np.ones(6), -np.ones(6)):
        assert compiled(x) == f(x)


def test_two_arrays_from_outside_are_refused():
    table = np.ones(3)
    view = table[1:]
    with pytest.raises(tj.TraceError, match="shares_memory"):
        tj.jit(lambda x: x * np.shares_memory(table, view))(1.0)
