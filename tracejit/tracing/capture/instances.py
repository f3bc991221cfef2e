"""Mirrors of the user's objects: instances of parallel classes, made without running any code."""

from __future__ import annotations

from collections import deque
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np

from tracejit.tracing.capture.classes import NAMESPACES, ParallelClass, is_python
from tracejit.tracing.capture.containers import fill, mirror_elements
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.capture.tables import ABSENT, Table
from tracejit.tracing.core.refusal import refuse

_MUTABLE = (dict, list, set, deque)


def mirror_instance(capture: Capture, original: Any, place: Place, parallel: Any = None) -> Any:
    kind, given = type(original), place
    capture.script.require_type(place, original)
    parallel = parallel or _parallel_class(capture, kind)
    is_tree = hasattr(kind, "__dataclass_fields__") or isinstance(original, (tuple, *_MUTABLE))
    if place.role is Role.ARGUMENT and not is_tree:
        place = place._replace(role=Role.CAPTURED)
    if isinstance(original, tuple):
        mirror = tuple.__new__(parallel, mirror_elements(capture, original, place))
    else:
        mirror = blank(parallel)
    capture.remember(original, place, mirror)
    if isinstance(original, np.ndarray):
        array, script = np.asarray(original), capture.script
        code = script.read(script.call(np.asarray, place.code), array)
        object.__setattr__(mirror, "_array", capture.mirror(array, given._replace(code=code)))
    if isinstance(original, _MUTABLE):
        fill(capture, original, place, mirror)
    if table := _attribute_table(capture, original, place, mirror):
        capture.instances[id(mirror)] = table
        if "__getattribute__" in capture.trace.hints.mentions:  # `object`'s passes every hook
            table.load_all()
        if isinstance(original, BaseException):  # it may be raised, and so outlive the trace
            mirror.args = capture.mirror_attribute(place, "args", original.args)
            table.load_all()
            capture.exceptions.append(mirror)
    return mirror


def require_same_kind(capture: Capture) -> None:
    """Refuse a new class or a new dict for an object, which would leave its table behind."""
    for key, table in capture.instances.items():
        original, _, mirror = capture.origins[key]
        parallel = capture.classes.get(type(mirror))
        is_same = parallel is not None and parallel.original is type(original)
        if not is_same or _dict_of(mirror) is not table.private:
            refuse(
                f"sets the `__class__` or the `__dict__` of `{table.place.label}`",
                "Set its attributes one by one, or do that outside the compiled function.",
                capture.trace.builder.source,
            )


def blank(kind: type) -> Any:
    """An instance on which none of the user's code has run."""
    base: Any = next(k for k in kind.__mro__ if not is_python(k))
    return base.__new__(kind)


def attributes(instance: Any) -> dict[str, Any]:
    """What an instance holds in its slots and its dict."""
    held = {name: getattr(instance, name, ABSENT) for name in _slots(type(instance))}
    held.update(getattr(instance, "__dict__", {}))
    return {name: item for name, item in held.items() if item is not ABSENT}


def _parallel_class(capture: Capture, kind: type) -> Any:
    if kind in NAMESPACES:  # the code sees these classes as they are; only their mirrors differ
        known = next((p for p in capture.classes.values() if p.original is kind), None)
        return (known or ParallelClass(capture, kind)).private
    return capture.mirror(kind, capture.script.fixed(kind))


def _attribute_table(capture: Capture, original: Any, place: Place, mirror: Any) -> Table | None:
    script = capture.script
    if _slots(type(original)):
        table = Table(capture, attributes(original), place, _dict_of(mirror))
        table.present = script.call(attributes, place.code)
        table.source = script.read(table.present, table.original)
        table.store = script.call(object.__setattr__, place.code, "{}", "{}")
        table.delete = script.call(object.__delattr__, place.code, "{}")
        return table
    if not hasattr(original, "__dict__"):
        return None
    held = vars(original)
    at = place._replace(code=script.read(f"{place.code}.__dict__", held))
    # The dict may be another object's too, or the object itself. A namespace's cannot be replaced.
    if not isinstance(original, SimpleNamespace) and (known := capture.shared(held, at)):
        object.__setattr__(mirror, "__dict__", known.private)
        return known
    return capture.share(held, Table(capture, held, at, _dict_of(mirror)))


def _dict_of(mirror: Any) -> dict[str, Any]:
    return object.__getattribute__(mirror, "__dict__")


def _slots(kind: type) -> list[str]:
    own = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    return [
        name
        for names in own
        for name, item in names.items()
        if isinstance(item, MemberDescriptorType)
    ]
