"""A `Computation` is a closed graph, compiled when it first runs: one operation, or a history.

They are cached and compare by identity, so a tuple of them is a cheap key for a whole history.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracejit.api.compiled import Compiled
from tracejit.dispatch.recompiling import REPEATS
from tracejit.ir import Graph, Shape, Source, Value, build_graph, current_builder, inline
from tracejit.ops.primitive import Array
from tracejit.runtime import nans
from tracejit.tracing.array import ArrayTracer, to_value
from tracejit.tracing.core.refusal import user_source, warn_of_slowness

KEPT_KINDS = KEPT_OPERATIONS = 4096
MANY_COMPUTATIONS = 64  # that one line needed and that never ran again, before it stops compiling

_unrepeated: Counter[Source | None] = Counter()
_warned: set[Source | None] = set()


@dataclass(frozen=True, eq=False)
class Kind:
    """All about an array but its contents. Every array here is dense, in C order.

    Kinds come from `kind` and compare by identity, which makes them quick keys.
    """

    shape: Shape
    dtype: np.dtype[Any]
    on_device: bool


kind = functools.lru_cache(maxsize=KEPT_KINDS)(Kind)


def kind_of(array: Array) -> Kind:
    return kind(array.shape, array.dtype, type(array) is not np.ndarray)


def on_device(kinds: Iterable[Kind]) -> bool:
    """Where an operation on these arrays runs."""
    if len(places := {each.on_device for each in kinds}) > 1:
        raise TypeError(
            "the operation mixes NumPy and CuPy arrays. Move a Variable with to_cuda() or "
            "to_cpu(), and a plain array with cupy.asarray."
        )
    return True in places


class Computation:
    """
    checks       The part that may raise, with the positions of the operands that it reads.
    names_lines  Whether each use should carry the user's line, for TRACEJIT_DEBUG_NANS.
    """

    def __init__(self, graph: Graph, on_device: bool) -> None:
        self.graph, self.on_device = graph, on_device
        self.kinds = tuple(kind(*value.type, on_device) for value in graph.outputs)
        self.names_lines = nans.is_on()
        self._runs, self._is_interpreted = 0, False
        self._source: Source | None = None
        self._function: Any = None

    @functools.cached_property
    def checks(self) -> tuple[Computation, list[int]] | None:
        if not self.graph.has_effect:
            return None
        nodes = Graph(self.graph.inputs, self.graph.nodes, ()).pruned().nodes
        read = {value for node in nodes for value in node.inputs}
        positions = [k for k, value in enumerate(self.graph.inputs) if value in read]
        inputs = tuple(self.graph.inputs[k] for k in positions)
        return Computation(Graph(inputs, nodes, ()), self.on_device), positions

    def run(self, operands: Sequence[Any]) -> tuple[Array, ...]:
        if self._runs < REPEATS:
            self._choose_function()
        return self._function(*operands)

    def _choose_function(self) -> None:
        """Code that seldom repeats is interpreted, since compiling it would not pay."""
        if not self._runs:
            self._source = user_source()
            _unrepeated[self._source] += 1
            self._is_interpreted = _unrepeated[self._source] > MANY_COMPUTATIONS
            self._function = self._compiled("numpy" if self._is_interpreted else None)
            if self._is_interpreted:
                _warn(self._source)
        elif self._runs == 1:
            _unrepeated[self._source] -= 1
        self._runs += 1
        if self._runs == REPEATS and self._is_interpreted:
            self._function = self._compiled(None)

    def _compiled(self, backend: str | None) -> Compiled:
        return Compiled((), functools.partial(_emit, self.graph), backend=backend)


@functools.lru_cache(maxsize=KEPT_OPERATIONS)
def located(computation: Computation, source: Source | None) -> Computation:
    """The same computation, in which the nodes that come from no line come from this one."""

    def body(*inputs: Value) -> list[Value]:
        current_builder().source = source
        return inline(computation.graph, inputs)

    return Computation(
        build_graph(body, [value.type for value in computation.graph.inputs]), computation.on_device
    )


def _emit(graph: Graph, _: Any, /, *operands: Any) -> tuple[ArrayTracer, ...]:
    return tuple(map(ArrayTracer, inline(graph, list(map(to_value, operands)))))


def _warn(source: Source | None) -> None:
    if source not in _warned:
        _warned.add(source)
        warn_of_slowness(
            "computes Variables whose operations or shapes keep changing, so new ones are"
            " interpreted",
            "Pad arrays to a few fixed shapes, use np.where in place of a mask, and detach what"
            " is carried from step to step.",
            source,
        )
