"""Numbers that do not fit a dtype: where NumPy raises, and where it casts."""

import numpy as np
import pytest

from tests.comparison import assert_agrees

NUMBERS = [3, -1, 70000, 2.5, np.int32(70000), np.uint64(2**64 - 1), np.float32(-1), np.array(300)]


def assigning(key, contain=lambda k: k):
    def assign(x, k):
        x[key] = contain(k)

    return assign


STORES = [
    assigning(0),
    assigning(slice(1)),
    assigning([0]),
    assigning(..., lambda k: [k, 1]),
    lambda x, k: x.fill(k),
    lambda x, k: np.array([k], x.dtype),
    lambda x, k: np.full_like(x, k),
    lambda x, k: np.pad(x, 1, constant_values=k),
    lambda x, k: x.max(initial=k),
]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
@pytest.mark.parametrize("store", STORES)
def test_storing_a_number_in_an_integer_array(store, dtype):
    for number in NUMBERS:
        assert_agrees(store, lambda k=number: [np.zeros(2, dtype), k])


@pytest.mark.parametrize("store", STORES)
def test_storing_nan_in_an_integer_array(store):
    for number in (np.nan, np.float64(np.nan), np.float32(np.inf)):
        assert_agrees(store, lambda k=number: [np.zeros(2, int), k])


def test_a_constant_and_compiled_code_raise_too():
    assert_agrees(lambda x: x.fill(np.int16(300)), lambda: [np.zeros(2, "int8")])
    for number in np.int16([-128, 128]):
        assert_agrees(assigning(0), lambda k=number: [np.zeros(2, "int8"), k], backend="cpu")
