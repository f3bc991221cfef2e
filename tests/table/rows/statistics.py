"""Averages, covariances, the reductions that skip NaN, and elementwise functions."""

import numpy as np

from tests.table.row import booleans, complexes, integers, positive, real, row

SKIPPING_NAN = [
    "nansum",
    "nanprod",
    "nanmean",
    "nanvar",
    "nanstd",
    "nanmax",
    "nanmin",
    "nanargmax",
    "nanargmin",
]
HOLES = np.array([[0, np.nan, 0, 0], [0, 0, np.nan, 0], [0, 0, 0, 0]])
EXTREMES = np.array([0, np.nan, np.inf, -np.inf, 0])


def with_holes(function):
    def code(x):
        x = x + HOLES
        return function(x), function(x, 0), function(x, axis=-1, keepdims=True)

    return row(function, code, real(3, 4))


def put_at_maxima(x, new):
    np.put_along_axis(x, x.argmax(1, keepdims=True), new, 1)
    return x


def pieces(x, a):
    return np.piecewise(x, [x < -1, x > 1], [lambda t: a * t, 2.0, np.sin])


def vectorized(x, a):
    rows = np.vectorize(lambda v, s: (v @ v, s * v), signature="(n),()->(),(n)")
    return np.vectorize(lambda t, s: t * t + s)(x, s=a), rows(x, a)


ROWS = [
    row(np.ptp, lambda x: (np.ptp(x), np.ptp(x, 1, keepdims=True)), real(3, 4)),
    row(np.count_nonzero, lambda x: (np.count_nonzero(x), np.count_nonzero(x > 0, 1)), real(3, 4)),
    row(
        np.average,
        lambda x, w: (
            np.average(x, returned=True),
            np.average(x, 0, w, True),
            np.average(x[:, 0], weights=w),
        ),
        real(3, 4),
        positive(3),
    ),
    row(
        np.cov,
        lambda x: (np.cov(x), np.cov(x, rowvar=False, bias=True), np.cov(x[0], x[1]), np.cov(x[0])),
        real(3, 4),
    ),
    row(
        np.cov,
        lambda z, w: np.cov(z, aweights=w, fweights=[1, 2, 1, 3]),
        complexes(2, 4),
        positive(4),
        skip="vmap",
    ),
    row(np.corrcoef, real(3, 5)),
    *[with_holes(getattr(np, name)) for name in SKIPPING_NAN],
    row(np.nanvar, lambda x: np.nanvar(x + HOLES, 1, ddof=2), real(3, 4)),
    row(np.nancumsum, lambda x: np.nancumsum(x + HOLES, 1), real(3, 4)),
    row(np.nancumprod, lambda x: np.nancumprod(x + HOLES, 0), real(3, 4)),
    row(np.round, lambda x: (np.round(x), np.round(x, 2), np.round(x * 50, -1)), real(5)),
    row(np.around, complexes(3), 1),
    row(np.ndarray.round, lambda x: x.round(1), real(4)),
    row(np.fix, real(4)),
    row(np.sinc, real(4)),
    row(np.sinc, complexes(3)),
    row(np.i0, real(4)),
    row(np.angle, lambda z: (np.angle(z), np.angle(z.real, True)), complexes(4)),
    row(
        np.nan_to_num,
        lambda x: (np.nan_to_num(x), np.nan_to_num(x + EXTREMES, nan=1, posinf=2, neginf=-3)),
        real(5),
    ),
    row(
        np.isclose,
        lambda x: (np.isclose(x, x + 1e-9, equal_nan=True), np.isclose(x, 1, atol=1)),
        real(5),
    ),
    row(np.allclose, real(3), real(3), atol=2.5),
    row(
        np.array_equal,
        lambda x: (np.array_equal(x, x), np.array_equal(x, x, True), np.array_equal(x, [x])),
        real(3),
    ),
    row(np.array_equiv, lambda x: (np.array_equiv(x, [x, x]), np.array_equiv(x, [1, 2])), real(3)),
    *[row(f, lambda x, f=f: f(x + EXTREMES), real(5)) for f in (np.isposinf, np.isneginf)],
    *[
        row(f, lambda z, f=f: (f(z * [1, 0, 1]), f(z.real)), complexes(3))
        for f in (np.iscomplex, np.isreal)
    ],
    row(
        np.real_if_close,
        lambda z: (np.real_if_close(z), np.real_if_close(z.real + 0j)),
        complexes(3),
        skip="vmap",
    ),
    *[row(f, real(4), skip="vmap") for f in (np.emath.sqrt, np.emath.log, np.emath.arccos)],
    row(np.take_along_axis, real(3, 5), integers(3, 2), 1),
    row(np.put_along_axis, put_at_maxima, real(3, 4), real(3, 1)),
    row(np.flatnonzero, booleans(2, 3), skip="vmap"),
    row(np.argwhere, booleans(2, 3), skip="vmap"),
    row(np.select, lambda x: np.select([x < -1, x < 1], [x * x, 2], -x), real(7)),
    row(np.piecewise, pieces, real(9), real()),
    row(
        np.choose,
        lambda k, x: (np.choose(k, [x, 1, -x]), np.choose(k + 2, x, mode="wrap")),
        integers(4, high=3),
        real(4),
    ),
    row(np.ndarray.choose, lambda k, x: k.choose(x, mode="clip"), integers(3), real(2, 3)),
    row(
        np.compress,
        lambda keep, x: (np.compress(keep, x, 0), np.compress(keep, x, 1)),
        booleans(3),
        real(3, 4),
        skip="vmap",
    ),
    row(np.ndarray.compress, lambda x: x.compress([True, False, True]), real(2, 2)),
    row(np.extract, lambda keep, x: np.extract(keep, x).sum(), booleans(2, 3), real(2, 3)),
    *[
        row(f, lambda x, keep, new, f=f: (f(x, keep, new), x), real(2, 3), booleans(2, 3), real(4))
        for f in (np.putmask, np.place)
    ],
    row(
        np.apply_along_axis,
        lambda x: (np.apply_along_axis(lambda v: v @ v, 0, x), np.apply_along_axis(np.diff, 1, x)),
        real(2, 3),
    ),
    row(np.apply_over_axes, lambda x: np.apply_over_axes(np.sum, x, [0, 2]), real(2, 3, 2)),
    row(np.vectorize, vectorized, real(2, 3), real()),
]
