"""Sends each call from traced code into a library its way: to a rule, to the script, or to run."""

from __future__ import annotations

import functools
import logging
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tracejit.errors import TraceError
from tracejit.tracing.array import Tracer, find_rule
from tracejit.tracing.capture import draws
from tracejit.tracing.capture.builtins import SUBSTITUTES, require_unspelled
from tracejit.tracing.capture.error_state import error_state
from tracejit.tracing.capture.foreign import Foreign
from tracejit.tracing.capture.libraries import is_random, package_of
from tracejit.tracing.capture.real_calls import adopt, plain, really_call
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.state import Dependence

if TYPE_CHECKING:
    from tracejit.tracing.capture.mirrors import Capture

_LOGGING = frozenset({"critical", "debug", "error", "info", "log", "warning"})


class LibraryCalls:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self.adopt = functools.partial(adopt, capture)
        self.really_call = functools.partial(really_call, capture)

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        capture = self._capture
        if substitute := SUBSTITUTES.get(id(function)):
            return substitute(capture, *args, **kwargs)
        capture.trace.locate()
        if composite := find_rule(function):
            require_unspelled(capture, args)
            return self._trace(composite, function, None, args, kwargs)
        name = getattr(function, "__name__", "")
        if function is warnings.warn or (package_of(function) == "logging" and name in _LOGGING):
            return capture.results.defer(capture.script.constant(function), args, kwargs)
        if function is np.errstate:
            return error_state(*args, **kwargs)
        if function is logging.getLogger:
            logger = logging.getLogger(*args, **kwargs)
            return Foreign.of(capture, logger, capture.script.fixed(logger))
        if is_random(function):
            return draws.call(capture, function, None, args, kwargs)
        return self.really_call(function, None, args, kwargs)

    def call_method(self, owner: Foreign, method: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        capture, original, place = self._capture, owner._original, owner._place
        capture.trace.locate()
        name = getattr(method, "__name__", "")
        if is_random(original):
            return draws.call(capture, method, owner, args, kwargs)
        if place and isinstance(original, logging.Logger) and name in _LOGGING:
            code = f"getattr({place.code}, {capture.script.constant(name)})"
            return capture.results.defer(code, args, kwargs)
        if not isinstance(original, np.ndarray):
            if not place and (composite := find_rule(method)):
                return self._trace(composite, method, owner, args, kwargs)
            if composite := find_rule(getattr(type(original), name, None)):
                return self._trace(functools.partial(composite, owner), method, owner, args, kwargs)
        return self.really_call(method, owner, args, kwargs)

    def call_memoised(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A function under `functools.cache`. The script calls it too, so its cache decides."""
        capture, script = self._capture, self._capture.script
        if self._varies([x for x in (*args, *kwargs.values()) if not isinstance(x, int)]):
            inner = function.__wrapped__
            return capture.mirror(inner, script.fixed(inner, inner.__name__))(*args, **kwargs)
        code, result = draws.replay(capture, script.constant(function), function, args, kwargs)
        return capture.mirror(result, Place(code, f"{function.__name__}{args!r}", Role.CAPTURED))

    def _trace(self, composite: Any, function: Any, owner: Any, args: Any, kwargs: Any) -> Any:
        """Where a rule refuses its options, the function itself may still take constants."""
        refusals = self._capture.trace.refusals
        count = len(refusals)
        try:
            result = composite(*map(plain, args), **{k: plain(x) for k, x in kwargs.items()})
        except TraceError:
            given = [plain(item) for item in (*args, *kwargs.values())]
            is_code = [callable(x) and not isinstance(x, type) for x in given]
            if self._varies(given) or any(is_code) or any(isinstance(x, Iterator) for x in given):
                raise
        else:
            return self.adopt(result) if type(result) is np.ndarray else result
        del refusals[count:]
        return self.really_call(function, owner, args, kwargs)

    def _varies(self, item: Any) -> bool:
        if isinstance(item, Tracer):
            return self._capture.trace.dependence(item.value) is Dependence.ARGUMENT
        return isinstance(item, list | tuple) and any(map(self._varies, item))
