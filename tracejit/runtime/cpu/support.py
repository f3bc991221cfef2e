"""Loads the native code that every step shares: `entry.ll`, `threads.ll` and the system's."""

import ctypes
import os
import sys
import time
from functools import cache
from importlib.resources import files
from string import Template

from tracejit.runtime.cpu.host import host
from tracejit.runtime.cpu.machine_code import compile_assembly, link

STACK_ARENA_BYTES = 32 * 1024
_SYMBOLS = (
    "launch",
    "call_python",
    "give_up",
    "poll",
    "interrupted",
    "parallel",
    "share_out",
    "clear_pool",
)


@cache
def support() -> dict[str, int]:
    """The address of each shared function. Call it on the compiler thread."""
    code = compile_assembly(support_assembly(), host())
    names = [f"tracejit_{symbol}" for symbol in _SYMBOLS]
    library = link(code, names, {})
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # workers run in it until the very end
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(library["tracejit_clear_pool"]))
    return {name: library[name] for name in names}


def support_assembly() -> str:
    names = "windows.ll" if sys.platform == "win32" else "posix.ll", "entry.ll", "threads.ll"
    text = "".join(files(__package__).joinpath(name).read_text() for name in names)
    return Template(text).substitute(
        {"object": object.__basicsize__, "class": object.__basicsize__ - 8},
        stack_arena=STACK_ARENA_BYTES,
        worker_stack=8 << 20,
        clock=getattr(time, "CLOCK_MONOTONIC", None),
    )
