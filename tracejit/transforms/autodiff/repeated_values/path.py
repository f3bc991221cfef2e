"""The directional derivative of a pullback's numerators, as repeated values move apart."""

from collections.abc import Container, Iterable, Mapping
from functools import reduce
from operator import or_

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Graph, Node, Value, current_builder
from tracejit.ops.calls import Callback
from tracejit.ops.elementwise import Convert, Map, Term, call
from tracejit.ops.linalg.eigen import Spectral
from tracejit.ops.linalg.gaps import Gap, Quotients, largest, quotient
from tracejit.ops.linalg.matrices import as_row, down_columns
from tracejit.ops.primitive import Tangents, Values, is_differentiable, operands
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import Reshape, Transpose
from tracejit.transforms.autodiff.forward import instantiate, jvp
from tracejit.transforms.autodiff.repeated_values.limit import Limit
from tracejit.transforms.dependence import passes_derivative
from tracejit.transforms.subgraphs import contains, dependents, without_effects

_NARROW = 1e-6  # of the largest value: a second derivative loses the square of this gap
_LONGEST_PATH = 2000  # nodes from the values to the numerators, which are all emitted again


class Path:
    """The nodes already emitted that lead from a decomposition's values to the `numerators`.

    `precision` is that of the shortest floats on the way, and `width` the relative gap below which
    their rounding matters. `reads_values` tells whether there is any such way, and
    `vectors_leave` whether code that cannot be seen from here gets all the vectors.
    """

    def __init__(
        self, primitive: Spectral, outputs: Values, cotangents: Tangents, numerators: Quotients
    ) -> None:
        self._values, self._numerators = primitive.values_among(outputs), numerators
        targets = [x.value for x in numerators.values()]
        nodes = _ancestors(targets, known=set(_ancestors(outputs)))
        downstream = dependents(outputs, nodes)
        # The values may also come from a second decomposition of the matrix, as from `eigvalsh`.
        self._sources = [self._values] + [
            values
            for node in nodes
            if type(node.operation) is type(primitive) and node.inputs[0] not in downstream
            if (values := node.operation.values_among(node.outputs)).type == self._values.type
        ]
        moving, self._nodes = set(self._sources), []
        # Other limits have no derivative in the values, so their long branches can stay out.
        examinations = {node.inputs[0].node for node in nodes if isinstance(node.operation, Limit)}
        for node in nodes:
            if node in examinations or moving.isdisjoint(node.inputs):
                continue
            if any(map(passes_derivative, node.outputs)):
                moving.update(filter(is_differentiable, node.outputs))
                self._nodes.append(node)
        self.reads_values = not moving.isdisjoint(targets)
        # A result that is smooth at a repeated value is not linear in the vectors. So if their
        # cotangents do not depend on them, the rest of it is out of sight, beyond a loop, say.
        of_vectors = dependents(primitive.vectors_among(outputs), nodes)
        given = [x for x in primitive.vectors_among(cotangents) if x]
        self.vectors_leave = _have_an_outside_term(given)
        self._in_sight = not (of_vectors.isdisjoint(given) or self.vectors_leave)
        inexact = [x for x in {*downstream, *moving} if is_differentiable(x)]
        self.precision = max(float(np.finfo(x.dtype).eps) for x in inexact)
        self.width = max(self.precision**0.5, _NARROW)

    def limits(self, narrow: Mapping[Gap, Term]) -> Quotients:
        """The rate of each numerator over that of its gap, as values part. NaN where unknown."""
        values = Term(self._values)
        crowded = reduce(or_, [down_columns("bitwise_or", x) for x in narrow.values()])
        rates = where(crowded, (Term(ops.iota(values.value.shape[-1])) + 1).astype(values.dtype), 0)
        changes = self._changes(call("stop_gradient", rates))
        if changes is None:
            return {gap: x * np.nan for gap, x in self._numerators.items()}
        return {
            gap: quotient(Term(change), gap.between(rates), narrow[gap])
            for gap, change in zip(self._numerators, changes, strict=True)
        }

    def _changes(self, rates: Term) -> Values | None:
        if not self._in_sight or len(self._nodes) > _LONGEST_PATH:
            return None
        values, targets = Term(self._values), tuple(x.value for x in self._numerators.values())
        seeds = {}
        for source in self._sources:
            same = as_row(abs(Term(source) - values)) <= self.precision**0.5 * largest(values)
            seeds[source] = where(Term(ops.reshape(same.value, source.shape)), rates, 0).value
        own = {x for node in self._nodes for x in node.outputs}
        read = [*seeds, *targets, *(x for node in self._nodes for x in node.inputs)]
        inputs = tuple(dict.fromkeys(x for x in read if x not in own))
        graph = Graph(inputs, tuple(self._nodes), targets)
        if contains(graph, Callback):
            return None
        try:
            return instantiate(*jvp(without_effects(graph), inputs, [seeds.get(x) for x in inputs]))
        except TraceError:  # something on the way has a first derivative but no second
            return None


def _have_an_outside_term(cotangents: Values) -> bool:
    """Whether one is a sum with a term that this graph did not make, as that of an output is."""
    pending, inside = list(cotangents), set(current_builder().nodes)
    while pending:
        term = pending.pop()
        if not term.node or term.node not in inside:
            return True
        operation = term.node.operation
        if operation == Map("add") or isinstance(operation, Convert | Transpose | Reshape):
            pending += operands(term)
    return False


def _ancestors(targets: Iterable[Value], known: Container[Node] = ()) -> list[Node]:
    """The nodes that the targets are computed by, short of those `known`, each after its own."""
    ordered: list[Node] = []
    seen: set[Node] = set()
    pending = [(x.node, False) for x in targets if x.node]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            ordered.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            pending += [(node, True), *((x.node, False) for x in node.inputs if x.node)]
    return ordered
