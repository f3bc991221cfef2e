"""Finds which elements of a result may depend on which elements of an input.

Each value that depends on the input gets a sparse matrix of bools, with a row for each of its
elements. An operation that only moves elements is run on their row numbers. One that is not known
makes every element of its results depend on all that its operands do.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tracejit.ir import Graph, Node, Value
from tracejit.ops.contraction import Contract
from tracejit.ops.control import Cond, Scan
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.indexing import Concatenate, Gather, Scatter, Slice, Update
from tracejit.ops.interpreter import evaluate
from tracejit.ops.library import Library
from tracejit.ops.primitive import Array, Primitive
from tracejit.ops.reductions import Cumulative, Reduce
from tracejit.ops.shapes import Broadcast, Reshape, Transpose
from tracejit.ops.sparse import Pattern
from tracejit.ops.surrogates import Surrogate
from tracejit.ops.ufuncs import SciPyUfunc
from tracejit.transforms.dependence import Filter, passes_derivative

Reach = Any  # a CSR array of bools
_MOVES = (Broadcast, Concatenate, Reshape, Slice, Transpose)
_MOST_FOLLOWED = 20_000  # nodes, over all the passes of a loop


class TooDenseError(Exception):
    pass


class Facts(Protocol):
    """What will hold of the graph's other inputs, by position, whenever the pattern is used."""

    def contents(self, position: int) -> Array | None: ...

    def nonzero(self, position: int) -> Array | None:
        """Where it may be nonzero."""


def pattern_of(
    graph: Graph, position: int, facts: Facts, limit: int, through: Filter = passes_derivative
) -> Pattern:
    """In C order. Raises `TooDenseError` if some value depends in over `limit` ways."""
    from scipy import sparse

    size = graph.inputs[position].size
    given: list[Reach | None] = [None] * len(graph.inputs)
    given[position] = sparse.eye_array(size, dtype=bool, format="csr")
    analysis = _Analysis(graph, facts, _Search(size, limit, through))
    found = analysis.results(given)[0]
    found = (analysis.none(graph.outputs[0].size) if found is None else found).tocsr()
    found.sum_duplicates()
    return Pattern(found.shape, *found.nonzero())


class _Search(NamedTuple):
    size: int
    limit: int
    through: Filter


class _Inner:
    """The facts about a subgraph's inputs. Each is an outer value, an array, or unknown."""

    def __init__(self, outer: "_Analysis", operands: Sequence[Value | Array | None]) -> None:
        self._outer, self._operands = outer, operands

    def contents(self, position: int) -> Array | None:
        x = self._operands[position]
        return self._outer.contents(x) if isinstance(x, Value) else x

    def nonzero(self, position: int) -> Array | None:
        x = self._operands[position]
        return self._outer.nonzero(x) if isinstance(x, Value) else None


