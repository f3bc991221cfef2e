"""The floats that reach a differentiated function from outside it, and those that it stores.

Both go by labels, such as `self.cache.energy`, which are the same in every trace of a call.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tracejit.ir import Value
from tracejit.ops.primitive import is_differentiable
from tracejit.tracing.array import Tracer
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.instances import attributes
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.tables import Table, contents
from tracejit.tracing.core.state import Dependence
from tracejit.tracing.core.user_code import is_user_module


class Store(NamedTuple):
    """`values` were put at `label`, or if it `is_container` somewhere inside that."""

    label: str
    is_container: bool
    values: list[Value]


def stores(capture: Capture) -> Iterator[Store]:
    for cell, given in Inputs.of(capture.trace).by_cell.items():
        if cell.value is not given.value:
            yield Store(given.place.label, False, [cell.value])
    for copy in capture.copies:
        if not isinstance(copy, Table):
            if items := copy.changes():
                yield Store(copy.place.label, True, _floats(capture, items))
            continue
        for key, item in copy.stored():
            values = _floats(capture, [item])
            yield Store(copy.label_of(key), False, values)
            if key not in copy.loaded and not (type(key) is str and key.isidentifier()):
                yield Store(copy.place.label, True, values)


def is_within(label: str, owners: Iterable[str]) -> bool:
    return any(label == owner or label.startswith(f"{owner}.") for owner in owners)


def labels(capture: Capture, captured: Iterable[Value]) -> list[str | None]:
    """One for each float that is not a constant. What this call has computed goes by its line."""
    trace = capture.trace
    inputs = {item.value: item.place.label for item in Inputs.of(trace).all}

    def label(value: Value) -> str | None:
        if not is_differentiable(value) or trace.dependence(value) is Dependence.CONSTANT:
            return None
        if value in inputs:
            return inputs[value]
        return f"a {value.type} of {value.node.source if value.node else 'this call'}"

    return list(map(label, captured))


def pinned_floats(capture: Capture) -> frozenset[str]:
    """The captured floats that are constants of the graph, where nothing tells them from others."""

    def has_float(item: Any) -> bool:
        if isinstance(item, tuple | list):
            return any(map(has_float, item))
        return isinstance(item, float | complex | np.inexact)

    return frozenset(label for label, item in capture.pinned.items() if has_float(item))


def _floats(capture: Capture, items: Iterable[Any]) -> list[Value]:
    """Those that `items` hold. What a mirror holds is stored in a copy of its own."""
    found, seen, pending = [], {}, list(items)
    while pending:
        item = pending.pop()
        if isinstance(item, Tracer):
            found += [item.value] * (item.dtype.kind in "fc")
        elif not (id(item) in seen or id(item) in capture.origins or is_constant(item)):
            seen[id(item)], kind = item, type(item)
            if issubclass(kind, dict | list | tuple | deque):
                pending += contents(item).values() if issubclass(kind, dict) else contents(item)
            if is_user_module(kind.__module__) or kind.__name__ == "SimpleNamespace":
                pending += attributes(item).values()
    return found
