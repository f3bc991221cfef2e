"""The basic reductions, as functions and as methods."""

import numpy as np

from tests.table.row import booleans, complexes, real, row

NAMES = "sum prod mean var std max min any all argmax argmin"


def with_axes(function):
    return lambda x: (function(x), function(x, 0), function(x, axis=-1, keepdims=True))


def as_method(name):
    return lambda x: (getattr(x, name)(), getattr(x, name)(1))


ROWS = [
    *[
        row(getattr(np, name), with_axes(getattr(np, name)), real(3, 2, 4))
        for name in NAMES.split()
    ],
    *[row(getattr(np.ndarray, name), as_method(name), real(3, 4)) for name in NAMES.split()],
    row(np.amax, real(3, 2, 4), axis=(0, 2), initial=1),
    row(np.amin, lambda x, keep: np.amin(x, 1, where=keep, initial=9), real(3, 4), booleans(4)),
    row(np.sum, lambda x, keep: np.sum(x, 0, complex, where=keep), real(3, 4), booleans(3, 4)),
    row(np.mean, lambda x, keep: np.mean(x, where=keep), real(3, 4), booleans(4)),
    row(np.var, lambda z: (np.var(z, 1, ddof=1), np.max(z), np.argmin(z)), complexes(3, 4)),
    row(np.std, lambda x: np.std(x, 0, mean=x.mean(0, keepdims=True), correction=1), real(3, 4)),
]
