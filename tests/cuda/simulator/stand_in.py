"""A strict stand-in for the part of CuPy 14 that tracejit uses, with two devices.

It raises wherever CuPy would, and also where CuPy checks nothing and a GPU would go wrong: an
argument of the wrong type, an empty grid, freed memory, another device's or another stream's.
"""

import contextlib
import inspect
import math
import warnings
import weakref
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.linalg
import scipy.special

from tests.cuda.simulator import executor
from tests.cuda.simulator.executor import DEVICE, READ_ONLY, KernelError
from tests.cuda.simulator.nvrtc import ARCHITECTURES, compile_cuda


class Gpu:
    """The state of the simulation, and a log of what the host did: `launches` holds the name,
    device and stream of each, and `waits` counts the times that it waited for a device."""

    def __init__(self):
        self.device, self.streams = 0, [Stream(), Stream()]
        self.allocations = weakref.WeakSet()
        self.reset()

    def reset(self):
        self.launches, self.waits, self.uploads = [], 0, 0
        self.count, self.capability, self.processors = 2, "90", 3
        self.backward = self.uses_nvrtc = self.reports_failures = False

    def holder_of(self, address, size):
        for allocation in self.allocations:
            if 0 <= address - allocation.ptr <= allocation.size - size:
                return allocation.checked()
        raise KernelError("an address outside every live allocation")


class Stream:
    def __enter__(self):
        self._before, gpu.streams[gpu.device] = gpu.streams[gpu.device], self
        return self

    def __exit__(self, *error):
        gpu.streams[gpu.device] = self._before

    def synchronize(self):
        gpu.waits += 1
        for allocation in gpu.allocations:
            if allocation.stream is self:
                allocation.stream = None


gpu = Gpu()


class Event:
    """The stand-in has no clock: everything takes a millisecond."""

    def record(self):
        self.is_recorded = True

    def synchronize(self):
        assert self.is_recorded


class Device:
    def __init__(self, device=None):
        self.id = gpu.device if device is None else device
        self.compute_capability = gpu.capability
        self.attributes = {"MultiProcessorCount": gpu.processors}

    def __enter__(self):
        self._before, gpu.device = gpu.device, self.id
        return self

    def __exit__(self, *error):
        gpu.device = self._before


class Allocation:
    """Filled with NaN and -1. `stream` is the one on which it is in use, until that is awaited."""

    def __init__(self, size):
        room = np.full(size + 512, 0xFF, np.uint8)
        self.bytes = room[-room.ctypes.data % 256 :][:size]
        self.ptr, self.size = self.bytes.ctypes.data if size else 0, size
        self.device, self.stream = gpu.device, gpu.streams[gpu.device]
        gpu.allocations.add(self)

    def checked(self):
        if self.size and self.device != gpu.device:
            raise KernelError(f"memory of device {self.device} used on device {gpu.device}")
        if self.size and self.stream not in (None, gpu.streams[gpu.device]):
            raise KernelError("memory that another stream is still using")
        return self


def UnownedMemory(ptr, size, owner, device_id=-1):
    assert type(ptr) is int and device_id == gpu.device
    return ptr, gpu.holder_of(ptr, size) if size else Allocation(0)


def MemoryPointer(memory, offset):
    return memory[0] + offset, memory[1]


def _forwarded(name):
    def method(self, *arguments, **keywords):
        return _on_device(getattr(np.ndarray, name))(self, *arguments, **keywords)

    return method


class ndarray:
    """`contents` is the NumPy view of its memory, which only this module may touch."""

    __module__ = "cupy"
    __array_ufunc__ = None

    def __init__(self, shape, dtype=float, memptr=None):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        self.allocation = memptr[1] if memptr else Allocation(size)
        start = memptr[0] - self.allocation.ptr if memptr and size else 0
        self.contents = self.allocation.bytes[start : start + size].view(dtype).reshape(shape)

    def __getattr__(self, name):
        if name in ("shape", "dtype", "strides", "size", "ndim", "itemsize", "nbytes"):
            return getattr(self.contents, name)
        if name in ("real", "imag", "T"):
            return self.viewing(getattr(self.contents, name))
        raise AttributeError(f"the stand-in's arrays have no {name}")

    @property
    def data(self):
        address = self.contents.ctypes.data if self.allocation.size else 0
        return SimpleNamespace(ptr=address, device_id=self.allocation.device)

    @property
    def flags(self):
        flags = self.contents.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    def viewing(self, contents):
        view = object.__new__(ndarray)
        view.allocation, view.contents = self.allocation, contents
        return view

    def get(self):
        with Device(self.allocation.device):
            self.allocation.checked()
        gpu.waits += 1
        return self.contents.copy()

    def item(self):
        return self.get().item()

    def __bool__(self):
        return bool(self.get())

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        return self.viewing(self.contents[key if ... in key else (*key, ...)])

    def __setitem__(self, key, x):
        _on_device(np.ndarray.__setitem__)(self, key, x)

    copy, conj, all, reshape = map(_forwarded, ["copy", "conj", "all", "reshape"])
    swapaxes, transpose = map(_forwarded, ["swapaxes", "transpose"])
    __add__, __truediv__ = map(_forwarded, ["__add__", "__truediv__"])


def _copy_to_device(x):
    array = ndarray(np.shape(x), x.dtype)
    array.contents[...] = x
    return array


