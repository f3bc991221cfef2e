"""Calls to library functions that have no rule.

One really runs, once, provided that no argument of the compiled function reaches it. The captured
values that do are guarded by their contents, and the result is a constant of the graph. The call
may write into the arrays that it is given, and change an object that a library made in this trace.
It may not change a captured object, nor any older object in code that may not run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from types import MethodType
from typing import Any, NoReturn

import numpy as np

from tracejit.ir import Builder, Value, current_builder
from tracejit.tracing.array import ArrayTracer, NumberTracer, Tracer, as_array
from tracejit.tracing.array.compounds import Compound, Subclassed
from tracejit.tracing.array.layout import unknown_stride
from tracejit.tracing.array.probing import rescaled, strided_zeros
from tracejit.tracing.array.subclasses import plain_array
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.containers import CapturedDict, ListStandIn
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Role
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Dependence, Trace
from tracejit.tracing.libraries import policy
from tracejit.tracing.libraries.captured import Copier
from tracejit.tracing.libraries.holdings import Holdings, arrays_in, is_view, memory_of, parts
from tracejit.tracing.libraries.proxies import (
    PROXIES,
    BoundMethod,
    Foreign,
    ForeignClass,
    Unsupported,
)
from tracejit.tracing.libraries.records import Records
from tracejit.tracing.libraries.sharing import Link, SharedArrays
from tracejit.tracing.libraries.steering import is_steered_by_derivative

_REPLACED = frozenset({CapturedDict, ForeignClass, Unsupported})


class ConcreteCall:
    """One call: `real` of each argument, then `run`, then `settle` with the result.

    `name` is what messages call the function.
    """

    def __init__(self, capture: Capture, name: Callable[[], str]) -> None:
        self._capture, self._trace, self.name = capture, capture.trace, name
        self._shared = SharedArrays.of(capture.trace)
        self.copier = Copier(capture, self.real, self.refuse)
        self.has_written = False
        self._lent: dict[int, Link] = {}
        self._objects: list[Any] = []  # made in this trace, or exported
        self._older: list[Any] = []  # those from before the innermost speculation
        self._buffers: set[int] = set()  # the ids of real memory that traced code holds as it is
        self._before: Holdings | None = None

    def real(self, item: Any) -> Any:
        """What the library gets in place of something that traced code holds."""
        item = plain(item)
        kind = type(item)
        if isinstance(item, Tracer):
            return self._contents(item)
        if issubclass(kind, Subclassed):
            return self._contents(plain_array(item))
        if issubclass(kind, Compound):
            make, arguments = item.recipe()
            return make(*map(self.real, arguments))
        if kind in (list, tuple):
            return item if _is_table(item) else kind(map(self.real, item))
        if kind is dict:
            return item if _is_table(item) else {key: self.real(x) for key, x in item.items()}
        if kind is functools.partial and type(item.func) in PROXIES:
            return kind(self.real(item.func), *self.real(item.args), **self.real(item.keywords))
        if kind not in PROXIES:
            if kind in (bytearray, memoryview, np.ndarray):
                self._buffers.add(id(memory_of(item)))
            return item
        original = item._original
        if kind is BoundMethod:
            if not policy.may_be_called_back(original):
                return item
            return self.bound(original, item.owner)
        if item._place:
            if policy.is_named(original):
                return original
            return self.copier.copy(original, item._place)
        if policy.is_function(original) and not policy.may_be_called_back(original):
            return item  # so that the library's calls to it are judged too
        if item._is_made:
            self._objects.append(original)
            if self._trace.speculative and item._home is not current_builder():
                self._older.append(original)
        return original

    def bound(self, method: Any, owner: Foreign) -> Any:
        """`method`, of what the library gets for `owner`."""
        lent = self.real(owner)
        if lent is owner._original or lent is owner:
            return method
        if type(method) is MethodType:
            return MethodType(method.__func__, lent)
        return getattr(lent, method.__name__)

    def run(self, call: Callable[[], Any], may_only_look: bool = False) -> Any:
        """With `may_only_look`, a call that gives a view or a shape has read no contents."""
        held = arrays_in(self._objects) if self._shared else []
        links = self._shared.links_to(held)
        behind = self._shared.push(links)
        if behind and not may_only_look:
            self._refuse_written()
        if self._older:
            self._before = Holdings(self._older, with_contents=True)
            if self._before.opaque:
                self._refuse_speculation()
        builder, has_changed, result = current_builder(), self.copier.watch(), None
        start = len(builder.nodes)
        try:
            result = call()
        finally:
            may_fill = result is not None and not any(result is x for x in self._subjects())
            if self._before and self._before.have_changed(may_fill):
                self._before.restore()
                self._refuse_speculation()
            if has_changed(may_fill):
                self.refuse("changes a captured object")
            self.has_written = self._shared.pull([*links, *self._lent.values()])
        if behind and not is_view(result, held, [link.array for link in behind]):
            self._refuse_written()
        if is_steered_by_derivative(self._trace, builder.nodes[start:]):
            refuse(
                f"calls {self.name()}, whose steps depend on a differentiated value that reaches"
                " it through a function or an object",
                "Its result would have no derivative. Give the call a rule with"
                " tracejit.custom_vjp, or use a solver such as scipy.optimize.root or minimize.",
            )
        return result

    def settle(self, result: Any) -> Any:
        """The mirror of the result. Arrays that a library's object holds on to stay linked."""
        for original, duplicate in self.copier.copies.values():
            if result is duplicate and (known := self._proxy_of(original)) is not None:
                return known
        for link in self._lent.values():
            self._shared.add(link)
        is_old = self._before is not None and self._before.shares_with(result)
        made: list[Any] = []
        mirror = adopt(self._capture, result, None if is_old else current_builder(), made)
        for array in arrays_in([result]) if self._buffers or self._lent else ():
            if id(memory := memory_of(array)) in self._buffers:
                self._shared.watch_buffer(array, self.name)
            others = (x.array for x in self._lent.values() if memory_of(x.array) is not memory)
            if any(np.may_share_memory(array, other) for other in others):
                self.refuse("returns a view that does not name the array behind it")
        if made and self.copier.generators:
            given = [x for x, _ in self.copier.generators if not policy.is_global_generator(x)]
            if any(part is generator for part in parts(made) for generator in given):
                self.refuse("keeps a random generator")
        if made and self.copier.copies:
            self._shared.forbid_change(functools.partial(self.copier.watch(), True), self.name)
        if self._shared:
            lent = [link.array for link in self._lent.values()]
            self._shared.release([*lent, *arrays_in([result])], arrays_in([*self._objects, *made]))
        return mirror

    def require_apart(self) -> None:
        """After `run`. Each operand was a copy, so a write into one did not show in another."""
        links = list(self._lent.values()) if self.has_written else []
        for link in links:
            is_shared = sum(other.tracer.cell is link.tracer.cell for other in links) > 1
            if is_shared and link.tracer.concrete().tobytes() != link.array.tobytes():
                self.refuse("writes into one of two operands that overlap")

    def refuse(self, what: str) -> NoReturn:
        refuse(
            f"calls {self.name()}, which {what}", "Make that call outside the compiled function."
        )

    def _subjects(self) -> list[Any]:
        return [*self._objects, *(duplicate for _, duplicate in self.copier.copies.values())]

    def _proxy_of(self, original: Any) -> Any:
        origins = self._capture.origins.values()
        return next((origin.mirror for origin in origins if origin.original is original), None)

    def _contents(self, tracer: Tracer) -> Any:
        trace = self._trace
        is_count = type(tracer) is NumberTracer and tracer.dtype.kind in "bi"
        if not is_count and trace.dependence(tracer.value) is Dependence.ARGUMENT:
            origin = arguments_behind(trace, [tracer.value])
            refuse(
                f"passes a traced value to {self.name()}, which tracejit cannot trace",
                f"{origin}Write it with other NumPy functions, or give it a rule with"
                " tracejit.custom_vjp.",
            )
        if not isinstance(tracer, ArrayTracer):
            return tracer.concrete()
        if id(tracer) not in self._lent:
            self._lent[id(tracer)] = Link.between(_laid_out(tracer), tracer)
        return self._lent[id(tracer)].array

    def _refuse_written(self) -> NoReturn:
        refuse(
            f"uses {self.name()} after a write of traced values into a part of a library's object",
            "Keep traced values in plain arrays.",
        )

    def _refuse_speculation(self) -> NoReturn:
        refuse(
            f"calls {self.name()}, which changes a library's object, in code that may run any"
            " number of times",
            "Keep that state in an array, or change it outside the branch or the loop's body.",
        )


