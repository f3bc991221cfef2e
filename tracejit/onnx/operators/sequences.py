"""Sequences of tensors. They exist only while tracing, so lengths and positions are static."""

from typing import Any

import numpy as np

from tracejit.onnx.operators.control import Body
from tracejit.onnx.operators.registry import TensorSequence, Use, operator


@operator("SequenceEmpty")
def empty(*, dtype: int = 1) -> Any:
    return TensorSequence()


@operator("SequenceConstruct")
def construct(*tensors: Any) -> Any:
    return TensorSequence(tensors)


@operator("SequenceLength")
def length(sequence: TensorSequence) -> Any:
    return np.int64(len(sequence))


@operator("SequenceAt", static="position")
def item(sequence: TensorSequence, position: Any) -> Any:
    return sequence[np.ravel(position).item()]


@operator("SequenceInsert", static="position")
def insert(sequence: TensorSequence, tensor: Any, position: Any = None) -> Any:
    place = len(sequence) if position is None else np.ravel(position).item()
    if abs(place) > len(sequence):
        raise IndexError(f"position {place} is outside a sequence of {len(sequence)}")
    return TensorSequence([*sequence[:place], tensor, *sequence[place:]])


@operator("SequenceErase", static="position")
def erase(sequence: TensorSequence, position: Any = None) -> Any:
    items = list(sequence)
    del items[-1 if position is None else np.ravel(position).item()]
    return TensorSequence(items)


@operator("ConcatFromSequence")
def join(sequence: TensorSequence, *, axis: int, new_axis: int = 0) -> Any:
    return (np.stack if new_axis else np.concatenate)(list(sequence), axis)


@operator("SplitToSequence", static="split")
def split_up(x: Any, split: Any = None, *, axis: int = 0, keepdims: int = 1) -> Any:
    """`split` is the length of every part but perhaps the last, or a list of all the lengths."""
    total = x.shape[axis]
    sizes = 1 if split is None else split
    if isinstance(sizes, int):
        sizes = [min(sizes, total - start) for start in range(0, total, sizes)]
    if sum(sizes) != total or min(sizes, default=0) < 0:
        raise ValueError(f"{split} does not split {total}")
    parts = np.split(x, np.cumsum(sizes, dtype=int).tolist(), axis)[:-1]
    return TensorSequence(y.squeeze(axis) if split is None and not keepdims else y for y in parts)


@operator("SequenceMap")
def map_over(*operands: Any, body: Body, use: Use) -> Any:
    """An operand that is a tensor goes whole to each pass."""
    columns = [x if isinstance(x, TensorSequence) else [x] * len(operands[0]) for x in operands]
    rows = [body(*row, number=k) for k, row in enumerate(zip(*columns, strict=True))]
    return [TensorSequence(row[k] for row in rows) for k in range(use.outputs)]