def _on_device(function):
    """NumPy's function, taking and giving only arrays of the current device."""

    def operand(x):
        if isinstance(x, np.ndarray):
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        return x.allocation.checked() and x.contents if isinstance(x, ndarray) else x

    def call(*arguments, **keywords):
        with np.errstate(all="ignore"):
            found = function(
                *map(operand, arguments), **{k: operand(v) for k, v in keywords.items()}
            )

        def result(x):
            first = arguments[0]
            is_view = isinstance(first, ndarray) and np.may_share_memory(x, first.contents)
            return first.viewing(x) if is_view else _copy_to_device(x)

        if found is None:
            return None
        return tuple(map(result, found)) if isinstance(found, tuple) else result(found)

    return call


def asarray(x, dtype=None):
    if isinstance(x, ndarray):
        return x if dtype in (None, x.dtype) else _on_device(np.ndarray.astype)(x, dtype)
    gpu.uploads += 1
    return _copy_to_device(np.asarray(x, dtype))


def _matmul(a, b, out=None):
    if out is not None and (out.dtype != a.dtype or not out.flags.c_contiguous):
        raise KernelError("CuPy would allocate a temporary for this `out`")
    return np.matmul(a, b, out=out)


def _irfft(x, n, axis, norm):
    """cuFFT's result is undefined unless its input could come from a real signal."""
    real = np.take(x, [0] if n % 2 else [0, n // 2], axis)
    return np.fft.irfft(x, n, axis, norm) * x.real.dtype.type(np.nan if real.imag.any() else 1)


def _silent(function):
    """Unless asked to report it, cuSOLVER's failure gives a wrong result and no error."""

    def call(*arguments, **keywords):
        assert gpu.reports_failures, "a failure of this function would go unseen"
        gpu.waits += 1
        return function(*arguments, **keywords)

    return _on_device(call)


@contextlib.contextmanager
def errstate(*, linalg):
    before, gpu.reports_failures = gpu.reports_failures, linalg == "raise"
    try:
        yield
    finally:
        gpu.reports_failures = before


def _solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False):
    solve, x = scipy.linalg.get_blas_funcs("trsm", (a,)), np.empty_like(b)
    for k in np.ndindex(a.shape[:-2]):
        x[k] = solve(1, a[k], b[k], lower=lower, trans_a="NTC".index(trans), diag=unit_diagonal)
    return x


def _lu_factor(a, check_finite=True):
    assert a.ndim == 2
    gpu.waits += 1
    packed, pivots, info = scipy.linalg.get_lapack_funcs("getrf", (a,))(a)
    if info:
        warnings.warn("Singular matrix.", RuntimeWarning, stacklevel=2)
    return packed, pivots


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
        values = [_as_passed(x) for x in arguments]
        ranges = []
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


def _device_count():
    if not gpu.count:
        raise CUDARuntimeError("cudaErrorInsufficientDriver")
    return gpu.count


class CUDARuntimeError(RuntimeError):
    pass


class _Function:
    """Callable, like CuPy's ufuncs, but no Python function: the tracer takes those for a user's."""

    __module__ = "cupy"

    def __init__(self, function, name):
        self._function, self.__name__ = function, name

    def __call__(self, *arguments, **keywords):
        return self._function(*arguments, **keywords)


def _module(name, **exports):
    module = ModuleType(name)
    for export, item in exports.items():
        setattr(module, export, _Function(item, export) if inspect.isfunction(item) else item)
    return module


def _from_numpy(library, names):
    return {name: _on_device(getattr(library, name)) for name in names.split()}


def _modules():
    runtime = SimpleNamespace(getDeviceCount=_device_count, CUDARuntimeError=CUDARuntimeError)
    cuda = _module(
        "cupy.cuda",
        Device=Device,
        Stream=Stream,
        Event=Event,
        get_elapsed_time=lambda start, stop: float(start.is_recorded and stop.is_recorded),
        MemoryPointer=MemoryPointer,
        UnownedMemory=UnownedMemory,
        get_current_stream=lambda: gpu.streams[gpu.device],
        runtime=runtime,
        nvrtc=Nvrtc(),
    )
    solvers = {k: _silent(getattr(np.linalg, k)) for k in ("cholesky", "eigh", "eigvalsh", "svd")}
    linalg = _module("cupy.linalg", **solvers, **_from_numpy(np.linalg, "qr norm"))
    fft = _module("cupy.fft", **_from_numpy(np.fft, "fft ifft rfft"), irfft=_on_device(_irfft))
    cupy = _module(
        "cupy",
        **_from_numpy(np, "zeros ones arange tril isfinite exp sum where"),
        ndarray=ndarray,
        empty=lambda shape, dtype: ndarray(shape, dtype),
        asarray=asarray,
        asnumpy=lambda x: x.get(),
        get_array_module=lambda *arrays: cupy if ndarray in map(type, arrays) else np,
        may_share_memory=lambda x, y: np.may_share_memory(x.contents, y.contents),
        matmul=_on_device(_matmul),
        argsort=_on_device(lambda x, axis: np.argsort(x, axis, "stable")),
        float32=np.float32,
        pi=np.pi,
        RawModule=RawModule,
        cuda=cuda,
        linalg=linalg,
        fft=fft,
        random=_module("cupy.random", rand=_on_device(np.random.rand)),
    )
    special = _module("cupyx.scipy.special", **_from_numpy(scipy.special, "erf logsumexp"))
    factors = {"solve_triangular": _solve_triangular, "lu_factor": _lu_factor}
    solving = _module("cupyx.scipy.linalg", **{k: _on_device(v) for k, v in factors.items()})
    like_scipy = _module("cupyx.scipy", special=special, linalg=solving)
    cupyx = _module("cupyx", errstate=errstate, scipy=like_scipy)
    modules = cupy, cuda, linalg, fft, cupy.random, cupyx, like_scipy, special, solving
    return {module.__name__: module for module in modules}


MODULES = _modules()
