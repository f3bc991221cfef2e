"""Calls to library functions that have no rule.

A pure one really runs, once, provided that no argument of the compiled function reaches it. The
captured values that do are guarded by their contents, and the result is a constant of the graph.
"""

from __future__ import annotations

import copy
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from tracejit.tracing.array import ArrayTracer, NumberTracer, Tracer, as_array, to_value
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.containers import CapturedDict, CapturedList
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.instances import attributes
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Dependence
from tracejit.tracing.libraries.exports import was_made_here
from tracejit.tracing.libraries.policy import (
    COMPUTING,
    Treatment,
    is_random,
    module_of,
    package_of,
    treatment,
)
from tracejit.tracing.libraries.proxies import (
    IN_PLACE,
    PROXIES,
    Foreign,
    ForeignClass,
    Frame,
    Unsupported,
    original_of,
)
from tracejit.tracing.libraries.records import Records

_REPLACED = frozenset({CapturedList, CapturedDict, ForeignClass, Unsupported, Frame})


def really_call(
    capture: Capture, function: Any, owner: Foreign | None, args: Any, kwargs: dict[str, Any]
) -> Any:
    if treatment(function, args) is not Treatment.RUN:
        refuse(
            f"calls {_name(function)}, which may have an effect or a new result on each call",
            "Call it outside the compiled function, and pass its result as an argument.",
        )
    arguments = ConcreteArguments(capture, _name(function))
    lent = arguments.real(owner)
    is_captured = owner is not None and owner._place is not None
    if is_captured:
        if function.__name__ == "__setitem__":
            arguments.refuse("changes a captured object")
        function = getattr(lent, function.__name__)
    result = function(*arguments.real(tuple(args)), **arguments.real(kwargs))
    if is_captured and function.__name__ in IN_PLACE and result is not NotImplemented:
        arguments.refuse("changes a captured object")
    mirror = arguments.settle(result)
    is_part = type(result) is type(lent) is np.ndarray and np.may_share_memory(result, lent)
    return owner._hand_out(mirror) if owner is not None and is_part else mirror


def adopt(capture: Capture, item: Any) -> Any:
    """What a library returned, as traced code may hold it."""
    kind = type(item)
    if is_constant(item) or isinstance(item, Tracer) or kind in PROXIES:
        return item
    if kind is np.ndarray and item.dtype.kind in "biufc":
        tracer = as_array(item)
        Records.of(capture.trace).note_result(item, tracer)
        return tracer
    if kind in (list, tuple):
        return kind(adopt(capture, part) for part in item)
    if kind is dict:
        return {key: adopt(capture, part) for key, part in item.items()}
    if isinstance(item, tuple) and not hasattr(item, "__dict__"):
        return tuple.__new__(kind, [adopt(capture, part) for part in item])
    if package_of(kind) == "builtins" and hasattr(kind, "__next__"):
        return (adopt(capture, part) for part in item)
    return capture.library(item)


def plain(item: Any) -> Any:
    """A real class, list or dict in place of a stand-in for one. Its elements stay mirrors."""
    if type(item) not in _REPLACED:
        return item
    if type(item) in (Unsupported, Frame):
        item.reject()
    return item._original if type(item) is ForeignClass else item.data


