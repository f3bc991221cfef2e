"""Reordering a reduction keeps its accuracy, its special values and the sign of its zeros."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same

TENTHS = np.full(2_000_000, 0.1, np.float32)


def both_ways(x):
    return x.sum(-2), x.sum(-1)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (both_ways, [TENTHS.reshape(2, 50_000, 20)]),
        (both_ways, [TENTHS.reshape(100, 20_000, order="F")]),
        (lambda a, b: both_ways(a[:, None] * b + 1), [TENTHS[:3000], TENTHS[:70_000]]),
        (lambda a, b: both_ways(a[:, None] * b + 1), [TENTHS[:6000], TENTHS[:2000]]),
        (lambda a: both_ways(a[:, None] * a[..., None] + 1), [TENTHS[:48_000].reshape(16, -1)]),
        (lambda a, b: [a @ b], [np.broadcast_to(TENTHS[:9000], (900, 9000)), np.ones((9000, 64))]),
    ],
)
def test_long_float32_sums_are_accurate_along_every_axis_at_once(function, arguments):
    compiled = tj.jit(function)
    singles = [x.astype(np.float32, copy=False) for x in arguments]
    exact = compiled(*[x.astype(np.float64) for x in singles])
    for got, want in zip(compiled(*singles), exact, strict=True):
        np.testing.assert_allclose(got, want, rtol=6e-6)


@pytest.mark.parametrize("shape", [(1,), (3,), (40,), (2, 3), (4, 4)])
def test_a_sum_of_negative_zeros_is_positive_at_every_length(shape):
    def sums(x):
        return x.sum(), x.ravel() @ np.ones(x.size), np.broadcast_to(x.ravel()[0], 9).sum()

    assert not np.signbit(tj.jit(sums)(np.full(shape, -0.0))).any()


def test_a_product_overflows_only_where_numpy_does():
    def products(x):
        rows, absorbed = x.reshape(-1, 100), np.concatenate([[0.0], x[::2]])
        return (
            x.prod(),
            rows.prod(1),
            rows.T.prod(0),
            x.reshape(-1, 2, 5).prod((1, 2)),
            absorbed.prod(),
        )

    x = np.tile([1e30, 1e-30], 50_000)
    assert_same(tj.jit(products)(x), products(x))


@pytest.mark.parametrize("order", "CF")
def test_extremes_see_a_nan_in_any_lane_tile_or_thread(order):
    def extremes(x):
        return [f(x, axis) for f in (np.max, np.argmin) for axis in (None, 0, 1)]

    x = np.random.default_rng(0).normal(size=(301, 517)).astype(np.float32, order)
    compiled = tj.jit(extremes)
    for place in [(-1, -1), (200, 33), (0, 0)]:
        x[place] = np.nan
        np.testing.assert_equal(compiled(x), extremes(x))
