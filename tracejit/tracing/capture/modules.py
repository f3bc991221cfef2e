"""Mirrors of the user's modules, and the globals that the clones of their functions run with.

The interpreter asks a dict subclass for each global that it lacks, which is where a global is read,
mirrored and guarded. `eval`, class bodies and debuggers skip that and ask the builtins, which
therefore answer in the same way.
"""

from __future__ import annotations

import builtins
import functools
import sys
from types import ModuleType
from typing import Any

from tracejit.tracing.capture.interface import Capture, Origin
from tracejit.tracing.capture.tables import Table
from tracejit.tracing.core.state import active_trace, outside_trace
from tracejit.tracing.core.user_code import PrivateGlobals, is_user_module


def _after_reading_all(method: Any) -> Any:
    def read(self: Globals) -> Any:
        if active_trace() is self._capture.trace:  # else a traceback is being shown
            self.table.load_all()
        return method(self)

    return read


class Globals(PrivateGlobals):
    def __init__(self, capture: Capture, original: dict[str, Any]) -> None:
        self._capture, self._builtins = capture, _Builtins(self)
        self._builtins["__import__"] = functools.partial(_import, capture, original)
        super().__init__(__builtins__=self._builtins, __name__=original.get("__name__"))
        self.table = Table(capture, original, capture.script.fixed(original), self)
        capture.share(original, self.table)

    def __missing__(self, name: str) -> Any:
        if self.table.load(name):
            return self[name]
        if name not in self._builtins:
            self._builtins[name] = _builtin(self._capture, name)
        return self._builtins[name]

    def __contains__(self, name: object) -> bool:
        return self.table.load(name)

    def __bool__(self) -> bool:
        return True

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if self.table.load(name) else default

    __iter__, __len__ = _after_reading_all(dict.__iter__), _after_reading_all(dict.__len__)
    keys, values = _after_reading_all(dict.keys), _after_reading_all(dict.values)
    items, copy = _after_reading_all(dict.items), _after_reading_all(dict.copy)


def globals_for(capture: Capture, original: dict[str, Any]) -> Globals:
    if id(original) not in capture.namespaces:
        namespace = capture.namespaces[id(original)] = Globals(capture, original)
        capture.origins[id(namespace)] = Origin(original, namespace.table.place.code, namespace)
    return capture.namespaces[id(original)]


class _Builtins(dict[str, Any]):
    def __init__(self, namespace: Globals) -> None:
        self._namespace = namespace

    def __missing__(self, name: str) -> Any:
        return self._namespace[name]


def _builtin(capture: Capture, name: str) -> Any:
    item = vars(builtins)[name]
    if callable(item) and getattr(item, "__name__", None) == name:
        return capture.library(item)
    return capture.mirror_attribute(capture.script.fixed(builtins), name, item)  # the user's own


def _import(
    capture: Capture, original: dict[str, Any], name: str, _: Any = None, __: Any = None, *rest: Any
) -> Any:
    script = capture.script
    try:
        module = outside_trace(__import__, name, original, None, *rest)
    except ImportError:
        if name not in sys.modules:
            script.require(f"{script.constant(name)} not in {script.constant(sys.modules)}")
        raise
    if is_user_module(module.__name__) and sys.modules.get(module.__name__) is module:
        entry = f"{script.constant(sys.modules)}[{script.constant(module.__name__)}]"
        script.require(f"{entry} is {script.constant(module)}")
    return capture.mirror(module, script.fixed(module))


def mirror_module(capture: Capture, module: ModuleType) -> Any:
    """A user's module, whose attributes are the globals that its functions' clones see."""
    namespace = globals_for(capture, vars(module))

    class Module(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if name in namespace:
                return namespace[name]
            if name in ("__class__", "__dict__"):
                return ModuleType if name == "__class__" else namespace
            if "__getattr__" in namespace:
                return namespace.get("__getattr__")(name)
            if type(module) is not ModuleType and hasattr(module, name):  # such as a lazy module
                place = capture.script.fixed(module, module.__name__)
                return capture.mirror_attribute(place, name, getattr(module, name))
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        def __setattr__(self, name: str, item: Any) -> None:
            namespace[name] = item

        def __delattr__(self, name: str) -> None:
            getattr(self, name)
            del namespace[name]

        def __dir__(self) -> list[str]:
            return list(namespace)

    return Module(module.__name__)
