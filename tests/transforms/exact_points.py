"""Compares derivatives at one point, in every mode, with finite differences of plain NumPy."""

import numpy as np

import tracejit as tj


def differences(function, point, step):
    """Central ones, with the argument's axis last."""
    with np.errstate(all="ignore"):
        shifts = step * np.eye(len(point))
        rows = [(function(point + h) - function(point - h)) / (2 * step) for h in shifts]
    return np.moveaxis(np.array(rows), 0, -1)


def by_forward_mode(function):
    return lambda x: np.stack([tj.jvp(function, (x,), (e,))[1] for e in np.eye(len(x))], -1)


def by_reverse_mode(function):
    def rows(x):
        result, pull = tj.vjp(function, x)
        if not np.ndim(result):
            return pull(1.0)[0]
        return np.stack([pull(e)[0] for e in np.eye(len(result))])

    return rows


MODES = by_reverse_mode, by_forward_mode


def derivatives(function, point, order, backend="numpy"):
    """One result for each way of mixing the modes."""
    found = [function]
    for _ in range(order):
        found = [mode(inner) for inner in found for mode in MODES]
    return [tj.jit(each, backend=backend)(point) for each in found]


def assert_smooth(function, point, order=2, backend="numpy", steps=(1e-6, 1e-4)):
    point = np.array(point, float)
    for got in derivatives(function, point, 1, backend):
        np.testing.assert_allclose(
            got, differences(function, point, steps[0]), rtol=1e-5, atol=1e-5
        )
    if order == 2:
        want = differences(lambda x: differences(function, x, steps[1]), point, steps[1])
        for got in derivatives(function, point, 2, backend):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3)


def assert_right_or_nan(function, point, order, want):
    for got in derivatives(function, np.array(point, float), order):
        np.testing.assert_allclose(np.where(np.isnan(got), want, got), want, atol=1e-12)
