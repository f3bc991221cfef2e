"""The study of the two CPU back ends: LLVM's tuned kernels, and plain loops under Numba."""

import os
import sys
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any
from unittest import mock

import numpy as np

import tracejit as tj
from bench.findings import Finding, growth
from bench.systems.with_tracejit import ScanDialect
from bench.timing import warm_seconds
from bench.trees import map_leaves
from bench.workloads import select

BACK_ENDS = "cpu", "numba"
SECONDS_A_STEP = 0.3


def back_ends() -> Iterator[Finding]:
    """Milliseconds for a value and gradient: on the default back end, then with backend="numba"."""
    for name in BACK_ENDS:
        tj.grad(np.sum, backend=name)(np.ones(3))
    for workload in select(["small", "fused", "loop", "dense", "core"]):
        print(f"measuring {workload.name}", file=sys.stderr, flush=True)
        loss, arguments = workload.build(ScanDialect())
        steps = [tj.value_and_grad(loss, backend=name) for name in BACK_ENDS]
        with mock.patch.dict(os.environ, TRACEJIT_CACHE_DIR=""):
            first, results = zip(*[_timed(step, arguments) for step in steps], strict=True)
        tolerance = 1e4 * np.finfo(workload.dtype).eps
        for ours, theirs in zip(*results, strict=True):
            if np.linalg.norm(ours - theirs) > tolerance * np.linalg.norm(ours):
                sys.exit(f"the back ends disagree on {workload.name}")
        warm = [1e3 * warm_seconds(step, arguments, SECONDS_A_STEP) for step in steps]
        yield growth(f"{workload.name}: warm call", *warm, limit=None)
        yield growth(f"{workload.name}: first call", *first, limit=None)


def _timed(step: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[float, list[Any]]:
    began, leaves = perf_counter(), []
    results = step(*arguments)
    milliseconds = 1e3 * (perf_counter() - began)
    map_leaves(leaves.append, results)
    return milliseconds, leaves