class ConcreteArguments:
    """The real arrays and objects that one call gets in place of tracers and proxies."""

    def __init__(self, capture: Capture, name: str) -> None:
        self._capture, self._name = capture, name
        self._arrays: list[tuple[ArrayTracer, Any]] = []
        self._copies: dict[int, tuple[Any, dict[str, Any]]] = {}

    def real(self, item: Any) -> Any:
        item = plain(item)
        if isinstance(item, Tracer):
            return self._contents(item)
        if type(item) in (list, tuple):
            return type(item)(map(self.real, item))
        if type(item) is dict:
            return {key: self.real(part) for key, part in item.items()}
        if type(item) in PROXIES and item._place:
            return self._copy(item._original, item._place)
        if was_made_here(item):
            item._require_unwritten()
        return original_of(item)

    def settle(self, result: Any) -> Any:
        """Take over the call's writes, and mirror its result."""
        for item, before in self._copies.values():
            if any(getattr(item, k) is not v for k, v in before.items() if not k.startswith("_")):
                self.refuse("changes a captured object")
        for tracer, array in self._arrays:
            if array.tobytes() != self._capture.trace.peek(tracer.value).tobytes():
                tracer.write(to_value(array))
        for tracer, array in self._arrays:
            if result is array:
                return tracer
            if type(result) is np.ndarray and np.may_share_memory(result, array):
                self.refuse("returns a view of a traced array")
        mirror = adopt(self._capture, result)
        if was_made_here(mirror):  # it may keep what it was lent, and would miss a later write
            for name, part in [(None, result), *attributes(result).items()]:
                for tracer, array in self._arrays:
                    if isinstance(part, np.ndarray) and np.may_share_memory(part, array):
                        mirror._hand_out(tracer, name)
        return mirror

    def _contents(self, tracer: Tracer) -> Any:
        trace = self._capture.trace
        is_count = type(tracer) is NumberTracer and tracer.dtype.kind in "bi"
        if not is_count and trace.dependence(tracer.value) is Dependence.ARGUMENT:
            behind = set(trace.contents.inputs_behind(tracer.value))
            places = [
                item.place for item in Inputs.of(self._capture.trace).all if item.value in behind
            ]
            labels = [f"`{place.label}`" for place in places if place.role is Role.ARGUMENT]
            origin = f"That value depends on {', '.join(labels[:3])}. " if labels else ""
            refuse(
                f"passes a traced value to {self._name}, which tracejit cannot trace",
                f"{origin}Write it with other NumPy functions, or give it a rule with"
                " tracejit.custom_vjp.",
            )
        contents = tracer.concrete()
        if isinstance(tracer, ArrayTracer):
            self._arrays.append((tracer, contents))
        return contents

    def _copy(self, original: Any, place: Place) -> Any:
        """A captured object, under guards on all that it holds."""
        script = self._capture.script
        if isinstance(original, np.ndarray | np.void):
            digest = script.constant(_digest(original))
            script.require(f"{script.call(_digest, place.code)} == {digest}")
            return Records.of(self._capture.trace).lend(original)
        is_opaque = is_random(original) or (isinstance(original, dict) and not attributes(original))
        is_opaque |= hasattr(original, "__del__")  # a copy would close what the original holds
        if is_opaque or package_of(type(original)) not in COMPUTING:
            self.refuse(f"is given `{place.label}`, whose state tracejit cannot follow")
        state = attributes(original)
        if not state:  # all of it is in compiled code
            script.require_identity(place, original)
            return original
        if id(original) in self._copies:
            return self._copies[id(original)][0]
        duplicate, held = self._copies[id(original)] = copy.copy(original), {}
        source = script.read(script.call(attributes, place.code), state)
        for name, item in state.items():
            code = script.read(f"{source}[{script.constant(name)}]", item)
            part = Place(code, place.named(name), Role.STATIC)
            is_numeric = package_of(type(item)) in COMPUTING and not is_random(item)
            if is_numeric or type(item) in (list, tuple, dict, FunctionType) or is_constant(item):
                held[name] = self.real(self._capture.mirror(item, part))
                object.__setattr__(duplicate, name, held[name])
            else:
                script.require_identity(part, item)
        return duplicate

    def refuse(self, what: str) -> NoReturn:
        refuse(f"calls {self._name}, which {what}", "Make that call outside the compiled function.")


def _digest(array: Any) -> tuple[Any, ...]:
    return array.dtype, array.shape, array.tobytes()


def _name(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", "a function")
    if isinstance(function, np.ufunc) and getattr(np, name, None) is not function:
        return f"scipy.special.{name}"
    parts = module_of(function).lstrip("_").split(".")
    return ".".join([*(part for part in parts if not part.startswith("_")), name])
