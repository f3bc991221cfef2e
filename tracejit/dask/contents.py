"""Computes on the chunks a value that Python asks for while tracing, as `if y.min() < 0` does.

The trace would otherwise evaluate it node by node, on arrays that no one machine can hold.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.dask.partitioning import partition
from tracejit.dask.tables import DaskArray
from tracejit.ir import Builder, Node, Value, replay
from tracejit.ops import interpret
from tracejit.ops.primitive import Array, producer
from tracejit.tracing.core.contents import Contents
from tracejit.tracing.core.state import current_trace
from tracejit.transforms.pipeline import finish
from tracejit.transforms.traps import traps_as_checks


def read_from_chunks() -> None:
    """For the rest of the trace in progress."""
    trace = current_trace()
    trace.contents = _ContentsOnChunks(trace.contents)


class _ContentsOnChunks(Contents):
    """Takes over the state of the contents so far."""

    def __init__(self, local: Contents) -> None:
        self.__dict__ = vars(local)
        self._reads_rows: dict[Value, bool] = {}
        self._remote: dict[Value, Array] = {}

    def of(self, value: Value) -> Array:
        if not self._is_remote(value):
            return super().of(value)
        if value not in self._remote:
            (self._remote[value],) = self._compute([value])
        return self._remote[value]

    def run(self, node: Node) -> None:
        remote = [x for x in node.inputs if self._is_remote(x)]
        if any(x.shape for x in remote):
            self._compute(node.inputs, node)
            return
        if missing := [x for x in remote if x not in self._remote]:
            self._remote.update(zip(missing, self._compute(missing), strict=True))
        super().run(node)

    def _is_remote(self, value: Value) -> bool:
        known = self._reads_rows
        for each in self._behind([value], known):
            is_source = producer(each, DaskArray) is not None
            known[each] = is_source or any(known[x] for x in self.operands(each))
        return known[value]

    def _behind(self, roots: Sequence[Value], known: dict[Value, Any]) -> list[Value]:
        """What `roots` are computed from, operands first, short of what is `known`."""
        ordered: dict[Value, None] = {}
        pending = [x for x in roots if x not in known]
        while pending:
            operands = self.operands(pending[-1])
            if missing := [x for x in operands if x not in known and x not in ordered]:
                pending += missing
            else:
                ordered[pending.pop()] = None
        return list(ordered)

    def _compute(self, roots: Sequence[Value], effect: Node | None = None) -> list[Array]:
        """The contents of `roots`, or nothing but the error of an `effect` that reads them."""
        inputs: list[Array] = []
        copies: dict[Value, Value] = {}
        with Builder() as builder:
            for value in self._behind(roots, {}):
                if value in copies:
                    continue
                if node := value.node:
                    results = replay(node, [copies[x] for x in node.inputs])
                    copies.update(zip(node.outputs, results, strict=True))
                elif alias := self.operands(value):
                    copies[value] = copies[alias[0]]
                else:
                    copies[value] = builder.add_input(value.type)
                    inputs.append(self.of(value))
            if effect:
                replay(effect, [copies[x] for x in roots])
        graph = builder.finish([] if effect else [copies[x] for x in roots])[0]
        graph = partition(finish(traps_as_checks(graph), is_rerun=True), "numpy")
        return list(map(np.asarray, interpret(graph, inputs)))
