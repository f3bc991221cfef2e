"""Sorting, searching, quantiles, histograms and sets."""

import numpy as np

from tests.table.row import complexes, integers, positive, real, row, unit

METHODS = [
    "linear",
    "lower",
    "higher",
    "nearest",
    "midpoint",
    "hazen",
    "weibull",
    "median_unbiased",
    "normal_unbiased",
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation",
    "interpolated_inverted_cdf",
]


def sorted_in_place(x):
    x[:, 1:].sort(axis=0)
    return x


def partitioned_in_place(x):
    x.partition(2)
    x[:2].sort()
    x[3:].sort()


def medians(function):
    return row(
        function,
        lambda x: (function(x), function(x, 0), function(x, (1, 2), keepdims=True)),
        real(3, 2, 3),
        skip="empty",
    )


def quantiles(function, whole):
    def code(x, q):
        return (
            function(x, 0.3 * whole),
            function(x, q * whole, 0),
            function(x, [0, whole], -1, keepdims=True),
        )

    return row(function, code, real(4, 3), unit(2), skip="empty")


ROWS = [
    row(np.sort, lambda x: (np.sort(x), np.sort(x, 0), np.sort(x, None)), real(3, 4)),
    row(np.argsort, lambda x: (np.argsort(x, stable=True), np.argsort(x, 0, "stable")), real(3, 4)),
    row(np.ndarray.sort, sorted_in_place, real(3, 4)),
    row(np.ndarray.argsort, lambda z: z.argsort(kind="stable"), complexes(5)),
    row(np.sort_complex, complexes(4)),
    row(np.partition, lambda x: np.partition(x, 2, 0)[2], real(5, 2)),
    row(np.argpartition, lambda x: x[np.argpartition(x, -2)[-2]], real(5)),
    row(np.ndarray.partition, lambda x: (partitioned_in_place(x), x), real(5)),
    row(np.lexsort, lambda x, k: np.lexsort((x, k)), real(6), integers(6, high=2)),
    row(
        np.searchsorted,
        lambda a, v: [
            np.searchsorted(np.sort(a), w, side) for side in ("left", "right") for w in (a, v)
        ],
        real(7),
        real(2, 3),
    ),
    row(np.ndarray.searchsorted, lambda a: a.searchsorted(0.5, sorter=a.argsort()), real(4)),
    row(
        np.digitize,
        lambda x: (np.digitize(x, [-1, 0, 1]), np.digitize(x, [1, 0, -1], True)),
        real(6),
    ),
    *map(medians, (np.median, np.nanmedian)),
    quantiles(np.quantile, 1),
    quantiles(np.nanquantile, 1),
    quantiles(np.percentile, 100),
    quantiles(np.nanpercentile, 100),
    row(
        np.quantile,
        lambda x: [np.quantile(x, [0, 0.125, 0.25, 0.375, 0.6, 1], method=m) for m in METHODS],
        real(4),
    ),
    row(
        np.bincount,
        lambda k, w: (np.bincount(k), np.bincount(k, w, 7)),
        integers(6),
        real(6),
        skip="vmap",
    ),
    row(
        np.histogram,
        lambda x, w: (np.histogram(x, 3), np.histogram(x, [-1, 0, 2], weights=w, density=True)),
        real(8),
        positive(8),
    ),
    row(np.histogram_bin_edges, real(5), 4, (0, 1)),
    row(
        np.histogram2d,
        lambda x, y, w: np.histogram2d(x, y, 2, [[-2, 2], [-1, 1]], weights=w),
        real(6),
        real(6),
        real(6),
        skip="vmap",
    ),
    row(np.histogramdd, real(6, 2), (2, 3), skip="vmap"),
    row(np.unique, lambda x: np.unique(x, True, True, True), real(2, 3), skip="vmap"),
    row(
        np.unique, lambda k: np.unique(k, True, True, True, 0), integers(7, 2, high=2), skip="vmap"
    ),
    *[
        row(f, lambda k, f=f: tuple(f(k)), integers(7), skip="vmap")
        for f in (np.unique_all, np.unique_counts, np.unique_inverse)
    ],
    row(np.unique_values, lambda k: np.sort(np.unique_values(k)), integers(7), skip="vmap"),
    row(
        np.isin,
        lambda k, many: (np.isin(k, [1, 3], invert=True), np.isin(3 * k, many)),
        integers(2, 3),
        integers(40, high=30),
    ),
    *[
        row(f, integers(5), integers(3), skip="vmap")
        for f in (np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d)
    ],
]
