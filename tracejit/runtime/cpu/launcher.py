"""The Numba function that runs a step with the GIL released.

Numba never frees code and takes long over large functions, so it does not hold the loops itself:
it calls them, as object code, by address. One launcher therefore serves every step.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from tracejit.runtime.numba_cache import python_callable

_WORD = numba.int64


@intrinsic
def enter(typing: Any, entry: Any, plan: Any, arguments: Any, arena: Any) -> Any:
    """Call `tracejit_enter`, and pass on the Python exception if it leaves one pending."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        word = ir.IntType(64)
        function = builder.inttoptr(operands[0], ir.FunctionType(word, [word] * 3).as_pointer())
        status = builder.call(function, operands[1:])
        with builder.if_then(builder.icmp_signed("==", status, word(1)), likely=False):
            context.call_conv.return_exc(builder)
        return status

    return _WORD(_WORD, _WORD, _WORD, _WORD), generate


def _launch(entry: int, plan: int, arguments: int, arena: int) -> int:
    return enter(entry, plan, arguments, arena)


@cache
def launcher() -> Callable[[int, int, int, int], int]:
    """Call this on the compiler thread."""
    return python_callable(_launch, _WORD(_WORD, _WORD, _WORD, _WORD), nogil=True, _nrt=False)
