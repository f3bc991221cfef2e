"""Arrays and numbers as inputs of the graph. They are read by reference on every call.

Each input is taken to have memory of its own. That matters only if one is written to: the script
then guards it, and arrays that do overlap are traced as views of one flat input.
"""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.devices import is_device_type
from tracejit.ops.primitive import DTYPE_CODES
from tracejit.tracing.array import ArrayTracer, Cell, Flavour, flavour_of, wrap
from tracejit.tracing.array.layout import layout_of
from tracejit.tracing.capture import devices, overlaps, packs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.scopes import open_subgraph
from tracejit.tracing.core.state import Dependence, TracePart


class Input(NamedTuple):
    place: Place
    value: Value
    original: Any


class Inputs(TracePart):
    """Where the code uses CuPy:

    uploaded      The inputs behind what it moves to a device itself.
    transfers     What it has moved, or made with CuPy's functions, and whether that is on the host.
    device_cells  The memory of the arrays that CuPy's functions gave.
    """

    def __init__(self, capture: Capture, packs_arguments: bool = True) -> None:
        super().__init__(capture.trace)
        self._capture, self.packs_arguments = capture, packs_arguments
        self.all: list[Input] = []
        self.by_cell: dict[Cell, Input] = {}
        self.row_labels: dict[Value, list[str]] = {}
        self.uploaded: set[Value] = set()
        self.transfers: dict[Value, bool] = {}
        self.device_cells: set[Cell] = set()
        self.calls_cupy = False
        self._flat: dict[overlaps.Span, tuple[ArrayTracer, Place]] = {}
        self._read_only: list[Place] = []
        self._counts: Counter[Any] = Counter()
        self._packs: dict[Any, tuple[Input, list[str]]] = {}

    @property
    def on_device(self) -> bool:
        """Whether the arrays read so far are CuPy's, or else the code makes CuPy's of its own."""
        return bool(self.on_a_device()) or (self.calls_cupy and not self._left_on_host())

    def device_number(self) -> int:
        """Of the device that the arrays are on. It is guarded."""
        for given in self.on_a_device():
            number = given.original.data.device_id
            self._capture.script.require(f"{given.place.code}.data.device_id == {number}")
            return number
        refuse("asks for the device of a call that is given no CuPy array", "Pass it one.")

    def places(self) -> dict[Value, bool]:
        """The values whose place is known, and whether it is the host."""
        given = {c: x for c, x in self.by_cell.items() if is_device_type(type(x.original))}
        held = [x.value for x in given.values()] + [c.value for c in (*given, *self.device_cells)]
        return dict.fromkeys(held, False) | self.transfers

    def is_downloaded(self, value: Value) -> bool:
        """Whether the code computed it on the host, from what it had fetched from the device."""
        if not any(self.transfers.values()):
            return False
        on_host = self.places()
        return {on_host.get(x) for x in devices.origins(value, on_host)} - {None} == {True}

    def small(self, item: Any, place: Place) -> Any:
        """A number, or an array that nothing else refers to. None if no graph can hold it."""
        array = np.asarray(item)
        if array.dtype.char not in DTYPE_CODES or (type(item) is int and array.dtype != np.int64):
            return None
        kind = type(item), array.shape, array.dtype, place.role
        self._counts[kind] += 1
        row = self._counts[kind] - packs.SINGLES - 1
        is_apart = place.role is Role.ARGUMENT and not self.packs_arguments
        if row < 0 or is_apart or array.size > packs.LARGEST_ROW:
            value = self._declare(item, place).value
        else:
            value = self._pack(kind, row, item, place)
        tracer = wrap(value, flavour_of(item))
        return (
            tracer
            if tracer.flavour is Flavour.ARRAY
            else self._capture.remember(item, place, tracer)
        )

    def array(self, array: Any, place: Place) -> Any:
        spans = self.trace.hints.spans
        if spans and (span := spans.get(overlaps.placement(array, 0))):
            return self._overlapping(array, place, span)
        return self._separate(array, place)

    def joined(self, parts: list[Input], padding: int) -> Input | None:
        """One more input, with the rows of these one after another, and then more of zeros."""
        if not self.packs_arguments or self.calls_cupy:
            return None
        script, rows = self._capture.script, packs.join([x.original for x in parts], padding)
        listed = f"[{', '.join(x.place.code for x in parts)}]"
        code = script.read(script.call(packs.join, listed, script.constant(padding)), rows)
        role = Role.ARGUMENT if any(x.place.role is Role.ARGUMENT for x in parts) else Role.CAPTURED
        return self._declare(rows, Place(code, f"{parts[0].place.label} ...", role))

    def finish(self) -> list[tuple[Input, Value]]:
        """Complete the script's guards. Gives each array that was written, and its new contents."""
        script = self._capture.script
        for ((kind, *_), _), (packed, codes) in self._packs.items():
            layout = map(script.constant, (kind, *packed.value.type))
            rows = script.call(packs.pack, f"[{', '.join(codes)}]", *layout)
            script.before.append(f"{packed.place.code} = {rows}")
        if self._capture.trace.hints.compares_identity:
            script.require_distinct([item.place.code for item in self.by_cell.values()])
        for place in self._read_only if self._capture.has_handler else ():
            script.require(f"not {place.code}.flags.writeable")  # a write may have been caught
        written = [(x, cell.value) for cell, x in self.by_cell.items() if cell.value is not x.value]
        changed = [item for item, _ in written]
        others = [item for cell, item in self.by_cell.items() if cell.value is item.value]
        if any(self.transfers.values()):  # the code may use NumPy's arrays on what it fetched
            self.uploaded.update(item.value for item in others)
        self.uploaded.difference_update(item.value for item in changed)
        devices.require_one_place(self.on_a_device(), self._left_on_host())
        if written and self.on_device:
            devices.require_separate(self._capture, changed, others)
        elif written:
            self._require_separate(changed, others)
        return written

    def on_a_device(self) -> list[Input]:
        return [item for item in self.by_cell.values() if is_device_type(type(item.original))]

    def _left_on_host(self) -> list[Input]:
        arrays = self.by_cell.values()
        moved = self.uploaded | {item.value for item in self.on_a_device()}
        return [item for item in arrays if item.value not in moved]

    def _require_separate(self, written: list[Input], others: list[Input]) -> None:
        """Guard that no written array shares memory with another. If one does, trace again."""
        capture, script, groups = self._capture, self._capture.script, (written, others)
        if not overlaps.are_separate(*[[item.original for item in group] for group in groups]):
            originals = [origin.original for origin in capture.origins.values()]
            spans = overlaps.find_spans([x for x in originals if isinstance(x, np.ndarray)])
            if spans.keys() <= self.trace.hints.spans.keys():
                refuse("writes into an array that shares memory with another", "Pass a copy of it.")
            self.trace.retrace("a call wrote into arrays that share memory", spans=spans)
        for item in written:
            overlaps.require_own_places(item.original)
            script.require(f"{item.place.code}.flags.writeable")
        if len(self.by_cell) > 1:
            codes = [f"[{', '.join(item.place.code for item in group)}]" for group in groups]
            script.require(script.call(overlaps.are_separate, *codes))

    def _separate(self, array: Any, place: Place) -> Any:
        declared = self._declare(array, place)
        tracer = ArrayTracer(
            declared.value, layout_of(array), is_device_type(type(array)) or array.flags.writeable
        )
        tracer.cell.is_byte_swapped, tracer.cell.is_input = not array.dtype.isnative, True
        self.by_cell[tracer.cell] = declared
        if not tracer.writable:
            self._read_only.append(place)
        return self._capture.remember(array, place, tracer)

    def _overlapping(self, array: Any, place: Place, span: overlaps.Span) -> Any:
        capture, script = self._capture, self._capture.script
        placement = overlaps.placement(array, span.start)
        script.require_type(place, array)
        if span not in self._flat:
            flat = overlaps.flat_view(array, placement[0], span.size)
            code = script.call(overlaps.flat_view, place.code, str(placement[0]), str(span.size))
            whole = Place(script.read(code, flat), place.label, Role.ARGUMENT)
            self._flat[span] = self._separate(flat, whole), whole
        base, whole = self._flat[span]
        found = script.call(overlaps.placement, place.code, f"{whole.code}.ctypes.data")
        script.require(f"{found} == {script.constant(placement)}")
        return capture.remember(array, place, overlaps.view_of(base, array, placement[0]))

    def _pack(self, kind: tuple[Any, ...], row: int, item: Any, place: Place) -> Value:
        _, shape, dtype, _ = kind
        number, row = divmod(row, packs.capacity(shape))
        if not row:
            rows = np.zeros((packs.capacity(shape), *shape), dtype)
            at = place._replace(code=self._capture.script.variable(rows))
            self._packs[kind, number] = self._declare(rows, at), []
        packed, codes = self._packs[kind, number]
        packed.original[row] = item
        codes.append(place.code)
        self.row_labels.setdefault(packed.value, []).append(place.label)
        # Read in a subgraph that is over at once, the row is read again wherever it is first used.
        with open_subgraph(bound=False) as builder:
            builder.source = None
            return ops.reshape(ops.slice_axis(packed.value, 0, row, 1), shape)

    def _declare(self, item: Any, place: Place) -> Input:
        dependence = Dependence.ARGUMENT if place.role is Role.ARGUMENT else Dependence.CAPTURED
        native = item
        if not is_device_type(type(item)):
            contents = np.asarray(item)
            native = contents.astype(contents.dtype.newbyteorder("="), copy=False)
        self.all.append(Input(place, self._capture.trace.add_input(native, dependence), item))
        return self.all[-1]
