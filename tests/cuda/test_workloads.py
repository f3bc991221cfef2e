"""The benchmark's workloads: compiled by NVRTC at full size, and run at small and ragged ones."""

import re

import numpy as np
import pytest

import tracejit as tj
from bench.systems.with_tracejit import ScanDialect
from bench.trees import flatten
from bench.workloads import WORKLOADS
from tests.cuda.simulator.memory import gpu
from tests.cuda.simulator.nvrtc import ARCHITECTURES, compile_cuda
from tests.cuda.transfers import download, upload
from tracejit.runtime.cuda.device import OPTIONS

REGISTERS = r"properties for (kernel_\d+)\n.*\n.*Used (\d+) registers"
FEW_KERNELS = "rosenbrock", "softmax_cross_entropy", "layer_norm_gelu"
EACH_WORKLOAD = pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in FEW_KERNELS))
        for name, workload in WORKLOADS.items()
        if workload.group not in ("wide", "model")  # which are too large for the simulator
    ],
)


def explained(name):
    loss, arguments = WORKLOADS[name].build(ScanDialect())
    return tj.value_and_grad(loss, backend="cuda").explain(*arguments)


@EACH_WORKLOAD
def test_the_source_compiles_alone_and_fused_kernels_spill_nothing(name):
    source = explained(name).source
    assert "#include" not in source
    for architecture in ARCHITECTURES:
        for options in ((), OPTIONS):
            compiled = compile_cuda(source, architecture, options)
            used = re.findall(REGISTERS, compiled.log)
            assert len(used) == source.count("__global__")
            for kernel, registers in used:  # the blocks that the planner counts on do fit
                threads, blocks = re.search(rf"__\((\d+), (\d+)\) {kernel}\(", source).groups()
                assert int(registers) * int(threads) * int(blocks) <= 1 << 16
            if WORKLOADS[name].group == "fused":
                assert not any(compiled.count("bytes spill stores"))


@pytest.mark.parametrize("name", FEW_KERNELS)
def test_value_and_gradient_take_at_most_three_kernels(name):
    report = explained(name)
    assert len(report.kernels) == report.source.count("__global__") <= 3
    assert "load_pack<" in report.source.partition("__global__")[2]


@pytest.mark.parametrize("name", ["garch", "predator_prey_fit", "lstm"])
def test_a_loop_with_a_small_state_runs_inside_a_kernel(name):
    assert not any("from the host" in kernel for kernel in explained(name).kernels)


def test_a_loop_over_a_large_grid_takes_many_blocks():
    grids = re.findall(r"from the host: \w+: (\d+) x", "".join(explained("wave_inversion").kernels))
    assert sum(int(blocks) >= 64 for blocks in grids) == 2  # forward, and backward


@EACH_WORKLOAD
@pytest.mark.parametrize("size", [0.0093, pytest.param(0.061, marks=pytest.mark.slow)])
def test_value_and_gradient_agree_with_numpy(cupy, name, size):
    loss, arguments = WORKLOADS[name].build(ScanDialect(), size)
    gpu.backward = size > 0.05
    results = download(cupy, tj.value_and_grad(loss)(*upload(cupy, arguments)))
    expected = tj.value_and_grad(loss, backend="numpy")(*arguments)
    tolerance = 1e-4 if WORKLOADS[name].dtype == np.float32 else 1e-10
    for got, want in zip(flatten(results), flatten(expected), strict=True):
        bound = tolerance * np.abs(want).max()
        np.testing.assert_allclose(got, want, rtol=0, atol=bound, strict=True)
