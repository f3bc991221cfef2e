"""Clones a Python function: the same code, run with other globals and perhaps other cells.

This is how the tracer comes between a function and the names that it uses, and patches nothing.
The user's functions are cloned by `capture/functions.py`, and libraries' by `array/borrowing.py`.
"""

from types import CellType, CodeType, FunctionType
from typing import Any

_KEPT = ("__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")


def clone(
    function: FunctionType,
    namespace: dict[str, Any],
    cells: tuple[CellType, ...] | None = None,
    code: CodeType | None = None,
) -> FunctionType:
    """The interpreter asks `namespace.__missing__` for each global that `namespace` lacks.

    `cells` and `code` are the function's own unless given. Its attributes are not copied.
    """
    cells = function.__closure__ if cells is None else cells
    copy = FunctionType(code or function.__code__, namespace, function.__name__, None, cells)
    for name in _KEPT:
        setattr(copy, name, getattr(function, name))
    return copy
