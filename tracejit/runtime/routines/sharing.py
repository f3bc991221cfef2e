"""Runs the parts of a routine on the threads of the step's own pool."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numba import types

from tracejit.ir import ArrayType, Operation
from tracejit.runtime.cpu.support import support
from tracejit.runtime.numba_cache import c_address
from tracejit.runtime.routines.blas_threads import on_one_thread
from tracejit.runtime.routines.native import Pointer, address_in, address_of, at, call, pointer_to
from tracejit.runtime.routines.routine import Routine
from tracejit.runtime.threads import thread_count

_LEAST_WORK = 30_000  # of one thread, in multiplications or their like
_HEADER = 32  # words of a part's workspace: its flag, then its arrays' addresses
_FLAG = -1


class Part(NamedTuple):
    """`offsets` has the bytes that it skips in each array. `_FLAG` is for one that all must set."""

    routine: Routine
    offsets: Sequence[int]


def shares(count: int, work: float) -> list[tuple[int, int]]:
    """The range of items for each thread that the work is worth."""
    parts = max(1, min(thread_count(), count, int(work / _LEAST_WORK)))
    return [(k * count // parts, (k + 1) * count // parts) for k in range(parts)]


def in_parts(parts: Sequence[Part]) -> Routine:
    if len(parts) == 1:
        return parts[0].routine
    room = 8 * _HEADER + 128 * math.ceil(max(x.routine.workspace_bytes for x in parts) / 128)
    offsets = parts[0].offsets
    flag = offsets.index(_FLAG) if _FLAG in offsets else -1
    head = [
        support()["tracejit_parallel"],
        _part_address(),
        len(parts),
        len(offsets),
        flag,
        room // 8,
    ]
    starts, rest = [], list[int]()
    for routine, own in parts:
        starts.append(len(head) + len(parts) + len(rest))
        rest += routine.address, *own, *routine.settings
    settings = *head, *starts, *rest
    return Routine(address_of(_share, np.dtype(np.int64)), settings, 128 + room * len(parts))


def across_the_stack(
    plan: Callable[..., Routine | None],
    operation: Operation,
    inputs: Sequence[ArrayType],
    rank: int,
) -> Routine | None:
    """For an operation on each item of a stack, where an item of the first input has this rank."""
    depth = len(inputs[0].shape) - rank
    count, n = math.prod(inputs[0].shape[:depth]), inputs[0].shape[-1]
    work = count * 200 + inputs[-1].size * (n if rank == 2 else 30)
    if len(ranges := shares(count, work)) == 1:
        return plan(operation, *inputs)
    arrays, parts = [*inputs, *operation.infer(*inputs)], []
    for start, stop in ranges:
        own = [ArrayType((stop - start, *x.shape[depth:]), x.dtype) for x in inputs]
        if not (routine := plan(operation, *own)):
            return None
        offsets = [x.size // count * start * x.dtype.itemsize if x.shape else _FLAG for x in arrays]
        parts.append(Part(routine, offsets))
    return on_one_thread(in_parts(parts)) if rank == 2 else in_parts(parts)


@functools.cache
def _part_address() -> int:
    signature = types.void(types.CPointer(types.int64), types.int64)
    return c_address(_run_part, signature, _nrt=False)


def _share(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    parallel, run_part, parts, flag, room = (
        settings[0],
        settings[1],
        settings[2],
        settings[4],
        settings[5],
    )
    workspace[0], workspace[1] = address_in(arrays), address_in(settings)
    call(parallel, pointer_to(np.int8, run_part), workspace, pointer_to(np.int8, parts))
    if flag >= 0:
        holds = 1
        for part in range(parts):
            holds &= pointer_to(np.int8, at(workspace, 16 + part * room))[0]
        pointer_to(np.int8, arrays[flag])[0] = holds
    return 0


def _run_part(frame: Pointer, part: int) -> None:
    arrays, settings = pointer_to(np.int64, frame[0]), pointer_to(np.int64, frame[1])
    count, own = settings[3], at(settings, settings[6 + part])
    memory = at(frame, 16 + part * settings[5])
    for k in range(count):
        memory[1 + k] = address_in(memory) if own[1 + k] == _FLAG else arrays[k] + own[1 + k]
    call(own[0], at(memory, 1), at(own, 1 + count), at(memory, _HEADER))