def adopt(capture: Capture, item: Any, home: Builder | None, made: list[Any]) -> Any:
    """What a library returned, as traced code may hold it.

    `home` is as in `Foreign`. The library's objects in it are added to `made`.
    """
    kind, trace = type(item), capture.trace
    if is_constant(item) or isinstance(item, Tracer) or kind in PROXIES:
        return item
    if kind is np.ndarray and item.dtype.kind in "biufc":
        is_old = bool(trace.speculative) and home is not current_builder()
        tracer = SharedArrays.of(trace).tracer_for(item, is_old) if item.size else as_array(item)
        Records.of(trace).note_result(item, tracer)
        return tracer
    if kind in (list, dict) and _is_table(item):
        return item
    if kind in (list, tuple):
        return kind([adopt(capture, part, home, made) for part in item])
    if kind is dict:
        return {key: adopt(capture, part, home, made) for key, part in item.items()}
    if isinstance(item, tuple) and not hasattr(item, "__dict__"):
        return tuple.__new__(kind, [adopt(capture, part, home, made) for part in item])
    if policy.package_of(kind) == "builtins" and hasattr(kind, "__next__"):
        made.append(item)
        return _adopted_items(capture, item, home)
    if id(item) in capture.origins or policy.is_users(item):  # it has come back from the library
        return item
    is_new = not capture.is_export(item)
    mirror = capture.library(item)
    if is_new and issubclass(type(mirror), Foreign) and not policy.is_named(item):
        vars(mirror).update(_is_made=not mirror._place, _home=home)
    made.append(item)
    return mirror


