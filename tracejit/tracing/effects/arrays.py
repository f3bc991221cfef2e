"""The arrays that leave a trace, laid out and sharing memory as NumPy's would.

Whether the caller's `ravel` or `reshape` is a view, and so whether a write to it lands, depends on
both. A graph's outputs are in C order, so another order is a transposed output, transposed back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tracejit import ops
from tracejit.ir import ArrayType, Shape, Value, build_graph
from tracejit.ops.interpreter import interpret
from tracejit.ops.primitive import INDEX, Array
from tracejit.tracing.array import ArrayTracer
from tracejit.tracing.array.layout import ordered_strides, stride_order
from tracejit.tracing.array.views import ComplexPart, Diagonal, ReadOnly, Reshaped, Selection
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture


class Arrays:
    """`output` makes a value an output of the graph, and gives its name in the script."""

    def __init__(self, capture: Capture, output: Callable[[Value], str]) -> None:
        self._capture, self._script, self._output = capture, capture.script, output
        self._inputs = Inputs.of(capture.trace)
        self._on_host = not self._inputs.on_device

    def define(self, arrays: Sequence[tuple[str, ArrayTracer]], home: str | None) -> list[str]:
        """The statements that give these names, which are of one cell, their arrays.

        One array is an output of its own. Several are views of one output, or of `home`, which is
        the code for their memory if a library's object holds it.
        """
        given = self._inputs.by_cell.get(arrays[0][1].cell)
        base = given.place.code if given else home
        lines = []
        for name, tracer in arrays:
            views, root = [], tracer
            while root.parent is not None and id(root) not in self._capture.origins:
                views.append(root)
                root = root.parent
            origin = self._capture.origins.get(id(root))
            is_view = all(map(self._can_view, views)) and bool(base or len(arrays) > 1)
            if is_view:
                base = base or self._new(root)
                code = origin.code if origin else base
                for view in reversed(views):
                    code = self._view(code, view)
            else:
                code = self._new(tracer)
            if self._on_host and not tracer.writable and (root.writable or not given):
                code = self._script.call(_read_only, code)
            lines.append(f"{name} = {code}")
        return lines

    def _new(self, tracer: ArrayTracer) -> str:
        shape, layout = tracer.shape, tracer.layout
        if layout is None or any(n > 1 and not step for n, step in zip(shape, layout, strict=True)):
            return self._output(tracer.value)
        order = stride_order(layout)
        if ordered_strides(shape, order) is None:
            return self._output(tracer.value)
        back = tuple(map(order.index, range(len(order))))
        return f"{self._output(ops.transpose(tracer.value, order))}.transpose({back})"

    def _can_view(self, view: ArrayTracer) -> bool:
        if isinstance(view.step, ReadOnly | Diagonal):
            return self._on_host and view.size > 0
        return isinstance(view.step, Selection | Reshaped | ComplexPart)

    def _view(self, parent: str, view: ArrayTracer) -> str:
        script, step = self._script, view.step
        assert view.parent is not None
        if isinstance(step, Reshaped):
            return f"{parent}.reshape({script.constant(step.shape)})"
        if isinstance(step, ComplexPart):
            return f"{parent}.{step.name}"
        if isinstance(step, Selection):
            return self._selection(parent, step)
        moves = _moves(step, view.parent.shape)
        return script.call(_strided, parent, *map(script.constant, (view.shape, moves)))

    def _selection(self, parent: str, step: Selection) -> str:
        script, starts = self._script, [span.start for span in step.spans]
        pattern = [span[1:] for span in step.spans], step.axes
        if any(isinstance(start, Value) for start in starts):
            codes = [self._output(x) if isinstance(x, Value) else str(x) for x in starts]
            key = script.call(_key, f"[{', '.join(codes)}]", script.constant(pattern))
        else:
            key = script.constant(_key(starts, pattern))
        code, kept = f"{parent}[{key}]", [axis for axis in step.axes if axis is not None]
        if kept != sorted(kept):
            code += f".transpose({[sorted(kept).index(axis) for axis in kept]})"
        if None in step.axes:
            code += f"[{', '.join('None' if axis is None else ':' for axis in step.axes)}, ...]"
        return code


def _moves(step: Any, shape: Shape) -> list[list[int]]:
    """For each axis of a view that starts at its parent's start, a step along it in the parent."""
    graph = build_graph(lambda x: [step.read(x)], [ArrayType(shape, INDEX)])
    (places,) = interpret(graph, [np.arange(np.prod(shape, dtype=int)).reshape(shape)])
    units = np.eye(places.ndim, dtype=int) * (np.array(places.shape) > 1)
    return [[int(k) for k in np.unravel_index(places[tuple(unit)], shape)] for unit in units]


def _strided(array: Array, shape: Shape, moves: Sequence[Sequence[int]]) -> Array:
    strides = [sum(k * s for k, s in zip(move, array.strides, strict=True)) for move in moves]
    return as_strided(array, shape, strides)


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _key(starts: Sequence[Any], pattern: Any) -> tuple[Any, ...]:
    """The index for the spans of a `Selection`."""
    spans, axes = pattern
    key: list[Any] = []
    for axis, (start, (step, length)) in enumerate(zip(map(int, starts), spans, strict=True)):
        stop = start + step * length
        span = slice(start, stop if stop >= 0 else None, step) if length else slice(0, 0)
        key.append(span if axis in axes else start)
    return *key, ...
