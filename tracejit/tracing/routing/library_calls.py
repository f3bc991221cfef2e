"""Decides what becomes of each call from traced code into a library, and gives the call's result.

It goes to a rule if there is one. A draw, a message or a read of something that may change goes
into the script. Anything else really runs, once, if it is pure.
"""

from __future__ import annotations

import functools
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from tracejit.errors import TraceError
from tracejit.tracing.array import Tracer, find_rule, rule
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.core.refusal import attempt, raise_refusal
from tracejit.tracing.core.state import Dependence
from tracejit.tracing.effects import draws
from tracejit.tracing.effects.messages import Messages
from tracejit.tracing.effects.repeats import repeat
from tracejit.tracing.libraries.calls import LibraryCalls
from tracejit.tracing.libraries.policy import Treatment, treatment
from tracejit.tracing.libraries.proxies import PROXIES, Foreign
from tracejit.tracing.libraries.real_calls import adopt, plain, really_call
from tracejit.tracing.libraries.records import Records, field_in_place
from tracejit.tracing.routing.builtins import SUBSTITUTES, require_not_formatted
from tracejit.tracing.routing.error_state import error_state


@rule(np.ndarray.__array_namespace__)
def _array_namespace(array: Any) -> Any:
    return Capture.current().library(np)


class Router(LibraryCalls):
    def __init__(self, capture: Capture) -> None:
        super().__init__(capture.trace)
        self._capture, self._messages = capture, Messages(capture)

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        capture = self._capture
        if substitute := SUBSTITUTES.get(id(function)):
            return substitute(capture, *args, **kwargs)
        if function is print:
            return self._messages.print(*args, **kwargs)
        capture.trace.locate()
        if composite := find_rule(function):
            require_not_formatted(capture, args)
            return self._trace(composite, function, None, args, kwargs)
        kind = treatment(function, args)
        if function is warnings.warn:
            return self._messages.warn(*args, **kwargs)
        if kind is Treatment.LOG:
            return self._messages.log(capture.script.constant(function), args, kwargs)
        if function is logging.getLogger:
            logger = logging.getLogger(*args, **kwargs)
            return Foreign.of(capture, logger, capture.script.fixed(logger))
        if function is np.errstate:
            return error_state(*args, **kwargs)
        if kind is Treatment.READ:
            return self.read_again(function, args, kwargs)
        if kind is Treatment.ARRANGE:  # but only in a real list
            return function(*map(plain, args), **kwargs)
        if draws.is_draw(function):
            return draws.call(capture, function, None, args, kwargs)
        return self.really_call(function, None, args, kwargs)

    def call_method(self, owner: Foreign, method: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        capture, original, place = self._capture, owner._original, owner._place
        capture.trace.locate()
        name = getattr(method, "__name__", "")
        if draws.is_draw(method, owner):
            return draws.call(capture, method, owner, args, kwargs)
        kind = treatment(method, args, original if place else None)
        if place and kind is Treatment.LOG:
            code = f"getattr({place.code}, {capture.script.constant(name)})"
            return self._messages.log(code, args, kwargs)
        if isinstance(original, warnings.catch_warnings):
            self._messages.filter_blocks += (name == "__enter__") - (name == "__exit__")
        if not isinstance(original, np.ndarray):
            if not place and (composite := find_rule(method)):
                return self._trace(composite, method, owner, args, kwargs)
            if composite := find_rule(getattr(type(original), name, None)):
                return self._trace(functools.partial(composite, owner), method, owner, args, kwargs)
        if place and kind is Treatment.READ:
            is_field = isinstance(original, np.void) and name == "__getitem__"
            if is_field and Records.of(capture.trace).is_written(original):
                return self.read_again(field_in_place, (owner, *args), kwargs)[()]
            return self.read_again(getattr(type(original), name), (owner, *args), kwargs)
        return self.really_call(method, owner, args, kwargs)

    def really_call(self, function: Any, owner: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return really_call(self._capture, function, owner, args, kwargs)

    def adopt(self, item: Any) -> Any:
        return adopt(self._capture, item)

    def read_again(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        capture = self._capture
        code, result = repeat(capture, capture.script.constant(function), function, args, kwargs)
        owners = [item._place.label for item in args if type(item) in PROXIES and item._place]
        keys = [str(item) for item in args if type(item) in (str, int)]
        label = ".".join([*owners[:1], *keys[:1]]) or function.__name__
        return capture.mirror(result, Place(code, label, Role.CAPTURED))

    def varies(self, item: Any) -> bool:
        if isinstance(item, Tracer):
            return self._capture.trace.dependence(item.value) is Dependence.ARGUMENT
        return isinstance(item, list | tuple) and any(map(self.varies, item))

    def _trace(self, composite: Any, function: Any, owner: Any, args: Any, kwargs: Any) -> Any:
        """Where a rule refuses its options, the function itself may still take constants."""

        def by_rule() -> Any:
            result = composite(*map(plain, args), **{k: plain(x) for k, x in kwargs.items()})
            return self.adopt(result) if type(result) is np.ndarray else result

        def for_real(refusal: TraceError) -> Any:
            given = [plain(item) for item in (*args, *kwargs.values())]
            is_code = [callable(x) and not isinstance(x, type) for x in given]
            if self.varies(given) or any(is_code) or any(isinstance(x, Iterator) for x in given):
                raise_refusal(refusal)
            return self.really_call(function, owner, args, kwargs)

        return attempt(by_rule, for_real)
