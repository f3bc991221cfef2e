"""Columns of a captured pandas object, on a stand-in with the few members that are used."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same


class Series:
    __module__ = "pandas"

    def __init__(self, values):
        self.values = values

    def to_numpy(self, dtype=None):
        return np.asarray(self.values, dtype)


class DataFrame:
    __module__ = "pandas"

    def __init__(self, **columns):
        self.columns = columns

    def __getitem__(self, name):
        return Series(self.columns[name])

    def __getattr__(self, name):
        if name not in self.columns:
            raise AttributeError(name)
        return self[name]


def test_the_arrays_of_columns_are_read_on_each_call():
    frame = DataFrame(dose=np.arange(3), response=np.ones(3))

    def residuals(slope):
        return frame["response"].values - slope * frame.dose.to_numpy(float)

    compiled = tj.jit(residuals, backend="numpy")
    for _ in range(2):
        assert_same(compiled(2.0), residuals(2.0))
        frame.columns["dose"] = frame.columns["dose"] + 1
        frame.columns["response"][0] = 7
    assert compiled.cache_info().misses == 1
    with pytest.raises(tj.TraceError, match="to_numpy"):
        tj.jit(lambda slope: slope * frame["dose"])(np.ones(3))
