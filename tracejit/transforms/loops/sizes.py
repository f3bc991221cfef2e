"""Hoists the index checks of loops whose lengths are arguments, as one guard on each argument.

    def total(a, n):                    guard(0 <= n <= 100)
        for i in range(n):              for i in range(n), at most 100 times:
            check(i < 100); a[i]            a[i]

Range analysis then proves the checks, forward and backward. A call that fails the guard is traced
again without it, so an index out of range still raises in its own pass and at its own line.
"""

from collections.abc import Callable, Mapping

from tracejit.ir import Graph, Node, Value, build_graph, emit, inline
from tracejit.ops import apply
from tracejit.ops.checks import Check
from tracejit.ops.primitive import Values
from tracejit.ranges.forms import Atom, Claim, Form, Junction, negated
from tracejit.ranges.walking import RangeRewriter
from tracejit.transforms.subgraphs import has_subgraphs


def with_size_guards(
    graph: Graph, given: Mapping[Value, int], miss: Callable[[str], BaseException]
) -> Graph:
    """`given` has what some integer inputs hold in this call. A guard that fails raises `miss`."""
    if not given or not has_subgraphs(graph):
        return graph
    finder = _Finder(given)
    finder(graph)
    # A far smaller size would pay for loops and tapes as long as the limit.
    limits = {x: limit for x, limit in finder.limits.items() if limit <= 2 * given[x]}
    if not limits:
        return graph

    def guarded(*inputs: Value) -> Values:
        for old, x in zip(graph.inputs, inputs, strict=True):
            if old in limits:
                low, high = apply("less_equal", 0, x), apply("less_equal", x, limits[old])
                emit(Check(miss, "a size has left its range"), apply("bitwise_and", low, high))
        return inline(graph, inputs)

    return build_graph(guarded, [x.type for x in graph.inputs])


class _Finder(RangeRewriter):
    """`limits` has the most that an input can be, if index checks are to pass as they do now."""

    def __init__(self, given: Mapping[Value, int]) -> None:
        super().__init__()
        self._given = given
        self._inputs: dict[Atom, Value] = {}
        self.limits: dict[Value, int] = {}

    def __call__(self, graph: Graph) -> Graph:
        with self.ranges.in_graph(graph):
            self._inputs = {self.ranges.form(x).terms[0][0]: x for x in self._given}
            for atom in self._inputs:
                self.ranges.assume(Form(0, ((atom, 1),)))
            return self.rewritten(graph)

    def replacement(self, node: Node, operands: Values) -> Values | None:
        if isinstance(node.operation, Check) and node.operation.error is IndexError:
            self._require(self.ranges.claim(node.inputs[0]))
            return []  # assuming it would hide the limits that later checks set
        return None

    def _require(self, claim: Claim) -> None:
        if isinstance(claim, Junction) and claim.both:
            self._require(claim.first)
            self._require(claim.second)
        elif isinstance(claim, Junction):  # a check in an arm: `ok or not taken`
            with self.ranges.scope():
                self.ranges.assume(negated(claim.second))
                self._require(claim.first)
        elif isinstance(claim, Form) and not self.ranges.holds(claim):
            for atom, x in self._inputs.items():
                limit = self.ranges.limit_for(claim, atom)
                if limit is not None and self._given[x] <= limit < atom.high:
                    self.limits[x] = min(limit, self.limits.get(x, limit))
