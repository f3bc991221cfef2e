"""Finds where a function of time, or an integrand, stops being smooth."""

from collections.abc import Iterator
from typing import NamedTuple

from tracejit import ops
from tracejit.ir import Builder, Graph, Node, Operation, inline
from tracejit.ops.control import Cond
from tracejit.ops.elementwise import Convert, Term, call
from tracejit.ops.primitive import Values
from tracejit.ops.surrogates import Surrogate
from tracejit.transforms.autodiff.kinks.limits import Agreement
from tracejit.transforms.autodiff.kinks.sides import ABSOLUTE, EXTREMES
from tracejit.transforms.autodiff.kinks.survey import all_nodes, name_of
from tracejit.transforms.autodiff.kinks.switches import Switches
from tracejit.transforms.subgraphs import dependents, may_not_end, replace_nodes, without_effects

_TESTS = ("less", "less_equal", "greater", "greater_equal")
_SIGNS = ("sign", "signbit", "heaviside")
_QUOTIENTS = ("floor_divide", "remainder", "fmod")
_ROUNDINGS = ("floor", "ceil", "trunc", "rint")
_KINKS = (*ABSOLUTE, *EXTREMES, "clip")


class Gaps(NamedTuple):
    """A function's switches. Each has a *gap*, which moves smoothly, and a *stair*, which changes
    where the switch does.

    `graph` takes what the function does. It gives the function's first result, the gaps, the
    stairs, and the sum of all that a switch inside a loop or a branch may depend on.
    """

    graph: Graph

    @classmethod
    def of(cls, function: Graph, count: int, with_kinks: bool) -> "Gaps | None":
        """Those that depend on the first `count` inputs. The function must have no effects."""
        function = _without_branches(function)

        def is_switch(node: Node) -> bool:
            return _is_jump(node) or (with_kinks and _is_kink(node))

        moving, switches, seen = (
            dependents(function.inputs[:count], function.nodes),
            Switches({}),
            set(),
        )
        nodes = [node for node in _behind_the_value(function) if not moving.isdisjoint(node.inputs)]
        hiding = [x for x in nodes if any(map(is_switch, _inner_nodes(x)))]
        with Builder() as builder:
            builder.inputs, builder.nodes = list(function.inputs), list(function.nodes)
            gaps, stairs = [], []
            for node in filter(is_switch, nodes):
                for gap, stair in _gaps_of(node):
                    switch = switches.of(gap.value)
                    is_at_zero = name_of(node) in (*_TESTS, *_SIGNS, *_KINKS)
                    if switch and (key := (switch.key, is_at_zero)) not in seen:
                        seen.add(key)
                        gaps.append(ops.reshape(gap.astype(float).value, (gap.value.size,)))
                        stairs.append(ops.reshape(stair.astype(float).value, (gap.value.size,)))
            if not (gaps or hiding):
                return None
            operands = (Term(x) for node in hiding for x in node.inputs if x.dtype.kind == "f")
            hidden = sum((total(x.astype(float)) for x in operands), Term(ops.constant(0.0)))
            none = ops.constant([1.0])
            joined = [ops.concatenate([*parts, none], 0) for parts in (gaps, stairs)]
        return cls(builder.finish([function.outputs[0], *joined, hidden.value])[0])


def _without_branches(graph: Graph) -> Graph:
    """Both arms run, so that the switches inside them can be seen."""

    def rule(operation: Operation, inputs: Values) -> Values | None:
        if not isinstance(operation, Cond) or may_not_end(operation):
            return None
        arms = [inline(without_effects(arm), inputs[1:]) for arm in operation.subgraphs]
        return [ops.apply("where", inputs[0], *pair) for pair in zip(*arms, strict=True)]

    return replace_nodes(graph, _without_branches, rule)


def _behind_the_value(graph: Graph) -> list[Node]:
    """Without the nodes that only a surrogate derivative reads."""
    needed, found = {graph.outputs[0]}, []
    for node in reversed(graph.nodes):
        if not (needed.isdisjoint(node.outputs) or isinstance(node.operation, Agreement)):
            needed.update(node.inputs[:1] if isinstance(node.operation, Surrogate) else node.inputs)
            found.append(node)
    return found[::-1]


def _is_jump(node: Node) -> bool:
    if not node.inputs or node.inputs[0].dtype.kind != "f":
        return False
    is_cut = isinstance(node.operation, Convert) and node.outputs[0].dtype.kind in "iu"
    return is_cut or name_of(node) in (*_TESTS, *_SIGNS, *_QUOTIENTS, *_ROUNDINGS, "copysign")


def _is_kink(node: Node) -> bool:
    return name_of(node) in _KINKS and node.inputs[0].dtype.kind == "f"


def _inner_nodes(node: Node) -> Iterator[Node]:
    for graph in node.operation.subgraphs:
        yield from all_nodes(graph)


def _gaps_of(node: Node) -> list[tuple[Term, Term]]:
    name, (x, *others) = name_of(node), map(Term, node.inputs)
    if name in _TESTS:
        return [(x - others[0], Term(node.outputs[0]))]
    if name in (*_SIGNS, *ABSOLUTE, "copysign"):
        gap = others[0] if name == "copysign" else x
        return [(gap, gap > 0)]
    if name in _KINKS:
        return [(x - bound, x > bound) for bound in others]
    if name in _QUOTIENTS:
        return [(x / others[0], call("floor", x / others[0]))]
    return [(x, Term(node.outputs[0]))]


def total(x: Term) -> Term:
    return Term(ops.reduce("add", x.value, range(x.value.ndim)))
