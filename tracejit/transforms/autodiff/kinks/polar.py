"""A length times a function of its angle has no known slope at the origin.

    np.abs(z) * np.exp(1j * np.angle(z))

Each factor is flat there by convention, but the product may be smooth, with any slope. So the
length takes the slope of a square root, which is NaN if the point moves.
"""

from collections import defaultdict

from tracejit.ir import Node, Value, replay
from tracejit.ops.contraction import Contract
from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import Values, operands
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.surrogates import differentiated_as
from tracejit.transforms.autodiff.kinks.survey import Change, Survey, name_of
from tracejit.transforms.autodiff.kinks.switches import Switches


def is_polar(node: Node) -> bool:
    return not node.derived and (name_of(node) == "arctan2" or is_radius(node))


def is_radius(node: Node) -> bool:
    name = name_of(node)
    return name == "hypot" or (name == "absolute" and node.inputs[0].dtype.kind == "c")


def squared_radius(legs: list[Term]) -> Term:
    x, y = legs if len(legs) == 2 else (call("real", legs[0]), call("imag", legs[0]))
    return x * x + y * y


def radii_with_angles(survey: Survey, switches: Switches) -> dict[Node, Change]:
    points: dict[frozenset[int], list[Node]] = defaultdict(list)
    for node in filter(is_polar, survey.nodes):
        if node.outputs[0] in survey.active:
            points[frozenset(switches.number(_whole(x)) for x in node.inputs)].append(node)
    changes: dict[Node, Change] = {}
    for group in points.values():
        radii, angles = ([x for x in group if is_radius(x) == kind] for kind in (True, False))
        if radii and angles and _are_multiplied(survey, radii, angles):
            changes |= dict.fromkeys(radii, _as_root)
    return changes


def _whole(x: Value) -> Value:
    return operands(x)[0] if name_of(x.node) in ("real", "imag") else x


def _are_multiplied(survey: Survey, radii: list[Node], angles: list[Node]) -> bool:
    sized, turned = (
        survey.forward([x.outputs[0] for x in nodes], lambda _: True) for nodes in (radii, angles)
    )
    return any(
        a in sized and b in turned
        for node in survey.nodes
        if name_of(node) == "multiply" or isinstance(node.operation, Contract)
        for a, b in (node.inputs, node.inputs[::-1])
    )


def _as_root(node: Node, inputs: Values, _: object) -> Values:
    radius = Term(replay(node, inputs)[0])
    at_origin = radius.equals(0)
    root = call("sqrt", where(at_origin, squared_radius(list(map(Term, inputs))), 1))
    return [differentiated_as(radius.value, where(at_origin, root, radius).value)]