def arguments_behind(trace: Trace, values: Iterable[Value]) -> str:
    """A sentence that names the arguments on which the values depend."""
    behind = {x for value in values for x in trace.contents.inputs_behind(value)}
    places = [item.place for item in Inputs.of(trace).all if item.value in behind]
    labels = [f"`{place.label}`" for place in places if place.role is Role.ARGUMENT]
    return f"That value depends on {', '.join(labels[:3])}. " if labels else ""


def plain(item: Any) -> Any:
    """A real class, list or dict in place of a stand-in for one. Its elements stay mirrors."""
    if type(item) not in _REPLACED and not issubclass(type(item), ListStandIn):
        return item
    if type(item) is Unsupported:
        item.reject()
    return item._original if type(item) is ForeignClass else item.data


def _laid_out(tracer: ArrayTracer) -> Any:
    """Its contents, with its strides, by which a library decides whether to work in place."""
    array, layout = tracer.concrete(), tracer.layout
    if layout and array.size and not unknown_stride(layout):
        # Each gap is kept as one element, so a thin slice of a large array takes little memory.
        steps = [int(x) * array.itemsize for x in rescaled(array.shape, layout, array.shape)]
        copy = strided_zeros(array.shape, array.dtype, steps)
        copy[...] = array
        array = copy if copy.tobytes() == array.tobytes() else array
    array.flags.writeable = tracer.writable
    return array


def _is_table(container: Any) -> bool:
    """A list or a dict of constants is the same object on both sides, so each sees its changes."""
    return all(map(is_constant, container.values() if type(container) is dict else container))


def _adopted_items(capture: Capture, items: Iterator[Any], home: Builder | None) -> Iterator[Any]:
    shared, held, end = SharedArrays.of(capture.trace), arrays_in([items]), object()
    while True:
        behind = [link.array for link in shared.push(shared.links_to(held))]
        if (item := next(items, end)) is end:
            return
        if behind and not is_view(item, held, behind):
            refuse(
                "iterates over a library's object after a write of traced values into a part of it",
                "Keep traced values in plain arrays.",
            )
        yield adopt(capture, item, home, [])
