"""Both modes for a whole function: the plain derivative, and in a branch the one with limits.

Further derivatives follow the plain one. It leaves out each limit, and says where that matters.
The branch is several times the size of the rest. So a caller that can trace again may defer it, and
gets a check that raises `NarrowGap` in its place.
"""

from collections.abc import Callable
from functools import partial

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Graph, Value, build_graph, inline
from tracejit.ir.rewriter import rewrite
from tracejit.ops.calls import Callback, CustomVjp
from tracejit.ops.control import close, cond, split
from tracejit.ops.primitive import Flags, Tangents, Values, is_differentiable
from tracejit.ops.surrogates import differentiated_as
from tracejit.transforms.autodiff.forward import instantiate, present
from tracejit.transforms.autodiff.repeated_values.crowding import reads_vectors, survey, watched
from tracejit.transforms.autodiff.repeated_values.division import Dividing, Method
from tracejit.transforms.autodiff.repeated_values.parting import irregular, with_rates
from tracejit.transforms.autodiff.reverse import Rule, Tape, vjp_rule
from tracejit.transforms.flags import select, spread
from tracejit.transforms.subgraphs import contains, without_effects


class NarrowGap(TraceError):
    """A derivative needs the limits that were deferred."""


def record(
    graph: Graph, inputs: Values, wanted: Flags, rule: Rule = vjp_rule, defer: bool = False
) -> Tape:
    """The tape of a whole function, as opposed to that of a loop's body or of a rule."""
    if reads_vectors(graph):
        return _SpectralTape(graph, inputs, wanted, rule, Method.PLAIN, defer)
    return Tape(graph, inputs, wanted, rule)


def needs_reverse(graph: Graph) -> bool:
    """Whether `jvp_by_reverse` should stand in for forward mode. It cannot pass foreign rules."""
    return reads_vectors(graph) and not (contains(graph, CustomVjp) or contains(graph, Callback))


def jvp_by_reverse(
    graph: Graph, inputs: Values, tangents: Tangents, count: int, defer: bool
) -> tuple[Values, Tangents]:
    """The outputs, and the tangents of the first `count`: the pullback of the pullback.

    Forward mode itself cannot see what will be done with the vectors.
    """
    tape = _SpectralTape(graph, inputs, present(tangents), vjp_rule, Method.TRANSPOSED, defer)
    return tape.outputs, tape.forward(tangents, count)


class _SpectralTape(Tape):
    def __init__(
        self, graph: Graph, inputs: Values, wanted: Flags, rule: Rule, method: Method, defer: bool
    ) -> None:
        graph = rewrite(graph, lambda *_: None)  # equal decompositions share their arbitrary basis
        self._function, self._arguments, self._wanted = graph, inputs, wanted
        self._survey, self._defer = survey(graph), defer
        self._division = Dividing(method, self._survey)
        with self._division.active():  # a loop builds the pullback of its body here already
            super().__init__(watched(graph, self._survey), inputs, wanted, rule)
        self._crowded = self.outputs.pop()

    def backward(self, cotangents: Tangents, initial: Tangents = ()) -> list[Value | None]:
        assert not initial
        return self._corrected(self._plain(cotangents), lambda: self._with_limits(cotangents))

    def _plain(self, cotangents: Tangents) -> Tangents:
        with self._division.active():
            return super().backward([*cotangents, None])

    def forward(self, tangents: Tangents, count: int) -> Tangents:
        """The pullback is linear, but judges gaps by its cotangent. An irregular one stands in."""
        seeded = [k < count and is_differentiable(x) for k, x in enumerate(self.outputs)]

        def transposed(pull: Callable[[Tangents], Tangents], changes: Values) -> Tangents:
            probes = [irregular(x.type) for x in select(self.outputs, seeded)]
            pullback, outer = close(
                lambda *xs: instantiate(self._arguments, pull(spread(xs, seeded)), self._wanted),
                [x.type for x in probes],
            )
            linear = [True] * len(probes) + [False] * len(outer)
            found = iter(Tape(pullback, [*probes, *outer], linear).backward(changes))
            return [next(found) if flag else None for flag in seeded[:count]]

        changes = instantiate(self._arguments, tangents, self._wanted)
        plain = transposed(self._plain, changes)
        return self._corrected(plain, partial(transposed, self._with_limits, changes))

    def _corrected(self, plain: Tangents, exact: Callable[[], Tangents]) -> list[Value | None]:
        if not self._division.is_used:
            return list(plain)
        if self._defer:
            ops.check(ops.apply("invert", self._crowded), NarrowGap, "Its values repeat.")
            return list(plain)
        flags, found = present(plain), [x for x in plain if x]
        graph, operands = close(lambda: instantiate(found, select(exact(), flags)), ())
        operands, kept = _stopped(operands), _stopped(found)
        results = cond(self._crowded, lambda: inline(graph, operands), lambda: kept)
        return spread(map(differentiated_as, results, found), flags)

    def _with_limits(self, cotangents: Tangents) -> Tangents:
        function, seeds = without_effects(self._function), [x for x in cotangents if x]

        def body(*operands: Value) -> Values:
            inputs, given = split(operands, len(self._arguments))
            with Dividing(Method.LIMITS, self._survey).active():
                tape = Tape(function, inputs, self._wanted)
                totals = tape.backward(spread(given, present(cotangents)))
            return instantiate(inputs, totals, self._wanted)

        operands = [*self._arguments, *seeds]
        gradient = build_graph(body, [x.type for x in operands])
        gradient = with_rates(gradient, [*self._wanted, *[False] * len(seeds)], self._survey)
        return spread(inline(gradient, operands), self._wanted)


def _stopped(values: Values) -> list[Value]:
    return [ops.apply("stop_gradient", x) if is_differentiable(x) else x for x in values]
