"""Induction variables: the carries of a loop to which each pass adds the same whole number."""

from __future__ import annotations

from tracejit.ir import Graph, Value
from tracejit.ops.control import Cond
from tracejit.ops.elementwise import Map
from tracejit.ops.primitive import INDEX, operands, producer
from tracejit.ops.shapes import uniform_value

_DEPTH = 32  # operations between the start of a pass and its end


def steps_of(body: Graph, indices: int) -> dict[int, int]:
    """By the position of each such carry, that number. `body` is as in `carries.Body`."""
    pairs = enumerate(zip(body.inputs[indices:], body.outputs[1:], strict=False))
    found = {
        k: _offset(end, {start: 0}, _DEPTH)
        for k, (start, end) in pairs
        if start.dtype == INDEX and not start.shape
    }
    return {k: step for k, step in found.items() if step is not None}


def _offset(value: Value, known: dict[Value, int | None], depth: int) -> int | None:
    if value not in known:
        known[value] = _computed(value, known, depth - 1) if value.node and depth else None
    return known[value]


def _computed(value: Value, known: dict[Value, int | None], depth: int) -> int | None:
    assert value.node
    function, given = producer(value, Map), operands(value)
    name, paths = function and function.name, []
    if name == "add" and uniform_value(given[0]) is not None:
        given = given[::-1]
    if name in ("add", "subtract") and (added := uniform_value(given[1])) is not None:
        before = _offset(given[0], known, depth)
        return None if before is None else before + int(added) * (1 if name == "add" else -1)
    if name == "where":
        paths = [_offset(x, known, depth) for x in given[1:]]
    elif isinstance(value.node.operation, Cond):
        offsets = [_offset(x, known, depth) for x in given[1:]]
        paths = [
            _offset(
                arm.outputs[value.node.outputs.index(value)],
                dict(zip(arm.inputs, offsets, strict=True)),
                depth,
            )
            for arm in value.node.operation.subgraphs
        ]
    return paths[0] if paths and paths[0] == paths[1] else None
