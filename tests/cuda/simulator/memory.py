"""The stand-in's devices, streams and arrays. Memory knows where, and on which stream, it lives."""

import math
import weakref
from collections import defaultdict
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from tests.cuda.simulator.executor import KernelError


class Gpu:
    """The state of the simulation, and a log of what the host did.

    launches  The name, device and stream of each kernel that ran.
    replays   How many graphs were launched.
    waits     How often the host waited for a device.
    awaited   How many of the launches it has waited for.
    """

    def __init__(self):
        self.device, self.streams = 0, [Stream(null=True), Stream(null=True)]
        self.allocations = weakref.WeakSet()
        self.reset()

    def reset(self):
        self.launches, self.pool = [], defaultdict(list)
        self.waits = self.awaited = self.uploads = self.replays = 0
        self.count, self.capability, self.processors = 2, "90", 3
        self.backward = self.uses_nvrtc = self.reports_failures = False
        self.has_geev = True

    @property
    def stream(self):
        return self.streams[self.device]

    def wait(self, launches=None):
        self.stream.refuse_capture()
        self.waits += 1
        self.awaited = len(self.launches) if launches is None else max(self.awaited, launches)

    def holder_of(self, address, size):
        for allocation in self.allocations:
            if 0 <= address - allocation.ptr <= allocation.size - size:
                return allocation.checked()
        raise KernelError("an address outside every live allocation")


class Stream:
    """`captured` lists the launches of a capture in progress. `follows` is the last event that it
    was told to wait for."""

    def __init__(self, null=False, non_blocking=False):
        self._is_null, self.is_non_blocking = null, non_blocking
        self.captured = self.follows = None

    def __enter__(self):
        self._before, gpu.streams[gpu.device] = gpu.stream, self
        return self

    def __exit__(self, *error):
        gpu.streams[gpu.device] = self._before

    def synchronize(self):
        gpu.wait()
        for allocation in gpu.allocations:
            if allocation.stream is self:
                allocation.stream = None

    @property
    def done(self):
        return gpu.awaited == len(gpu.launches)

    def wait_event(self, event):
        self.follows = event

    def is_capturing(self):
        return self.captured is not None

    def refuse_capture(self):
        if self.is_capturing():
            raise NotImplementedError("a library call, a wait or a graph during stream capture")

    def begin_capture(self):
        if self._is_null:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        self.captured = []

    def end_capture(self):
        launches, self.captured = self.captured, None
        return Graph(launches)


class Graph:
    """It holds addresses, and keeps no memory alive."""

    def __init__(self, launches):
        self._launches = launches

    def launch(self, stream=None):
        assert stream in (None, gpu.stream)
        gpu.stream.refuse_capture()
        gpu.replays += 1
        for launch in self._launches:
            launch()


gpu = Gpu()


class Event:
    """The stand-in has no clock: everything takes a millisecond."""

    def __init__(self, disable_timing=False):
        self.is_recorded = False

    def record(self):
        self.is_recorded, self.stream, self.launches = True, gpu.stream, len(gpu.launches)

    def synchronize(self):
        assert self.is_recorded


class Device:
    __module__ = "cupy.cuda.device"

    def __init__(self, device=None):
        self.id = gpu.device if device is None else device
        self.compute_capability = gpu.capability
        self.attributes = {"MultiProcessorCount": gpu.processors}

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        self._before, gpu.device = gpu.device, self.id
        return self

    def __exit__(self, *error):
        gpu.device = self._before


class Allocation:
    """Filled with NaN and -1. `stream` is the one on which it is in use, until that is awaited.

    As in CuPy's pool, freed memory is handed out again on the same stream.
    """

    def __init__(self, size):
        free = gpu.pool[gpu.stream, size]
        room = free.pop() if free else np.empty(size + 512, np.uint8)
        room[:] = 0xFF
        weakref.finalize(self, free.append, room)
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


class UnownedMemory:
    """It keeps nothing alive, and at each use must lie in an allocation that is."""

    def __init__(self, ptr, size, owner, device_id=-1):
        assert type(ptr) is int and device_id == gpu.device
        self.ptr, self.size, self.device = ptr, size, device_id
        holder = gpu.holder_of(ptr, size) if size else Allocation(0)
        self.bytes = holder.bytes[ptr - holder.ptr :][:size]

    def checked(self):
        return gpu.holder_of(self.ptr, self.size) if self.size else self


def MemoryPointer(memory, offset):
    return memory.ptr + offset, memory


class _Pointer(NamedTuple):
    ptr: int
    device_id: int

    def copy_from_device_async(self, source, size):
        self.read(size)[:] = source.read(size)

    def read(self, size):
        holder = gpu.holder_of(self.ptr, size)
        return holder.bytes[self.ptr - holder.ptr :][:size]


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
        return _Pointer(address, self.allocation.device)

    @property
    def device(self):
        return Device(self.allocation.device)

    @property
    def flags(self):
        flags = self.contents.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    def viewing(self, contents):
        view = object.__new__(ndarray)
        view.allocation, view.contents = self.allocation, contents
        return view

    def get(self, stream=None):
        with Device(self.allocation.device):
            holder = self.allocation.checked()
        if stream and not (stream.follows and stream.follows.stream is holder.stream):
            raise KernelError("a copy on a stream that does not wait for the array's")
        gpu.wait(stream.follows.launches if stream and stream.is_non_blocking else None)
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
    astype = _forwarded("astype")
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
        gpu.stream.refuse_capture()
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
