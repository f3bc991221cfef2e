"""Comparing a compiled function with the plain one: results, errors and writes to arguments."""

import warnings

import numpy as np
import pytest

import tracejit as tj


def assert_same(got, want, tolerance=1e-9):
    """The same containers, shapes and dtypes, and values within `tolerance` of the largest."""
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = list(got.values()), list(want.values())
    if isinstance(want, tuple | list):
        assert type(got) is type(want) and len(got) == len(want), f"{got!r} is not like {want!r}"
        for part, wanted in zip(got, want, strict=True):
            assert_same(part, wanted, tolerance)
        return
    if not isinstance(want, np.ndarray | np.generic | int | float | complex):
        assert got == want
        return
    assert isinstance(got, np.ndarray) == isinstance(want, np.ndarray), f"{got!r} for {want!r}"
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype), f"{got!r} for {want!r}"
    if want.dtype.kind not in "fc" or not tolerance:
        np.testing.assert_array_equal(got, want)
        return
    if np.finfo(want.dtype).bits == 32:
        tolerance = max(tolerance, 1e-4)
    largest = np.max(np.abs(want), where=np.isfinite(want), initial=1e-3)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * largest)


def assert_agrees(function, make_arguments, tolerance=1e-9, backend="numpy", compiled=None):
    """Compiled, `function` gives or raises what it does plainly, and writes what it writes."""
    compiled = compiled or tj.jit(function, backend=backend)
    plain_arguments, arguments = make_arguments(), make_arguments()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            want = function(*plain_arguments)
        except Exception as error:
            with pytest.raises(_public_class(error)):
                compiled(*arguments)
            return
        got = compiled(*arguments)
    assert_same(got, want, tolerance)
    assert_same(arguments, plain_arguments, tolerance)


def _public_class(error):
    return next(kind for kind in type(error).__mro__ if "._" not in kind.__module__)
