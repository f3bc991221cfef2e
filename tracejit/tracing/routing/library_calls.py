"""Decides what becomes of each call from traced code into a library, and gives the call's result.

It goes to a rule if there is one. A draw, a message or a read of something that may change goes
into the script. Anything else really runs, once, if it is pure: see `running`.
"""

from __future__ import annotations

import functools
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from tracejit.errors import TraceError
from tracejit.ir import current_builder
from tracejit.ops.traps import active_filters
from tracejit.tracing.array import Tracer, find_rule, rule
from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.array.loans import Loans
from tracejit.tracing.array.registry import RULES
from tracejit.tracing.capture.containers import CapturedList, ListStandIn
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.capture.tables import ABSENT
from tracejit.tracing.control.lists.stacking import joined
from tracejit.tracing.control.loops.draws import draw_in_loops
from tracejit.tracing.core.refusal import attempt, raise_refusal, refuse
from tracejit.tracing.core.state import Dependence
from tracejit.tracing.effects import draws
from tracejit.tracing.effects.late_draws import LateDraws
from tracejit.tracing.effects.messages import Messages, is_display
from tracejit.tracing.effects.repeats import repeat
from tracejit.tracing.labelled import calls as labelled
from tracejit.tracing.libraries import attributes
from tracejit.tracing.libraries.calls import LibraryCalls
from tracejit.tracing.libraries.holdings import Holdings, arrays_in
from tracejit.tracing.libraries.policy import Treatment, package_of, treatment
from tracejit.tracing.libraries.proxies import (
    PROXIES,
    Foreign,
    original_of,
    was_made_here,
)
from tracejit.tracing.libraries.real_calls import ConcreteCall, adopt, plain
from tracejit.tracing.libraries.records import Records, field_in_place, is_numeric_field
from tracejit.tracing.libraries.settings import Settings
from tracejit.tracing.libraries.sharing import SharedArrays
from tracejit.tracing.routing.builtins import SUBSTITUTES, require_not_formatted
from tracejit.tracing.routing.error_state import ErrorState
from tracejit.tracing.routing.library_code import LibraryCode
from tracejit.tracing.routing.no_rule import call_without_rule, is_passed_over, pass_over_rule
from tracejit.tracing.routing.running import name_of, really_call


@rule(np.ndarray.__array_namespace__)
def _array_namespace(array: Any) -> Any:
    return Capture.current().library(np)


