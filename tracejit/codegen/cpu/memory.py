"""Loads and stores of vectors, at any stride and under any mask. Masked lanes load as zero."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracejit.codegen.cpu.assembly import (
    CodeSection,
    DType,
    Register,
    element_type,
    literal,
    literals,
    type_suffix,
    vector_type,
)
from tracejit.codegen.cpu.function import Function
from tracejit.codegen.cpu.lanes import assemble, lane, shuffle, splat, transpose
from tracejit.codegen.cpu.scalars import emit_function
from tracejit.ops.primitive import BOOL, INDEX
from tracejit.schedule.rounding import power_above, power_below

_BYTE = np.dtype(np.uint8)
_CACHE_LINE = 64
_AHEAD = 4096  # bytes; about as many as are written while one line arrives
_WIDE_STRIDE = 4  # up to this stride, moving the gaps too beats moving single elements


class Access(NamedTuple):
    """Lane `k` is at `pointer + k * stride` elements, or `pointer + offsets[k]` if given.

    Only the first `live` lanes are touched, and of those only where `mask` holds.
    """

    pointer: str
    dtype: DType
    lanes: int = 1
    live: int = 1
    stride: int = 0
    offsets: Register | None = None
    mask: Register | None = None

    @property
    def stored(self) -> DType:
        return _BYTE if self.dtype == BOOL else self.dtype


def advance(block: CodeSection, pointer: str, dtype: DType, count: int | str) -> str:
    if count == 0:
        return pointer
    element = element_type(_BYTE if dtype == BOOL else dtype)
    return block.assign(f"getelementptr {element}, ptr {pointer}, i64 {count}")


def prefetch(block: CodeSection, cursor: str, count: int, for_writing: bool) -> None:
    """Ask for `count` bytes from where the slot `cursor` points, and move it past them."""
    start = block.assign(f"load ptr, ptr {cursor}")
    for line in range(0, count, _CACHE_LINE):
        place, intent = advance(block, start, _BYTE, line), f"i32 {int(for_writing)}"
        block.call("llvm.prefetch.p0", "void", f"ptr {place}", intent, "i32 3", "i32 1")
    block.add(f"store ptr {advance(block, start, _BYTE, count)}, ptr {cursor}")


def prefetch_ahead(block: CodeSection, access: Access, for_writing: bool) -> None:
    """For a stream of vectors. The processor's own prefetching starts anew on each page."""
    if access.lanes == 1 or access.stride != 1:
        return
    intent = f"i32 {int(for_writing)}"
    for line in range(0, access.lanes * access.dtype.itemsize, _CACHE_LINE):
        place = advance(block, access.pointer, _BYTE, _AHEAD + line)
        block.call("llvm.prefetch.p0", "void", f"ptr {place}", intent, "i32 3", "i32 1")


def load(block: CodeSection, access: Access) -> Register:
    raw = _load(block, access._replace(dtype=access.stored))
    if access.dtype != BOOL:
        return raw
    return block.compute(f"icmp ne {raw}, zeroinitializer", BOOL, raw.lanes)


def load_transposed(block: CodeSection, access: Access, count: int) -> list[Register]:
    """`count` strided vectors, each an element on from the last: read as rows, and transposed."""
    pointer, dtype = access.pointer, access.dtype
    starts = [advance(block, pointer, dtype, k * access.stride) for k in range(access.lanes)]
    return transpose(block, [load(block, Access(at, dtype, count, count, 1)) for at in starts])


