"""A maximum that cancels is not differentiated, and any other is."""

import numpy as np
import pytest

import tracejit as tj
from tests.transforms.exact_points import assert_smooth

POINT = np.random.default_rng(0).normal(size=9)
WEIGHTS = np.random.default_rng(1).normal(size=(3, 3))
LABELS = np.array([2, 0, 0])


def total(e, axis=1):
    return e.sum(axis, keepdims=True)


CANCELLING = {
    "log-sum-exp": lambda x, m: np.log(total(np.exp(x - m))) + m,
    "softmax": lambda x, m: (e := np.exp(x - m)) / total(e),
    "tempered": lambda x, m: 0.3 * np.log(total(np.exp((x - m) / 0.3))) + m,
    "picked": lambda x, m: np.log(np.exp(z := x - m).sum(1)) - z[np.arange(3), LABELS],
    "attention": lambda x, m: (e := np.exp(x - m)) @ WEIGHTS / total(e),
    "transposed": lambda x, m: (e := np.exp(x - m).T) / total(e, 0),
    "masked": lambda x, m: np.log(total(np.where(WEIGHTS < 0.5, np.exp(x - m), 0))) + m,
}
COUNTING = {
    "not added back": lambda x, m: np.log(total(np.exp(x - m))),
    "added twice": lambda x, m: np.log(total(np.exp(x - m))) + 2 * m,
    "summed across rows": lambda x, m: (e := np.exp(x - m)) / total(e, 0),
    "added across rows": lambda x, m: np.log(total(np.exp(x - m))) + m.T,
    "padded sum": lambda x, m: (e := np.exp(x - m)) / (total(e) + 0.1),
    "other rows": lambda x, m: np.log(np.exp(z := x - m).sum(1)) - z[LABELS, np.arange(3)],
    "rows mixed": lambda x, m: WEIGHTS @ (e := np.exp(x - m)) / total(e),
    "masked by one": lambda x, m: np.log(total(np.where(WEIGHTS < 0.5, np.exp(x - m), 1))) + m,
    "scaled by data": lambda x, m: np.log(total(np.exp((x - m) * WEIGHTS))) + m,
    "summed terms": lambda x, m: total(x - m) + m,
    "squared": lambda x, m: (e := np.exp(x - m)) * e / total(e),
    "reshaped": lambda x, m: (e := np.exp(x - m)).reshape(9)[::-1].reshape(3, 3) / total(e),
}


def as_loss(function):
    def loss(p):
        x = p.reshape(3, 3)
        return np.sum(np.sin(function(x, x.max(1, keepdims=True))) * WEIGHTS)

    return loss


@pytest.mark.parametrize("name", [*CANCELLING, *COUNTING])
def test_the_slope_is_right_either_way(name):
    loss = as_loss((CANCELLING | COUNTING)[name])
    assert_smooth(loss, POINT, 1)
    graph = tj.grad(loss, backend="numpy").explain(POINT).graph
    counts_ties = "float64[3, 3] = convert" in graph
    assert counts_ties == (name in COUNTING)


def test_curvature_at_a_tie():
    assert_smooth(lambda p: np.log(np.exp(p - p.max()).sum()) + p.max(), [1, 1, 0])


def test_a_maximum_that_a_loop_carries_is_differentiated():
    def loss(p):
        def step(carry, row):
            top = (row + carry).max()
            return top, np.log(np.exp(row + carry - top).sum()) + top

        return tj.scan(step, 0.0, p.reshape(3, 3))[1].sum()

    assert_smooth(loss, POINT, 1)
