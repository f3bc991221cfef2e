"""Numba intrinsics that call a loaded step directly, with no Python object and no GIL."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype, from_dtype

from tracejit.ops.primitive import Array
from tracejit.runtime.cpu.backend import LoadedStep
from tracejit.runtime.cpu.support import STACK_ARENA_BYTES
from tracejit.schedule.memory import ALIGNMENT

_WORD, _POINTER = cgutils.intp_t, cgutils.voidptr_t


@dataclass(frozen=True)
class _Loaded:
    step: LoadedStep
    captured: Sequence[Array | None]

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a function from to_numba holds addresses in this process, and cannot be pickled. "
            "Call to_numba in each process."
        )


# Numba never frees a caller's code, so what that code points to must stay as well.
_kept: list[_Loaded] = []


def heap_bytes(step: LoadedStep) -> int:
    """The size of the array that a call must bring as its arena. Zero if the stack will do."""
    return step.scratch_bytes + ALIGNMENT if step.scratch_bytes > STACK_ARENA_BYTES else 0


def step_caller(step: LoadedStep, captured: Sequence[Array | None]) -> Callable[..., bool]:
    """`call(operands, arena)`, which checks nothing, and is False if the step gave up.

    `captured` has an entry for each input. The operands are the arrays and numbers for those that
    are None, then an array for each result.
    """
    loaded = _Loaded(step, captured)
    _kept.append(loaded)

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        def fixed(address: int) -> Any:
            # Marked as dynamic, so that Numba does not write a caller to its disk cache.
            return context.add_dynamic_addr(builder, address, "tracejit")

        def locate(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.Array):
                pointer = context.make_array(kind)(context, builder, value).data
            else:
                stored = context.get_value_as_data(builder, kind, value)
                pointer = cgutils.alloca_once_value(builder, stored)
            return builder.bitcast(pointer, _POINTER)

        given = map(locate, signature.args[0], cgutils.unpack_tuple(builder, operands[0]))
        pointers = [next(given) if x is None else fixed(x.ctypes.data) for x in loaded.captured]
        table = cgutils.pack_array(builder, [*pointers, *given], _POINTER)
        if heap_bytes(loaded.step):
            memory = locate(signature.args[1], operands[1])
        else:
            size = loaded.step.scratch_bytes + ALIGNMENT
            memory = cgutils.alloca_once(builder, ir.IntType(8), size)
        padding = builder.and_(builder.neg(builder.ptrtoint(memory, _WORD)), _WORD(ALIGNMENT - 1))
        arena = builder.gep(memory, [padding])
        kind = ir.FunctionType(_WORD, [_POINTER] * 4).as_pointer()
        status = builder.call(
            builder.bitcast(fixed(loaded.step.address), kind),
            [
                builder.bitcast(cgutils.alloca_once_value(builder, table), _POINTER),
                fixed(loaded.step.links),
                arena,
                builder.gep(arena, [_WORD(loaded.step.arena_bytes)]),
            ],
        )
        with builder.if_then(builder.icmp_signed("==", status, _WORD(1)), likely=False):
            context.call_conv.return_exc(builder)
        return cgutils.is_null(builder, status)

    def call(typing: Any, operands: Any, arena: Any) -> Any:
        return types.boolean(operands, arena), generate

    return intrinsic(call)


def type_checker(name: str, dtype: np.dtype[Any], is_array: bool) -> Callable[[Any], Any]:
    """Passes on an array of this dtype, or converts a number safely. Else Numba cannot type it."""
    element = from_dtype(dtype)

    def check(typing: Any, given: Any) -> Any:
        if is_array and isinstance(given, types.Array):
            fits = given.dtype == element and given.aligned
        else:
            is_number = isinstance(given, types.Number | types.Boolean)
            fits = not is_array and is_number and np.can_cast(as_dtype(given), dtype)
        if not fits:
            wanted = f"an aligned array of {dtype}" if is_array else f"a number that fits {dtype}"
            raise TypingError(f"`{name}` must be {wanted}, as it was for to_numba, not {given}")
        kind = given if is_array else element

        def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
            context.nrt.incref(builder, kind, operands[0])
            return operands[0]

        return kind(kind), generate

    return intrinsic(check)
