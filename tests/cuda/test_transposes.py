"""Reads across rows go through tiles of shared memory, which the simulator checks for races."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same
from tests.cuda.transfers import download, upload

RNG = np.random.default_rng(0)
CASES = {
    "copy": (lambda x: x.T.copy(), (331, 500)),
    "symmetric part": (lambda x: (x + x.T, x - x.T), (290, 290)),
    "trace of a square": (lambda x: np.sum(x * x.T), (300, 300)),
    "stack": (lambda x: np.ascontiguousarray(x.transpose(2, 0, 1)), (3, 1030, 50)),
    "reversed": (lambda x: np.ascontiguousarray(x[::-1, :0:-1].T), (400, 421)),
    "narrow": (lambda x: x.T.copy(), (8000, 20)),
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("copy", np.float32),
        *[pytest.param(name, np.float64, marks=pytest.mark.slow) for name in CASES],
        pytest.param("symmetric part", np.int8, marks=pytest.mark.slow),
    ],
)
def test_a_transpose_is_staged_and_right(cupy, name, dtype):
    function, shape = CASES[name]
    x, step = (10 * RNG.normal(size=shape)).astype(dtype), tj.jit(function)
    placed = upload(cupy, x)
    assert "__shared__" in step.explain(placed).source.split("__global__")[1]
    assert_same(download(cupy, step(placed)), function(x))


def test_reads_along_rows_are_not_staged():
    x = np.ones((500, 500))
    for function in (lambda x: 2 * x.T, lambda x: x + x[:, :1] * x[0]):
        assert ", 0 B shared" in tj.jit(function, backend="cuda").explain(x).kernels[0]


@pytest.mark.slow
def test_code_that_is_shared_among_lengths_stages_and_checks_too(cupy):
    def function(x, rows):
        return x.T.copy() + x[rows[0]][:, None]

    step = tj.jit(function)
    for n in (420, 433, 450, 401):
        x, rows = RNG.normal(size=(n, 300)), np.array([n - 1])
        assert_same(step(*upload(cupy, (x, rows))).get(), function(x, rows))
        with pytest.raises(IndexError, match=f"index {n} is out"):
            step(*upload(cupy, (x, rows + 1)))