def store(
    function: Function, block: CodeSection, access: Access, x: Register, combine: str | None
) -> None:
    """Write `x`, or combine it with what is there. Lanes that collide take turns, in order."""
    x = splat(block, x, access.lanes)
    if access.lanes > 1 and not _stores_at_once(access, block.module.features):
        for first, piece in _pieces(block, access):
            picked = shuffle(block, x, x, range(first, first + piece.lanes))
            store(function, block, piece, picked, combine)
        return
    if access.lanes == 1 and access.mask:
        nowhere = function.scratch("nowhere", 1)
        pointer = block.assign(f"select {access.mask}, ptr {access.pointer}, ptr {nowhere}")
        access = Access(pointer, access.dtype)
    if combine:
        x = emit_function(block, combine, [load(block, access), x])
    if x.dtype == BOOL:
        x = block.compute(f"zext {x} to {vector_type(_BYTE, x.lanes)}", _BYTE, x.lanes)
    if access.lanes > 1 and access.stride != 1:
        access, spread, _ = _widened(block, access)
        x = spread(x)
    mask, alignment = _lane_mask(block, access), x.dtype.itemsize
    if mask is None:
        block.add(f"store {x}, ptr {access.pointer}, align {alignment}")
    else:
        name = f"llvm.masked.store.{type_suffix(x.dtype, x.lanes)}.p0"
        block.call(name, "void", x, f"ptr {access.pointer}", f"i32 {alignment}", mask)


def _stores_at_once(access: Access, features: frozenset[str]) -> bool:
    """Whether one vector store will do. Without AVX-512, a masked one may take 40 cycles.

    Narrow integers never go under a mask. For AVX-512, LLVM 22 merges a truncation into a masked
    store, and if the mask then proves to have one lane, it writes that lane at its former width.
    Drop this exception once every llvmlite that is supported has an LLVM without that fault.
    """
    if access.offsets is not None or not 0 < abs(access.stride) <= _WIDE_STRIDE:
        return False
    is_narrow = access.dtype.kind != "f" and access.dtype.itemsize < 8
    is_whole = access.live == access.lanes and access.mask is None and abs(access.stride) == 1
    needs_mask = access.mask is not None and access.stride == 1
    return is_whole or (not is_narrow and (needs_mask or "avx512vl" in features))


def _pieces(block: CodeSection, access: Access) -> Iterator[tuple[int, Access]]:
    """The live lanes as accesses that need no vector mask, each with its first lane's number."""
    first, is_a_run = 0, access.stride == 1 and access.mask is None
    while first < access.live:
        lanes = power_below(access.live - first) if is_a_run else 1
        yield first, _one_lane(block, access, first)._replace(lanes=lanes, live=lanes, stride=1)
        first += lanes


def _load(block: CodeSection, access: Access) -> Register:
    pointer, dtype, lanes, live, stride, offsets, mask = access
    type, suffix = vector_type(dtype, lanes), type_suffix(dtype, lanes)
    if mask and mask.lanes == 1 and offsets is None and stride in (0, 1):
        block.module.definitions["zeros"] = "@zeros = private constant [512 x i8] zeroinitializer"
        pointer = block.assign(f"select {mask}, ptr {pointer}, ptr @zeros")
        return _load(block, access._replace(pointer=pointer, mask=None))
    zero, alignment = literal(0, dtype, lanes), f"i32 {dtype.itemsize}"
    if lanes == 1 or stride == 1:
        if lane_mask := _lane_mask(block, access):
            name, address = f"llvm.masked.load.{suffix}.p0", f"ptr {pointer}"
            return Register(
                block.call(name, type, address, alignment, lane_mask, zero), dtype, lanes
            )
        return block.compute(f"load {type}, ptr {pointer}, align {dtype.itemsize}", dtype, lanes)
    if 0 < abs(stride) <= _WIDE_STRIDE and live == lanes and mask is None:
        return _load_across_gaps(block, access)
    if 0 < abs(stride) <= _WIDE_STRIDE:
        wide, _, places = _widened(block, access)
        loaded = _load(block, wide)
        return shuffle(block, loaded, loaded, places)
    if offsets is not None and "avx512vl" not in block.module.features:
        return _load_one_by_one(block, access, offsets)
    if offsets is None and mask is None:
        return assemble(
            block, [_load(block, _one_lane(block, access, k)) for k in range(live)], lanes
        )
    offsets = offsets or literals([k * stride for k in range(lanes)], INDEX)
    pointers = block.assign(f"getelementptr {element_type(dtype)}, ptr {pointer}, {offsets}")
    wanted = _lane_mask(block, access) or literal(True, BOOL, lanes)
    arguments = f"<{lanes} x ptr> {pointers}", alignment, wanted, zero
    return Register(
        block.call(f"llvm.masked.gather.{suffix}.v{lanes}p0", type, *arguments), dtype, lanes
    )


