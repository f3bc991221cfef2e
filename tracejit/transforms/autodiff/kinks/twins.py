"""Lets a choice take its derivative from the arm that holds beside the point, not at it.

The *twin* of a test or a sign is its value just beside the point: `w != 0` holds there, and a tie
falls on the side that its group takes. Twins pass through logic to where they choose. If the twin
chooses another arm, and that has the same value, the derivative is that arm's.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tracejit import ops
from tracejit.ir import Node, Value, current_builder, inline, replay
from tracejit.ops.contraction import Contract
from tracejit.ops.control import Cond, cond
from tracejit.ops.elementwise import Convert, Map, Term
from tracejit.ops.primitive import Values, operands, producer
from tracejit.ops.reductions import Reduce
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import uniform_value
from tracejit.ops.sites import is_librarys
from tracejit.ops.surrogates import differentiated_as
from tracejit.transforms.autodiff.kinks.limits import (
    Tie,
    are_close,
    chosen_beside,
    measured_by,
    under_views,
)
from tracejit.transforms.autodiff.kinks.survey import Change, Survey, name_of
from tracejit.transforms.autodiff.kinks.switches import Switches
from tracejit.transforms.dependence import passes_derivative
from tracejit.transforms.storage import VIEWS
from tracejit.transforms.subgraphs import may_not_end, without_effects

_FLAT_IN_PLACES = ("clip", "fmax", "fmin", "heaviside", "maximum", "minimum", "sign", "where")
_NARROW = 2e-5  # the widest tolerance that is taken for equality: np.isclose's, at 1
_BESIDE = {"sign": (-1, 1), "heaviside": (0, 1), "signbit": (True, False)}  # below and above zero
_OPPOSITE = {"greater": "greater_equal", "less": "less_equal"}
_OPPOSITE |= {b: a for a, b in _OPPOSITE.items()}


def short_cut_of(node: Node) -> tuple[Values, bool] | None:
    """For a test of equality, the floats that it compares, and its answer where they differ."""
    name, inputs = name_of(node), node.inputs
    if node.derived or not inputs or inputs[0].dtype.kind != "f":
        return None
    if _finds_nan(node) and name_of(inputs[0].node) == "divide":  # which replaces a 0 / 0
        return operands(inputs[0])[1:], False
    if name in ("equal", "not_equal"):
        return inputs, name == "not_equal"
    if isinstance(node.operation, Convert) and node.outputs[0].dtype.kind == "b":
        return inputs, True
    if name in _OPPOSITE:  # `abs(w) > 0` or `norm(w) > 0`
        larger, smaller = inputs if name in ("greater", "less_equal") else inputs[::-1]
        if uniform_value(smaller) == 0 and (measured := measured_by(larger)):
            is_plain = name_of(larger.node) in ("absolute", "fabs") and measured.type == larger.type
            return [operands(larger)[0] if is_plain else larger], name in ("greater", "less")
    return _narrow_band(node)


def _narrow_band(node: Node) -> tuple[Values, bool] | None:
    """`abs(a - b) < 1e-8` stands for `a == b`."""
    name = name_of(node)
    if name not in _OPPOSITE:
        return None
    for size, width in (node.inputs, node.inputs[::-1]):
        if name_of(size.node) in ("absolute", "fabs") and 0 < _constant(width) <= _NARROW:
            (gap,) = operands(size)
            pair = operands(gap) if name_of(gap.node) == "subtract" else [gap]
            is_outside = name.startswith("greater") == (size is node.inputs[0])
            return (pair, is_outside) if gap.dtype.kind == "f" else None
    return None


def _constant(value: Value, depth: int = 5) -> float:
    """NaN unless it is a real number that short arithmetic makes of constants."""
    if value.dtype.kind == "c" or not depth:
        return np.nan
    if (number := uniform_value(value)) is not None:
        return float(number)
    operation = producer(value, Map) or producer(value, Convert)
    given = [np.array(_constant(x, depth - 1)) for x in operands(value)] if operation else []
    if not operation or np.isnan(given).any():
        return np.nan
    typed = [x.astype(y.dtype) for x, y in zip(given, operands(value), strict=True)]
    with np.errstate(all="ignore"):
        return float(operation.evaluate(*typed)[0])


class Twins:
    def __init__(self, survey: Survey, switches: Switches) -> None:
        self._survey, self._switches = survey, switches
        self._twins: dict[Value, Value] = {}
        self._ties: dict[Value, tuple[Tie, ...]] = {}  # where each differs from its twin
        self._unmasked: dict[Value, Value] = {}  # what a `where` gives by the twin of its test
        self._seeds: dict[Node, Change] = {
            node: partial(self._unequal, *found)
            for node in survey.nodes
            if (found := short_cut_of(node)) and self._holds_at_one_point(found[0])
        }

    def add_side(self, node: Node, above: bool) -> None:
        """A sign, or a test that takes the other side by itself."""
        self._seeds.setdefault(node, partial(self._sided, above))

    def changes(self) -> dict[Node, Change]:
        reached, changes = {node.outputs[0] for node in self._seeds}, dict(self._seeds)
        masks: set[Node] = set()
        for node in self._survey.nodes if reached else ():
            is_product = isinstance(node.operation, Contract) and not node.derived
            if is_product and all(under_views(x)[-1].node in masks for x in node.inputs):
                changes[node] = self._contract
            if node.derived or node in changes or reached.isdisjoint(node.inputs):
                continue
            is_float = any(x.dtype.kind == "f" for x in node.outputs)
            if name_of(node) == "where" and node.inputs[0] in reached and is_float:
                changes[node] = self._where
                masks.add(node)
            elif isinstance(node.operation, Cond):
                if node.inputs[0] in reached and is_float and not may_not_end(node.operation):
                    changes[node] = self._cond
            elif _passes_twins(node):
                changes[node] = self._passed
                reached.update(node.outputs)
        return changes

    def _holds_at_one_point(self, pair: Values) -> bool:
        """False if they may well be equal nearby too, as `x` and `x.max()` are."""
        active = self._survey.active
        moving = [x for x in pair if x in active]
        if not moving or len({x.shape for x in moving}) > 1 or self._survey.held & {*pair}:
            return False
        switch = self._switches.of(*pair)
        atoms = [under_views(x)[-1] for x in switch.atoms.values()] if switch else []
        atoms = [x for x in atoms if x in active]
        is_extreme = any((y := producer(x, Reduce)) and y.combine != "add" for x in atoms)
        return bool(atoms) and not (is_extreme and atoms[1:]) and not any(map(_may_be_flat, atoms))

    def _unequal(
        self, pair: Values, answer: bool, node: Node, inputs: Values, new: dict[Value, Value]
    ) -> Values:
        test = _settled(node, inputs)
        ordered = sorted(pair, key=lambda x: x not in self._survey.active)
        moving, *other = (new.get(x, x) for x in ordered)
        is_band, is_strict = _narrow_band(node) is not None, is_librarys(node.source)
        tie = Tie(moving, other[0] if other else None, True, is_band, is_strict)
        twin = ops.full(test.shape, answer, bool)
        if _finds_nan(node):  # of which there are other causes
            with current_builder().on_behalf_of(node, derived=True):
                twin = (Term(test) & Term(moving).differs(0)).value
        self._twins[test], self._ties[test] = twin, (tie,)
        return [test]

    def _sided(self, above: bool, node: Node, inputs: Values, _: object) -> Values:
        result, name = _settled(node, inputs), name_of(node)
        with current_builder().on_behalf_of(node, derived=True):
            if name in _OPPOSITE:
                twin = ops.apply(_OPPOSITE[name], *inputs)
            else:
                side = Term(ops.constant(_BESIDE[name or ""][above], result.dtype))
                twin = where(Term(inputs[0]).equals(0), side, Term(result)).value
        other = inputs[1] if name in _OPPOSITE else None
        self._twins[result], self._ties[result] = twin, (Tie(inputs[0], other, False),)
        return [result]

    def _passed(self, node: Node, inputs: Values, _: object) -> Values:
        found = [self._twins.get(x) for x in inputs]
        beside = [twin or x for x, twin in zip(inputs, found, strict=True)]
        ties = tuple(dict.fromkeys(tie for x in inputs for tie in self._ties.get(x, ())))
        banded = {tie.moving for tie in ties if tie.is_band}  # np.isclose tests equality too
        ties = tuple(tie for tie in ties if tie.is_band or tie.moving not in banded)
        if name_of(node) == "multiply" and inputs[0].dtype.kind == "f" and found.count(None) == 1:
            # Against a factor of zero the twin gives the same product.
            k = found.index(None)
            pieces = [Term(inputs[k]), Term(beside[1 - k]), Term(inputs[1 - k])]
            inputs = [inputs[k], where(pieces[0].equals(0), *pieces[1:]).value]
        (result,) = replay(node, inputs)
        if ties:
            self._twins[result], self._ties[result] = replay(node, beside)[0], ties
        return [result]

    def _where(self, node: Node, inputs: Values, _: object) -> Values:
        (result,) = replay(node, inputs)
        result = self._chosen(result, inputs[0], inputs[1:])
        if twin := self._twins.get(inputs[0]):
            (self._unmasked[result],) = replay(node, [twin, *inputs[1:]])
        return [result]

    def _contract(self, node: Node, inputs: Values, _: object) -> Values:
        """In `x[:, w != 0] @ w[w != 0]` both factors are masked, and only the product agrees."""

        def unmasked(x: Value) -> Value:
            if len(under_views(x)) == 1:
                return self._unmasked.get(x, x)
            assert x.node
            return replay(x.node, [unmasked(x.node.inputs[0]), *x.node.inputs[1:]])[0]

        here, there = (Term(replay(node, xs)[0]) for xs in (inputs, list(map(unmasked, inputs))))
        return [differentiated_as(here.value, where(are_close(there, here), there, here).value)]

    def _cond(self, node: Node, inputs: Values, _: object) -> Values:
        """Both arms run only at a point where the twin disagrees."""
        test, twin = inputs[0], self._twins.get(inputs[0])
        if not twin:
            return replay(node, inputs)

        def both() -> Values:
            arms = [inline(without_effects(x), inputs[1:]) for x in node.operation.subgraphs]
            results = zip(replay(node, inputs), *arms, strict=True)
            return [self._chosen(result, test, pair) for result, *pair in results]

        return cond(ops.apply("equal", test, twin), lambda: replay(node, inputs), both)

    def _chosen(self, result: Value, test: Value, arms: Sequence[Value]) -> Value:
        if test not in self._twins or result.dtype.kind != "f":
            return result
        return chosen_beside(result, test, arms, self._ties[test], self._twins, self._switches)


def _finds_nan(node: Node) -> bool:
    name = name_of(node)
    return name == "isnan" or (name == "not_equal" and node.inputs[0] is node.inputs[1])


def _settled(node: Node, inputs: Values) -> Value:
    """The test again, as derivative code, so that an outer derivative leaves it alone."""
    return current_builder().append(node.operation, tuple(inputs), node.source, True)[0]


def _passes_twins(node: Node) -> bool:
    operation = node.operation
    if isinstance(operation, (Convert, *VIEWS)) or name_of(node) in ("multiply", "negative"):
        return True
    is_logic = all(x.dtype.kind == "b" for x in (*node.inputs, *node.outputs))
    return is_logic and isinstance(operation, Map | Reduce)


def _may_be_flat(value: Value) -> bool:
    return name_of(value.node) in _FLAT_IN_PLACES or not passes_derivative(value)
