"""Finds the memos that no nudge reveals: those keyed by a step number, a flag or a wide tolerance.

A path that stores a part of its result leaves a `Fill` in the hints. A later path is refused if it
reads that part back, and either has lost all of an argument by it or is at the very same point.
State that a path updates or tests, as a running mean or a best-so-far, is not such a part.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tracejit.ir import Source, Value, current_builder
from tracejit.ops.checks import Check
from tracejit.ops.control import Cond
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Slice
from tracejit.tracing.array import Tracer
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.control.memos import stored
from tracejit.tracing.control.memos.findings import differentiated_inputs, stands_in
from tracejit.tracing.control.memos.suspects import MOST_GUARDS, REMEDY
from tracejit.tracing.control.subgraphs import Subgraph
from tracejit.tracing.core.refusal import refuse

Roots = frozenset[int | str]  # the positions of differentiated arguments, and the labels of inputs
_NONE: Roots = frozenset()


class Fill(NamedTuple):
    """`arguments` went into what was stored, at the `point` with this digest, along with `keys`."""

    arguments: Roots
    point: int
    keys: frozenset[str]


def check_fills(capture: Capture, subgraph: Subgraph, number: int) -> None:
    """Refuse the path if it reads an earlier fill in place of computing it. Note its own fills.

    `number` says which derivative of the call this is.
    """
    trace = capture.trace
    stores = [store for store in stored.stores(capture) if store.values]
    earlier = {label: x for (at, label), x in trace.hints.fills.items() if at == number}
    if not (stores or earlier):
        return
    constants = stored.pinned_floats(capture)
    pinned = {x for x in constants if stored.is_within(x, earlier)}
    if pinned - capture.changing:
        reason = f"`{min(pinned)}` may hold a remembered result"
        trace.retrace(reason, changing=frozenset(capture.changing | pinned))
    path = _Path(capture, subgraph, stores, earlier)
    fresh = {
        (store.label, value): arguments
        for store in stores
        for value in store.values
        if (arguments := _arguments(path.flow.roots([value])))
    }
    keys = frozenset(label for label, _ in fresh)
    for owner, fill in earlier.items():
        for label in () if stored.is_within(owner, keys) else sorted(_labels(path.used, [owner])):
            if path.is_memo(label, fill):
                refuse(
                    f"goes on with `{label}`, a stored result that an earlier call computed from a"
                    " differentiated argument",
                    REMEDY,
                    path.line_reading(label),
                )
    parts = {
        (number, label): arguments
        for (label, value), arguments in fresh.items()
        if value in path.reached and not _labels(path.used | constants, [label])
    }
    running = {(number, label) for label, x in fresh if label in path.flow.roots([x])}
    kept = {key: fill for key, fill in trace.hints.fills.items() if key not in running}
    point = path.point() if parts else 0
    trace.learn(fills=kept | {key: Fill(x, point, keys) for key, x in parts.items()})


class _Path:
    """`used` is what the result has a derivative for, by way of the values in `reached`."""

    def __init__(
        self,
        capture: Capture,
        subgraph: Subgraph,
        stores: Sequence[stored.Store],
        earlier: Mapping[str, Fill],
    ) -> None:
        self._capture, self._subgraph = capture, subgraph
        inputs, count = Inputs.of(capture.trace), len(subgraph.arguments)
        places = {*earlier, *(store.label for store in stores)}
        places.update(*(fill.keys for fill in earlier.values()))
        self._roots: dict[Value, Roots] = {
            x.value: _labels(frozenset({x.place.label}), places) for x in inputs.all
        }
        self._roots.update((x, frozenset({k})) for k, x in enumerate(subgraph.graph.inputs[:count]))
        self._rows = inputs.row_labels
        self._anyhow = _Flow(self._roots, self._rows, None)
        leaves = subgraph.results[: len(subgraph.structure.children[0].names())]
        results = [leaf.value for leaf in leaves if isinstance(leaf, Tracer)]
        self._follow(results, {})
        if taken := self._guard_merged(stores):
            self._follow(results, taken)

    def point(self) -> int:
        peek = self._capture.trace.peek
        return hash(tuple(np.asarray(peek(x)).tobytes() for x in self._subgraph.arguments))

    def is_memo(self, label: str, fill: Fill) -> bool:
        tested = [self._anyhow.roots([test]) for test in self._tests()]
        compared = _NONE.union(*(x for x in tested if _arguments(x)))
        is_lost = bool(fill.arguments - self.used)
        # What is renewed when an argument passes a key, as damage is under load, has a kink there.
        is_repeated = not _labels(compared, fill.keys) and fill.point == self.point()
        is_suspect = label not in compared and (is_lost or is_repeated)
        return is_suspect and stands_in(self._capture, self._subgraph, label)

    def line_reading(self, label: str) -> Source | None:
        nodes = [node for node in self._subgraph.graph.nodes if node.source]
        return next((x.source for x in nodes if label in self._anyhow.roots(x.inputs)), None)

    def _follow(self, results: Sequence[Value], taken: Mapping[Value, Sequence[Value]]) -> None:
        self.flow = _Flow(self._roots, self._rows, taken)
        self.used = self.flow.roots(results)
        self.reached = set(self.flow.found)

    def _tests(self) -> list[Value]:
        return [
            node.inputs[0]
            for node in self._subgraph.graph.nodes
            if isinstance(node.operation, Check | Cond) or node.operation == Map("where")
            if not node.inputs[0].shape
        ]

    def _guard_merged(self, stores: Sequence[stored.Store]) -> dict[Value, Sequence[Value]]:
        """Guard each merged branch that fills a place or leaves it. Gives what the arm reads."""
        trace, tests = self._capture.trace, set[Value]()
        taken: dict[Value, Sequence[Value]] = {}
        for label, value in [(x.label, v) for x in stores for v in x.values if v in self.reached]:
            arms = _arms(value)
            roots = list(map(self.flow.roots, arms))
            if not (value.node and any(map(_arguments, roots))):
                continue
            test, reads = value.node.inputs[0], [bool(_labels(x, [label])) for x in roots]
            leaves_it = [old and not _arguments(x) for old, x in zip(reads, roots, strict=True)]
            if all(reads) or not any(leaves_it) or _labels(self._anyhow.roots([test]), [label]):
                continue
            if len(tests | {test}) <= MOST_GUARDS:
                tests.add(test)
                with current_builder().on_behalf_of(value.node):
                    taken[value] = arms[0 if trace.concrete(test) else 1]
        return taken


class _Flow:
    """The roots of values. With `taken`, which settles some choices, only a derivative's roots."""

    def __init__(
        self,
        roots: Mapping[Value, Roots],
        rows: Mapping[Value, list[str]],
        taken: Mapping[Value, Sequence[Value]] | None,
    ) -> None:
        self._roots, self._rows, self._taken = roots, rows, taken
        self.found: dict[Value, Roots] = {}

    def roots(self, values: Sequence[Value]) -> Roots:
        found, pending = self.found, list(values)
        while pending:
            value = pending[-1]
            node = value.node
            if value in found:
                pending.pop()
            elif node is None:
                found[value] = self._roots.get(value, _NONE)
            elif isinstance(node.operation, Slice) and (rows := self._rows.get(node.inputs[0])):
                found[value] = frozenset({rows[node.operation.starts[0]]})
            else:
                inputs = node.inputs
                if self._taken is not None:
                    inputs = tuple(self._taken.get(value, differentiated_inputs(node)))
                    inputs *= value.dtype.kind in "fc"
                if missing := [x for x in inputs if x not in found]:
                    pending += missing
                else:
                    found[value] = self._union(inputs)
        return self._union(values)

    def _union(self, values: Iterable[Value]) -> Roots:
        return _NONE.union(*map(self.found.__getitem__, values))


def _arms(value: Value) -> list[Sequence[Value]]:
    """If a merged branch gives `value`, what it is made from in the true arm and in the false."""
    node = value.node
    if node and node.operation == Map("where") and not node.inputs[0].shape:
        return [node.inputs[1:2], node.inputs[2:]]
    if not (node and isinstance(node.operation, Cond)):
        return []
    arms: list[Sequence[Value]] = []
    for arm in (node.operation.if_true, node.operation.if_false):
        flow = _Flow({x: frozenset({k}) for k, x in enumerate(arm.inputs, 1)}, {}, {})
        roots = flow.roots([arm.outputs[node.outputs.index(value)]])
        arms.append([x for k, x in enumerate(node.inputs) if k in roots])
    return arms


def _arguments(roots: Roots) -> Roots:
    return frozenset(x for x in roots if isinstance(x, int))


def _labels(roots: Roots, owners: Iterable[str]) -> frozenset[str]:
    return frozenset(x for x in roots if isinstance(x, str) and stored.is_within(x, owners))
