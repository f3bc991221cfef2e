"""Expressions on labelled data, and a check of one against plain Python and finite differences.

Each is a function of `t`, three parameters, and of `d`, whose attributes are the data.
"""

import warnings
from pathlib import Path

import numpy as np

import tracejit as tj

POINT = np.array([0.3, -0.7, 1.2])


def read(name):
    return Path(__file__).with_name(name).read_text().splitlines()


def numbers_of(result):
    if isinstance(result, list | tuple):
        return np.concatenate([numbers_of(part) for part in result])
    if isinstance(result, np.ma.MaskedArray):
        return result.astype(float).filled(np.nan).ravel()
    if type(result).__name__ == "Dataset":
        return numbers_of(list(result.values()))
    if type(result).__name__ == "DataFrame":
        result = result.select_dtypes("number")
    if type(result).__name__ in ("DataFrame", "Series"):
        return result.to_numpy(float, na_value=np.nan).ravel()
    return np.ravel(np.asarray(result, float))


def assert_alike(found, expected):
    assert type(found) is type(expected)
    package = type(expected).__module__.partition(".")[0]
    if isinstance(expected, list | tuple):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    elif package == "pandas" and hasattr(expected, "shape"):
        import pandas as pd

        kind = {"DataFrame": "frame", "Series": "series"}.get(type(expected).__name__, "index")
        getattr(pd.testing, f"assert_{kind}_equal")(found, expected, rtol=1e-6, atol=1e-12)
    elif package == "xarray":
        import xarray as xr

        xr.testing.assert_allclose(found, expected, rtol=1e-9)
        assert getattr(found, "name", None) == getattr(expected, "name", None)
        assert getattr(found, "dtype", None) == getattr(expected, "dtype", None)
    elif (
        isinstance(expected, np.ndarray | np.number | float)
        and np.asarray(expected).dtype.kind in "biuf"
    ):
        assert np.shape(found) == np.shape(expected)
        assert np.result_type(found) == np.result_type(expected)
        np.testing.assert_allclose(numbers_of(found), numbers_of(expected), rtol=1e-6, atol=1e-12)
    else:
        assert found is expected or np.all(found == expected)


def function_of(source, namespace):
    """The last of its statements, which semicolons part, is the result."""
    *statements, result = source.split("; ")
    scope = dict(namespace)
    exec(f"def idiom(t, d): {'; '.join([*statements, 'return ' + result])}", scope)
    return scope["idiom"]


def check(function, make_data, backend="numpy"):
    """Values for three sets of data, which are arguments or are captured, and the derivative."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        data = make_data(0)
        compiled = tj.jit(function, backend=backend)
        for seed in (0, 0, 1):
            assert_alike(
                compiled(POINT + seed / 8, make_data(seed)),
                function(POINT + seed / 8, make_data(seed)),
            )
        assert compiled.cache_info().hits > 0

        def total(t):
            return _total(function(t, data))

        steps = 1e-6 * np.eye(3)
        slopes = [(total(POINT + step) - total(POINT - step)) / 2e-6 for step in steps]
        np.testing.assert_allclose(
            tj.grad(total, backend=backend)(POINT), slopes, rtol=1e-5, atol=1e-6
        )


def _total(result):
    if isinstance(result, list | tuple):
        return sum((_total(part) for part in result), 0.0)
    kind = type(result).__name__
    if kind in ("DataFrame", "Dataset"):
        return _total([part for _, part in result.items()])
    if kind == "MaskedArray":
        result = result.filled(0)
    dtype = getattr(result, "dtype", None)
    if not isinstance(result, float) and str(dtype).lower() != "float64":
        return 0.0
    x = np.ravel(
        result.to_numpy(float, na_value=np.nan) if kind == "Series" else np.asarray(result)
    )
    return np.sum(np.where(np.isfinite(x), x, 0) * np.cos(np.arange(len(x))))
