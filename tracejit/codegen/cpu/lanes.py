"""Shuffles: moving values between the lanes of vectors."""

from collections.abc import Sequence

import numpy as np

from tracejit.codegen.cpu.assembly import CodeSection, Register, lane_numbers, literal, vector_type


def splat(block: CodeSection, x: Register, lanes: int) -> Register:
    if x.lanes == lanes:
        return x
    vector = vector_type(x.dtype, lanes)
    if not x.name.startswith("%"):
        return Register(f"splat ({x})", x.dtype, lanes)
    first = block.compute(f"insertelement {vector} poison, {x}, i32 0", x.dtype, lanes)
    zeros = literal(0, np.dtype(np.int32), lanes)
    return block.compute(f"shufflevector {first}, {first}, {zeros}", x.dtype, lanes)


def shuffle(block: CodeSection, x: Register, y: Register, picks: Sequence[int]) -> Register:
    """The chosen lanes of `x` followed by `y`."""
    if len(picks) == 1:
        return lane(block, (x, y)[picks[0] // x.lanes], picks[0] % x.lanes)
    order = lane_numbers(tuple(picks))
    return block.compute(f"shufflevector {x}, {y}, {order}", x.dtype, len(picks))


def lane(block: CodeSection, x: Register, k: int) -> Register:
    return x if x.lanes == 1 else block.compute(f"extractelement {x}, i32 {k}", x.dtype)


def assemble(block: CodeSection, elements: Sequence[Register], lanes: int) -> Register:
    """A vector that starts with these scalars, and is zero after them."""
    vector = literal(0, elements[0].dtype, lanes)
    for k, element in enumerate(elements):
        vector = block.compute(f"insertelement {vector}, {element}, i32 {k}", vector.dtype, lanes)
    return vector


def transpose(block: CodeSection, rows: Sequence[Register]) -> list[Register]:
    """The columns of `rows`. Both counts are powers of two, and there are no more columns."""
    vectors = list(rows)
    while vectors[0].lanes < len(rows):
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [shuffle(block, x, y, range(2 * x.lanes)) for x, y in pairs]
    for _ in range(len(vectors).bit_length() - 1):  # each round deals the elements into two piles
        vectors = [
            shuffle(block, x, y, range(pile, 2 * x.lanes, 2))
            for pile in (0, 1)
            for x, y in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors
