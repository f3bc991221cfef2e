"""The statements that put new contents into an argument or a captured array.

Where the array may be large or shared, a few indexed writes are repeated as such. Writing all of it
back would undo what another thread, or a process that maps it too, has put in the other rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Node, Value
from tracejit.ops.indexing import Scatter, Update
from tracejit.ops.primitive import Array
from tracejit.tracing.capture.inputs import Input
from tracejit.tracing.capture.script import Script

MOST_PARTS = 16
LARGE = 4096  # elements


def write_back(
    script: Script, given: Input, new: Value, output: Callable[[Value], str]
) -> list[str]:
    array, code = given.original, given.place.code
    is_shared = isinstance(array, np.ndarray) and (array.size >= LARGE or not array.flags.owndata)
    parts = _indexed_writes(given.value, new) if is_shared else None
    if parts is None or any(node.inputs[1].size == new.size for node in parts):
        return [f"{code}[...] = {output(new)}"]
    lines = []
    for node in {(x.operation, x.inputs[1].shape, x.inputs[2:]): x for x in parts}.values():
        write, (_, part, *indices) = node.operation, node.inputs
        if isinstance(write, Update):
            region = write.region(part.shape)
            lines.append(f"{code}[{script.constant(region.key)}] = {output(region(new))}")
        else:
            assert isinstance(write, Scatter)
            values = ops.gather(new, write.axes, indices), *indices
            lines.append(script.call(_put, code, script.constant(write.axes), *map(output, values)))
    return lines


def _indexed_writes(old: Value, new: Value) -> list[Node] | None:
    """The writes that lead from `old` to `new`, if they are few and each is to one block."""
    found: list[Node] = []
    while new is not old:
        node = new.node
        if not (node and isinstance(node.operation, Update | Scatter)) or len(found) == MOST_PARTS:
            return None
        if any(index.shape for index in node.inputs[2:]):
            return None
        found.append(node)
        new = node.inputs[0]
    return found


def _put(array: Array, axes: tuple[int, ...], part: Array, *indices: Array) -> None:
    key: list[Any] = [slice(None)] * array.ndim
    for axis, index in zip(axes, map(int, indices), strict=True):
        if not 0 <= index < array.shape[axis]:  # the index of an arm that was not taken
            return
        key[axis] = index
    array[tuple(key)] = part
