"""A strict stand-in for the part of CuPy 14 that tracejit uses, with two devices.

It raises wherever CuPy would, and also where CuPy checks nothing and a GPU would go wrong: an
argument of the wrong type, an empty grid, freed memory, another device's or another stream's.
"""

import contextlib
import importlib
import inspect
import math
import os
import sys
import warnings
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import scipy.special

from tests.cuda.simulator.executor import KernelError
from tests.cuda.simulator.memory import (
    Device,
    Event,
    MemoryPointer,
    Stream,
    UnownedMemory,
    asarray,
    gpu,
    ndarray,
    on_device,
)
from tests.cuda.simulator.modules import Nvrtc, RawModule


def _matmul(a, b, out=None):
    if out is not None and (out.dtype != a.dtype or not out.flags.c_contiguous):
        raise KernelError("CuPy would allocate a temporary for this `out`")
    return np.matmul(a, b, out=out)


def _dot(a, b, out):
    assert a.ndim == b.ndim == 2, "on stacks, dot is no matmul"
    return _matmul(a, b, out)


def _irfft(x, n, axis, norm):
    """cuFFT's result is undefined unless its input could come from a real signal."""
    real = np.take(x, [0] if n % 2 else [0, n // 2], axis)
    return np.fft.irfft(x, n, axis, norm) * x.real.dtype.type(np.nan if real.imag.any() else 1)


def _silent(function):
    """Unless asked to report it, cuSOLVER's failure gives a wrong result and no error."""

    def call(*arguments, **keywords):
        assert gpu.reports_failures, "a failure of this function would go unseen"
        gpu.wait()
        return function(*arguments, **keywords)

    return on_device(call)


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
    gpu.wait()
    packed, pivots, info = scipy.linalg.get_lapack_funcs("getrf", (a,))(a)
    if info:
        warnings.warn("Singular matrix.", RuntimeWarning, stacklevel=2)
    return packed, pivots


def _getrf_batched(dtype):
    """cuBLAS's: in place, by columns, with pivots from 1, on a table of addresses."""

    def view(address, shape, dtype):
        memory = UnownedMemory(
            address, math.prod(shape) * np.dtype(dtype).itemsize, None, gpu.device
        )
        return ndarray(shape, dtype, MemoryPointer(memory, 0)).contents

    def factorise(handle, n, table, lda, pivots, info, count):
        gpu.stream.refuse_capture()
        assert handle == gpu.device and lda == n
        pivots, info = view(pivots, (count, n), np.int32), view(info, (count,), np.int32)
        for k, address in enumerate(view(table, (count,), np.uintp).tolist()):
            a = view(address, (n, n), dtype).T
            a[:], swaps, info[k] = scipy.linalg.get_lapack_funcs("getrf", (a,))(a)
            pivots[k] = swaps + 1

    return factorise


def _eig(a):
    """Always complex. CuPy promises no order, so `gpu.backward` reverses NumPy's."""
    assert gpu.has_geev
    return tuple(
        part[..., :: -1 if gpu.backward else 1].astype(complex) for part in np.linalg.eig(a)
    )


def _may_share_memory(x, y):
    """CuPy's looks no further if the arrays have different `Memory` objects."""
    return x.allocation is y.allocation and np.may_share_memory(x.contents, y.contents)


class Fusion:
    __module__ = "cupy._core.fusion"

    def __init__(self, func):
        self.func = func

    def __call__(self, *arguments):
        return self.func(*arguments)


def _fuse(*functions, kernel_name=None):
    return Fusion(*functions) if functions else Fusion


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
    return {name: on_device(getattr(library, name)) for name in names.split()}


def _modules():
    runtime = SimpleNamespace(getDeviceCount=_device_count, CUDARuntimeError=CUDARuntimeError)
    runtime.getDevice = lambda: gpu.device
    batched = {f"{k}getrfBatched": _getrf_batched(t) for k, t in zip("sdcz", "fdFD", strict=True)}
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
        cublas=SimpleNamespace(**batched),
        device=SimpleNamespace(get_cublas_handle=lambda: gpu.device),
        nvrtc=Nvrtc(),
    )
    solvers = {k: _silent(getattr(np.linalg, k)) for k in ("cholesky", "eigh", "eigvalsh", "svd")}
    solvers |= {"eig": _silent(_eig), "eigvals": _silent(lambda a: _eig(a)[0])}
    linalg = _module("cupy.linalg", **solvers, **_from_numpy(np.linalg, "qr norm"))
    fft = _module("cupy.fft", **_from_numpy(np.fft, "fft ifft rfft"), irfft=on_device(_irfft))
    cupy = _module(
        "cupy",
        **_from_numpy(np, "zeros ones arange tril isfinite exp sum where"),
        ndarray=ndarray,
        empty=lambda shape, dtype: ndarray(shape, dtype),
        asarray=asarray,
        asnumpy=lambda x: x.get(),
        get_array_module=lambda *arrays: cupy if ndarray in map(type, arrays) else np,
        may_share_memory=_may_share_memory,
        fuse=_fuse,
        dot=on_device(_dot),
        matmul=on_device(_matmul),
        argsort=on_device(lambda x, axis: np.argsort(x, axis, "stable")),
        float32=np.float32,
        pi=np.pi,
        RawModule=RawModule,
        cuda=cuda,
        linalg=linalg,
        fft=fft,
        random=_module("cupy.random", rand=on_device(np.random.rand)),
    )
    special = _module("cupyx.scipy.special", **_from_numpy(scipy.special, "erf logsumexp"))
    factors = {"solve_triangular": _solve_triangular, "lu_factor": _lu_factor}
    solving = _module("cupyx.scipy.linalg", **{k: on_device(v) for k, v in factors.items()})
    like_scipy = _module("cupyx.scipy", special=special, linalg=solving)
    cusolver = _module("cupyx.cusolver", check_availability=lambda name: gpu.has_geev)
    at = {"add": np.add.at, "max": np.maximum.at, "min": np.minimum.at}
    scatters = {f"scatter_{name}": on_device(function) for name, function in at.items()}
    cupyx = _module("cupyx", errstate=errstate, scipy=like_scipy, **scatters)
    modules = cupy, cuda, linalg, fft, cupy.random, cupyx, like_scipy, special, solving, cusolver
    return {module.__name__: module for module in modules}


MODULES = _modules()
ON_A_GPU = os.environ.get("TRACEJIT_TEST_GPU") == "1"


@contextlib.contextmanager
def installed():
    """Gives `cupy`: the stand-in, newly reset, or with `TRACEJIT_TEST_GPU=1` the real one."""
    with pytest.MonkeyPatch.context() as patch:
        for name, module in () if ON_A_GPU else MODULES.items():
            patch.setitem(sys.modules, name, module)
        gpu.reset()
        yield importlib.import_module("cupy")
