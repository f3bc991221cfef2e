"""Arrays and numbers as inputs of the graph. They are read by reference on every call.

Each input is taken to have memory of its own. That matters only if one is written to: the script
then guards it, and arrays that do overlap are traced as views of one flat input.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tracejit.ir import Value
from tracejit.tracing.array import ArrayTracer, Cell, Flavour, wrap
from tracejit.tracing.array.layout import is_contiguous
from tracejit.tracing.capture import overlaps
from tracejit.tracing.capture.foreign import Foreign, Unsupported
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.state import Dependence

if TYPE_CHECKING:
    from tracejit.tracing.capture.mirrors import Capture

_CODES = "?bBhHiIlLqQfdFD"


class Input(NamedTuple):
    place: Place
    value: Value
    tracer: Any
    original: Any


class Inputs:
    """`spans` gives, by the id of an array, the stretch of memory that it shares with others."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self.all: list[Input] = []
        self.by_cell: dict[Cell, Input] = {}
        self.spans: dict[int, overlaps.Span] = {}
        self._flat: dict[overlaps.Span, Input] = {}

    def number(self, number: Any, place: Place) -> Any:
        """None for one that compiled code cannot hold."""
        if type(number) is int and not -(2**63) <= number < 2**63:
            return None
        if np.dtype(type(number)).char not in _CODES:
            return None
        flavour = Flavour.SCALAR if isinstance(number, np.generic) else Flavour.PYTHON
        value = self._declare(number, place)
        return self._add(Input(place, value, wrap(value, flavour), number))

    def array(self, array: Any, place: Place) -> Any:
        capture, kind = self._capture, type(array)
        if kind not in (np.ndarray, np.memmap, np.recarray):
            conversion = "its `filled` method" if hasattr(array, "filled") else "np.asarray"
            cause = f"a {kind.__name__}, whose operators differ from an array's"
            return Unsupported.at(capture, array, place, cause, f"Convert it with {conversion}.")
        if array.dtype.char not in _CODES:
            if array.dtype.kind in "fcO":
                cause = f"an array of dtype {array.dtype.name}, which tracejit does not support"
                remedy = "Convert it with `astype`, to float32 or float64."
                return Unsupported.at(capture, array, place, cause, remedy)
            capture.script.require_type(place, array)
            return Foreign.of(capture, array, place)
        if id(array) in self.spans:
            return self._overlapping(array, place)
        value = self._declare(array, place)
        strides = tuple(stride // array.itemsize for stride in array.strides)
        layout = None if is_contiguous(array.shape, strides) else strides
        tracer = ArrayTracer(value, layout, array.flags.writeable)
        self.by_cell[tracer.cell] = Input(place, value, tracer, array)
        return self._add(self.by_cell[tracer.cell])

    def written(self) -> list[Input]:
        return [item for cell, item in self.by_cell.items() if cell.value is not item.value]

    def require_separate(self) -> None:
        """Guard that no written array shares memory with another. If one does, trace again."""
        script, written = self._capture.script, self.written()
        if not written:
            return
        others = [item for cell, item in self.by_cell.items() if cell.value is item.value]
        groups = [[item.original for item in group] for group in (written, others)]
        if not overlaps.are_separate(*groups):
            origins = [origin.original for origin in self._capture.origins.values()]
            self.spans = overlaps.find_spans([x for x in origins if isinstance(x, np.ndarray)])
            self._capture.trace.restart()
        for item in written:
            script.require(f"{item.place.code}.flags.writeable")
        if len(self.by_cell) > 1:
            codes = [
                f"[{', '.join(item.place.code for item in group)}]" for group in (written, others)
            ]
            script.require(script.call(overlaps.are_separate, *codes))

    def _overlapping(self, array: Any, place: Place) -> Any:
        capture, script, span = self._capture, self._capture.script, self.spans[id(array)]
        placement = overlaps.placement(array, span.start)
        if span not in self._flat:
            flat = overlaps.flat_view(array, placement[0], span.size)
            code = script.call(overlaps.flat_view, place.code, str(placement[0]), str(span.size))
            self.array(flat, Place(script.read(code, flat), place.label, Role.ARGUMENT))
            self._flat[span] = self.all[-1]
        base = self._flat[span]
        script.require_type(place, array)
        found = script.call(overlaps.placement, place.code, f"{base.place.code}.ctypes.data")
        script.require(f"{found} == {script.constant(placement)}")
        view = overlaps.view_of(base.tracer, array, placement[0])
        return capture.remember(array, place, view)

    def _declare(self, item: Any, place: Place) -> Value:
        dependence = Dependence.ARGUMENT if place.role is Role.ARGUMENT else Dependence.CAPTURED
        contents = np.asarray(item)
        native = contents.astype(contents.dtype.newbyteorder("="), copy=False)
        return self._capture.trace.add_input(native, dependence)

    def _add(self, item: Input) -> Any:
        self.all.append(item)
        return self._capture.remember(item.original, item.place, item.tracer)
