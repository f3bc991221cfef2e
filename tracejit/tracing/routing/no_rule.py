"""The routes of a call that has no rule: a real call, the library's own Python, or a callback."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tracejit.errors import TraceError
from tracejit.ops.sites import is_librarys
from tracejit.tracing.array import ArrayTracer, NumberTracer, ScalarTracer, Tracer
from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core.refusal import (
    LEFT_TO_LIBRARY,
    attempt,
    raise_refusal,
    refuse,
    user_source,
)
from tracejit.tracing.core.state import Dependence, Trace
from tracejit.tracing.libraries import policy
from tracejit.tracing.libraries.policy import Treatment, treatment
from tracejit.tracing.libraries.proxies import PROXIES, Foreign
from tracejit.tracing.libraries.real_calls import plain
from tracejit.tracing.routing.called_back import call_back, raises_too
from tracejit.tracing.routing.library_code import LibraryCode
from tracejit.tracing.routing.running import name_of, really_call

_PLAIN = (ArrayTracer, NumberTracer, ScalarTracer)


def call_without_rule(
    capture: Capture, function: Any, owner: Foreign | None, args: Any, kwargs: dict[str, Any]
) -> Any:
    trace, code, kind = capture.trace, LibraryCode.of(capture.trace), treatment(function, args)
    given, site = _leaves([args, kwargs]), user_source()

    def real_call() -> tuple[Any, Any, Any]:
        if owner is not None and getattr(function, "__self__", None) is owner._original:
            return _Method(function.__name__), (owner, *args), kwargs
        return function, args, kwargs

    def by_callback(reason: str = "") -> Any:
        name = name_of(function, owner)
        if any(map(code.is_traced_object, given)):
            refuse(f"calls {name}, which tracejit cannot trace", f"{reason}Use NumPy functions.")
        return call_back(capture, name, *real_call(), reason)

    if kind is Treatment.CALL_BACK:
        return by_callback()
    has_code = any(_is_code(x) and not code.is_traced_object(x) for x in given)
    is_inside = is_librarys(site)
    is_needed = any(_varies(capture, x) or code.is_traced_object(x) for x in given)
    if is_inside and isinstance(function, type):  # traced values may come to the object later
        is_needed |= policy.module_of(function).startswith(("scipy._lib", "scipy._external"))
    if kind is not Treatment.RUN or not (is_needed or has_code) or (has_code and not is_inside):
        return really_call(capture, function, owner, args, kwargs)
    key, known = (name_of(function, owner), site), trace.hints.untraceable
    # A rule may have refused in order to keep a derivative, which the library's code would lose.
    cause = known.get(("rule", id(function), site)) or known.get(key)
    own = None if cause else code.traceable(function, owner)
    if own is None and has_code:
        return really_call(capture, function, owner, args, kwargs)
    if own is None:
        return by_callback(cause or "")
    if is_inside:
        return own(*args, **kwargs)

    def give_up(error: Exception) -> Any:  # what the code has done so far cannot be taken back
        cause = str(error).rpartition("There, ")[2].partition("\n")[0]
        found = {**known, key: f"Its own code stops: {cause}\n"}
        trace.retrace(f"{key[0]} must be called back", untraceable=found)

    try:
        return attempt(lambda: own(*args, **kwargs), give_up)
    except Exception as error:
        if trace.is_abandoned or raises_too(capture, type(error), *real_call()):
            raise
        return give_up(error)


def pass_over_rule(
    capture: Capture, function: Any, owner: Foreign | None, given: list[Any], refusal: TraceError
) -> NoReturn:
    """After a rule has refused: trace again without it, if the call has plain arguments."""
    trace, key = capture.trace, ("rule", id(function), user_source())
    is_plain = all(type(x) in _PLAIN or is_constant(x) for x in _leaves(given))
    is_function = owner is None and not isinstance(function, type | np.ufunc)
    if trace.speculative or not (is_plain and is_function and treatment(function) is Treatment.RUN):
        raise_refusal(refusal)
    cause = "" if LEFT_TO_LIBRARY in vars(refusal) else f"Its rule stops: {refusal}\n"
    found = {**trace.hints.untraceable, key: cause}
    trace.retrace(f"the rule of {name_of(function, None)} does not serve", untraceable=found)


def is_passed_over(trace: Trace, function: Any) -> bool:
    known = trace.hints.untraceable
    return bool(known) and ("rule", id(function), user_source()) in known


class _Method:
    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, self._name)(*args, **kwargs)


def _leaves(item: Any) -> list[Any]:
    item = plain(item)
    if issubclass(type(item), Compound):
        item = list(item.held())
    elif type(item) is dict:
        item = list(item.values())
    return [x for part in item for x in _leaves(part)] if isinstance(item, list | tuple) else [item]


def _varies(capture: Capture, item: Any) -> bool:
    """A count does not: a real call is guarded by it."""
    if not isinstance(item, Tracer) or (type(item) is NumberTracer and item.dtype.kind in "bi"):
        return False
    return capture.trace.dependence(item.value) is Dependence.ARGUMENT


def _is_code(item: Callable[..., Any]) -> bool:
    """Whether it is traced code, such as a function of the user's."""
    is_class = isinstance(item, type)
    return (
        callable(item)
        and not is_class
        and type(item) not in PROXIES
        and not policy.is_pure_export(item)
    )
