"""The built-in function through which Python runs every step: `tracejit_launch` of `entry.ll`.

It is made as an extension module would make it, with calls from Python's stable ABI alone. So it
needs neither a C compiler nor Numba, and costs less to call than a function of ctypes.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from tracejit.runtime.cpu.support import support

_METH_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("documentation", ctypes.c_char_p),
    )


@cache
def launcher() -> Callable[[int, tuple[Any, ...], int], int]:
    """Call this on the compiler thread."""
    definition = _MethodDefinition(b"launch", support()["tracejit_launch"], _METH_FASTCALL, None)
    # The function points to its definition, and may outlive this module while Python exits.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    make = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return make(ctypes.addressof(definition), None, None)
