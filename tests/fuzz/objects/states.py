"""Describes everything that can be reached from some roots, so that two copies can be compared.

A description is a list of facts, in the order of a walk. It has each value with its type, each
second path to a mutable object, and each pair of arrays that share memory.
"""

import collections
import enum
import functools
import itertools
import types
from array import array
from contextlib import suppress
from typing import NamedTuple

import numpy as np

_ATOMS = (bool, int, float, complex, str, type(None), np.generic)
_VIEWS = (type({}.keys()), type({}.values()), type({}.items()))
_SEQUENCES = (list, tuple, collections.deque, bytearray, array, *_VIEWS)


class Fact(NamedTuple):
    path: str
    aspect: str  # "type", "value", "identity" or "memory"
    content: object


class State:
    def __init__(self, roots):
        self.facts, self.arrays = [], []
        self._seen = {}  # holds each object, so that no id is used twice
        for path, root in roots.items():
            self._visit(path, root)
        for (first, a), (second, b) in itertools.combinations(self.arrays, 2):
            if np.shares_memory(a, b):
                self.facts.append(Fact(second, "memory", f"a view of {first}"))

    def _visit(self, path, x):
        if not isinstance(x, types.FunctionType | type) and hasattr(x, "__wrapped__"):
            return self._visit(path, x.__wrapped__)  # plain Python has no `tj.jit` around it
        if not isinstance(x, (*_ATOMS, tuple)):
            first, _ = self._seen.setdefault(id(x), (path, x))
            self.facts.append(Fact(path, "identity", "its own" if first == path else first))
            if first != path:
                return
        self.facts.append(Fact(path, "type", _type_name(x)))
        if isinstance(x, np.ndarray):
            self.arrays.append((path, x))
            self.facts.append(Fact(path, "value", repr(x.tolist())))
        elif isinstance(x, _ATOMS):
            self.facts.append(
                Fact(path, "value", repr(x.item() if isinstance(x, np.generic) else x))
            )
        else:
            parts = list(_parts(x))
            self.facts.append(Fact(path, "value", " ".join(step for step, _ in parts)))
            for step, part in parts:
                self._visit(path + step, part)


def _type_name(x):
    if isinstance(x, np.ndarray):
        return f"{'' if x.flags.writeable else 'read-only '}array of {x.dtype}"
    return f"np.{x.dtype}" if isinstance(x, np.generic) else type(x).__name__


def _parts(x):
    """What `x` holds, each with the text that leads to it."""
    if isinstance(x, types.FunctionType):
        for name, cell in zip(x.__code__.co_freevars, x.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable is unbound
                yield f".<{name}>", cell.cell_contents
        yield ".__defaults__", x.__defaults__
    elif isinstance(x, types.MethodType):
        yield ".__self__", x.__self__
    elif isinstance(x, functools.partial):
        yield from ((f".{name}", getattr(x, name)) for name in ("func", "args", "keywords"))
    elif isinstance(x, type):
        numbers = {name: y for name, y in vars(x).items() if isinstance(y, _ATOMS)}
        yield from ((f".{name}", y) for name, y in numbers.items() if not name.startswith("_"))
    elif isinstance(x, np.random.Generator):
        yield ".bit_generator.state", repr(x.bit_generator.state)
    elif isinstance(x, enum.Enum):
        yield from ((".name", x.name), (".__class__", type(x)))
    elif isinstance(x, dict | types.MappingProxyType):
        yield from ((f"[{key!r}]", y) for key, y in x.items())
    elif isinstance(x, (set, *_SEQUENCES)):
        yield from ((f"[{k}]", y) for k, y in enumerate(sorted(x) if isinstance(x, set) else x))
    else:
        if type(x).__module__ == "generated":
            yield ".__class__", type(x)
        if hasattr(x, "__dict__"):
            yield ".__dict__", vars(x)
        for kind in type(x).__mro__ if type(x).__module__ == "generated" else ():
            for name, slot in vars(kind).items():
                if isinstance(slot, types.MemberDescriptorType) and hasattr(x, name):
                    yield f".{name}", getattr(x, name)
