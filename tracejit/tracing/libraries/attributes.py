"""Reading an attribute of a library's module, class or object, so that it cannot go stale."""

from __future__ import annotations

import inspect
import keyword
from types import MemberDescriptorType, MethodType, ModuleType
from typing import Any

from tracejit.tracing.array import Tracer
from tracejit.tracing.capture.classes import is_python
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.tables import ABSENT
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Dependence
from tracejit.tracing.core.user_code import is_user_module
from tracejit.tracing.libraries import policy
from tracejit.tracing.libraries.holdings import arrays_in, is_traced, is_view, parts
from tracejit.tracing.libraries.proxies import BoundMethod, Foreign, ForeignClass
from tracejit.tracing.libraries.real_calls import ConcreteCall, adopt
from tracejit.tracing.libraries.records import Records
from tracejit.tracing.libraries.sharing import SharedArrays


def read(capture: Capture, owner: Any, name: str) -> Any:
    """The mirror of an attribute of the original of a proxy."""
    original, place, script = owner._original, owner._place, capture.script
    if type(owner) is ForeignClass and is_user_module(original.__module__):
        place = script.fixed(original, original.__name__)  # one that can have no parallel
        return capture.mirror_attribute(place, name, getattr(original, name))
    if owner._is_made and not _is_method(original, name):
        return _of_made(capture, owner, name)
    try:
        item = getattr(original, name)
    except AttributeError:
        if place is not None:
            script.require(f"not {script.call(hasattr, place.code, script.constant(name))}")
        else:
            _require_unpatched(capture, original, name, ABSENT)
        raise
    is_object = not isinstance(original, ModuleType | type)
    if is_object and getattr(item, "__self__", None) is original and not policy.may_be_users(item):
        if place is None and not owner._is_made:
            _require_unpatched(capture, original, name, item)
        elif place is not None and name not in getattr(original, "__dict__", (name,)):
            script.require(f"{script.constant(name)} not in {place.code}.__dict__")
        mirror = vars(owner)[name] = BoundMethod(owner, item)
        return mirror
    if place is not None:
        return _of_captured(capture, owner, name, item)
    if is_object and not callable(item) and not policy.may_be_users(item):
        _require_unpatched(capture, original, name, item)
        return adopt(capture, item, None, [])
    mirror = _of_export(capture, original, name, item)
    if type(owner) is not ForeignClass:
        vars(owner)[name] = mirror
    return mirror


def _of_captured(capture: Capture, owner: Foreign, name: str, item: Any) -> Any:
    """The script reads it before the call's writes land, which a property would not see."""
    original, records = owner._original, Records.of(capture.trace)
    assert owner._place is not None
    if not _is_stored(original, name) and records.has_writes():
        held = arrays_in([original])
        written = [array for array in held if records.is_written(array)]
        if written and not is_view(item, held, written):
            return _computed(capture, owner, name)
    if name not in owner._mirrors:
        owner._mirrors[name] = capture.mirror_attribute(owner._place, name, item)
    return owner._mirrors[name]


def _of_made(capture: Capture, owner: Foreign, name: str) -> Any:
    """It is read afresh each time, since a method may have changed it."""
    original = owner._original
    if not _is_stored(original, name):
        return _computed(capture, owner, name)
    item = getattr(original, name)
    mirror = adopt(capture, item, owner._home, [])
    if type(item) in (list, dict) and mirror is not item:
        before = mirror.copy()
        SharedArrays.of(capture.trace).forbid_change(
            lambda: not _has_same_items(mirror, before), lambda: _label(original, name)
        )
    return mirror


def _of_export(capture: Capture, holder: Any, name: str, item: Any) -> Any:
    """Of a module, a class or a named object, where the user may have put something else."""
    script = capture.script
    if policy.may_be_users(item):
        label = getattr(holder, "__name__", type(holder).__name__)
        return capture.mirror_attribute(script.fixed(holder, label), name, item)
    _require_unpatched(capture, holder, name, item)
    return capture.library(item)


def _require_unpatched(capture: Capture, holder: Any, name: str, item: Any) -> None:
    """Guard the attribute, or with `ABSENT`, that there is none. This is on the warm path."""
    script = capture.script
    if isinstance(holder, ModuleType):
        held, key = script.constant(vars(holder)), script.constant(name)
        if name in vars(holder):
            script.require(f"{held}[{key}] is {script.constant(item)}")
        else:
            script.require(f"{key} not in {held}")
    elif is_python(holder if isinstance(holder, type) else type(holder)) and name[:2] != "__":
        code, expected = script.constant(holder), script.constant(item)
        if item is ABSENT:
            script.require(f"not {script.call(hasattr, code, script.constant(name))}")
        elif type(item) is MethodType or getattr(holder, name) is item:
            is_plain = name.isidentifier() and not keyword.iskeyword(name)
            found = f"{code}.{name}" if is_plain else f"getattr({code}, {script.constant(name)})"
            script.require(f"{found} {'==' if type(item) is MethodType else 'is'} {expected}")


def _is_method(original: Any, name: str) -> bool:
    found = inspect.getattr_static(original, name, None)
    if type(found) is MethodType:
        return found.__self__ is original
    is_own = name in getattr(original, "__dict__", ())
    return inspect.isroutine(found) and callable(found) and not is_own


def _is_stored(original: Any, name: str) -> bool:
    """Whether reading the attribute runs no code."""
    if isinstance(original, dict) and name in original:  # as in SciPy's results
        return True
    found = inspect.getattr_static(original, name, ABSENT)
    is_descriptor = hasattr(type(found), "__get__") and type(found) is not MemberDescriptorType
    return found is not ABSENT and (name in getattr(original, "__dict__", ()) or not is_descriptor)


def release(capture: Capture, owner: Foreign) -> list[tuple[Any, Any]]:
    """As `LibraryCalls.release`. The object is then up to date, and has no tracer in it."""
    kind = type(owner._original).__name__
    call = ConcreteCall(capture, lambda: f"a library's {kind}")
    call.real(owner)
    call.run(lambda: True)
    for part in [*parts([owner._original])]:
        if issubclass(type(part), dict | list) and not is_traced(part):
            for key, item in [*(part.items() if isinstance(part, dict) else enumerate(part))]:
                if isinstance(item, Tracer) and not _varies(capture, item):
                    part[key] = item.concrete()
    if any(map(is_traced, parts([owner._original]))):
        refuse(
            f"returns, stores or prints a {kind} that holds a traced value, or a function or an"
            " object of yours",
            "Take out the arrays and numbers that you need.",
            capture.trace.builder.source,
        )
    return SharedArrays.of(capture.trace).tracers_of(arrays_in([owner._original]))


def _computed(capture: Capture, owner: Foreign, name: str) -> Any:
    call = ConcreteCall(capture, lambda: _label(owner._original, name))
    lent = call.real(owner)
    return call.settle(call.run(lambda: getattr(lent, name), may_only_look=True))


def _varies(capture: Capture, tracer: Tracer) -> bool:
    return capture.trace.dependence(tracer.value) is Dependence.ARGUMENT


def _label(original: Any, name: str) -> str:
    return f"{type(original).__name__}.{name}"


def _has_same_items(first: Any, second: Any) -> bool:
    if type(first) is dict:
        first, second = [*first, *first.values()], [*second, *second.values()]
    return [*map(id, first)] == [*map(id, second)]
