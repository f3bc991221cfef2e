"""The stand-in's compiler, modules and launches, which check all that CuPy leaves unchecked."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.cuda.simulator import executor
from tests.cuda.simulator.executor import DEVICE, READ_ONLY, KernelError
from tests.cuda.simulator.memory import gpu, ndarray
from tests.cuda.simulator.nvrtc import ARCHITECTURES, compile_cuda


class Nvrtc:
    """Its machine code is the source, for `RawModule` to build."""

    NVRTCError = type("NVRTCError", (RuntimeError,), {})

    def getSupportedArchs(self):
        return 75, 80, 86, 89, 90

    def createProgram(self, source, name, headers, include_names):
        return SimpleNamespace(source=source, architecture=None)

    def compileProgram(self, program, options):
        assert "--ftz=false" in options
        program.architecture, *others = [option.split("architecture=")[-1] for option in options]
        for architecture in ARCHITECTURES if gpu.uses_nvrtc else ():
            compile_cuda(program.source, architecture, others)

    def getCUBIN(self, program):
        assert program.architecture.startswith("sm_")
        return f"{program.architecture} {program.source}".encode()  # less its last byte, a zero

    def getPTX(self, program):
        return f"{program.architecture.replace('sm', 'compute')} {program.source}".encode()

    def destroyProgram(self, program):
        del program.source


class RawModule:
    """Only from a file, since CuPy compiles source with subnormals flushed to zero."""

    def __init__(self, *, path):
        assert type(path) is str
        self._path = path

    def get_function(self, name):
        code = Path(self._path).read_bytes()
        architecture, source = code[:-1].decode().split(" ", 1)
        kind, capability = architecture.split("_")
        runs = capability == gpu.capability or (
            kind != "sm" and int(capability) < int(gpu.capability)
        )
        if code[-1] or not runs:
            raise KernelError("the driver cannot load this code")
        return RawKernel(name, executor.build(source)[name])


class RawKernel:
    def __init__(self, name, kernel):
        self._name, self._kernel, self._device = name, kernel, gpu.device

    def __call__(self, grid, block, arguments):
        kernel = self._kernel
        if {type(grid), type(block), type(arguments)} != {tuple}:
            raise TypeError("the grid, the block and the arguments must be tuples")
        (blocks,), (threads,) = grid, block
        if not (0 < blocks < 2**31 and 0 < threads <= min(kernel.most_threads, 1024)):
            raise KernelError(f"a launch of {blocks} blocks of {threads} threads")
        if sum(size for _, size, _ in kernel.shared) > 48 * 1024:
            raise KernelError("more than 48 KiB of static shared memory")
        if len(arguments) != len(kernel.parameters) or 8 * len(arguments) > 32764:
            raise KernelError(f"{len(arguments)} arguments")
        if self._device != gpu.device:
            raise KernelError("a module whose file is gone, on a device that has not loaded it")
        launch = partial(self._run, blocks, threads, [_as_passed(x) for x in arguments])
        if gpu.stream.is_capturing():
            gpu.stream.captured.append(launch)
        else:
            launch()

    def _run(self, blocks, threads, values):
        kernel, ranges = self._kernel, []
        for parameter, x in zip(kernel.parameters, values, strict=True):
            if x.dtype != (np.int64 if parameter.is_pointer else parameter.dtype):
                raise KernelError(f"{parameter.name} is given a {x.dtype}")
            if parameter.is_pointer and parameter.count != 0:
                ranges.append(_reach(parameter, int(x)))
        _require_separate(ranges)
        gpu.launches.append((self._name, gpu.device, gpu.streams[gpu.device]))
        kernel.launch(blocks, threads, values, ranges, gpu.backward)


def _as_passed(x):
    """CuPy looks at nothing but the argument itself: Python's numbers take 64 bits."""
    if isinstance(x, ndarray):
        return np.int64(x.data.ptr)
    if not isinstance(x, np.generic | int | float):
        raise TypeError(f"Unsupported type {type(x)}")
    return np.asarray(x)[()]


def _reach(parameter, address):
    """What a kernel may touch through a pointer: what it declares, or else the whole allocation."""
    element, space = parameter.dtype.itemsize, READ_ONLY if parameter.is_constant else DEVICE
    holder = gpu.holder_of(address, (parameter.count or 1) * element)
    if parameter.count is None:
        return holder.ptr, holder.size, element, space
    return address, parameter.count * element, element, space


def _require_separate(ranges):
    for k, (start, size, _, space) in enumerate(ranges):
        for other, other_size, _, other_space in ranges[:k]:
            if (
                DEVICE in (space, other_space)
                and start < other + other_size
                and other < start + size
            ):
                raise KernelError("two pointers reach the same memory, and one is written through")
