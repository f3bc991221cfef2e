"""A cache of results from earlier calls would lose their derivative."""

import numpy as np
import pytest

import tracejit as tj

X = np.array([0.5, 2.0])


class Cached:
    def __init__(self, is_same):
        self.is_same, self.point, self.sines = is_same, np.zeros(2), np.zeros(2)

    def loss(self, x):
        if not self.is_same(x, self.point):
            self.point, self.sines = x.copy(), np.sin(x)
        return self.sines.sum()


@pytest.mark.parametrize(
    "is_same",
    [np.array_equal, lambda a, b: np.all(b == a), lambda a, b: not (a[:1] != b[:1]).any()],
)
def test_the_last_point_is_refused_under_a_derivative_only(is_same):
    model = Cached(is_same)
    slope, value = tj.grad(model.loss), tj.jit(model.loss)
    for x in (X, 2 * X):
        np.testing.assert_allclose(slope(x), np.cos(x))
        np.testing.assert_allclose(value(x), np.sin(x).sum())
        with pytest.raises(tj.TraceError, match=r"test_memos.py:\d+ finds a differentiated"):
            slope(x)
    with pytest.raises(tj.TraceError, match="stored"):
        tj.jvp(model.loss, (2 * X,), (X,))


def test_a_key_from_an_earlier_call_is_refused():
    known = {}

    def loss(x):
        if tuple(x) not in known:
            known[tuple(x)] = x @ x
        return known[tuple(x)]

    slope = tj.grad(loss)
    np.testing.assert_array_equal(slope(X), 2 * X)
    assert tj.jit(loss)(X) == X @ X
    with pytest.raises(tj.TraceError, match="stored"):
        slope(X)


@pytest.mark.parametrize(
    "is_special",
    [
        lambda x, y: np.array_equal(tj.stop_gradient(x), y),
        lambda x, y: np.all(np.minimum(x + 1, y) == y),
        lambda x, y: np.any(x == y),
        lambda x, y: np.all(x == x),
    ],
)
def test_other_comparisons_pass(is_special):
    slope = tj.grad(lambda x, y: x @ x if is_special(x, y) else x.sum())
    np.testing.assert_array_equal(slope(X, X.copy()), 2 * X)


@pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")
def test_a_custom_rule_may_keep_a_cache():
    model = Cached(np.array_equal)
    loss = tj.custom_vjp(lambda x: model.loss(x))
    loss.defvjp(lambda x: (model.loss(x), x), lambda x, cotangent: (cotangent * np.cos(x),))
    slope = tj.grad(lambda x: loss(x))
    for x in (0 * X, X, X):
        np.testing.assert_allclose(slope(x), np.cos(x))
