"""Turns what traced code returned, stored or printed into expressions of the script.

This is the one way out of a trace. A tracer becomes an output of the graph and a mirror becomes its
original, so that nothing outside ever sees either. Arrays share memory where NumPy's would.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from types import FunctionType, MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from tracejit.ir import Value
from tracejit.ops.primitive import Array
from tracejit.tracing.array import ArrayTracer, Cell, NumberTracer, Tracer
from tracejit.tracing.array.views import ComplexPart, Reshaped, Selection
from tracejit.tracing.capture.classes import attributes, blank
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.foreign import PROXIES
from tracejit.tracing.refusal import refuse
from tracejit.tracing.user_code import PrivateGlobals, is_user_module

if TYPE_CHECKING:
    from tracejit.tracing.capture.mirrors import Capture


class Results:
    """Output `k` of the graph is `rk` in the script."""

    def __init__(self, capture: Capture) -> None:
        self._capture, self._script = capture, capture.script
        self.outputs: list[Value] = []
        self.has_effects = False
        self._deferred: list[str] = []
        self._names: dict[int, tuple[str, Any]] = {}
        self._arrays: dict[Cell, list[tuple[str, ArrayTracer]]] = defaultdict(list)
        self._lines: list[str] = []
        self._at_end = self._is_stored = False

    def defer(self, callee: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Have the script make a call for its effect, with the arguments as they are now."""
        if self._capture.trace.speculative:
            refuse(
                "prints or logs in a function that may run any number of times",
                "Return the value from that function, and print it afterwards.",
            )
        self._is_stored = True
        self._deferred.append(f"{callee}(*{self.export(tuple(args))}, **{self.export(kwargs)})")
        self._names.clear()

    def finish(self, result: Any) -> None:
        """Complete the script: the function's writes, calls and stores, then its result."""
        capture, self._at_end, self._is_stored = self._capture, True, False
        capture.inputs.require_separate()
        returned = self.export(result)
        self._is_stored = True
        changed = [copy for copy in capture.copies if copy.changes()]
        stores = [line for copy in changed for line in copy.statements(self.export)]
        capture.require_distinct(changed)
        written = capture.inputs.written()
        writes = [f"{x.place.code}[...] = {self._output(x.tracer.value)}" for x in written]
        arrays = [line for cell in self._arrays for line in self._define_arrays(cell)]
        self.has_effects = bool(stores or writes or self._deferred)
        self._script.after = [
            *arrays,
            *self._lines,
            *self._deferred,
            *writes,
            *stores,
            f"return {returned}",
        ]

    def export(self, item: Any) -> str:
        if is_constant(item) and id(item) not in self._capture.origins:
            return self._script.constant(item)
        origin = self._capture.origins.get(id(item))
        if origin and (self._at_end or not isinstance(item, ArrayTracer | list | dict)):
            return origin.code
        if id(item) in self._names:
            return self._names[id(item)][0]
        if isinstance(item, Tracer):
            return self._tracer(item)
        if type(item) is tuple:
            return f"({self._listed(item)})"
        if type(item) in PROXIES:
            return item._place.code if item._place else self._script.constant(item._original)
        if isinstance(item, tuple):
            made = self._script.call(
                tuple.__new__, self._class(type(item)), f"({self._listed(item)})"
            )
            return self._define(item, made)
        return self._mutable(item)

    def _mutable(self, item: Any) -> str:
        script, kind = self._script, item.__class__
        if kind is list:
            return self._define(item, f"[{self._listed(item)}]")
        if kind is dict:
            return self._define(item, self._paired(item))
        if kind in (set, frozenset):
            return self._define(item, script.call(kind, f"[{self._listed(item)}]"))
        if kind is deque:
            return self._define(
                item, script.call(deque, f"[{self._listed(item)}]", self.export(item.maxlen))
            )
        if kind is np.ndarray:
            return self._define(item, f"{script.constant(item.copy())}.copy()")
        if isinstance(item, type):
            return self._class(item)
        if not (is_user_module(kind.__module__) or isinstance(item, dict | SimpleNamespace)):
            is_local = isinstance(getattr(item, "__globals__", None), PrivateGlobals)
            if (
                is_local
                or kind is MethodType
                or not (callable(item) or kind is object)
                or (kind is FunctionType and item.__closure__)
            ):
                self._refuse(f"a {kind.__name__} that was made while tracing")
            return script.constant(item)
        name = self._define(item, script.call(blank, self._class(kind)))
        if isinstance(item, defaultdict):
            self._lines.append(f"{name}.default_factory = {self.export(item.default_factory)}")
        if isinstance(item, dict):
            self._lines.append(script.call(_fill, name, self._paired(item)))
        elif isinstance(item, list | deque):
            self._lines.append(f"{name}.extend([{self._listed(item)}])")
        for key, held in attributes(item).items():
            self._lines.append(
                script.call(object.__setattr__, name, self.export(key), self.export(held))
            )
        return name

    def _class(self, kind: type) -> str:
        if origin := self._capture.origins.get(id(kind)):
            return origin.code
        functions = [
            x for base in kind.__mro__ for x in vars(base).values() if type(x) is FunctionType
        ]
        if any(isinstance(function.__globals__, PrivateGlobals) for function in functions):
            self._refuse(f"the class {kind.__name__}, which was defined while tracing")
        return self._script.constant(kind)

    def _tracer(self, tracer: Tracer) -> str:
        if not isinstance(tracer, ArrayTracer):
            weak = self._is_stored and type(tracer) is NumberTracer
            return self._output(tracer.value) + (".item()" if weak else "[()]")
        if not self._at_end:
            return self._output(tracer.value)
        name = self._name(tracer)
        self._arrays[tracer.cell].append((name, tracer))
        return name

    def _define_arrays(self, cell: Cell) -> list[str]:
        """One array is an output of its own. Several in one cell are views of one output."""
        arrays, given = self._arrays[cell], self._capture.inputs.by_cell.get(cell)
        base = given.place.code if given else None
        lines = []
        for name, tracer in arrays:
            steps, view = [], tracer
            while view.parent is not None and id(view) not in self._capture.origins:
                steps.append(view.step)
                view = view.parent
            origin = self._capture.origins.get(id(view))
            can_view = all(isinstance(step, Selection | Reshaped | ComplexPart) for step in steps)
            if can_view and (base or len(arrays) > 1):
                base = base or self._output(cell.value)
                code = origin.code if origin else base
                for step in reversed(steps):
                    code = self._view(code, step)
            else:
                code = self._output(tracer.value)
            lines.append(f"{name} = {code}")
        return lines

    def _view(self, parent: str, step: Any) -> str:
        if isinstance(step, Reshaped):
            return f"{parent}.reshape({self._script.constant(step.shape)})"
        if isinstance(step, ComplexPart):
            return f"{parent}.{step.name}"
        starts = [
            self._output(s.start) if isinstance(s.start, Value) else str(s.start)
            for s in step.spans
        ]
        pattern = self._script.constant(([span[1:] for span in step.spans], step.axes))
        return self._script.call(_select, parent, f"[{', '.join(starts)}]", pattern)

    def _output(self, value: Value) -> str:
        self.outputs.append(value)
        return f"r{len(self.outputs) - 1}"

    def _listed(self, items: Any) -> str:
        return "".join(f"{self.export(item)}, " for item in items)

    def _paired(self, items: Any) -> str:
        return (
            "{" + ", ".join(f"{self.export(k)}: {self.export(v)}" for k, v in items.items()) + "}"
        )

    def _name(self, item: Any) -> str:
        name = f"t{len(self._lines)}_{len(self._names)}"
        self._names[id(item)] = name, item
        return name

    def _define(self, item: Any, expression: str) -> str:
        name = self._name(item)
        self._lines.append(f"{name} = {expression}")
        return name

    def _refuse(self, what: str) -> None:
        refuse(
            f"returns, stores or prints {what}",
            "Only arrays, numbers, strings, and containers and objects of them can leave a"
            " compiled function.",
            self._capture.trace.builder.source,
        )


def _fill(target: Any, items: dict[Any, Any]) -> None:
    for key, item in items.items():
        target[key] = item


def _select(array: Array, starts: Sequence[Any], pattern: Any) -> Array:
    """The real view that a `Selection` describes."""
    spans, axes = pattern
    key: list[Any] = []
    for axis, (start, (step, length)) in enumerate(zip(map(int, starts), spans, strict=True)):
        stop = start + step * length
        span = slice(start, stop if stop >= 0 else None, step) if length else slice(0, 0)
        key.append(span if axis in axes else start)
    kept = [axis for axis in axes if axis is not None]
    view = array[(*key, ...)].transpose([sorted(kept).index(axis) for axis in kept])
    return view[(*[None if axis is None else slice(None) for axis in axes], ...)]
