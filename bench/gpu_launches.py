"""What Python costs in a warm call on a GPU. CuPy is replaced by stubs that do no work.

The stubs' own time is counted, and CuPy's and the driver's is not. No GPU is needed.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

import tracejit as tj
from bench.findings import Finding
from bench.systems.with_tracejit import ScanDialect
from bench.trees import map_leaves
from bench.workloads import select
from tracejit.runtime.cuda import launches

LIMIT_MICROSECONDS = 30
RECURRENCE_STEPS = 200
_PLACE = SimpleNamespace(ptr=4096, device_id=0)  # a pool gives the same addresses to each call
_PASSED = np.zeros(1, np.int64)  # the status of checks that all held


def _nothing(*arguments: Any, **keywords: Any) -> None:
    pass


def _first(x: Any, *arguments: Any, **keywords: Any) -> Any:
    return x


class _Array:
    def __init__(self, shape: tuple[int, ...], dtype: Any, memory: Any = None) -> None:
        self.shape, self.dtype, self.data, self.size = shape, dtype, _PLACE, 1

    def get(self, stream: Any = None) -> Any:
        return _PASSED

    __setitem__ = _nothing
    __getitem__ = __add__ = __truediv__ = reshape = swapaxes = transpose = conj = _first


class _Context:
    """A device, a stream, an event, a graph, or an error state."""

    id, attributes = 0, {"MultiProcessorCount": 132}
    __init__ = __exit__ = record = wait_event = synchronize = _nothing
    is_capturing = begin_capture = launch = _nothing
    __enter__ = end_capture = _first


def _placed(x: Any, dtype: Any = None) -> Any:
    if type(x) is _Array:
        return x
    array = _Array(x.shape, x.dtype)
    vars(array).update(strides=x.strides, itemsize=x.itemsize, size=x.size, get=x.copy)
    return array


@contextmanager
def stubbed() -> Iterator[None]:
    stream, cupy = _Context(), ModuleType("cupy")
    cuda = SimpleNamespace(
        **dict.fromkeys(["Device", "Stream", "Event"], _Context),
        **dict.fromkeys(["UnownedMemory", "MemoryPointer"], _nothing),
        get_current_stream=lambda: stream,
        runtime=SimpleNamespace(getDeviceCount=lambda: 1, getDevice=int),
    )
    vars(cupy).update(
        dict.fromkeys(["ndarray", "empty", "zeros"], _Array),
        **dict.fromkeys(["dot", "matmul", "tril"], _first),
        asarray=_placed,
        cuda=cuda,
        linalg=SimpleNamespace(cholesky=_first),
    )
    modules = {
        "cupy": cupy,
        "cupyx": SimpleNamespace(errstate=_Context),
        "cupyx.scipy.linalg": SimpleNamespace(solve_triangular=_first),
    }
    before = {name: sys.modules.get(name) for name in modules}
    sys.modules.update(modules)  # mock.patch.dict would also unload what is imported meanwhile
    try:
        with mock.patch.object(launches, "load_kernels", lambda _, x: dict.fromkeys(x, _nothing)):
            yield
    finally:
        for name, module in before.items():
            sys.modules.pop(name) if module is None else sys.modules.update({name: module})


def recurrence() -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Each pass calls cuBLAS, so no graph can hold the loop."""

    def loss(weights, inputs):
        def advance(state, x):
            return np.tanh(state @ weights + x), None

        return np.sum(tj.scan(advance, inputs[0], inputs)[0])

    shapes = (256, 256), (RECURRENCE_STEPS, 32, 256)
    return loss, tuple(np.zeros(shape, np.float32) for shape in shapes)


def python_microseconds(loss: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[int, float]:
    """The launches that value and gradient list, and the least CPU time of a call."""
    with stubbed():
        step, placed = tj.value_and_grad(loss), map_leaves(_placed, arguments)
        times = []
        for _ in range(30):
            began = time.process_time()
            for _ in range(50):
                step(*placed)
            times.append((time.process_time() - began) / 50)
        assert step.cache_info().misses == 1
        return len(step.explain(*placed).kernels), 1e6 * min(times)


def gpu_launches() -> Iterator[Finding]:
    """With CuPy stubbed out: the kernels and library calls listed, and a warm call in us."""
    for workload in select(["dense", "wave_inversion"]):
        count, taken = python_microseconds(*workload.build(ScanDialect()))
        yield Finding(workload.name, count, taken, taken, LIMIT_MICROSECONDS)
    count, taken = python_microseconds(*recurrence())
    yield Finding(f"a recurrence of {RECURRENCE_STEPS} products", count, taken, taken, None)
