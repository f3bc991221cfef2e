"""The GPU mode's own measurements: the bandwidth of a plain copy, and each kernel's share of it."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from importlib import import_module
from statistics import median
from types import SimpleNamespace
from typing import Any
from unittest import mock

SWITCH = "BENCH_GPU"  # set for the workers of a run with --gpu
COPIED_BYTES = 1 << 28
REPEATS = 5


def is_on() -> bool:
    return os.environ.get(SWITCH) == "1"


def name() -> str:
    cuda = import_module("cupy").cuda
    return cuda.runtime.getDeviceProperties(cuda.Device().id)["name"].decode()


class _Stopwatch:
    """Times work on the device, behind a long copy that hides the launch and empties the caches."""

    def __init__(self) -> None:
        self._cupy = import_module("cupy")
        self._source, self._copy = (self._cupy.zeros((COPIED_BYTES,), "u1") for _ in range(2))

    def copy(self) -> None:
        """The driver's. `ndarray.copy` is a kernel that moves one element for each thread."""
        self._copy.data.copy_from_device_async(self._source.data, COPIED_BYTES)

    def seconds(self, work: Callable[[], Any]) -> float:
        start, stop = self._cupy.cuda.Event(), self._cupy.cuda.Event()
        self.copy()
        start.record()
        work()
        stop.record()
        stop.synchronize()
        return self._cupy.cuda.get_elapsed_time(start, stop) / 1000


def kernel_shares(step: Any, placed: tuple[Any, ...]) -> list[dict[str, Any]]:
    """Each kernel's time and bytes, and their rate over a copy's. The step must be a new one."""
    launches, watch = import_module("tracejit.runtime.cuda.launches"), _Stopwatch()
    bandwidth = 2 * COPIED_BYTES / median(watch.seconds(watch.copy) for _ in range(REPEATS))
    load, times = launches.load_kernels, defaultdict(list)

    def timed(name: str, kernel: Callable[..., None]) -> Callable[..., None]:
        def launch(*arguments: Any) -> None:
            if len(times[name]) < REPEATS:
                times[name].append(watch.seconds(lambda: kernel(*arguments)))
            else:
                kernel(*arguments)

        return launch

    def load_timed(*arguments: Any) -> dict[str, Any]:
        return {name: timed(name, kernel) for name, kernel in load(*arguments).items()}

    def launched_singly(cupy: Any, launch: Callable[..., Any]) -> Any:
        return SimpleNamespace(run=launch)  # no event can be waited for while a graph is captured

    with mock.patch.multiple(launches, load_kernels=load_timed, Replay=launched_singly):
        for _ in range(REPEATS):
            step(*placed)
    listed = re.findall(
        r"(kernel_\d+): .* ([\d,]+) B of memory", "\n".join(step.explain(*placed).kernels)
    )
    sizes = {name: int(size.replace(",", "")) for name, size in listed}
    return [
        {
            "kernel": name,
            "seconds": median(taken),
            "bytes": sizes[name],
            "share": sizes[name] / median(taken) / bandwidth,
        }
        for name, taken in times.items()
    ]
