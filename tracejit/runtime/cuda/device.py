"""Finds CuPy and a GPU, and compiles CUDA source for the current device."""

from __future__ import annotations

import hashlib
import importlib
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false")

_INSTALL = (
    'Install CuPy with: pip install "cupy-cuda13x[ctk]" (or "cupy-cuda12x[ctk]", if nvidia-smi '
    "shows CUDA 12)."
)


def require_cupy() -> Any:
    """The module, if it can be imported and has a device to run on."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        cause = f'backend="cuda" needs CuPy, which cannot be imported ({error})'
        raise ImportError(f"{cause}. {_INSTALL}", name="cupy") from error
    try:
        reason = "" if cupy.cuda.runtime.getDeviceCount() else "there is no device"
    except cupy.cuda.runtime.CUDARuntimeError as error:
        reason = str(error)
    if reason:
        raise RuntimeError(
            f'backend="cuda" needs an NVIDIA GPU and its driver, and CuPy finds none ({reason}). '
            f"Check that nvidia-smi lists one, and that CuPy was built for its version. {_INSTALL}"
        )
    return cupy


def processor_count() -> int:
    return require_cupy().cuda.Device().attributes["MultiProcessorCount"]


def load_kernels(source: str, names: Sequence[str]) -> dict[str, Any]:
    """Each name's `RawKernel`, loaded on the current device."""
    return _load(source, tuple(names), require_cupy().cuda.Device().id) if names else {}


@cache  # CuPy never unloads a module, so this keeps no more alive
def _load(source: str, names: tuple[str, ...], device: int) -> dict[str, Any]:
    """Given source, CuPy would flush subnormals to zero whatever the options. So it gets a file."""
    cupy = require_cupy()
    code = compile_source(cupy.cuda.nvrtc, source, int(cupy.cuda.Device(device).compute_capability))
    with tempfile.TemporaryDirectory(prefix="tracejit") as folder:
        path = Path(folder, hashlib.sha256(code).hexdigest())  # CuPy remembers modules by path
        path.write_bytes(code)
        module = cupy.RawModule(path=str(path))
        return {name: module.get_function(name) for name in names}


def compile_source(nvrtc: Any, source: str, capability: int) -> bytes:
    """Machine code, or PTX for the driver to finish if the device is newer than the compiler."""
    known = [each for each in nvrtc.getSupportedArchs() if each <= capability]
    if not known:
        raise RuntimeError(
            f"The GPU, of compute capability {capability / 10}, is too old for the CUDA compiler "
            f"that CuPy uses. {_INSTALL}"
        )
    exact = capability in known
    architecture = f"sm_{capability}" if exact else f"compute_{max(known)}"
    program = nvrtc.createProgram(source, "tracejit.cu", [], [])
    try:
        nvrtc.compileProgram(program, [f"--gpu-architecture={architecture}", *OPTIONS])
        # CuPy strips a final zero byte from both, although in machine code it is data.
        return (nvrtc.getCUBIN if exact else nvrtc.getPTX)(program) + b"\0"
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program)
        raise RuntimeError(f"NVRTC could not compile tracejit's kernels:\n{log}") from error
    finally:
        nvrtc.destroyProgram(program)
