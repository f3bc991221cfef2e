"""The stand-in's devices, streams and arrays. Memory knows where, and on which stream, it lives."""

import math
import weakref
from types import SimpleNamespace

import numpy as np

from tests.cuda.simulator.executor import KernelError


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
        return on_device(getattr(np.ndarray, name))(self, *arguments, **keywords)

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
        on_device(np.ndarray.__setitem__)(self, key, x)

    copy, conj, all, reshape = map(_forwarded, ["copy", "conj", "all", "reshape"])
    swapaxes, transpose = map(_forwarded, ["swapaxes", "transpose"])
    __add__, __mul__, __truediv__ = map(_forwarded, ["__add__", "__mul__", "__truediv__"])


def _copy_to_device(x):
    array = ndarray(np.shape(x), x.dtype)
    array.contents[...] = x
    return array


def on_device(function):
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
        return x if dtype in (None, x.dtype) else on_device(np.ndarray.astype)(x, dtype)
    gpu.uploads += 1
    return _copy_to_device(np.asarray(x, dtype))
