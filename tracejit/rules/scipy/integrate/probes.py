"""Derivatives that travel with a solution, only so that the step size bounds their errors too.

Steps that suit a solution can be far too long for its derivatives, as at an equilibrium. Each
differentiated number gets a direction of its own, as long as there are few. Under a derivative of
order n, a direction has a probe for each order up to n.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Graph, Value, build_graph, inline
from tracejit.ops.control import split
from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import Flags, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.rules.scipy.solving import fixed
from tracejit.transforms.autodiff.forward import instantiate, jvp
from tracejit.transforms.batching import batch, widen
from tracejit.transforms.flags import select, spread

_MOST_DIRECTIONS = 4
_HIGHEST_ORDER = 3


class Probes(NamedTuple):
    """`varies` flags the first state, and then each outer value of the rate. See `Drift.order`."""

    varies: Flags
    order: int

    def directions(self, values: Values) -> list[Value]:
        """A row for each direction, of each of the varying `values`."""
        chosen = select(values, self.varies)
        sizes = [x.size for x in chosen]
        is_few = sum(sizes) <= _MOST_DIRECTIONS
        count = max(1, sum(sizes) if is_few else min(len(chosen), _MOST_DIRECTIONS))
        found = []
        for k, x in enumerate(chosen):
            owners = np.arange(x.size) + sum(sizes[:k]) if is_few else np.full(1, k % count)
            mask = np.arange(count)[:, None] == owners
            if self.order > 1 and count > 1:  # for the mixed derivatives
                mask = np.vstack([mask, np.ones_like(mask[:1])])
            rows = where(Term(ops.constant(mask)), _about(x, k), 0).value
            found.append(
                ops.reshape(ops.broadcast(rows, (len(mask), x.size)), (len(mask), *x.shape))
            )
        return found

    def first(self, y: Value, directions: Values) -> list[Value]:
        """The probes at the start."""
        none = ops.zeros(ArrayType((directions[0].shape[0], *y.shape), y.dtype))
        own = directions[0] if self.varies[0] else none
        return [own if k & (k - 1) == 0 else none for k in range(1, 1 << self._depth)]

    @property
    def _depth(self) -> int:
        return min(max(self.order, 1), _HIGHEST_ORDER)

    def stepped(
        self, step: Graph, point: Values, probes: Values, directions: Values
    ) -> Sequence[Sequence[Value]]:
        """The results of `step`, which takes `(t, h, y, *outer)`, and then each probe's."""
        (t, h, y, *outer), moved = point, directions[self.varies[0] :]
        rows = [ArrayType(x.shape[1:], x.dtype) for x in moved]
        graph, count = _with_unused(step, rows), 1
        for _ in range(self._depth):
            graph, count = self._extended(graph, count, len(moved)), 2 * count
        inputs = [t, h, y, *probes, *outer, *moved]
        flags = [False] * 3 + [True] * len(probes) + [False] * len(outer) + [True] * len(moved)
        results, batched = batch(graph, inputs, flags)
        width = len(step.outputs)
        wide = widen(results[width:], batched[width:], directions[0].shape[0])
        return [results[:width], *(wide[k : k + width] for k in range(0, len(wide), width))]

    def _extended(self, graph: Graph, count: int, moving: int) -> Graph:
        """With a tangent for each of its `count` states, and for each result."""

        def body(t: Value, h: Value, *inputs: Value) -> Values:
            states, tangents, outer, directions = split(inputs, count, count, len(self.varies) - 1)
            seeds = [None, None, *tangents, *spread(directions, self.varies[1:]), *[None] * moving]
            results, changes = jvp(graph, [t, h, *states, *outer, *directions], seeds)
            return [*results, *instantiate(results, changes)]

        types = [x.type for x in graph.inputs]
        return build_graph(body, [*types[: 2 + count], *types[2:]])


def _with_unused(graph: Graph, types: Sequence[ArrayType]) -> Graph:
    count, all_types = len(graph.inputs), [*(x.type for x in graph.inputs), *types]
    return build_graph(lambda *inputs: inline(graph, inputs[:count]), all_types)


def _about(x: Value, seed: int) -> Term:
    """A flat change of about the size of each element, with no pattern that could cancel."""
    places = Term(ops.convert(ops.iota(x.size), float))
    size = abs(Term(ops.reshape(fixed(x), (x.size,))))
    factors = 0.75 + 0.25 * call("sin", places * places + (seed + 1.0) ** 2)
    size = where((size > 0) & (size < np.inf), size, 1)
    return (size * factors.astype(size.dtype)).astype(x.dtype)
