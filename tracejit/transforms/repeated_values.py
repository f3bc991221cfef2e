"""Derivatives through eigenvectors and singular vectors, where values repeat or nearly do.

The pullback divides by the gap between two values. If the result is smooth where they meet, as
`(v * f(w)) @ v.T` is, the numerator vanishes with the gap, and rounding leaves 0 / 0 or noise over
noise. L'Hopital's rule gives the limit: move the values apart, and see how fast the numerator
grows. That takes the forward derivative of all that the numerator was computed from, so it stands
in a branch that runs only if some gap is narrow. A numerator that does not vanish is an error.

Forward mode cannot see what will be done with the vectors, so it goes by way of reverse mode.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import ArrayType, Graph, Node, Value, current_builder, emit, replay
from tracejit.ops.calls import Callback, CustomVjp
from tracejit.ops.checks import escaped
from tracejit.ops.control import close, cond
from tracejit.ops.elementwise import Convert, Map, Term, call
from tracejit.ops.library import Computed
from tracejit.ops.linalg.eigen import Spectral
from tracejit.ops.linalg.gaps import Divide, Gap, Quotients, largest, quotient
from tracejit.ops.linalg.matrices import anywhere, as_row, down_columns, over_last
from tracejit.ops.primitive import (
    BOOL,
    Flags,
    Primitive,
    Tangents,
    Values,
    is_differentiable,
    operands,
    producer,
)
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.transforms.dependence import passes_derivative
from tracejit.transforms.forward import instantiate, jvp, present
from tracejit.transforms.reverse import Pullback, Tape, accumulate_each, record
from tracejit.transforms.subgraphs import contains, dependents, select, spread, without_effects

_REPEATED = 32 * 2.0**-52  # of the largest value: LAPACK's rounding alone opens such a gap
_NOISE = 8  # rounding errors of its terms: what a numerator is expected to be off by
_LEFT_OVER = 1e-4  # of its terms: what a numerator may keep at a repeated value, and still vanish
_STEEP = 1e3  # times a typical quotient: one beyond this is a pole, not a kink
_LONGEST_PATH = 2000  # nodes from the values to the numerators, which are all emitted again

_NO_DERIVATIVE = (
    "differentiates the vectors of a repeated eigenvalue, or of a repeated or zero singular value. "
    "The result depends on which basis LAPACK chose for them, or tracejit cannot tell that it does "
    "not. Use only the vectors of simple values, or use solve, pinv, expm, sqrtm or logm."
)
_NO_SECOND_DERIVATIVE = (
    "needs a second derivative through the vectors of a repeated eigenvalue or singular value, "
    "where tracejit has only the first. Use solve, pinv, expm, sqrtm or logm, which have all."
)


def needs_reverse(graph: Graph) -> bool:
    """Whether `jvp_by_reverse` should stand in for forward mode. It cannot pass foreign rules."""
    return reads_vectors(graph) and not (contains(graph, CustomVjp) or contains(graph, Callback))


def reads_vectors(graph: Graph) -> bool:
    """Whether it uses the vectors of a decomposition. No pass should part the two by a loop."""
    read = {*graph.outputs, *(x for node in graph.nodes for x in node.inputs)}
    return any(
        not read.isdisjoint(node.operation.vectors_among(node.outputs))
        if isinstance(node.operation, Spectral)
        else any(map(reads_vectors, node.operation.subgraphs))
        for node in graph.nodes
    )


def jvp_by_reverse(
    graph: Graph, inputs: Values, tangents: Tangents, count: int
) -> tuple[Values, Tangents]:
    """The outputs, and the tangents of the first `count`: the pullback of the pullback.

    The inner one is linear, except that it judges each gap by its cotangent. An irregular one
    stands for all.
    """
    moving = present(tangents)
    tape = Tape(graph, inputs, moving)
    seeded = [k < count and is_differentiable(x) for k, x in enumerate(tape.outputs)]
    probes = [_irregular(x.type) for x in select(tape.outputs, seeded)]
    pullback, outer = close(
        lambda *seeds: instantiate(inputs, tape.backward(spread(seeds, seeded)), moving),
        [x.type for x in probes],
    )
    wanted = [True] * len(probes) + [False] * len(outer)
    changes = Tape(pullback, [*probes, *outer], wanted).backward(select(tangents, moving))
    found = iter(changes)
    return tape.outputs, [next(found) if flag else None for flag in seeded[:count]]


def _irregular(type: ArrayType) -> Value:
    steps = Term(ops.iota(type.size)).astype(np.float64) + 1
    parts = [call("remainder", steps * steps * root, 1) + 0.5 for root in (2**0.5, 3**0.5)]
    numbers = call("complex", *parts) if type.dtype.kind == "c" else parts[0]
    return ops.reshape(numbers.astype(type.dtype).value, type.shape)


@record.register
def _record_spectral(
    primitive: Spectral, node: Node, inputs: Values, wanted: Flags
) -> tuple[Values, Pullback]:
    outputs = replay(node, inputs)

    def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
        rule: Primitive = primitive
        if inputs[0].size and any(primitive.vectors_among(cotangents)):
            rule = _Dividing(primitive, _Limits(primitive, outputs, cotangents).divide)
        return accumulate_each(totals, rule.vjp(inputs, outputs, cotangents, wanted))

    return outputs, pullback


@dataclass(frozen=True)
class _Dividing(Primitive):
    """The forward rule of a decomposition with another division, for `vjp` to transpose."""

    decomposition: Spectral
    divide: Divide

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        assert tangents[0]
        return self.decomposition.tangents(inputs[0], outputs, Term(tangents[0]), self.divide)


@dataclass(frozen=True)
class _Transposed(Primitive):
    """A linear map that keeps types, known only by its transpose. It never reaches a graph."""

    pull: Callable[[Tangents], Tangents]

    def infer(self, *types: ArrayType) -> tuple[ArrayType, ...]:
        return types

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        return self.pull(cotangents)


@dataclass(frozen=True)
class Limit(Computed):
    """Takes `(limit, limit, used, values)`. It holds at these values alone, where it is `used`."""

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        if not tangents[2]:
            return tangents[0]
        unknown = where(Term(arguments[1]), np.nan, Term(result).like(0))
        return scale(as_row(Term(tangents[2])).astype(result.dtype), unknown).value

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        if wanted[3]:
            _refuse_where(Term(inputs[2]), _NO_SECOND_DERIVATIVE)
        return [None, cotangents[0] if wanted[1] and not wanted[3] else None, None, None]


class _Limits:
    """The transposed divisions of one decomposition, whose results have these cotangents."""

    def __init__(self, primitive: Spectral, outputs: Values, cotangents: Tangents) -> None:
        self._primitive, self._outputs, self._cotangents = primitive, outputs, cotangents
        self._values = Term(primitive.values_among(outputs))

    def divide(self, values: Term, numerators: Quotients) -> Quotients:
        division = _Transposed(partial(self._pull, list(numerators)))
        results = emit(division, *[x.value for x in numerators.values()])
        return dict(zip(numerators, map(Term, results), strict=True))

    def _pull(self, gaps: list[Gap], cotangents: Tangents) -> Tangents:
        numerators = {gap: Term(x) for gap, x in zip(gaps, cotangents, strict=True) if x}
        path = _Path(self._primitive, self._outputs, self._cotangents, numerators)
        values = self._values
        divisors = {gap: gap.between(values).conjugate() for gap in numerators}
        narrow = {
            gap: gap.applies(x) & (abs(divisors[gap]) <= path.precision**0.5 * largest(values))
            for gap, x in numerators.items()
        }

        def examine() -> Values:
            limits, sizes = path.limits(narrow), self._column_sizes()
            verdicts = [
                self._judge(gap, x, limits[gap], narrow[gap], sizes, path)
                for gap, x in numerators.items()
            ]
            return [x.value for verdict in verdicts for x in verdict]

        def nothing() -> Values:
            dtypes = [(x, dtype) for x in numerators.values() for dtype in (x.dtype, *[BOOL] * 3)]
            return [ops.full(x.value.shape, 0, dtype) for x, dtype in dtypes]

        any_narrow = reduce(or_, [Term(anywhere(mask)) for mask in narrow.values()])
        found, results = map(Term, cond(any_narrow.value, examine, nothing)), {}
        for gap, numerator in numerators.items():
            limit, settled, used, failed = (next(found) for _ in range(4))
            _refuse_where(failed, _NO_DERIVATIVE)
            limit = Term(Limit()(limit.value, limit.value, used.value, values.value))
            plain = quotient(numerator, divisors[gap], gap.applies(numerator) & ~settled)
            results[gap] = where(settled, limit, plain).value
        return [results.get(gap) for gap in gaps]

    def _column_sizes(self) -> Term:
        """For each value, the mean size of an element in the cotangents of its vectors."""
        count, total = self._values.value.shape[-1], abs(self._values).like(0)
        for rows in self._primitive.vectors_as_rows(self._cotangents):
            sizes = (over_last("add", abs(rows)) / rows.value.shape[-1]).value
            total = total + Term(ops.slice_axis(sizes, sizes.ndim - 1, 0, count))
        return total

    def _judge(
        self, gap: Gap, numerator: Term, limit: Term, narrow: Term, sizes: Term, path: "_Path"
    ) -> tuple[Term, Term, Term, Term]:
        """The limit, where it replaces the quotient, where that matters, and where neither does."""
        values, terms = self._values, gap.added(sizes)
        divisor, top = gap.between(values).conjugate(), largest(values)
        # Vectors that get no cotangent, of values that get the same one, are taken to be unused.
        of_values = self._primitive.values_among(self._cotangents)
        unused = terms.equals(0)
        if of_values:
            unevenness = abs(gap.between(Term(of_values)))
            unused = unused & (unevenness <= _LEFT_OVER * largest(Term(of_values)))
        limit = where(unused & ~call("isfinite", limit), 0, limit)
        known = call("isfinite", limit)
        # The numerator is a sum of such terms, and it feels the rounding of the values too.
        terms = terms + where(known, abs(limit), 0) * gap.added(abs(values))
        foretold = limit * divisor.astype(limit.dtype)
        rest = abs(numerator - foretold)
        repeated = narrow & (abs(divisor) <= _REPEATED * top)
        cancelled = narrow & (abs(numerator) < path.precision**0.5 * terms)
        # The limit holds at a gap of zero, so a quotient that is above the noise is better. The
        # noise may be louder than its estimate, but then it outweighs what the limit foretells.
        noise = _NOISE * path.precision * terms
        drowned = (abs(foretold) <= rest) & (rest <= path.precision ** (2 / 3) * terms)
        settled = (cancelled & ((rest <= noise) | drowned)) | (
            repeated & (rest <= _LEFT_OVER * terms)
        )
        bounded = abs(numerator) * top < _STEEP * abs(divisor) * largest(sizes)
        failed = ~settled & ((cancelled & ~known) | (repeated & ~bounded))
        # A cotangent that is not finite is passed on as NaN: it is no fault of the gap.
        spoilt = narrow & ~call("isfinite", numerator)
        used = settled & ((terms > 0) | path.reads_values)
        limit = where(spoilt, np.nan * numerator, limit)
        return limit, settled | spoilt, used & ~spoilt, failed & ~spoilt


class _Path:
    """The nodes already emitted that lead from a decomposition's values to the `numerators`."""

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
        self._in_sight = not (of_vectors.isdisjoint(given) or any(map(_has_input_term, given)))
        inexact = [x for x in {*downstream, *moving} if is_differentiable(x)]
        self.precision = max(float(np.finfo(x.dtype).eps) for x in inexact)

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


def _has_input_term(cotangent: Value) -> bool:
    """Whether it is a sum with a graph's input among its terms, as that of an output is."""
    pending = [cotangent]
    while pending:
        term = pending.pop()
        if not term.node:
            return True
        if producer(term, Map) == Map("add") or producer(term, Convert):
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


def _refuse_where(mask: Term, message: str) -> None:
    place = current_builder().source or "The function"
    ops.check((~mask).value, TraceError, escaped(f"{place} {message}"))
