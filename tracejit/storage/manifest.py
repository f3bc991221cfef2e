"""A tree as plain JSON data and a dict of named arrays, and the way back.

Each node is an object with a "type". Reading one builds only the types listed here, and the
namedtuples and dataclasses that the program has already defined, without running their code.
"""

from __future__ import annotations

import dataclasses
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from types import MemberDescriptorType
from typing import Any

import numpy as np

from tracejit.ops.devices import is_device_type, on_host
from tracejit.ops.primitive import Array
from tracejit.tracing import trees
from tracejit.variable import Parameter, Variable

DTYPE_KINDS = "biufcmMSU"

Description = dict[str, Any]

# For each type, how to write a value as JSON and how to read it. Text keeps every digit, and NaN.
_ATOMS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    bool: (bool, bool),
    int: (str, int),
    float: (repr, float),
    complex: (repr, complex),
    str: (str, str),
    bytes: (bytes.hex, bytes.fromhex),
}
_SEQUENCES, _MAPPINGS, _VARIABLES = (list, tuple), (dict, OrderedDict), (Variable, Parameter)
_BY_NAME: dict[str, Any] = {x.__name__: x for x in (*_ATOMS, *_SEQUENCES, *_MAPPINGS, *_VARIABLES)}
_LONGEST_NAME = 100


class UnknownClassError(Exception):
    """The file holds a namedtuple or a dataclass that the program has not defined."""


class Writer:
    """An array or a Variable that the tree holds twice is stored once, and so stays shared."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._stored: dict[int, tuple[str, Any]] = {}
        self._open: set[int] = set()

    def describe(self, node: Any, path: str = "") -> Description:
        kind = type(node)
        if node is None:
            return {"type": "None"}
        if kind in _ATOMS:
            return {"type": kind.__name__, "value": _ATOMS[kind][0](node)}
        if kind in _VARIABLES:
            return {"type": kind.__name__, "array": self._store(node, path), "name": node.name}
        if isinstance(node, np.generic):
            return {"type": "scalar", "array": self._store(node, path)}
        if kind in (np.ndarray, np.memmap) or is_device_type(kind):
            return {"type": "array", "array": self._store(node, path)}
        if id(node) in self._open:
            raise ValueError(f"cannot save {_called(path)}, which contains itself")
        self._open.add(id(node))
        description = self._describe_container(node, path)
        self._open.remove(id(node))
        return description

    def _describe_container(self, node: Any, path: str) -> Description:
        kind, found = type(node), trees.items(node)
        is_record = _fields(kind) is not None
        if found is None or not (is_record or kind in (*_SEQUENCES, *_MAPPINGS)):
            raise TypeError(
                f"cannot save {_called(path)}, which is a {kind.__name__}. A tree may hold arrays, "
                "numbers, text and Variables, in dicts, lists, tuples, namedtuples and dataclasses."
            )
        keys, children = found
        paths = [f"{path}.{key}" if path else str(key) for key in keys]
        items = list(map(self.describe, children, paths))
        if is_record:
            names = {"module": kind.__module__, "class": kind.__qualname__, "fields": list(keys)}
            return {"type": "record", **names, "items": items}
        if kind in _SEQUENCES:
            return {"type": kind.__name__, "items": items}
        described_keys = list(map(self.describe, keys, paths))
        return {"type": kind.__name__, "keys": described_keys, "items": items}

    def _store(self, node: Any, path: str) -> str:
        if id(node) not in self._stored:
            array = on_host(node.data if isinstance(node, Variable) else node)
            if array.dtype.kind not in DTYPE_KINDS:
                raise TypeError(f"cannot save {_called(path)}, which has dtype {array.dtype}")
            # A key is the user's text, which must not become a path when the file is unzipped.
            name = re.sub(r"[^A-Za-z0-9_.]|^[._]|\.(?=npy$)", "-", path[:_LONGEST_NAME]) or "array"
            if name in self.arrays:
                name = f"{name}~{len(self.arrays)}"
            self.arrays[name], self._stored[id(node)] = array, (name, node)
        return self._stored[id(node)][0]


class Reader:
    """`read` gives the array of a name. A description that makes no sense raises."""

    def __init__(self, read: Callable[[str], Array]) -> None:
        self._read = read
        self._built: dict[tuple[str, str], Any] = {}
        self._classes: dict[Any, type] = {}

    def build(self, description: Description) -> Any:
        name = description["type"]
        if name == "None":
            return None
        if "array" in description:
            key = name, description["array"]
            if key not in self._built:
                self._built[key] = self._leaf(description)
            return self._built[key]
        if name == "record":
            return self._record(description)
        kind = _BY_NAME[name]
        if kind in _ATOMS:
            return _ATOMS[kind][1](description["value"])
        items = map(self.build, description["items"])
        if kind in _SEQUENCES:
            return kind(items)
        return kind(zip(map(self.build, description["keys"]), items, strict=True))

    def _leaf(self, description: Description) -> Any:
        name, array = description["type"], self._read(description["array"])
        if name in ("array", "scalar"):
            return array if name == "array" else array.reshape(())[()]
        return {x.__name__: x for x in _VARIABLES}[name](array, description["name"])

    def _record(self, description: Description) -> Any:
        key = description["module"], description["class"], tuple(description["fields"])
        if key not in self._classes:
            self._classes[key] = _find_class(*key)
        kind = self._classes[key]
        pairs = list(zip(key[2], map(self.build, description["items"]), strict=True))
        if issubclass(kind, tuple):
            return tuple.__new__(kind, [item for _, item in pairs])
        record: Any = object.__new__(kind)
        for field, item in pairs:
            if type(slot := _class_attribute(kind, field)) is MemberDescriptorType:
                slot.__set__(record, item)
            else:
                object.__getattribute__(record, "__dict__")[field] = item
        return record


def _called(path: str) -> str:
    return f"`{path}`" if path else "the tree"


def _class_attribute(kind: type, name: str) -> Any:
    """Unlike getattr, this runs no descriptor and no hook."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def _fields(kind: Any) -> tuple[str, ...] | None:
    """Those of a namedtuple or a dataclass. One with a finaliser would run code, and has none."""
    if _class_attribute(kind, "__del__"):
        return None
    if issubclass(kind, tuple):
        return _class_attribute(kind, "_fields")
    if _class_attribute(kind, "__dataclass_fields__") is None or issubclass(kind, dict | list):
        return None
    return tuple(field.name for field in dataclasses.fields(kind))


def _find_class(module: str, name: str, fields: Sequence[str]) -> type:
    """The newest class of this name and these fields, from that module if it has one."""

    def fits(kind: type) -> bool:
        own = _fields(kind)
        if own is None or issubclass(kind, tuple):
            return own == fields
        return set(own) <= set(fields)  # an instance may have more attributes than fields

    found = [kind for kind in _defined_classes() if kind.__qualname__ == name and fits(kind)]
    if not found:
        raise UnknownClassError(
            f"holds a {module}.{name} with the fields {', '.join(fields)}, and no such namedtuple "
            "or dataclass is defined. Import or define it first: load imports nothing."
        )
    return ([kind for kind in found if kind.__module__ == module] or found)[-1]


def _defined_classes() -> Iterator[type]:
    classes: list[type] = [object]
    for kind in classes:
        classes += type.__subclasses__(kind)
        yield kind
