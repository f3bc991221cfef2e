"""Random graphs as kernels, against the interpreter."""

import os

import numpy as np
import pytest

from tests.cuda.simulator.memory import gpu
from tests.cuda.targets import small_target
from tests.schedule.random_graphs import random_case
from tracejit.ops import interpret
from tracejit.runtime import cuda
from tracejit.runtime.executable import layout_of
from tracejit.transforms.pipeline import finish

QUICK, ALL = 16, int(os.environ.get("TRACEJIT_FUZZ", "400"))


def on_device(cupy, x, shift):
    """With the same strides, and `shift` elements away from being aligned."""
    if x.flags.c_contiguous or x.flags.f_contiguous:
        rows = x if x.flags.c_contiguous else x.T
        placed = cupy.asarray(np.append(np.zeros(shift, x.dtype), rows))[shift:].reshape(rows.shape)
        return placed if rows is x else placed.T
    return cupy.asarray(np.flip(np.stack([x, x], -1)))[(slice(None, None, -1),) * x.ndim + (0,)]


def check(cupy, seed):
    graph, arrays = random_case(seed)
    expected = interpret(graph, arrays)
    placed = [on_device(cupy, x, int(seed % 9 == k)) for k, x in enumerate(arrays)]
    run = cuda.load(finish(graph), [layout_of(x) for x in placed], small_target(seed))
    gpu.backward = seed % 4 > 1
    for got, want in zip(run(*placed), expected, strict=True):
        tolerance = 300 * np.finfo(want.dtype).eps * np.abs(want).max(initial=1)
        np.testing.assert_allclose(got.get(), want, rtol=0, atol=tolerance, strict=True)
    np.testing.assert_equal([x.get() for x in placed], arrays)


@pytest.mark.parametrize("seed", range(QUICK))
def test_kernels_agree_with_the_interpreter(cupy, seed):
    check(cupy, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(QUICK, ALL))
def test_more_of_them_and_through_nvrtc(cupy, seed):
    gpu.uses_nvrtc = seed % 4 == 0
    check(cupy, seed)
