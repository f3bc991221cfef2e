"""Runs a library's function for real, under all the watches that show whether it was pure."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

import numpy as np

from tracejit.errors import TraceError
from tracejit.ir import current_builder
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.stacks import library_call, public_name
from tracejit.tracing.effects.messages import Messages
from tracejit.tracing.libraries import policy
from tracejit.tracing.libraries.policy import Treatment, treatment
from tracejit.tracing.libraries.proxies import IN_PLACE, BoundMethod, Foreign
from tracejit.tracing.libraries.real_calls import ConcreteCall
from tracejit.tracing.libraries.settings import Settings, calendar, error_filters
from tracejit.tracing.routing.library_draws import DrawWatch, repeat_call


def really_call(
    capture: Capture, function: Any, owner: Foreign | None, args: Any, kwargs: dict[str, Any]
) -> Any:
    settings = Settings.of(capture.trace)
    call = ConcreteCall(capture, functools.partial(name_of, function, owner))
    if treatment(function, args) is not Treatment.RUN:
        _refuse_impure(call)
    if policy.package_of(function) == "datetime":
        settings.require(calendar)
    if setting := policy.setting_read_by(function):
        settings.require(setting)
    name = getattr(function, "__name__", "")
    if name == "errstate" and "raise" in kwargs.values():
        refuse(
            "asks scipy.special to raise its errors, which compiled code does not report",
            "Test the result with np.isfinite.",
        )
    is_captured = owner is not None and owner._place is not None
    if is_captured and name == "__setitem__":
        call.refuse("changes a captured object")
    target = function if owner is None else call.bound(function, owner)
    positional, named = call.real(tuple(args)), call.real(kwargs)
    run = functools.partial(_called, function, target, positional, named)
    given, may_only_look = [*positional, *named.values()], name in ("__getitem__", "__len__")
    if not policy.may_draw(function, given):
        result = call.run(run, may_only_look)
    else:
        watch = DrawWatch([generator for generator, _ in call.copier.generators], given)
        write = functools.partial(Messages.of(capture.trace).print, end="")
        try:
            result = call.run(functools.partial(watch.run, run, write), may_only_look)
        except TraceError:
            watch.take_back()
            raise
        finally:
            if watch.has_warned:
                settings.require(error_filters)
        if watch.take_back():
            callee = function if owner is None else BoundMethod(owner, function)
            return repeat_call(capture, call, callee, args, kwargs)
    if not isinstance(function, np.ufunc):  # a ufunc copies such operands itself
        call.require_apart()
    if policy.has_read_clock(function, given, result):
        _refuse_impure(call)
    if is_captured and name in IN_PLACE and result is not NotImplemented:
        call.refuse("changes a captured object")
    return call.settle(result)


def _refuse_impure(call: ConcreteCall) -> NoReturn:
    refuse(
        f"calls {call.name()}, which may have an effect or a new result on each call",
        "Call it outside the compiled function, and pass its result as an argument.",
    )


def _called(function: Any, target: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A refusal that the library's own code meets then names `function`."""
    token = library_call.set((function, current_builder().source))
    try:
        return target(*args, **kwargs)
    finally:
        library_call.reset(token)


def name_of(function: Any, owner: Foreign | None) -> str:
    """What the user called: for a method, by the class or the name of its object."""
    name, subject = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if policy.is_fortran(function):
        return f"{policy.module_of(function)}.{name.removeprefix('function ')}"
    if owner is None or isinstance(subject, np.ufunc):
        return public_name(function)
    if policy.is_named(owner._original) and name != "__call__":
        return public_name(function)
    kind = public_name(type(owner._original))
    if name != "__call__":
        return f"{kind}.{name}"
    return f"`{owner._place.label}`, a {kind}" if owner._place else f"a {kind}"
