"""NVIDIA's compiler from the nvidia-cuda-nvrtc wheel, which needs no GPU, driver or header."""

import ctypes
import importlib.metadata
import os
import re
from functools import cache
from typing import NamedTuple

import pytest

ARCHITECTURES = "sm_80", "sm_90"


class Compiled(NamedTuple):
    ptx: str
    log: str

    def count(self, what):
        """For each kernel, the number that the assembler's report gives before these words."""
        return [int(n) for n in re.findall(rf"(\d+) {what}", self.log)]


@cache
def _library():
    try:
        files = importlib.metadata.files("nvidia-cuda-nvrtc")
    except importlib.metadata.PackageNotFoundError:
        if os.environ.get("TRACEJIT_TEST_GPU") == "1":
            pytest.skip("it needs NVRTC's wheel, and CuPy is using another")
        raise
    # The compiler opens its builtins by name, and finds them only if they are loaded already.
    return [
        ctypes.CDLL(str(next(file.locate() for file in files if file.name.startswith(prefix))))
        for prefix in ("libnvrtc-builtins.so", "libnvrtc.so")
    ][-1]


def compile_cuda(source, architecture, options=()):
    """All the way to machine code. Any error fails the test."""
    library, program = _library(), ctypes.c_void_p()

    def read(part):
        size = ctypes.c_size_t()
        getattr(library, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(library, f"nvrtcGet{part}")(program, text)
        return text.value.decode()

    words = [f"--gpu-architecture={architecture}", "--ptxas-options=-v", *options]
    listed = (ctypes.c_char_p * len(words))(*map(str.encode, words))
    assert not library.nvrtcCreateProgram(
        ctypes.byref(program), source.encode(), b"", 0, None, None
    )
    try:
        status = library.nvrtcCompileProgram(program, len(words), listed)
        assert not status, read("ProgramLog")
        return Compiled(read("PTX"), read("ProgramLog"))
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
