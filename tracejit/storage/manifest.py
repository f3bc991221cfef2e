"""A tree as plain JSON data and a dict of named arrays, and the way back.

Each node is an object with a "type". Reading one builds only the types listed here, and `records`.
"""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.ops.devices import is_device_type, on_host
from tracejit.ops.primitive import DTYPE_CODES, Array
from tracejit.storage.records import build_record, fields_of, find_class
from tracejit.tracing import trees
from tracejit.variable import Parameter, Variable
from tracejit.variable.variable import restored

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
_DEEPEST = 100  # containers in containers, well within what `load` can follow on Python's stack
_LONGEST_NAME = 100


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
            if not isinstance(node.name, str | None):
                raise TypeError(f"cannot save {_called(path)}, whose name is not a string")
            return {"type": kind.__name__, "array": self._store(node, path), "name": node.name}
        if isinstance(node, np.generic):
            return {"type": "scalar", "array": self._store(node, path)}
        if kind in (np.ndarray, np.memmap) or is_device_type(kind):
            return {"type": "array", "array": self._store(node, path)}
        if id(node) in self._open:
            raise ValueError(f"cannot save {_called(path)}, which contains itself")
        if len(self._open) == _DEEPEST:
            raise ValueError(f"cannot save a tree that is nested more than {_DEEPEST} deep")
        self._open.add(id(node))
        description = self._describe_container(node, path)
        self._open.remove(id(node))
        return description

    def _describe_container(self, node: Any, path: str) -> Description:
        kind, found = type(node), trees.items(node)
        is_record = fields_of(kind) is not None
        if found is None or not (is_record or kind in (*_SEQUENCES, *_MAPPINGS)):
            raise TypeError(
                f"cannot save {_called(path)}, which is a {kind.__name__}. A tree may hold arrays, "
                "numbers, text and Variables, in dicts, lists, tuples, namedtuples and dataclasses."
            )
        keys, children = found
        if is_record and not all(isinstance(key, str) for key in keys):
            raise TypeError(f"cannot save {_called(path)}, a namedtuple with further attributes")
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
    """`read` gives the array of a name. A description that makes no sense raises ValueError."""

    def __init__(self, read: Callable[[str], Array]) -> None:
        self._read = read
        self._built: dict[tuple[str, str], Any] = {}
        self._classes: dict[Any, type] = {}

    def build(self, description: Description) -> Any:
        name = entry(description, "type", str)
        kind = _BY_NAME.get(name)
        if name == "None":
            return None
        if name == "record":
            return self._record(description)
        if name in ("array", "scalar") or kind in _VARIABLES:
            key = name, entry(description, "array", str)
            if key not in self._built:
                self._built[key] = self._leaf(description)
            return self._built[key]
        if kind is None:
            raise ValueError(f"its manifest has the unknown type {name!r}")
        if kind in _ATOMS:
            return _ATOMS[kind][1](entry(description, "value", bool if kind is bool else str))
        items = list(map(self.build, entry(description, "items", list)))
        if kind in _SEQUENCES:
            return kind(items)
        return kind(_paired(list(map(self.build, entry(description, "keys", list))), items))

    def _leaf(self, description: Description) -> Any:
        name, array = description["type"], self._read(description["array"])
        if name == "array":
            return array
        if name == "scalar" and not array.ndim:
            return array[()]
        if name == "scalar" or array.dtype.char not in DTYPE_CODES:
            raise ValueError(f"its manifest has a {name} of {array.dtype}{list(array.shape)}")
        return restored(_BY_NAME[name], array, entry(description, "name", str | None))

    def _record(self, description: Description) -> Any:
        fields = tuple(entry(description, "fields", list))
        if not all(isinstance(field, str) for field in fields):
            raise ValueError(f"its manifest has a record with the fields {fields}")
        contents = _paired(fields, list(map(self.build, entry(description, "items", list))))
        key = entry(description, "module", str), entry(description, "class", str), fields
        if key not in self._classes:
            self._classes[key] = find_class(*key)
        return build_record(self._classes[key], contents)


def entry(description: Any, key: str, kind: Any) -> Any:
    """What an object of the manifest has for this key, which must be of this type."""
    if not isinstance(description, dict) or key not in description:
        raise ValueError(f"its manifest lacks a {key!r}")
    if not isinstance(description[key], kind):
        raise ValueError(f"its manifest has a {key!r} of type {type(description[key]).__name__}")
    return description[key]


def _paired(keys: Sequence[Any], items: Sequence[Any]) -> dict[Any, Any]:
    pairs = dict(zip(keys, items, strict=False))
    if not len(pairs) == len(keys) == len(items):
        raise ValueError(f"its manifest has {len(items)} items for {len(set(keys))} distinct keys")
    return pairs


def _called(path: str) -> str:
    return f"`{path}`" if path else "the tree"
