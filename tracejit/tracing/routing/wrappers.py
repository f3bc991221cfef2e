"""Mirrors of the library objects that hold a user's function: methods, partials, decorators.

Each is built again around the function's clone, or else that function would run outside the trace.
"""

from __future__ import annotations

import functools
import operator
from types import DynamicClassAttribute, FunctionType, MethodType
from typing import Any

import numpy as np

from tracejit.tracing.capture.functions import clone_function
from tracejit.tracing.capture.interface import ASKING, Capture
from tracejit.tracing.capture.script import Place
from tracejit.tracing.capture.tables import ABSENT, Attributes
from tracejit.tracing.core.user_code import is_user_module
from tracejit.tracing.routing.error_state import under_same_state
from tracejit.tracing.routing.memoised import mirror_memoised

_MEMOISED = type(functools.cache(len))
_DECORATING = ("contextlib", "dataclasses", "reprlib")
_ERROR_STATE = np.errstate()(len).__code__
_SINGLE_DISPATCH = functools.singledispatch(len).__code__  # type: ignore[attr-defined]


def mirror_method(capture: Capture, method: Any, place: Place) -> Any:
    script = capture.script
    script.require_type(place, method)
    owner = capture.mirror_attribute(place, "__self__", method.__self__)
    function = getattr(method, "__func__", None)
    if hasattr(function, "__mirror__") or (
        type(function) is FunctionType and is_user_module(function.__module__)
    ):
        return MethodType(capture.mirror_attribute(place, "__func__", function), owner)
    script.require(f"{place.code}.__name__ == {script.constant(method.__name__)}")
    return getattr(owner, method.__name__)


def mirror_wrapper(capture: Capture, item: Any, place: Place) -> Any:
    """ABSENT if `item` is not a wrapper.

    A class of tracejit's own says how to rebuild an instance with `__mirror__(self, read)`, where
    `read(name)` gives the mirror of an attribute, and `read(name, compare=True)` gives the
    attribute itself, guarded by equality.
    """
    kind = type(item)

    def read(name: str, compare: bool = False) -> Any:
        script, held = capture.script, getattr(item, name)
        script.require_type(place, item)
        if name == "_function":  # the user knows it by the wrapper's name
            code = script.read(f"{place.code}.{name}", held)
            return capture.mirror(held, place._replace(code=code))
        if not compare:
            return capture.mirror_attribute(place, name, held)
        script.require(f"getattr({place.code}, {script.constant(name)}) == {script.constant(held)}")
        return held

    if hasattr(kind, "__mirror__"):
        return item.__mirror__(read)
    if kind in (functools.partial, functools.partialmethod):
        partial = kind(read("func"), *read("args"), **read("keywords"))
        capture.forbid_change(partial, "keywords", place.named("keywords"))
        return partial
    if kind in (operator.itemgetter, operator.methodcaller):
        capture.script.require_identity(place, item)
        parts = item.__reduce__()
        make, given = capture.mirror(parts, capture.script.fixed(parts, place.label))
        return make(*given)
    if kind is property or issubclass(kind, DynamicClassAttribute):
        return property(read("fget"), read("fset"), read("fdel"))
    if kind in (staticmethod, classmethod):
        return kind(read("__func__"))
    if kind is functools.cached_property:
        cached = functools.cached_property(read("func"))
        cached.attrname = item.attrname
        return cached
    if kind is functools.singledispatchmethod:
        capture.script.require_identity(place, item)
        choose = _dispatcher(capture, item.dispatcher, place.label)
        return lambda self, first, *args, **kwargs: choose(first).__get__(self)(
            first, *args, **kwargs
        )
    if kind is _MEMOISED:
        capture.script.require_identity(place, item)
        return mirror_memoised(capture, item)
    if kind is FunctionType and item.__code__ is _SINGLE_DISPATCH:
        capture.script.require_identity(place, item)
        choose = _dispatcher(capture, item, place.label)
        return lambda first, *args, **kwargs: choose(first)(first, *args, **kwargs)
    if (
        kind is FunctionType
        and item.__globals__.get("__name__") in _DECORATING
        and item.__closure__
    ):
        return clone_function(capture, item, place, own=False)
    if kind is FunctionType and item.__code__ is _ERROR_STATE:
        capture.script.require_identity(place, item)
        return under_same_state(item, read("__wrapped__"))
    return ABSENT


def mirror_attributes(capture: Capture, item: Any, place: Place, rebuilt: Any) -> None:
    """Those that the user has given a wrapper, as in `loss.calls = 0`."""
    kind = type(item)
    is_ours = kind.__module__.startswith("tracejit.api")
    if not (is_ours or kind in (functools.partial, _MEMOISED)) or not hasattr(rebuilt, "__dict__"):
        return

    def is_users(name: str) -> bool:
        return not (name.startswith("_") or hasattr(kind, name) or name == "cache_parameters")

    def count(wrapper: Any) -> int:
        return sum(map(is_users, vars(wrapper)))

    Attributes(capture, item, place, rebuilt, is_users)
    capture.require_if_named(ASKING, f"{capture.script.call(count, place.code)} == {count(item)}")


def _dispatcher(capture: Capture, function: Any, label: str) -> Any:
    registry = capture.mirror(function.registry, capture.script.fixed(function.registry, label))

    def choose(first: Any) -> Any:
        kind = first.__class__
        chosen = function.dispatch(
            capture.classes[kind].original if kind in capture.classes else kind
        )
        index = list(function.registry.values()).index(chosen)
        return list(registry.values())[index]

    return choose
