"""Scalar replacement: an element that a loop has just stored is not loaded again.

    for j in range(1, n):                   last = u[0]
        u[j] = (u[j - 1] + s[j]) / 2        for j in range(1, n):
                                                u[j] = last = (last + s[j]) / 2

A trip through memory would double the time of such a recurrence. An element at a fixed place, as
in `y[i] += ...`, is also stored only once, after the loop, if nothing else there can touch it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

from tracejit.ir import Graph, Node, Operation, Value, current_builder, emit, inline, replay
from tracejit.ops import apply, constant
from tracejit.ops.checks import Check
from tracejit.ops.control import Scan, Trips, split
from tracejit.ops.indexing import Gather, Scatter
from tracejit.ops.primitive import Values
from tracejit.ranges import Form, Interval, Ranges
from tracejit.ranges.forms import between
from tracejit.ranges.walking import RangeRewriter
from tracejit.transforms.subgraphs import compute, dependents

_MOST_ACCESSES = 200  # to one array in one pass, since each pair of them is compared
_MOST_CARRIED = 8  # elements of one array; more would only spill


def hold_fixed_elements(graph: Graph) -> Graph:
    """Before differentiation, where a carry for a moving element would have to be taped."""
    return _Replacer(follows_index=False)(graph)


def forward_stores(graph: Graph) -> Graph:
    return _Replacer(follows_index=True)(graph)


@dataclass(eq=False)
class _Access:
    """A read or a write of one element. An addition to it is both.

    source  The write whose value it reads: in the same pass, or else in the one before.
    """

    node: Node
    place: tuple[Form, ...]
    is_inside: bool
    before: int  # how many writes to the array precede it in a pass
    source: _Access | None = None
    is_carried: bool = False

    @property
    def writes(self) -> bool:
        return isinstance(self.node.operation, Scatter)

    @property
    def reads(self) -> bool:
        return not self.writes or bool(cast(Scatter, self.node.operation).combine)

    @property
    def indices(self) -> Values:
        return self.node.inputs[1 + self.writes :]


class _Replacer(RangeRewriter):
    def __init__(self, follows_index: bool) -> None:
        super().__init__()
        self._follows_index = follows_index

    def __call__(self, graph: Graph) -> Graph:
        return super().__call__(graph) if _holds_candidate(graph) else graph

    def replacement(self, node: Node, operands: Values) -> Values | None:
        if not _reads_and_writes(node.operation):
            return None
        loop = cast(Scan, self.with_subgraphs(node))
        with self.ranges.in_loop(loop, node.inputs, {}):
            plan = _Plan(loop, self.ranges, self._follows_index)
        if plan.forwarded or plan.held:
            return _Emitter(plan, operands).results()
        return emit(loop, *operands)

    def with_subgraphs(self, node: Node) -> Operation:
        """The analysis of a loop takes time, so one with nothing to gain inside is not entered."""
        inner = any(map(_holds_candidate, node.operation.subgraphs))
        return super().with_subgraphs(node) if inner else node.operation


def _holds_candidate(graph: Graph) -> bool:
    return any(
        _reads_and_writes(node.operation) or any(map(_holds_candidate, node.operation.subgraphs))
        for node in graph.nodes
    )


def _reads_and_writes(loop: Operation) -> bool:
    """Whether it is a loop that reads and writes single elements of one array that it carries."""
    if not isinstance(loop, Scan):
        return False
    pairs = zip(loop.parts(loop.body.inputs)[0], loop.body.outputs, strict=False)
    versions = {x for first, last in pairs for x in _versions(first, last)}
    accesses = (x for x in loop.body.nodes if _is_one_element(x) and x.inputs[0] in versions)
    return any(
        isinstance(x.operation, Gather) or cast(Scatter, x.operation).combine for x in accesses
    )


class _Plan:
    """Made with `ranges` at the start of the loop's body.

    forwarded  The reads that have a source, by their nodes.
    carried    For each write whose value the next pass reads, the array's position and a reader.
    held       The writes that wait for the end of the loop.
    """

    def __init__(self, loop: Scan, ranges: Ranges, follows_index: bool) -> None:
        self.loop, self._ranges, body = loop, ranges, loop.body
        self._index = ranges.form(body.inputs[0])
        carries, rows, _ = loop.parts(body.inputs)
        self._by_data = dependents([*carries, *rows], body.nodes)
        self._varying = self._by_data | dependents(body.inputs[:1], body.nodes)
        self.forwarded: dict[Node, _Access] = {}
        self.carried: dict[Node, tuple[int, _Access]] = {}
        self.held: set[Node] = set()
        chains = {k: _versions(x, body.outputs[k]) for k, x in enumerate(carries) if x.size > 1}
        for k, accesses in self._accesses(chains).items():
            if len(accesses) <= _MOST_ACCESSES:
                self._add(k, chains[k], accesses, follows_index)

    def _accesses(self, chains: dict[int, list[Value]]) -> dict[int, list[_Access]]:
        """Each is judged by the checks that precede it, and no later ones."""
        ranges, found = self._ranges, dict[int, list[_Access]]()
        versions = {x: (k, n) for k, chain in chains.items() for n, x in enumerate(chain)}
        for node in self.loop.body.nodes if versions else ():
            if isinstance(node.operation, Check):
                ranges.assume(ranges.claim(node.inputs[0]))
            elif _is_one_element(node) and node.inputs[0] in versions:
                (k, before), array = versions[node.inputs[0]], node.inputs[0]
                if isinstance(node.operation, Scatter) and node.outputs[0] not in versions:
                    continue
                place = tuple(map(ranges.number, node.inputs[-array.ndim :]))
                spans = zip(place, array.shape, strict=True)
                inside = all(ranges.holds(between(i, Interval(0, n - 1))) for i, n in spans)
                access = _Access(node, place, inside, before)
                earlier = found.setdefault(k, [])
                if access.reads and inside and len(earlier) < _MOST_ACCESSES:
                    writes = [x for x in earlier if x.writes][:before]
                    access.source, access.is_carried = self._last_write(place, writes)
                earlier.append(access)
        return found

    def _last_write(
        self, place: tuple[Form, ...], writes: list[_Access]
    ) -> tuple[_Access | None, bool]:
        """The last write to this place if that is certain, and whether there is certainly none."""
        for write in reversed(writes):
            if write.place == place:
                return write, False
            if not self._are_apart(place, write.place):
                return None, False
        return None, True

    def _are_apart(self, first: tuple[Form, ...], second: tuple[Form, ...]) -> bool:
        holds, pairs = self._ranges.holds, zip(first, second, strict=True)
        return any(holds(i - j - 1) or holds(j - i - 1) for i, j in pairs if i != j)

    def _add(
        self, k: int, chain: list[Value], accesses: list[_Access], follows_index: bool
    ) -> None:
        writes = [x for x in accesses if x.writes]
        carried: dict[Node, tuple[int, _Access]] = {}
        for access in (x for x in accesses if x.is_carried):
            following = self._in_next_pass(access)
            source = self._last_write(following, writes)[0] if following else None
            if source and (source.node in carried or len(carried) < _MOST_CARRIED):
                access.source = source
                carried.setdefault(source.node, (k, access))
        fixed = [
            reader for _, reader in carried.values() if self._varying.isdisjoint(reader.indices)
        ]
        if not self._are_all(chain, accesses):
            fixed = []
        places = {x.place for x in fixed if self._is_alone(x.place, accesses)}
        self.held.update(x.node for x in writes if x.place in places)
        chosen = [x for x in accesses if x.source and (follows_index or x.place in places)]
        self.forwarded.update({x.node: x for x in chosen})
        self.carried.update(
            {node: x for node, x in carried.items() if follows_index or x[1].place in places}
        )

    def _in_next_pass(self, access: _Access) -> tuple[Form, ...] | None:
        if self._varying.isdisjoint(access.indices):
            return access.place
        if not (self._by_data.isdisjoint(access.indices) and self._index.terms):
            return None
        ((index, _),) = self._index.terms
        if any(atom.serial > index.serial for i in access.place for atom, _ in i.terms):
            return None
        step = -1 if self.loop.reverse else 1
        return tuple(i + step * dict(i.terms).get(index, 0) for i in access.place)

    def _are_all(self, chain: list[Value], accesses: list[_Access]) -> bool:
        """Whether nothing else reads the array, in any of its versions."""
        body, versions, known = self.loop.body, set(chain), {x.node for x in accesses}
        others = (node for node in body.nodes if node not in known)
        is_given_once = sum(x in versions for x in body.outputs) == 1
        return is_given_once and all(versions.isdisjoint(node.inputs) for node in others)

    def _is_alone(self, place: tuple[Form, ...], accesses: list[_Access]) -> bool:
        """Whether no load is left that could reach this place, and no write but its own."""
        return all(
            x.is_inside and (x.source or not x.reads)
            if x.place == place
            else x.is_inside and self._are_apart(place, x.place)
            for x in accesses
        )


def _is_one_element(node: Node) -> bool:
    operation = node.operation
    if not isinstance(operation, Gather | Scatter):
        return False
    is_whole = operation.axes == tuple(range(node.inputs[0].ndim))
    return is_whole and not any(x.shape for x in node.inputs[1:])


def _versions(first: Value, last: Value) -> list[Value]:
    """An array before and after each write of a pass, or nothing unless each is of one element."""
    chain = [last]
    while (node := chain[-1].node) and isinstance(node.operation, Scatter):
        if not _is_one_element(node):
            return []
        chain.append(node.inputs[0])
    return chain[::-1] if chain[-1] is first and len(chain) > 1 else []


class _Emitter:
    def __init__(self, plan: _Plan, operands: Values) -> None:
        self._plan, self._loop, self._operands = plan, plan.loop, operands

    def results(self) -> Values:
        plan, loop, count = self._plan, self._loop, self._operands[0]
        starts, sequences, _ = loop.parts(self._operands)
        known = dict(zip(loop.body.inputs, self._operands, strict=True))
        known[loop.body.inputs[0]] = self._first_index()
        places = [compute(x.indices, known, loop.body.nodes) for _, x in plan.carried.values()]
        arrays = [starts[k] for k, _ in plan.carried.values()]
        loaded = [_load(x, place) for x, place in zip(arrays, places, strict=True)]
        last, stacked = loop.emit_like(count, self._step, [*starts, *loaded], sequences)
        last, elements = split(last, loop.carries)
        for (node, (k, _)), x, place in zip(plan.carried.items(), elements, places, strict=True):
            if node in plan.held:
                last[k] = _store(node, last[k], x, place)
        return [*last, *stacked]

    def _first_index(self) -> Value:
        loop, count = self._loop, self._operands[0]
        if not loop.reverse or loop.is_exact:
            return constant(loop.length - 1 if loop.reverse else 0, count.dtype)
        count = apply("minimum", count, loop.length) if loop.trips is Trips.BOUNDED else count
        return apply("subtract", count, 1)

    def _step(self, k: Value, state: Values, rows: Values) -> tuple[Values, Values]:
        plan, loop = self._plan, self._loop
        state, elements = split(state, loop.carries)
        previous, stored = dict(zip(plan.carried, elements, strict=True)), dict[Node, Value]()
        sources = {x.source.node for x in plan.forwarded.values() if x.source}

        def read(node: Node, inputs: Values) -> Value:
            if (access := plan.forwarded.get(node)) and access.source:
                return (previous if access.is_carried else stored)[access.source.node]
            return _load(inputs[0], inputs[2:])

        def emit_node(node: Node, inputs: list[Value]) -> Values:
            if not (node in plan.forwarded or node in sources or node in plan.held):
                return replay(node, inputs)
            with current_builder().on_behalf_of(node):
                if not isinstance(node.operation, Scatter):
                    return [read(node, inputs)]
                array, new, *place = inputs
                if combine := node.operation.combine:
                    new = apply(combine, read(node, inputs), new)
                stored[node] = new
                return [array if node in plan.held else _store(node, array, new, place)]

        inputs = [k, *state, *rows, *loop.parts(self._operands)[2]]
        following, stacked = split(inline(loop.body, inputs, emit_node), loop.carries)
        return [*following, *(stored[node] for node in plan.carried)], stacked


def _load(array: Value, place: Values) -> Value:
    return Gather(tuple(range(array.ndim)))(array, *place)


def _store(write: Node, array: Value, element: Value, place: Values) -> Value:
    return replace(cast(Scatter, write.operation), combine=None, unique=True)(
        array, element, *place
    )