class Router(LibraryCalls):
    def __init__(self, capture: Capture) -> None:
        super().__init__(capture.trace)
        self._capture, self._messages = capture, Messages(capture)
        self._records, self._loans = Records(capture.trace), Loans(capture.trace)
        self._settings, self._shared = Settings(capture), SharedArrays(capture.trace)
        LibraryCode(capture)

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        capture = self._capture
        if substitute := SUBSTITUTES.get(id(function)):
            return substitute(capture, *args, **kwargs)
        if function is print:
            return self._messages.print(*args, **kwargs)
        if is_display(function, kwargs):
            return self._messages.log(capture.script.constant(function), args, kwargs)
        capture.trace.locate()
        if (result := labelled.routed(capture, function, args, kwargs, self.call)) is not ABSENT:
            return result
        # A rule would copy a buffer of which the function itself gives a view.
        has_buffer = bool(args) and type(args[0]) in (bytearray, memoryview)
        is_real = has_buffer and package_of(function) == "numpy"
        is_real = is_real and not self.varies([*args, *kwargs.values()])
        if not is_real and (composite := find_rule(function)):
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
        if function in (warnings.simplefilter, warnings.filterwarnings):
            return self._set_filter(function, args, kwargs)
        if function is np.errstate:
            return np.errstate(*args, **kwargs)
        if function is np.seterr or function is np.geterr:
            return ErrorState.of(capture.trace).set_modes(*args, **kwargs)
        if kind is Treatment.READ:
            return self.read_again(function, args, kwargs)
        if kind is Treatment.ARRANGE:  # but only in a real list
            return function(*map(plain, args), **kwargs)
        if draws.is_draw(function):
            return self._draw(function, None, args, kwargs)
        return call_without_rule(capture, function, None, args, kwargs)

    def call_method(self, owner: Foreign, method: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        capture, original, place = self._capture, owner._original, owner._place
        capture.trace.locate()
        again = functools.partial(self.call_method, owner)
        if (result := labelled.routed(capture, method, args, kwargs, again, owner)) is not ABSENT:
            return result
        name = getattr(method, "__name__", "")
        if draws.is_draw(method, owner):
            return self._draw(method, owner, args, kwargs)
        if place and name == "__iter__" and isinstance(original, tuple | list):
            return iter(self.read_again(tuple, (owner,), {}))
        kind = treatment(method, args, original if place else None)
        if place and kind is Treatment.LOG:
            code = f"getattr({place.code}, {capture.script.constant(name)})"
            return self._messages.log(code, args, kwargs)
        if not isinstance(original, np.ndarray):
            if not place and (composite := find_rule(method)):
                return self._trace(composite, method, owner, args, kwargs)
            if composite := find_rule(getattr(type(original), name, None)):
                return self._trace(functools.partial(composite, owner), method, owner, args, kwargs)
        if self.varies(args) and (composite := find_rule((type(original), name))):
            return composite(owner, *args)  # the method that an array's subclass inherits
        if owner._is_made and name == "__setitem__" and is_numeric_field(original, args[0]):
            self.really_call(original.__getitem__, owner, args[:1], {})[...] = args[1]
            return None
        if place and kind is Treatment.READ:
            is_field = isinstance(original, np.void) and name == "__getitem__"
            if is_field and self._records.is_written(original):
                return self.read_again(field_in_place, (owner, *args), kwargs)[()]
            return self.read_again(getattr(type(original), name), (owner, *args), kwargs)
        return call_without_rule(capture, method, owner, args, kwargs)

    def really_call(self, function: Any, owner: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return really_call(self._capture, function, owner, args, kwargs)

    def adopt(self, item: Any) -> Any:
        made: list[Any] = []
        mirror = adopt(self._capture, item, current_builder(), made)
        self._shared.release(arrays_in([item]), arrays_in(made))
        return mirror

    def attribute(self, owner: Any, name: str) -> Any:
        return attributes.read(self._capture, owner, name)

    def ask(self, question: Any, args: Any) -> Any:
        if question in (repr, str, format):
            self._settings.require(np.get_printoptions)
        call = ConcreteCall(self._capture, functools.partial(name_of, question, None))
        return call.settle(call.run(functools.partial(question, *call.real(args))))

    def release(self, owner: Any) -> list[tuple[Any, Any]]:
        return attributes.release(self._capture, owner)

    def finish(self) -> None:
        labelled.finish(self.trace)
        self._records.verify()
        self._shared.verify()
        self._loans.verify()
        self._settings.finish()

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
        if issubclass(type(item), Compound):
            item = item.held()
        if type(item) is CapturedList and item.is_table():
            return True
        return isinstance(item, list | tuple) and any(map(self.varies, item))

    def _draw(self, function: Any, owner: Foreign | None, args: Any, kwargs: dict[str, Any]) -> Any:
        """The script draws before the call's writes land, and long after the trace has gone on."""
        if function.__name__ == "rvs" and (composite := self._traced_rvs(function, args, kwargs)):
            return composite(function.__self__ if owner is None else owner, *args, **kwargs)
        given: list[Any] = [owner, *args, *kwargs.values()]
        for item in given:
            if was_made_here(item):
                self.release(item)
                has_changed = Holdings([item._original], with_contents=True).have_changed
                name = functools.partial(name_of, function, owner)
                self._shared.forbid_change(functools.partial(has_changed, True), name)
            elif type(item) is Foreign and item._place and self._is_written(item._original):
                refuse(
                    f"draws from `{item._place.label}` after a write into an array that it holds",
                    "Pass the parameters to the function that draws.",
                )
        return draws.call(self._capture, function, owner, args, kwargs, draw_in_loops)

    def _traced_rvs(self, method: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The rule that serves if a parameter is traced, or if the generator has to wait."""
        subject, source = method.__self__, original_of(kwargs.get("random_state"))
        source = getattr(subject, "random_state", None) if source is None else source
        parameters = [*args, *(x for k, x in kwargs.items() if k not in ("size", "random_state"))]
        is_frozen = hasattr(subject, "dist")
        if LateDraws.has(self.trace, source) or (self.varies(parameters) and not is_frozen):
            keys = [key for kind in type(subject).__mro__ if find_rule(key := ("rvs", kind))]
            return RULES[keys[0]] if keys else None
        return None

    def _is_written(self, captured: Any) -> bool:
        records = self._records
        return records.has_writes() and any(map(records.is_written, arrays_in([captured])))

    def _set_filter(self, function: Any, args: Any, kwargs: dict[str, Any]) -> None:
        """It lasts to the end of its block. Outside one, repeating it is idle while it is there."""
        blocks, script = self._messages.blocks, self._capture.script
        if self.trace.speculative and not (blocks and blocks[-1].is_in_body):
            refuse(
                "changes the filters of warnings in code that may run any number of times",
                "Do that in a `with warnings.catch_warnings()` block there.",
            )
        self.really_call(function, None, args, kwargs)
        if not blocks:
            entry = script.constant(active_filters()[-1 if kwargs.get("append") else 0])
            script.require(f"{entry} in {script.call(active_filters)}")

    def _trace(self, composite: Any, function: Any, owner: Any, args: Any, kwargs: Any) -> Any:
        """Where a rule refuses its options, the call is treated as one that has none."""

        def given(item: Any) -> Any:
            is_list = issubclass(type(item), ListStandIn)
            return item.argument_of(function) if is_list else plain(item)

        def by_rule() -> Any:
            if (result := joined(function, args, kwargs)) is not None:
                return result
            result = composite(*map(given, args), **{k: given(x) for k, x in kwargs.items()})
            return self.adopt(result) if type(result) is np.ndarray else result

        def for_real(refusal: TraceError) -> Any:
            items = [plain(item) for item in (*args, *kwargs.values())]
            is_code = [callable(x) and not isinstance(x, type) for x in items]
            if any(is_code) or any(isinstance(x, Iterator) for x in items):
                raise_refusal(refusal)
            if self.varies(items):
                pass_over_rule(self._capture, function, owner, items, refusal)
            return self.really_call(function, owner, args, kwargs)

        if is_passed_over(self.trace, function):
            return call_without_rule(self._capture, function, owner, args, kwargs)
        return attempt(by_rule, for_real)
