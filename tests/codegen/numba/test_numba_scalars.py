"""Each scalar function that the emitter writes itself, and each conversion, against NumPy."""

import itertools

import numpy as np
import pytest

import tracejit as tj
from tracejit.ir import ArrayType, build_graph
from tracejit.ops import interpret
from tracejit.ops.elementwise import SCALAR_FUNCTIONS, apply
from tracejit.runtime import backends
from tracejit.runtime.executable import layout_of

pytestmark = pytest.mark.slow


def samples(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        return np.array([0, -0.0, 0.3, 1, -1, 2.5, -3.5, 40, 1e30, np.inf, -np.inf, np.nan], dtype)
    info = np.iinfo(dtype)
    numbers = [0, 1, 2, 3, 7, 8, 31, 63, 64, 100, -1, -2, -7, info.min, info.max, info.max - 1]
    return np.array([n for n in numbers if n >= info.min], dtype)


@pytest.mark.parametrize("name", ["?", "i1", "i4", "i8", "u1", "u8", "f4", "f8"])
def test_basic_functions(name):
    dtype = np.dtype(name)
    x, y = map(np.ravel, np.meshgrid(samples(dtype), samples(dtype)))
    basic = [
        (key, function.arity)
        for key, function in SCALAR_FUNCTIONS.items()
        if dtype.kind in function.kinds
        and not (function.expansion or function.routine or function.conditions)
        and (key != "from_bits" or dtype.itemsize >= 4)
    ]
    graph = build_graph(
        lambda a, b: [apply(key, *(a, b, a)[:arity]) for key, arity in basic],
        [ArrayType(x.shape, dtype)] * 2,
    )
    run = backends.load("numba", graph, [layout_of(x)] * 2, False)
    for (key, _), got, want in zip(basic, run(x, y), interpret(graph, [x, y]), strict=True):
        assert got.dtype == want.dtype, key
        if want.dtype.kind == "f":
            rounding = 8 * np.finfo(want.dtype).eps
            is_finite = np.isfinite(want) | (key not in ("fma", "product_error"))
            np.testing.assert_allclose(got[is_finite], want[is_finite], rounding, err_msg=key)
        else:
            np.testing.assert_array_equal(got, want, err_msg=key)


def test_conversions():
    dtypes = [np.dtype(name) for name in ("?", "i1", "i8", "u1", "u8", "f4", "f8")]

    def converted(arrays):
        return [x.astype(dtype) for x, dtype in itertools.product(arrays, dtypes)]

    arrays = [np.array([0, 0.3, 1, 2.5, 99], x) if x.kind == "f" else samples(x) for x in dtypes]
    for got, want in zip(
        tj.jit(converted, backend="numba")(arrays), converted(arrays), strict=True
    ):
        np.testing.assert_array_equal(got, want, strict=True)
