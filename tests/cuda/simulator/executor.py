"""Builds CUDA source with g++, and launches its kernels on the machine in `machine.cpp`."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

HERE = Path(__file__).parent
READ_ONLY, DEVICE, SHARED = range(3)
DTYPES = {"float": "f4", "double": "f8", "bool": "?", "int": "i4"}
DTYPES |= {f"{kind}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)}

_COMMON = ["g++", "-std=c++17", "-fPIC", "-U_FORTIFY_SOURCE", "-fcf-protection=none"]
_WATCHED = [
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fsanitize=thread,alignment,bounds,signed-integer-overflow,shift-exponent",
    "-fsanitize=integer-divide-by-zero,float-cast-overflow",
    "--param=tsan-instrument-func-entry-exit=0",
    "--param=tsan-distinguish-volatile=1",
]
_KERNEL = re.compile(r"__global__ void __launch_bounds__\((\d+), \d+\) (\w+)\(([^)]*)\)")
_PARAMETER = re.compile(r"\s*(const )?(\w+)(\*?)(?: __restrict__)? (\w+)(?: /\* (\d+) \*/)?\s*")
_SHARED = re.compile(r"__shared__ (?:__align__\(\d+\) )?(\w+) (\w+)\[")


class KernelError(Exception):
    """A kernel, or its launch, did what a GPU would not allow or would not do reliably."""


class Parameter(NamedTuple):
    """`count` is the number of elements that a comment in the signature promises, if any."""

    name: str
    type: str
    is_pointer: bool
    is_constant: bool
    count: int | None

    @property
    def dtype(self):
        return np.dtype(DTYPES[self.type])

    def read_from(self, address):
        return f"*static_cast<{self.type}{'*' * self.is_pointer}*>({address})"


def _run(*command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        raise KernelError(f"{command[0]} failed:\n{done.stderr[:3000]}")
    return done.stdout


@cache
def _machine():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "machine.so")
        _run(*_COMMON, "-O2", "-shared", HERE / "machine.cpp", "-o", path)
        machine = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    word, address = ctypes.c_size_t, ctypes.c_void_p
    machine.machine_allow.argtypes = address, word, word, ctypes.c_int
    machine.machine_launch.argtypes = address, address, ctypes.c_int, ctypes.c_int, ctypes.c_bool
    machine.machine_launch.restype = ctypes.c_char_p
    return machine


class Kernel:
    """`shared` lists the address, size and element size of each of its shared arrays."""

    def __init__(self, most_threads, parameters):
        self.most_threads, self.parameters = most_threads, parameters
        self.entry, self.shared = None, []

    def launch(self, blocks, threads, values, ranges, backward=False):
        """`values` are NumPy scalars. `ranges` are (address, bytes, element size, space)."""
        machine, boxes = _machine(), [np.array(value) for value in values]
        for allowed in [*ranges, *((*array, SHARED) for array in self.shared)]:
            machine.machine_allow(*allowed)
        table = (ctypes.c_void_p * len(boxes))(*[box.ctypes.data for box in boxes])
        if error := machine.machine_launch(self.entry, table, blocks, threads, backward):
            raise KernelError(error.decode())


@cache
def build(source):
    """Each kernel by its name."""
    kernels, entries = {}, []
    for threads, name, listed in _KERNEL.findall(source):
        found = [_PARAMETER.fullmatch(text).groups() for text in listed.split(",") if text]
        parameters = [
            Parameter(called, type, bool(star), bool(const), count and int(count))
            for const, type, star, called, count in found
        ]
        kernels[name] = Kernel(int(threads), parameters)
        given = ", ".join(p.read_from(f"given[{k}]") for k, p in enumerate(parameters))
        entries.append(
            f'extern "C" UNWATCHED void enter_{name}(void** given) {{ {name}({given}); }}'
        )
    _machine()
    with tempfile.TemporaryDirectory() as folder:
        built, linked = Path(folder, "kernels.o"), Path(folder, "kernels.so")
        text = "\n".join([f'#include "{HERE / "cuda.h"}"', "#line 1", source, *entries])
        _run(*_COMMON, *_WATCHED, "-pipe", "-c", "-xc++", "-", "-o", built, text=text)
        _run("ld", "-shared", built, "-o", linked)
        library, symbols = ctypes.CDLL(str(linked)), _run("nm", "-SC", "--defined-only", linked)
    table = {
        name: (int(start, 16), int(size, 16))
        for start, size, name in re.findall(r"^(\w+) (\w+) \w (.*)$", symbols, re.MULTILINE)
    }
    for name, kernel in kernels.items():
        kernel.entry = ctypes.cast(library[f"enter_{name}"], ctypes.c_void_p).value
        base = kernel.entry - table[f"enter_{name}"][0]
        body = source.partition(f" {name}(")[2].partition("__global__")[0]
        for type, array in _SHARED.findall(body):
            start, size = table[f"{name}::{array}"]
            # Joins put words of any type in `exchange`.
            element = 1 if array == "exchange" else np.dtype(DTYPES[type]).itemsize
            kernel.shared.append((base + start, size, element))
    return kernels