def _load_one_by_one(block: CodeSection, access: Access, offsets: Register) -> Register:
    """With no branch, which LLVM's gather would have: a masked lane reads the first element."""
    lanes, mask = access.lanes, access.mask and splat(block, access.mask, access.lanes)
    if mask:
        offsets = emit_function(block, "where", [mask, offsets, literal(0, INDEX, lanes)])
    safe = access._replace(offsets=offsets, mask=None)
    x = assemble(
        block, [_load(block, _one_lane(block, safe, k)) for k in range(access.live)], lanes
    )
    return emit_function(block, "where", [mask, x, literal(0, x.dtype, lanes)]) if mask else x


def store_interleaved(block: CodeSection, access: Access, vectors: Sequence[Register]) -> None:
    """Whole vectors, each an element on from the last, whose stride is their number."""
    lanes, count = access.lanes, len(vectors)
    for k in range(count):
        places = [divmod(k * lanes + at, count) for at in range(lanes)]
        piece = vectors[places[0][1]]
        piece = shuffle(block, piece, piece, [row for row, _ in places])
        for other in dict.fromkeys(own for _, own in places if own != places[0][1]):
            picks = [lanes + row if own == other else at for at, (row, own) in enumerate(places)]
            piece = shuffle(block, piece, vectors[other], picks)
        pointer = advance(block, access.pointer, access.dtype, k * lanes)
        block.add(f"store {piece}, ptr {pointer}, align {access.dtype.itemsize}")


def _load_across_gaps(block: CodeSection, access: Access) -> Register:
    """Whole vectors that cover the lanes, the last moved back so as to end on an element."""
    lanes = access.lanes
    places = [k * access.stride for k in range(lanes)]
    last, result = max(places) - lanes + 1, literal(0, access.dtype, lanes)
    for start in (*range(min(places), last, lanes), last):
        pointer = advance(block, access.pointer, access.dtype, start)
        chunk = _load(block, access._replace(pointer=pointer, stride=1))
        picks = [
            lanes + at - start if 0 <= at - start < lanes else k for k, at in enumerate(places)
        ]
        result = shuffle(block, result, chunk, picks)
    return result


def _lane_mask(block: CodeSection, access: Access) -> Register | None:
    mask = access.mask and splat(block, access.mask, access.lanes)
    if access.live == access.lanes:
        return mask
    tail = literals([k < access.live for k in range(access.lanes)], BOOL)
    return emit_function(block, "bitwise_and", [mask, tail]) if mask else tail


def _one_lane(block: CodeSection, access: Access, k: int) -> Access:
    count = lane(block, access.offsets, k).name if access.offsets else k * access.stride
    pointer = advance(block, access.pointer, access.dtype, count)
    return Access(pointer, access.dtype, mask=access.mask and lane(block, access.mask, k))


def _widened(
    block: CodeSection, access: Access
) -> tuple[Access, Callable[[Register], Register], list[int]]:
    """A contiguous access that covers a strided one, how to spread a vector out to match it, and
    where each lane lands."""
    first = min(0, (access.lanes - 1) * access.stride)
    places = [k * access.stride - first for k in range(access.lanes)]
    width = power_above(max(places) + 1)
    picks = [places.index(k) if k in places else access.lanes for k in range(width)]

    def spread(x: Register) -> Register:
        return shuffle(block, x, literal(0, x.dtype, x.lanes), picks)

    mask = _lane_mask(block, access)
    if mask or width > access.lanes:
        mask = spread(mask or literal(True, BOOL, access.lanes))
    pointer = advance(block, access.pointer, access.dtype, first)
    return Access(pointer, access.dtype, width, width, 1, None, mask), spread, places
