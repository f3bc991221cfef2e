"""Traces a function of a custom rule, or else has the compiled step call the real one back."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tracejit.api.originals import as_mirrored, as_real, original
from tracejit.api.wrappers import Function
from tracejit.errors import TraceError
from tracejit.ir import Source, Value, emit
from tracejit.ops.calls import Callback
from tracejit.ops.devices import is_device_type
from tracejit.ops.primitive import Array
from tracejit.tracing import trees
from tracejit.tracing.array import Flavour, flavour_of, to_value, wrap
from tracejit.tracing.capture.exceptions import mirrored_errors
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.control.snapshot import Snapshot
from tracejit.tracing.control.subgraphs import Subgraph, trace_subgraph
from tracejit.tracing.core.refusal import (
    attempt,
    raise_refusal,
    refuse,
    user_source,
    warn_of_slowness,
)
from tracejit.tracing.core.state import current_trace, outside_trace
from tracejit.tracing.routing.called_back import trial_contents
from tracejit.tracing.trees import Structure

_warned: weakref.WeakSet[Any] = weakref.WeakSet()


def trace_or_call_back(
    function: Function, use: Callable[..., Any], args: Sequence[Any]
) -> Subgraph:
    """The graph of `use(function, *args)`. The trace may look at the contents of `args`."""
    trace, outer = current_trace(), list(map(_known, trees.flatten(tuple(args))[0]))

    def traced(callee: Function) -> Subgraph:
        def body(*inner: Any) -> Any:
            pairs = zip(trees.flatten(inner)[0], outer, strict=True)
            trace.contents.aliases.update((x.value, known) for x, known in pairs if known)
            return use(callee, *inner)

        return trace_subgraph(body, args)

    def called_back() -> Subgraph:
        return traced(lambda *inner: _call_back(function, inner))

    def after_refusal(refusal: TraceError) -> Subgraph:
        if original(function) is None:
            refusal.add_note(
                f"{_name(function)} cannot be called back either, since it is defined inside "
                "the compiled function. Define it outside."
            )
            raise_refusal(refusal)
        if before.has_changed():  # effects cannot be taken back
            untraceable = {**trace.hints.untraceable, key: str(refusal)}
            trace.retrace(f"{_name(function)} must be called back", untraceable=untraceable)
        return called_back()

    key = getattr(function, "__code__", None) or type(function).__qualname__  # in every trace
    if key in trace.hints.untraceable:
        return called_back()
    before = Snapshot([function])
    return attempt(lambda: traced(function), after_refusal)


def _known(leaf: Any) -> Value | None:
    return None if isinstance(leaf, trees.Abstract) else to_value(leaf)


def _code_of(function: Any) -> Any:
    return getattr(function, "__code__", None) or type(function)


@dataclass(frozen=True)
class _Foreign:
    """The real function, on flat lists of arrays. Equal for equal calls, so that loops re-roll."""

    function: Function = field(hash=False)
    takes: Structure = field(hash=False)
    flavours: tuple[Flavour, ...]
    source: Source | None
    on_device: bool

    def call(self, arrays: Sequence[Array]) -> tuple[list[Any], Structure]:
        if self.on_device:
            arrays = list(map(sys.modules["cupy"].asarray, arrays))
        leaves = [
            x if flavour is Flavour.ARRAY else x.item() if flavour is Flavour.PYTHON else x[()]
            for x, flavour in zip(arrays, self.flavours, strict=True)
        ]
        with mirrored_errors():
            return trees.flatten(outside_trace(self.function, *self.takes.build(leaves)))

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        if _code_of(self.function) not in _warned:
            _warned.add(_code_of(self.function))
            warn_of_slowness(
                f"calls {_name(self.function)}, which cannot be traced and so runs in Python",
                "If it is slow, write it with the functions that tracejit covers.",
                self.source,
            )
        return self.call(arrays)[0]


def _call_back(function: Function, args: Sequence[Any]) -> Any:
    leaves, structure = trees.flatten(tuple(args))
    if any(original(part) is None for part in structure.fixed_parts() if part is not None):
        refuse(
            f"passes an object made while tracing to {_name(function)}, which is called back",
            "Make it outside the compiled function, or pass arrays and numbers.",
        )
    values, flavours = list(map(to_value, leaves)), tuple(map(flavour_of, leaves))
    on_device = Inputs.current().on_device
    foreign = _Foreign(original(function), as_real(structure), flavours, user_source(), on_device)
    with np.errstate(all="ignore"):
        examples, gives = foreign.call(list(map(trial_contents, values)))
    examples = [x.get() if is_device_type(type(x)) else x for x in examples]
    types = tuple(to_value(x).type for x in examples)
    outputs = emit(Callback(foreign, types, _name(foreign.function), on_device), *values)
    return as_mirrored(gives).build(map(wrap, outputs, map(flavour_of, examples)))


def _name(function: Any) -> str:
    return getattr(function, "__name__", None) or type(function).__name__
