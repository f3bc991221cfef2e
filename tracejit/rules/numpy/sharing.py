"""`np.shares_memory` and `np.may_share_memory`, which the real ones would ask of copies."""

from typing import Any

import numpy as np

from tracejit.rules.numpy.overlaps import addresses, complex_part
from tracejit.tracing.array import ArrayTracer, call, rule, to_number
from tracejit.tracing.core.refusal import refuse


@rule(np.shares_memory)
def shares_memory(a: Any, b: Any, /) -> Any:
    if not _have_one_base(a, b) or {complex_part(a), complex_part(b)} == {"real", "imag"}:
        return False
    is_covered = call(np.zeros, a.cell.value.size, bool)
    is_covered[ArrayTracer(addresses(a))] = True
    return to_number(is_covered[ArrayTracer(addresses(b))].any(), bool)


@rule(np.may_share_memory)
def may_share_memory(a: Any, b: Any, /) -> Any:
    if not _have_one_base(a, b):
        return False
    root = a
    while root.parent is not None:
        root = root.parent
    if root.layout is not None:
        refuse("asks whether views of a strided array may overlap", "Use np.shares_memory.")
    first, second = ArrayTracer(addresses(a)), ArrayTracer(addresses(b))
    return to_number((first.min() <= second.max()) & (second.min() <= first.max()), bool)


def _have_one_base(a: Any, b: Any) -> bool:
    if not all(isinstance(x, np.ndarray) and x.size for x in (a, b)):
        return False
    are_traced = type(a) is type(b) is ArrayTracer
    if are_traced and a.cell is b.cell:
        return True
    if not are_traced or all(x.cell.is_input or x.cell.on_write for x in (a, b)):
        refuse(
            "asks whether arrays from outside share memory, which may change from call to call",
            "Ask that outside the compiled function.",
        )
    for cell in (a.cell, b.cell):
        if cell.on_alias_shown:
            cell.on_alias_shown(cell)
    return False
