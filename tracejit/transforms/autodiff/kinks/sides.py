"""Kinks that switch on the same value take the same side at a tie.

A test leads, since it has a side already. Failing that a `clip` does, and then a `sign`. Where all
of them split a tie evenly they agree as they are, to first order: see `curvature` for the second.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from functools import partial
from typing import NamedTuple

from tracejit.ir import Graph, Node, Value, current_builder, replay
from tracejit.ops.checks import Check
from tracejit.ops.control import Cond
from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import Flags, Values, operands
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.surrogates import differentiated_as
from tracejit.transforms.autodiff.kinks.limits import measured_by
from tracejit.transforms.autodiff.kinks.orders import following_sorts, is_order_statistic
from tracejit.transforms.autodiff.kinks.polar import is_polar, radii_with_angles
from tracejit.transforms.autodiff.kinks.survey import (
    Change,
    Survey,
    all_nodes,
    name_of,
    with_changes,
)
from tracejit.transforms.autodiff.kinks.switches import Switch, Switches
from tracejit.transforms.autodiff.kinks.twins import Twins, short_cut_of

# Whether a tie counts as the first operand being the greater.
_TESTS = {"greater_equal": True, "less": True, "greater": False, "less_equal": False}
ABSOLUTE = ("absolute", "fabs")
EXTREMES = ("maximum", "minimum", "fmax", "fmin")
_STEPS = ("heaviside", "sign", "signbit")
_SIGNS = (*_STEPS, "copysign")
_KINKS = {*_TESTS, *ABSOLUTE, *EXTREMES, *_SIGNS, "clip"}


class Kink(NamedTuple):
    """`above` is the side that it takes by itself, or None if it splits. A clip is two kinks."""

    node: Node
    place: int
    switch: Switch
    above: bool | None


def take_sides(graph: Graph, wanted: Flags) -> Graph:
    count = sum(map(_weight, all_nodes(graph)))
    if count < 2:
        return graph
    survey = Survey(graph, wanted)
    switches = Switches(survey.aliases)
    groups, twins = kinks_by_switch(survey, switches), Twins(survey, switches)
    leads = {key: side for key, group in groups.items() if (side := _side_of(group)) is not None}
    sides: dict[Node, dict[int, bool]] = defaultdict(dict)
    changes = following_sorts(survey, switches) | radii_with_angles(survey, switches)
    changes |= _above_magnitudes(survey)
    for key, group in groups.items():
        for node, place, switch, own in group:
            if key not in leads:
                changes |= _scaled_follower(node, switches, leads)
            elif (above := leads[key] == switch.rises) != own:
                sides[node][place] = above
    for node, chosen in sides.items():
        if name_of(node) in (*_TESTS, *_STEPS):
            twins.add_side(node, chosen[0])
        else:
            changes[node] = on_side(chosen)
    return with_changes(graph, changes | twins.changes())


def kinks_by_switch(survey: Survey, switches: Switches) -> dict[Hashable, list[Kink]]:
    choices = [x for node in survey.nodes if not node.derived for x in _conditions(node)]
    choosing = survey.backward(choices, _logical_operands)
    groups = defaultdict(list)
    for node in filter(_is_kink, survey.nodes):
        if node.outputs[0] in choosing or name_of(node) not in (*_TESTS, *_STEPS):
            for place, (pair, above) in enumerate(_ties(node)):
                if not survey.active.isdisjoint(pair) and (switch := switches.of(*pair)):
                    groups[switch.key].append(Kink(node, place, switch, above))
    return groups


def on_side(above: Mapping[int, bool]) -> Change:
    return lambda node, inputs, _: [_sided(node, list(map(Term, inputs)), above).value]


def _weight(node: Node) -> int:
    """There is nothing to settle unless these add up to two."""
    if short_cut_of(node) or (name_of(node) in EXTREMES and not node.derived):
        return 2
    return _is_kink(node) or is_order_statistic(node) or is_polar(node)


def _is_kink(node: Node) -> bool:
    return name_of(node) in _KINKS and not node.derived and node.inputs[0].dtype.kind == "f"


def _ties(node: Node) -> list[tuple[Values, bool | None]]:
    name, inputs = name_of(node), node.inputs
    if name == "clip":
        return [(inputs[:2], True), (inputs[::2], False)]
    if name in _SIGNS:
        return [(inputs[1:] if name == "copysign" else inputs[:1], None)]
    return [(inputs, _TESTS.get(name or ""))]


def _conditions(node: Node) -> Values:
    """The operands by which it may choose between pieces. A count of tests is no choice."""
    if name_of(node) == "where" or isinstance(node.operation, Check | Cond):
        return node.inputs[:1]
    return node.inputs if name_of(node) in ("multiply", "power") else ()


def _logical_operands(node: Node) -> Values:
    is_count = node.outputs[0].size < max((x.size for x in node.inputs), default=0)
    if is_count and node.outputs[0].dtype.kind != "b":
        return ()
    is_sum = name_of(node) in ("add", "subtract", "negative")
    return [x for x in node.inputs if is_sum or x.dtype.kind != "f"]


def _side_of(group: list[Kink]) -> bool | None:
    """Whether the whole group takes the side where its key is positive."""
    fixed = sorted((x for x in group if x.above is not None), key=lambda x: len(x.node.inputs))
    if fixed:
        return fixed[0].above == fixed[0].switch.rises
    signs = [x for x in group if name_of(x.node) in _SIGNS]
    return signs[0].switch.rises if signs and len(signs) < len(group) else None


def _above_magnitudes(survey: Survey) -> dict[Node, Change]:
    """In `maximum(abs(z) - c, 0)` a tie where `z` is zero has one side: `abs` can only rise."""
    switches, changes = Switches({}), dict[Node, Change]()  # no atom is from another scope
    for node in survey.nodes:
        if name_of(node) in EXTREMES and _is_kink(node) and (switch := switches.of(*node.inputs)):
            moving = [x for x in switch.atoms.values() if x in survey.active]
            is_offset = len(switch.weights) > len(switch.atoms) == 1  # by a constant: no such tie
            if len(moving) == 1 and not is_offset and measured_by(moving[0]):
                rises = switch.weights[switches.number(moving[0])] > 0
                changes[node] = partial(_rising_from_zero, moving[0], rises)
    return changes


def _rising_from_zero(
    size: Value, above: bool, node: Node, inputs: Values, new: dict[Value, Value]
) -> Values:
    plain, sided = Term(replay(node, inputs)[0]), _sided(node, list(map(Term, inputs)), {0: above})
    with current_builder().on_behalf_of(node, derived=True):
        formula = where(Term(new.get(size, size)).equals(0), sided, plain)
    return [differentiated_as(plain.value, formula.value)]


def _scaled_follower(
    node: Node, switches: Switches, leads: Mapping[Hashable, bool]
) -> dict[Node, Change]:
    """`abs(k * z)` follows the kinks of `z`, on a side that depends on the sign of `k`."""
    product = node.inputs[0]
    kind = name_of(product.node)
    if name_of(node) in ABSOLUTE and kind in ("multiply", "divide"):
        parts = operands(product)
        for z, k in (parts, parts[::-1])[: 1 + (kind == "multiply")]:
            if (inner := switches.of(z)) and inner.key in leads:
                return {node: partial(_scaled_absolute, z, k, leads[inner.key] == inner.rises)}
    return {}


def _scaled_absolute(
    z: Value, k: Value, above: bool, node: Node, inputs: Values, new: dict[Value, Value]
) -> Values:
    x, switch, factor = Term(inputs[0]), Term(new.get(z, z)), Term(new.get(k, k))
    is_above = _is_above(switch, 0, above).equals(_is_above(factor, 0, True))
    return [(where(is_above, x, -x) + 0.0).value]


def _sided(node: Node, inputs: list[Term], above: Mapping[int, bool]) -> Term:
    """The same value, as a choice between its pieces."""
    name, (x, *others) = name_of(node), inputs
    if name in ABSOLUTE:
        return where(_is_above(x, 0, above[0]), x, -x) + 0.0
    if name == "copysign":
        # Only `copysign(g, z)` where both are zero is in doubt: take `g` not to fall below zero.
        (y,), plain = others, call("copysign", *inputs)
        piece = x if above[0] else -x
        return where(x.equals(0) & y.equals(0), _with_value(plain, piece), plain)
    if name == "clip":
        low, high = others
        raised = where(_is_above(x, low, above.get(0, True)) | x.differs(x), x, low)
        return where(
            _is_above(raised, high, above.get(1, False)) | high.differs(high), high, raised
        )
    assert name in EXTREMES
    (y,) = others
    is_larger = name in ("maximum", "fmax")
    wins = _is_above(x, y, above[0]) if is_larger else _is_above(y, x, not above[0])
    return where(wins | call("isnan", y if name.startswith("f") else x), x, y)


def _with_value(zero: Term, piece: Term) -> Term:
    return call("stop_gradient", zero) - (call("stop_gradient", piece) - piece)


def _is_above(x: Term, y: Term | float, at_tie: bool) -> Term:
    """It is derivative code, so that an outer derivative does not take it for a test to follow."""
    builder = current_builder()
    before, builder.derived = builder.derived, True
    result = x >= y if at_tie else x > y
    builder.derived = before
    return result
