"""Traces the Python of a NumPy or SciPy function that has no rule, as if it were the user's.

The clone's globals are proxies, so each call that it makes is routed in turn: to a rule, to a real
call if nothing traced reaches it, or back here. A class gets a parallel, as the user's do.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from tracejit.tracing.capture.classes import ParallelClass, is_python
from tracejit.tracing.capture.functions import clone_function
from tracejit.tracing.capture.instances import mirror_instance
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core import cloning
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import TracePart
from tracejit.tracing.libraries import policy
from tracejit.tracing.libraries.holdings import parts
from tracejit.tracing.libraries.proxies import Foreign


class LibraryCode(TracePart):
    def __init__(self, capture: Capture) -> None:
        super().__init__(capture.trace)
        self._capture = capture
        self._clones: dict[FunctionType, Any] = {}
        self._opened: dict[int, tuple[Any, Any]] = {}

    def traceable(self, function: Any, owner: Foreign | None) -> Callable[..., Any] | None:
        """What runs the function's code on tracers, if that is Python. `owner` is its object."""
        if owner is not None and type(owner._original) is FunctionType:  # a closure's `__call__`
            function = owner._original
            if owner._place:
                self._capture.script.require_identity(owner._place, function)
        if not policy.may_trace_inside(function):
            return None
        if isinstance(function, type):
            return ParallelClass.of_library(self._capture, function) if _is_open(function) else None
        if type(function) is not MethodType:
            code = getattr(function, "_implementation", function)  # behind NumPy's dispatch
            return self._clone(code) if type(code) is FunctionType else None
        subject = function.__self__
        kind = subject if isinstance(subject, type) else type(subject)
        if type(function.__func__) is not FunctionType or not _is_open(kind):
            return None
        parallel, clone = (
            ParallelClass.of_library(self._capture, kind),
            self._clone(function.__func__),
        )
        if subject is kind:
            return MethodType(clone, parallel)
        return lambda *args, **kwargs: self._call_method(clone, owner, subject, args, kwargs)

    def is_traced_object(self, item: Any) -> bool:
        """Whether it is of a library's class, or is one, and has a parallel in place of a proxy."""
        kind = item if type(item) is type else type(item)
        return isinstance(kind, type) and getattr(self._capture.classes.get(kind), "is_open", False)

    def _clone(self, function: Any) -> Any:
        if function not in self._clones:
            capture = self._capture
            with capture.second_mirror(function):
                place = capture.script.fixed(function, function.__name__)
                self._clones[function] = clone = clone_function(capture, function, place)
            if "__class__" in function.__code__.co_freevars:  # which `super()` reads
                index = function.__code__.co_freevars.index("__class__")
                kind, cells = function.__closure__[index].cell_contents, list(clone.__closure__)
                cells[index] = CellType(ParallelClass.of_library(capture, kind))
                self._clones[function] = cloning.clone(clone, clone.__globals__, tuple(cells))
        return self._clones[function]

    def _call_method(self, clone: Any, owner: Any, subject: Any, args: Any, kwargs: Any) -> Any:
        mirror = self._open(owner, subject)
        result = clone(mirror, *args, **kwargs)
        table = self._capture.instances.get(id(mirror))
        for name, _ in table.stored() if table else ():
            if owner is None or owner._place is None or not policy.is_cache(name):
                refuse(
                    f"stores a traced value in `{name}` of a {type(subject).__name__}",
                    "Make a new one from the traced values.",
                )
        return result

    def _open(self, owner: Any, subject: Any) -> Any:
        """A mirror beside the proxy. An object of this trace may change later, so it is copied."""
        capture, place = self._capture, getattr(owner, "_place", None)
        if getattr(owner, "_is_made", False):
            owner._release()
            subject = copy.deepcopy(subject)
            for part in parts([subject]):
                if isinstance(part, np.ndarray):
                    part.flags.writeable = False  # a write would not reach the object itself
        if id(subject) not in self._opened:
            place = place or capture.script.fixed(subject, type(subject).__name__)
            parallel = ParallelClass.of_library(capture, type(subject))
            with capture.second_mirror(subject):
                self._opened[id(subject)] = (
                    subject,
                    mirror_instance(capture, subject, place, parallel),
                )
        return self._opened[id(subject)][1]


def _is_open(kind: type) -> bool:
    """Whether all the state of an instance is in attributes or in a plain container."""
    return (
        not hasattr(kind, "__del__")
        and is_python(kind)
        and all(
            is_python(base) and "__pyx_vtable__" not in vars(base)
            for base in kind.__mro__
            if base not in (object, tuple, dict, list) and base.__module__ != "typing"
        )
    )
