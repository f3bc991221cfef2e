"""Stable sorting, with no branch on the data: short rows by counting, long ones by radix."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tracejit.ir import ArrayType
from tracejit.ops.sorting import Argsort
from tracejit.runtime.routines.native import Pointer, address_of, at, pointer_to
from tracejit.runtime.routines.routine import Routine

_LONGEST_BY_COUNTING = 96
_SIGN, _LARGEST = -(2**63), 2**63 - 1


def argsort(operation: Argsort, x: ArrayType) -> Routine | None:
    if x.dtype.kind == "c":
        return None
    n, dtype = x.shape[-1], np.dtype(np.uint8) if x.dtype.kind == "b" else x.dtype
    if n <= _LONGEST_BY_COUNTING:
        return Routine(address_of(_by_counting, dtype), (x.size // n, n), 8 * n)
    digit = 8 if n < 1024 else 11
    settings = x.size // n, n, digit, digit * ((12 + n.bit_length()) // digit + 1)
    return Routine(address_of(_by_radix, dtype), settings, 8 * (3 * n + 2**digit))


@intrinsic
def _key(typing: Any, x: Any) -> Any:
    """An int64 that orders as `x` does in a sort: NaN is last, and the two zeros are equal."""

    def generate(context: Any, builder: Any, _: Any, xs: Any) -> Any:
        word = ir.IntType(64)
        if isinstance(x, types.Integer):
            wide = context.cast(builder, xs[0], x, types.int64)
            return builder.xor(wide, word(_SIGN)) if x == types.uint64 else wide
        bits = builder.bitcast(context.cast(builder, xs[0], x, types.float64), word)
        size = builder.and_(bits, word(_LARGEST))
        key = builder.select(builder.icmp_signed("<", bits, word(0)), builder.neg(size), size)
        return builder.select(builder.fcmp_unordered("uno", xs[0], xs[0]), word(_LARGEST), key)

    return types.int64(x), generate


def _by_counting(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    """An element's place is the number that go before it, which vector comparisons count."""
    count, n, keys = settings[0], settings[1], pointer_to(np.int64, workspace)
    for row in range(count):
        x, order = at(arrays[0], row * n), at(pointer_to(np.int64, arrays[1]), row * n)
        for i in range(n):
            keys[i] = _key(x[i])
        for i in range(n):
            key, place = keys[i], 0
            for j in range(n):
                place += (keys[j] < key) | ((keys[j] == key) & (j < i))
            order[place] = i
    return 0


def _by_radix(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    """Distribute by each digit in turn, from the lowest, passing over those that all keys share.

    The leading digits mostly settle the order. So only those are tried first, and then insertion.
    """
    count, n, digit, leading = settings[0], settings[1], settings[2], settings[3]
    memory, mask = pointer_to(np.int64, workspace), (1 << digit) - 1
    for row in range(count):
        x, result = at(arrays[0], row * n), at(pointer_to(np.int64, arrays[1]), row * n)
        keys, next_keys, places = memory, at(memory, n), at(memory, 3 * n)
        order, next_order, varying = result, at(memory, 2 * n), 0
        for i in range(n):
            keys[i], order[i] = _key(x[i]) ^ _SIGN, i
            varying |= keys[i] ^ keys[0]
        width = 64
        while width and not varying >> (width - 1):
            width -= 1
        for lowest in (max(0, width - leading), 0):
            for shift in range(lowest, width, digit):
                if (varying >> shift) & mask:
                    for bucket in range(mask + 1):
                        places[bucket] = 0
                    for i in range(n):
                        places[(keys[i] >> shift) & mask] += 1
                    total = 0
                    for bucket in range(mask + 1):
                        places[bucket], total = total, total + places[bucket]
                    for i in range(n):
                        bucket = (keys[i] >> shift) & mask
                        place = places[bucket]
                        next_keys[place], next_order[place] = keys[i], order[i]
                        places[bucket] = place + 1
                    keys, next_keys, order, next_order = next_keys, keys, next_order, order
            moves = 0
            for i in range(1, n if lowest else 0):
                key, index, j = keys[i], order[i], i
                while j and keys[j - 1] ^ _SIGN > key ^ _SIGN:
                    keys[j], order[j], j = keys[j - 1], order[j - 1], j - 1
                keys[j], order[j], moves = key, index, moves + i - j
                if moves > 2 * n:
                    break
            if moves <= 2 * n:
                break
        for i in range(n):
            result[i] = order[i]
    return 0
