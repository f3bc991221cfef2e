"""Loads the native code that every step shares: `entry.ll` and `threads.ll`."""

import ctypes
import os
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
    text = "".join(
        files(__package__).joinpath(name).read_text() for name in ("entry.ll", "threads.ll")
    )
    header = object.__basicsize__
    sizes = {"object": header, "class": header - 8, "stack_arena": STACK_ARENA_BYTES}
    code = compile_assembly(Template(text).substitute(sizes, clock=time.CLOCK_MONOTONIC), host())
    names = [f"tracejit_{symbol}" for symbol in _SYMBOLS]
    library = link(code, names, {})
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # workers run in it until the very end
    os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(library["tracejit_clear_pool"]))
    return {name: library[name] for name in names}