class _Analysis:
    def __init__(self, graph: Graph, facts: Facts, search: _Search) -> None:
        from scipy import sparse

        self._graph, self._facts, self._search = graph, facts, search
        self._sparse = sparse
        self._positions = {x: k for k, x in enumerate(graph.inputs)}
        self._contents: dict[Value, Array | None] = {}
        self._reach: dict[Value, Reach] = {}

    def results(self, given: Sequence[Reach | None]) -> list[Reach | None]:
        reach, graph, through = self._reach, self._graph, self._search.through
        reach.update((x, r) for x, r in zip(graph.inputs, given, strict=True) if r is not None)
        for node in graph.nodes:
            if any(x in reach for x in node.inputs) and any(map(through, node.outputs)):
                pairs = zip(node.outputs, self._through(node), strict=True)
                reach.update((x, r) for x, r in pairs if r is not None and through(x))
        return [reach.get(x) for x in graph.outputs]

    def none(self, count: int) -> Reach:
        return self._sparse.csr_array((count, self._search.size), dtype=bool)

    def contents(self, value: Value) -> Array | None:
        known, pending = self._contents, [value]
        while value not in known:
            top, node = pending[-1], pending[-1].node
            if node is None:
                known[pending.pop()] = self._facts.contents(self._positions[top])
            elif (
                top in self._reach
                or node.operation.subgraphs
                or node.operation.has_effect
                or any(known.get(x, True) is None for x in node.inputs)
            ):
                known[pending.pop()] = None
            elif missing := [x for x in node.inputs if x not in known]:
                pending.append(missing[0])
            else:
                with np.errstate(all="ignore"):
                    results = evaluate(node.operation, [np.asarray(known[x]) for x in node.inputs])
                known.update(zip(node.outputs, map(np.asarray, results), strict=True))
                pending.pop()
        return known[value]

    def nonzero(self, value: Value, depth: int = 8) -> Array | None:
        node = value.node
        if node is None:
            return self._facts.nonzero(self._positions[value])
        operation = node.operation
        if depth and isinstance(operation, Broadcast | Reshape | Slice | Transpose):
            mask = self.nonzero(node.inputs[0], depth - 1)
            return None if mask is None else operation.evaluate(mask)[0]
        if depth and operation in (Map("multiply"), Map("divide"), Map("negative")):
            for x in node.inputs[: 1 + (operation == Map("multiply"))]:
                if x.size > 1 and (mask := self.nonzero(x, depth - 1)) is not None:
                    return np.broadcast_to(mask, value.shape)
        contents = self.contents(value)
        return None if contents is None else contents != 0

    def _through(self, node: Node) -> Sequence[Reach | None]:
        operation, found = node.operation, None
        if isinstance(operation, Cond):
            arms = [self._inside(x, node.inputs[1:]) for x in operation.subgraphs]
            return [self._union(pair) for pair in zip(*arms, strict=True)]
        if isinstance(operation, Scan) and operation.is_exact:
            if operation.length * len(operation.body.nodes) <= _MOST_FOLLOWED:
                return self._through_loop(operation, node)
        elif isinstance(operation, SciPyUfunc):
            return [self._through_function(node)] * len(node.outputs)
        elif isinstance(operation, Convert | Map) or type(operation) is Surrogate:
            found = self._through_function(node)
        elif isinstance(operation, Reduce | Cumulative):
            found = self._through_reduction(operation, node)
        elif isinstance(operation, Contract):
            found = self._union([self._through_product(operation, node, k) for k in (0, 1)])
        elif not isinstance(operation, Library):
            found = self._through_move(node)
        if found is not None:
            return [found]
        parts = [self._reach[x] for x in node.inputs if x in self._reach]
        whole = self._union([self._merged(x, np.zeros(x.shape[0], int), 1) for x in parts])
        return [self._rows(whole, np.zeros(x.size, int)) for x in node.outputs]

    def _inside(self, graph: Graph, operands: Sequence[Value]) -> list[Reach | None]:
        inner = _Analysis(graph, _Inner(self, operands), self._search)
        return inner.results([self._reach.get(x) for x in operands])

    def _through_loop(self, loop: Scan, node: Node) -> list[Reach | None]:
        first, sequences, invariants = loop.parts(node.inputs)
        carries, stacks = [self._reach.get(x) for x in first], [list[Reach]()] * loop.length
        for k in range(loop.length)[:: -1 if loop.reverse else 1]:
            known = [self.contents(x) if x.dtype.kind != "f" else None for x in sequences]
            rows = [None if x is None else x[k] for x in known]
            facts = _Inner(self, [np.array(k), *[None] * loop.carries, *rows, *invariants])
            given = [None, *carries, *(self._row(x, k) for x in sequences)]
            inner = _Analysis(loop.body, facts, self._search)
            found = inner.results([*given, *map(self._reach.get, invariants)])
            pairs = zip(found, loop.body.outputs, strict=True)
            found = [self.none(x.size) if r is None else r for r, x in pairs]
            carries, stacks[k] = found[: loop.carries], found[loop.carries :]
        stacked = [self._sparse.vstack(rows, "csr") for rows in zip(*stacks, strict=True)]
        return [*carries, *stacked, *[None] * len(node.outputs)][: len(node.outputs)]

    def _row(self, x: Value, k: int) -> Reach | None:
        size = math.prod(x.shape[1:])
        return self._reach[x][k * size : (k + 1) * size] if x in self._reach else None

    def _through_function(self, node: Node) -> Reach | None:
        shape, operation, parts = node.outputs[0].shape, node.operation, []
        for k, x in enumerate(node.inputs):
            if x not in self._reach or (isinstance(operation, Surrogate) and not k):
                continue
            places, mask = np.broadcast_to(_numbered(x), shape), None
            if (
                operation == Map("where")
                and k
                and (mask := self.contents(node.inputs[0])) is not None
            ):
                mask = mask if k == 1 else ~mask
            elif operation == Map("multiply") and x.size < node.inputs[1 - k].size:
                mask = self.nonzero(node.inputs[1 - k])
            places = places if mask is None else np.where(mask, places, -1)
            parts.append(self._rows(self._reach[x], places))
        return self._union([self.none(node.outputs[0].size), *parts])

    def _through_reduction(self, operation: Reduce | Cumulative, node: Node) -> Reach:
        (x,) = node.inputs
        axes = operation.axes if isinstance(operation, Reduce) else (operation.axis,)
        kept = [1 if k in axes else n for k, n in enumerate(x.shape)]
        groups = np.broadcast_to(np.arange(math.prod(kept)).reshape(kept), x.shape)
        merged = self._merged(self._reach[x], groups, math.prod(kept))
        return merged if isinstance(operation, Reduce) else self._rows(merged, groups)

    def _through_product(self, product: Contract, node: Node, k: int) -> Reach | None:
        """By way of operand `k`."""
        x, other, result = node.inputs[k], node.inputs[1 - k], node.outputs[0]
        if x not in self._reach:
            return None
        own, others = (product.left, product.right)[:: -1 if k else 1]
        lengths = dict(zip((*own, *others), (*x.shape, *other.shape), strict=True))
        mask = None if other in self._reach or not others else self.nonzero(other)
        if mask is None:
            axes = [np.arange(n) for n in x.shape]
            at = dict(zip(own, np.ix_(*axes), strict=True))
            kept = [label for label in product.result if label in own]
            sizes = [lengths[label] for label in kept]
            groups = np.broadcast_to(_flat([at[label] for label in kept], sizes), x.shape)
            merged = self._merged(self._reach[x], groups, math.prod(sizes))
            spread = [lengths[label] if label in own else 1 for label in product.result]
            places = np.arange(math.prod(sizes)).reshape(spread)
            return self._rows(merged, np.broadcast_to(places, result.shape))
        free = [label for label in own if label not in others]
        self._require_room(int(mask.sum()) * math.prod(lengths[label] for label in free))
        entries, *grids = np.ix_(*map(np.arange, [mask.sum(), *(lengths[label] for label in free)]))
        at = {label: index[entries] for label, index in zip(others, mask.nonzero(), strict=True)}
        at |= dict(zip(free, grids, strict=True))
        sources, targets = np.broadcast_arrays(
            _flat([at[label] for label in own], x.shape),
            _flat([at[label] for label in product.result], result.shape),
            entries,
        )[:2]
        return self._merged(self._rows(self._reach[x], sources), targets, result.size)

    def _through_move(self, node: Node) -> Reach | None:
        operation = node.operation
        count = {Gather: 1, Scatter: 2, Update: 2}.get(type(operation), len(node.inputs))
        indices = [self.contents(x) for x in node.inputs[count:]]
        is_move = isinstance(operation, (*_MOVES, Gather, Scatter, Update))
        if not is_move or any(x is None for x in indices):
            return None
        assert isinstance(operation, Primitive)
        moved, known = node.inputs[:count], [np.asarray(x) for x in indices]
        parts = [self._reach[x] if x in self._reach else self.none(x.size) for x in moved]
        if isinstance(operation, Scatter | Update) and operation.combine:
            base, new = moved
            read: Primitive = (
                Gather(operation.axes)
                if isinstance(operation, Scatter)
                else operation.region(new.shape)
            )
            targets = read.evaluate(_numbered(base) + 1, *known)[0] - 1
            return self._union([parts[0], self._merged(parts[1], targets, base.size)])
        starts = np.cumsum([1, *(x.size for x in moved)])  # an index outside its array gives 0
        numbers = [_numbered(x) + start for x, start in zip(moved, starts, strict=False)]
        places = operation.evaluate(*numbers, *known)[0] - 1
        return self._rows(self._sparse.vstack(parts, "csr"), places)

    def _rows(self, reach: Reach, places: Array) -> Reach:
        """The rows at these places. -1 gives an empty one."""
        places = np.ravel(places)
        if len(places) == reach.shape[0] and np.array_equal(places, np.arange(len(places))):
            return reach
        padded = self._sparse.vstack([reach, self.none(1)], "csr")
        self._require_room(np.diff(padded.indptr)[places].sum(dtype=np.int64))
        return padded[places]

    def _merged(self, reach: Reach, groups: Array, count: int) -> Reach:
        """The union of the rows in each group. -1 is in none."""
        members = np.flatnonzero((groups := np.ravel(groups)) >= 0)
        entries = np.ones(len(members), bool), (groups[members], members)
        return self._sparse.csr_array(entries, (count, len(groups))) @ reach

    def _union(self, parts: Sequence[Reach | None]) -> Reach | None:
        present = [x for x in parts if x is not None]
        return sum(present[1:], present[0]) if present else None

    def _require_room(self, count: int) -> None:
        if count > self._search.limit:
            raise TooDenseError


def _numbered(x: Value) -> Array:
    return np.arange(x.size).reshape(x.shape)


def _flat(indices: Sequence[Array], shape: Sequence[int]) -> Any:
    return sum(index * math.prod(shape[k + 1 :]) for k, index in enumerate(indices))
