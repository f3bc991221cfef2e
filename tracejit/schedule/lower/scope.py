"""The state of lowering one graph: a recipe for each live value, and the steps so far.

This is where a value is inlined or stored, and where a buffer is found safe to overwrite. A recipe
is evaluated wherever it is read, so a buffer that a live recipe loads from must not change.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tracejit.ir import ArrayType, Graph, Node, Source, Value
from tracejit.ir.lengths import c_strides
from tracejit.ops.contraction import Contract
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Gather, Scatter, Slice, Update
from tracejit.ops.shapes import Broadcast, Reshape, Transpose
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.expressions import Expression
from tracejit.schedule.loop_ir.program import Buffer, Step, store
from tracejit.schedule.lower.recipes import Recipe, in_reals, squeezed, whole_of, without_unit_axes
from tracejit.schedule.target import Target

Place = tuple[Buffer, Sequence[Expression]]  # the indices are in the `axes` of what is put there


@dataclass
class Choices:
    """Shared by a graph and its subgraphs. The values in `recomputed` are never stored to save
    work, and `optional` gets those that were."""

    target: Target
    recomputed: frozenset[Value] = frozenset()
    optional: dict[Buffer, Value] = field(default_factory=dict)


class Scope:
    """`places` are for some of the graph's outputs, by position. Each is written as soon as it is
    known: waiting for the end would keep alive a buffer that could be overwritten."""

    def __init__(
        self,
        choices: Choices,
        graph: Graph,
        inputs: Sequence[Recipe],
        owned: Iterable[Buffer] = (),
        places: Mapping[int, Place] | None = None,
    ) -> None:
        places = places or {}
        self.choices, self.target, self.graph = choices, choices.target, graph
        self.outputs = [x for k, x in enumerate(graph.outputs) if k not in places]
        self.steps: list[Step] = []
        self.owned = set(owned)  # buffers that nothing outside this scope will read again
        self.source: Source | None = None
        self._recipes: dict[Value, Recipe] = {}
        self._readers: dict[Buffer, dict[Value, None]] = defaultdict(dict)
        self._last_reader: dict[Value, Node | None] = {
            value: node for node in graph.nodes for value in node.inputs
        }
        self._read = set(self._last_reader)
        self._last_reader.update(dict.fromkeys(self.outputs))
        self._places: dict[Value, list[Place]] = defaultdict(list)
        for k, place in places.items():
            self._places[graph.outputs[k]].append(place)
        self._demand = _demand(graph)
        for value, recipe in zip(graph.inputs, inputs, strict=True):
            self._bind(value, recipe)

    def __getitem__(self, value: Value) -> Recipe:
        return self._recipes[value]

    def finish(self, node: Node, results: Sequence[Recipe]) -> None:
        """Give a node's outputs their recipes, and forget the inputs that it was last to read."""
        for value in node.inputs:
            if self._last_reader[value] is node:
                self._recipes.pop(value, None)
        for value, recipe in zip(node.outputs, results, strict=True):
            if value not in self.choices.recomputed and self._worth_storing(value, recipe):
                sources, recipe = recipe.buffers, self.stored(recipe)
                self.choices.optional.update(dict.fromkeys(recipe.buffers - sources, value))
            self._bind(value, recipe)

    def take_place(self, value: Value) -> Place | None:
        """The one place that a value goes to, if nothing reads it. The caller must put it there."""
        if value in self._last_reader or len(self._places.get(value, ())) != 1:
            return None
        return self._places.pop(value)[0]

    def is_read_once(self, value: Value) -> bool:
        return self._demand[value] <= value.size

    def allocate(self, type: ArrayType, dense: bool = False) -> Buffer:
        shape, dtype = in_reals(type)
        buffer = Buffer(squeezed(shape), dtype)
        buffer.strides = c_strides(buffer.shape) if dense else None
        self.owned.add(buffer)
        return buffer

    def write(
        self,
        variables: Sequence[Expression],
        buffer: Buffer,
        indices: Sequence[Expression],
        value: Expression,
        **fields: Any,
    ) -> None:
        stage = store(variables, buffer, indices, value, source=self.source, **fields)
        if stage.size and buffer.size:
            self.steps.append(stage)

    def copy(self, recipe: Recipe, buffer: Buffer | None = None) -> Buffer:
        """Write all of `recipe` into a buffer, a new one by default."""
        buffer = buffer or self.allocate(ArrayType(recipe.shape, recipe.element.dtype))
        indices = ex.axes(buffer.shape)
        if not recipe.is_empty:
            self.write(indices, buffer, indices, recipe.element)
        return buffer

    def stored(self, recipe: Recipe, changing: Buffer | None = None) -> Recipe:
        """The same array, computed now, with no room given to axes that it is constant along.

        Readers of a padded one still see where it ends, unless the `changing` buffer says that.
        """
        needed = recipe.needed_shape
        buffer = self.copy(Recipe(needed, recipe.at(ex.axes(needed))))
        element = ex.load(buffer, without_unit_axes(ex.axes(recipe.shape), needed))
        buffers = {buffer}
        for test, fill in reversed(ex.padding_of(recipe.element)):
            sources = {e.data for e in ex.walk([test]) if e.kind == "load"}
            if changing not in sources:
                element, buffers = ex.apply("where", test, element, fill), buffers | sources
        return Recipe(recipe.shape, element, 0, frozenset(buffers))

    def dense(self, recipe: Recipe) -> Buffer:
        """A buffer that holds the array in C order, to be read before anything else runs."""
        buffer = recipe.dense_backing() or self.copy(recipe)
        buffer.fix_layout()
        return buffer

    def writable(self, node: Node, position: int) -> Buffer:
        """A buffer that holds an input of `node` and that it may overwrite. Read recipes after."""
        return self.reclaim(node, position) or self.copy(self[node.inputs[position]])

    def is_last_write(self, node: Node) -> bool:
        """Whether a write is only a result of the graph, and nothing else needs the old array."""
        base, buffer = node.inputs[0], self[node.inputs[0]].backing()
        if buffer not in self.owned or self._last_reader[base] is not node:
            return False
        return node.outputs[0] not in self._read and not self._others_reading(buffer, base)

    def _others_reading(self, buffer: Buffer, value: Value) -> list[Value]:
        live = (x for x in self._readers[buffer] if x is not value and x in self._recipes)
        return [x for x in live if buffer in self[x].buffers]

    def reclaim(self, node: Node, position: int) -> Buffer | None:
        """The input's own buffer, if it is dead and whatever else reads it is cheap to save."""
        value = node.inputs[position]
        buffer = self[value].backing()
        if buffer not in self.owned or self._last_reader[value] is not node:
            return None
        others = self._others_reading(buffer, value)
        whole = (self[other] for other in others if not ex.padding_of(self[other].element))
        saved = sum(math.prod(recipe.needed_shape) for recipe in whole)
        if node.inputs.count(value) > 1 or saved > buffer.size:
            return None
        del self._readers[buffer]
        for other in others:
            self._bind(other, self.stored(self[other], buffer))
        return buffer

    def result(self, buffer: Buffer, value: Value) -> Recipe:
        return whole_of(buffer, in_reals(value.type).shape)

    def _bind(self, value: Value, recipe: Recipe) -> None:
        for stack, indices in self._places.pop(value, ()):
            if not recipe.is_empty:
                mask = ex.both(ex.within(indices, stack.shape), *recipe.tests)
                self.write(ex.axes(recipe.shape), stack, indices, recipe.element, mask=mask)
        if value in self._last_reader:
            self._recipes[value] = recipe
            for buffer in recipe.buffers:
                self._readers[buffer][value] = None

    def _worth_storing(self, value: Value, recipe: Recipe) -> bool:
        if value.dtype.kind == "f" and recipe.buffers and ex.padding_of(recipe.element):
            # A copy of an operand, not of an outer product, frees its array to be overwritten.
            is_small = self._demand[value] > self.target.unrolled_copies * value.size
            if is_small and not recipe.tests:
                return True
        if not recipe.cost or not value.size or recipe.tests:
            return False
        if recipe.cost > self.target.inlined_cost:
            return True
        repeats = self._demand[value] / math.prod(recipe.needed_shape)
        if not recipe.buffers:  # a function of the indices alone, such as a mask, saves a load
            return repeats > 1 and recipe.cost > 4 * self.target.repeated_cost
        return repeats > 4 or (repeats > 1 and recipe.cost > self.target.repeated_cost)


def _demand(graph: Graph) -> dict[Value, int]:
    """For each value, how many of its elements its readers evaluate in all."""
    demand: dict[Value, int] = defaultdict(int)
    for value in graph.outputs:
        demand[value] += value.size
    for node in reversed(graph.nodes):
        operation = node.operation
        for value in set(node.inputs):
            if isinstance(operation, Broadcast | Reshape | Transpose | Slice):
                demand[value] += demand[node.outputs[0]]
            elif isinstance(operation, Map | Gather):
                demand[value] += node.outputs[0].size
            elif isinstance(operation, Contract):
                labels = operation.left + operation.right
                lengths = node.inputs[0].shape + node.inputs[1].shape
                demand[value] += math.prod(dict(zip(labels, lengths, strict=True)).values())
            elif isinstance(operation, Scatter | Update) and value is not node.inputs[0]:
                demand[value] += node.inputs[1].size
            else:
                demand[value] += value.size
    return demand
