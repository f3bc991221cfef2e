"""A strict stand-in for the part of CuPy 14 that tracejit uses, with two devices.

It raises wherever CuPy would, and also where CuPy checks nothing and a GPU would go wrong: an
argument of the wrong type, an empty grid, freed memory, another device's or another stream's.
"""

import contextlib
import importlib
import inspect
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
    gpu.waits += 1
    packed, pivots, info = scipy.linalg.get_lapack_funcs("getrf", (a,))(a)
    if info:
        warnings.warn("Singular matrix.", RuntimeWarning, stacklevel=2)
    return packed, pivots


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
    fft = _module("cupy.fft", **_from_numpy(np.fft, "fft ifft rfft"), irfft=on_device(_irfft))
    cupy = _module(
        "cupy",
        **_from_numpy(np, "zeros ones arange tril isfinite exp sum where"),
        ndarray=ndarray,
        empty=lambda shape, dtype: ndarray(shape, dtype),
        asarray=asarray,
        asnumpy=lambda x: x.get(),
        get_array_module=lambda *arrays: cupy if ndarray in map(type, arrays) else np,
        may_share_memory=lambda x, y: np.may_share_memory(x.contents, y.contents),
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
    cupyx = _module("cupyx", errstate=errstate, scipy=like_scipy)
    modules = cupy, cuda, linalg, fft, cupy.random, cupyx, like_scipy, special, solving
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
