"""Faults planted in generated kernels and in their launches, each of which must be caught."""

import numpy as np
import pytest

import tracejit as tj
from tests.cuda.simulator import executor
from tests.cuda.simulator.executor import KernelError
from tests.cuda.simulator.modules import RawKernel
from tracejit.runtime.cuda import launches

X = np.random.default_rng(0).normal(size=(40, 5000)).astype(np.float32)


def centred(x):
    return x - x.max(axis=1, keepdims=True)


def binned(x):
    totals = np.zeros(4000, x.dtype)
    np.add.at(totals, np.abs(x * 100).astype(int), x)
    return totals


FAULTS = {
    "no barrier between nests": (centred, "    __syncthreads();\n    {", "{", "race|unwritten"),
    "no barrier in a join": (centred, "= x;\n    __syncthreads();", "= x;", "race|unwritten"),
    "a barrier that few reach": (
        centred,
        "\n    __syncthreads();\n    {",
        "\nif (thread < 64) __syncthreads(); {",
        "divergent barrier",
    ),
    "a shuffle that few reach": (
        centred,
        "if (BITS & bit)",
        "if (threadIdx.x & BITS & bit)",
        "divergent shuffle",
    ),
    "every thread stores": (centred, "if ((thread & 0xff) == 0)", "if (true)", "race"),
    "two blocks take a tile": (centred, "tile = blockIdx.x", "tile = blockIdx.x / 2", "race"),
    "a row overruns": (centred, "< 5000", "<= 5000", "race|out of bounds"),
    "a write before the start": (centred, "&argument1[", "&argument1[-4 + ", "write out of bounds"),
    "a read past the end": (centred, "&argument0[", "&argument0[4 + ", "read out of bounds"),
    "shared memory too small": (centred, "exchange[256]", "exchange[8]", "out of bounds"),
    "a misaligned pack": (centred, "&argument0[", "&argument0[1 + ", "misaligned"),
    "an offset that overflows": (
        centred,
        "5000 * at0",
        "minimum(2147483647 + thread, 5000 * at0)",
        "overflow",
    ),
    "an addition that is not atomic": (
        binned,
        "atomicAdd(place, x);\n  else",
        "*place += x; else",
        "race",
    ),
}


@pytest.mark.parametrize(
    "fault", [pytest.param(f, marks=[pytest.mark.slow] * (k % 4 > 0)) for k, f in enumerate(FAULTS)]
)
def test_a_fault_in_a_kernel_is_caught(cupy, gpu, monkeypatch, fault):
    function, right, wrong, report = FAULTS[fault]
    x, load = cupy.asarray(X), launches.load_kernels
    gpu.processors = 2
    np.testing.assert_allclose(tj.jit(function)(x).get(), function(X), atol=1e-3)

    def planted(source, names):
        assert right in source
        return load(source.replace(right, wrong), names)

    monkeypatch.setattr(launches, "load_kernels", planted)
    with pytest.raises(KernelError, match=report):
        tj.jit(function)(x)


SCALE = """
extern "C" __global__ void __launch_bounds__(64, 1) scale(
    const float* x, float* y /* 64 */, float factor) {
  y[threadIdx.x] = factor * x[threadIdx.x];
}
"""


def test_a_launch_that_breaks_cupys_contract_is_caught(cupy, gpu):
    kernel = RawKernel("scale", executor.build(SCALE)["scale"])
    x, y, short = (cupy.asarray(np.ones(n, np.float32)) for n in (64, 64, 63))
    freed, two = cupy.empty((64,), np.float32).data.ptr, np.float32(2)
    with cupy.cuda.Device(1):
        elsewhere = cupy.empty((64,), np.float32)
    with cupy.cuda.Stream():
        busy = cupy.empty((64,), np.float32)
    kernel((1,), (64,), (x, y, two))
    assert y.get().tolist() == [2] * 64
    for grid, block, arguments, report in [
        (1, 64, (x, y, 2.0), "factor is given a float64"),
        (1, 64, (x, y), "2 arguments"),
        (0, 64, (x, y, two), "0 blocks"),
        (2**31, 64, (x, y, two), "blocks"),
        (1, 65, (x, y, two), "65 threads"),
        (1, 64, (x, short, two), "outside every live allocation"),
        (1, 64, (x, x, two), "same memory"),
        (1, 64, (x, elsewhere, two), "memory of device 1"),
        (1, 64, (x, busy, two), "another stream"),
        (1, 64, (x, freed, two), "live allocation|another stream|device 1"),
    ]:
        with pytest.raises(KernelError, match=report):
            kernel((grid,), (block,), arguments)
    greedy = SCALE.replace("  y[", "  __shared__ float room[12289];\n  y[room[0] = 0, ")
    with pytest.raises(KernelError, match="48 KiB"):
        RawKernel("scale", executor.build(greedy)["scale"])((1,), (64,), (x, y, two))
