"""Dependence analysis: which results depend on which inputs, through loops, branches and calls.

`reached` asks forward and `needed` backward. Both read one summary of each graph, which holds for
each output a set of inputs, as the bits of an int. Dependence passes only through the values that
a filter accepts.
"""

import functools
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tracejit.ir import Graph, Node, Value
from tracejit.ops.calls import Checkpoint
from tracejit.ops.control import Cond, Scan, While
from tracejit.ops.elementwise import Map
from tracejit.ops.primitive import Flags, is_differentiable, producer

Filter = Callable[[Value], bool]


def any_value(value: Value) -> bool:
    return True


def passes_derivative(value: Value) -> bool:
    """False for integers, and for what `stop_gradient`, `floor` and their like give."""
    scalar = producer(value, Map)
    flat = scalar and not (scalar.function.partials or scalar.function.adjoints)
    return is_differentiable(value) and not flat


def carry_count(loop: Scan | While) -> int:
    return loop.carries if isinstance(loop, Scan) else len(loop.body.outputs) - 1


def carry_offsets(loop: Scan | While) -> tuple[int, int]:
    """Where the carries start among the body's inputs and its outputs. Among operands, at 1."""
    return (1, 0) if isinstance(loop, Scan) else (0, 1)


def reached(graph: Graph, flags: Flags, through: Filter = any_value) -> list[bool]:
    """Which outputs depend on the flagged inputs."""
    return _meets(_of_graph(graph, through).results, flags)


def reached_in_loop(
    loop: Scan | While, flags: Flags, through: Filter = any_value
) -> tuple[list[bool], list[bool]]:
    """Which inputs and which outputs of the body depend on the flagged inputs, in some step."""
    count, (first, skipped) = carry_count(loop), carry_offsets(loop)
    outputs = _meets(_of_steps(loop, through).results, flags)
    return [*flags[:first], *outputs[skipped : skipped + count], *flags[first + count :]], outputs


def needed(node: Node, flags: Flags, through: Filter = any_value) -> list[bool]:
    """Which operands the flagged results depend on. With no filter, effects count as flagged."""
    if not node.operation.subgraphs:
        return [True] * len(node.inputs)
    results, effects = _of_node(node, through)
    chosen = (bits for bits, flag in zip(results, flags, strict=True) if flag)
    found = _union(chosen) | (effects if through is any_value else 0)
    return [bool(found >> k & 1) for k in range(len(node.inputs))]


class _Summary(NamedTuple):
    results: Sequence[int]
    effects: int


_summaries: weakref.WeakKeyDictionary[Graph, dict[Filter, _Summary]] = weakref.WeakKeyDictionary()


def _of_graph(graph: Graph, through: Filter) -> _Summary:
    known = _summaries.setdefault(graph, {})
    if through not in known:
        bits, effects = {x: 1 << k if through(x) else 0 for k, x in enumerate(graph.inputs)}, 0
        for node in graph.nodes:
            operands = [bits[x] for x in node.inputs]
            if node.operation.subgraphs:
                results, own = _substitute(_of_node(node, through), operands)
            else:
                results = [_union(operands)] * len(node.outputs)
                own = _union(operands) if node.operation.has_effect else 0
            effects |= own
            for x, found in zip(node.outputs, results, strict=True):
                bits[x] = found if through(x) else 0
        known[through] = _Summary([bits[x] for x in graph.outputs], effects)
    return known[through]


def _of_steps(loop: Scan | While, through: Filter) -> _Summary:
    """The body's summary over any number of steps, none included."""
    body, (first, skipped) = _of_graph(loop.body, through), carry_offsets(loop)
    inputs = [1 << k for k in range(len(loop.body.inputs))]
    count = carry_count(loop)
    order, before = list(range(count)), None
    while inputs != before:
        before, expand = list(inputs), _expander(inputs)
        for k in order:
            inputs[first + k] |= expand(body.results[skipped + k])
        order.reverse()  # so that a chain of carries, in either direction, takes just one pass
    results, effects = _substitute(body, inputs)
    results = [*results[:skipped], *inputs[first : first + count], *results[skipped + count :]]
    return _Summary(results, effects)


def _of_node(node: Node, through: Filter) -> _Summary:
    operation = node.operation
    if isinstance(operation, Scan):  # all that it gives depends on its count
        steps = _of_steps(operation, through)
        return _Summary([bits | 1 for bits in steps.results], steps.effects | operation.has_effect)
    if isinstance(operation, Checkpoint):
        return _of_graph(operation.body, through)
    if isinstance(operation, While):
        (control, *results), effects = _of_steps(operation, through)
    elif isinstance(operation, Cond):
        first, second = (_of_graph(arm, through) for arm in operation.subgraphs)
        results = list(map(operator.or_, first.results, second.results))
        control, effects = 0, first.effects | second.effects
    else:
        everything = (1 << len(node.inputs)) - 1
        return _Summary([everything] * len(node.outputs), everything * operation.has_effect)
    # The first operand, a test, decides what all else is.
    *results, effects = ((bits | control) << 1 | 1 for bits in (*results, effects))
    return _Summary(results, effects * operation.has_effect)


def _substitute(summary: _Summary, inputs: Sequence[int]) -> _Summary:
    """The summary in terms of what its inputs depend on."""
    expand = _expander(inputs)
    return _Summary(list(map(expand, summary.results)), expand(summary.effects))


def _expander(inputs: Sequence[int]) -> Callable[[int], int]:
    """A function from a set of inputs to all that they depend on."""

    @functools.cache
    def expand(bits: int) -> int:
        found = 0
        while bits:
            highest = bits.bit_length() - 1
            found |= inputs[highest]
            bits ^= 1 << highest
        return found

    return expand


def _meets(results: Sequence[int], flags: Flags) -> list[bool]:
    flagged = _union(1 << k for k, flag in enumerate(flags) if flag)
    return [bool(bits & flagged) for bits in results]


def _union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)
