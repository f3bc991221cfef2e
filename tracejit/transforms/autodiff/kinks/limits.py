"""The derivative of a choice whose test holds at one point, from the arm that holds beside it.

    np.where(w == 0, 0, w * x)                  # the other arm has the same value: its slope
    np.where(x == 0, 1, np.expm1(x) / x)        # it is 0 / 0: the slope of its limit
    np.where(x == 0, 1, np.log1p(x) * (1 / x))  # likewise, though it is interpolated
    np.where(x == 0, 1, np.abs(x) / x)          # no limit is found: NaN
    np.where(x == 0, 0, np.sqrt(x))             # a guard against a kink or a pole: 0, as written

A limit is taken by l'Hôpital's rule if one quotient gives it, and else by `interpolation`. It is
taken only in a rerun, which a slope of NaN brings about.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import Value, replay
from tracejit.ops.contraction import Contract
from tracejit.ops.control import close, cond
from tracejit.ops.elementwise import Convert, Map, Term, call
from tracejit.ops.indexing import Gather
from tracejit.ops.linalg.lengths import Length
from tracejit.ops.primitive import operands, producer
from tracejit.ops.reductions import Reduce
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import Broadcast, broadcast_shapes, uniform_value
from tracejit.ops.surrogates import Surrogate, differentiated_as
from tracejit.ops.ufuncs import SciPyUfunc
from tracejit.transforms.autodiff.forward import instantiate, jvp
from tracejit.transforms.autodiff.kinks.interpolation import interpolated
from tracejit.transforms.autodiff.kinks.survey import name_of
from tracejit.transforms.autodiff.kinks.switches import Switches
from tracejit.transforms.autodiff.zeros.marks import IsStill
from tracejit.transforms.storage import VIEWS

_MOST_VALUES = 200  # that are searched behind an arm
_ROUNDING = 64  # units in the last place, within which two arms are the same
_TERMS = 3  # of a series, which make it right to second order
_ELEMENTWISE = (Broadcast, Convert, Map, SciPyUfunc, Surrogate)
_MIXING = (Contract, Gather, Reduce, *VIEWS)
_POLES = ("gamma", "gammaln", "log", "log10", "log2")
_STEEP = ("arccos", "arccosh", "arcsin", "cbrt", "entr", "power", "sqrt")


class Tie(NamedTuple):
    """The point where `moving` equals `other`, or zero.

    One that `is_band` has a tolerance, within which the arm as written is right if no limit is.
    One that `is_strict` is in a library's code, where an arm that is not finite hides a limit.
    """

    moving: Value
    other: Value | None = None
    is_short_cut: bool = True
    is_band: bool = False
    is_strict: bool = False


def under_views(value: Value) -> list[Value]:
    """`value`, and each array that it is a part of."""
    is_view = value.node and operands(value) and isinstance(value.node.operation, (Gather, *VIEWS))
    return [value, *under_views(operands(value)[0])] if is_view else [value]


def measured_by(size: Value) -> Value | None:
    """What `size` is a magnitude of, such as a norm or a sum of squares, if it is one."""
    name, parts = name_of(size.node), operands(size)
    is_product = name == "multiply" or producer(size, Contract)
    is_square = name == "power" and uniform_value(parts[1]) == 2
    if name in ("absolute", "fabs", "square") or is_square or (is_product and parts[0] is parts[1]):
        return parts[0]
    reduction = producer(size, Reduce)
    if name == "sqrt" or (reduction and reduction.combine in ("add", "maximum")):
        return measured_by(parts[0])
    return measured_by(parts[1]) if producer(size, Length) else None


def chosen_beside(
    result: Value,
    test: Value,
    arms: Sequence[Value],
    ties: Sequence[Tie],
    twins: Mapping[Value, Value],
    switches: Switches,
) -> Value:
    """`result`, which is `where(test, *arms)`, with the derivative that holds beside the point."""
    found = [switches.of(tie.moving, tie.other) for tie in ties]
    atoms = [x for switch in found if switch for x in switch.atoms.values()]
    measured = list(filter(None, map(measured_by, atoms)))
    wholes = [whole for x in (*atoms, *measured) for whole in under_views(x)]
    is_strict = any(tie.is_strict for tie in ties)
    if not is_strict and not any(_between(wholes, arm, switches) for arm in arms):
        return result
    paths = [_between(atoms, arm, switches) for arm in arms]
    numbers = [x for x in map(uniform_value, arms) if x is not None]
    if numbers and measured and any(paths) and (0 in numbers or not set(arms).isdisjoint(atoms)):
        return result  # it guards a distance of zero, as on a diagonal
    here, there = Term(result), Term(ops.apply("where", twins[test], *arms))
    differs, formula = Term(test).differs(Term(twins[test])), here
    if not any(_is_steep(x, path) for path in paths for x in path):
        formula = where(differs & are_close(there, here), there, here)
    divides = [any(_divides(x, path) for x in path) for path in paths]
    poles = [any(_has_pole(x, path) for x in path) for path in paths]
    is_short_cut, k = all(tie.is_short_cut for tie in ties), None
    is_lost: Term | None = None
    if not any(divides):
        if is_strict and not all(paths):
            is_lost = differs & ~call("isfinite", there)
        if any(poles) and is_short_cut and 0 not in numbers:  # not a guard, as of `x * log(x)`
            k, is_open = poles.index(True), differs & call("isnan", there)
    elif is_short_cut:
        k = divides.index(True)
        is_open = differs & Term(test).equals(k == 1) & (~call("isinf", there) | is_strict)
        # The arm for the point stands if it may be a series, or if it only gives a term of zero.
        is_series = all(_between([x], arms[1 - k], switches) for x in atoms)
        stands = is_series or _adds_to(arms[k], arms[1 - k])
        stands = is_series if is_strict else stands or any(x.is_band for x in ties)
        is_lost = is_open & (here.differs(0) | is_strict) & ~are_close(there, here) & (not stands)
    if k is not None and len(ties) == 1:
        is_rerun = Term(IsStill()(ops.constant(0.0)))
        exact, sampled = _limits(arms[k], here, ties[0], twins, switches)
        is_tried = is_open if exact is not None or sampled is not None else is_open & False
        is_left = is_open & False if is_lost is None else is_lost
        for limit in (x for x in (sampled, exact) if x is not None):
            is_known = limit.equals(limit)
            agrees = are_close(limit, here) if limit is exact else is_known
            formula = where(is_open & is_rerun & agrees, limit, formula)
            is_left &= ~is_known
        is_lost = where(is_rerun, is_left, is_tried | is_left)
    if is_lost is not None:
        formula += reduce(Term.__add__, [_without_slope(tie, is_lost, here) for tie in ties])
    return result if formula is here else differentiated_as(result, formula.value)


def _between(sources: Iterable[Value], target: Value, switches: Switches) -> dict[Value, None]:
    """The values on the way from `sources` to `target`, among those that are near it."""
    numbers, near = set(map(switches.number, sources)), [target]
    for value in near:
        if switches.number(value) not in numbers and len(near) < _MOST_VALUES:
            near += [x for x in dict.fromkeys(operands(value)) if x not in near]
    path: dict[Value, None] = {}
    for value in sorted(near, key=switches.number):  # an operand has the lower number
        if switches.number(value) in numbers or any(x in path for x in operands(value)):
            path[value] = None
    return path


def _is_steep(value: Value, path: Mapping[Value, None]) -> bool:
    """Whether it may be finite at the point, and have an infinite slope there."""
    name = name_of(value.node)
    if name not in _STEEP or operands(value)[0] not in path:
        return False
    base, *rest = operands(value)
    exponent = uniform_value(rest[0]) if rest else None
    if exponent is not None and not 0 < exponent < 1:
        return False
    terms = operands(base) if name_of(base.node) == "add" else ()
    return not any((uniform_value(x) or 0) > 0 for x in terms)


def _divides(value: Value, path: Mapping[Value, None]) -> bool:
    return name_of(value.node) in ("divide", "reciprocal") and operands(value)[-1] in path


def _has_pole(value: Value, path: Mapping[Value, None]) -> bool:
    name, parts = name_of(value.node), operands(value)
    is_inverse = name == "power" and (uniform_value(parts[1]) or 0) < 0
    return (name in _POLES or is_inverse) and parts[0] in path


def _adds_to(total: Value, start: Value) -> bool:
    """Whether the point only leaves a term out of a sum, which is to give it a value of zero."""
    return name_of(total.node) in ("add", "subtract") and start in operands(total)


@dataclass(frozen=True)
class Agreement(Map):
    """The test that two formulas agree. Unlike the user's tests, it marks no switch."""

    name: str = "less_equal"


def are_close(x: Term, y: Term) -> Term:
    allowed = float(_ROUNDING * np.finfo(x.dtype).eps) * abs(y)
    return _is_within(abs(x - y), allowed)


def _is_within(error: Term, allowed: Term) -> Term:
    return Term(Agreement()(error.value, allowed.value)) & call("isfinite", allowed)


def _without_slope(tie: Tie, is_lost: Term, like: Term) -> Term:
    """A term whose derivatives are NaN where it is lost and the tie moves, and else zero."""
    x = tie.moving
    if producer(x, Length):  # which is flat at zero by convention
        x = operands(x)[1]
    elif name_of(x.node) in ("absolute", "fabs") and operands(x)[0].dtype == x.dtype:
        x = operands(x)[0]
    gap = Term(x) - Term(tie.other) if tie.other else Term(x)
    shape = like.value.shape
    if gap.value.ndim > len(shape) or any(
        a not in (1, b) for a, b in zip(gap.value.shape[::-1], shape[::-1], strict=False)
    ):
        gap = Term(ops.reduce("add", gap.value, range(gap.value.ndim)))
    step = where(is_lost, gap.astype(like.dtype), 0)
    return step * (1 + step * (1 + step)) * where(is_lost, np.nan, like.like(0))


def _limits(
    arm: Value, here: Term, tie: Tie, twins: Mapping[Value, Value], switches: Switches
) -> tuple[Term | None, Term | None]:
    """`arm` with its 0 / 0 as a quotient of two series, and interpolated if that may not do."""
    path, start = _between([tie.moving], arm, switches), switches.number(tie.moving)
    inner = [x for x in path if switches.number(x) != start]
    quotients = [x for x in inner if _divides(x, path)]
    others = {x.node and type(x.node.operation) for x in inner} - {*_ELEMENTWISE, Agreement}
    if not inner or not others.issubset(() if tie.moving.shape else _MIXING):
        return None, None

    def as_function(target: Value, given: Mapping[Value, Value]) -> Callable[[Value], Value]:
        def at(z: Value) -> Value:
            @cache
            def again(x: Value) -> Value:
                if x in given or x not in path:
                    return given.get(x, x)
                if x in twins and x.dtype == bool:  # as in the divisor `where(z == 0, 1, z)`
                    return twins[x]
                node = x.node if x in inner else None
                return replay(node, list(map(again, node.inputs)))[0] if node else z

            return again(target)

        return at

    z = tie.moving
    point = tie.other or ops.constant(0, z.dtype)
    point = ops.broadcast(point, broadcast_shapes(z.shape, point.shape))
    if point.shape != z.shape:
        return None, None

    def sampled() -> Term:
        def curve() -> list[Value]:
            return [
                interpolated(as_function(arm, {}), Term(z), Term(point), here, _is_within).value
            ]

        is_rerun, unknown = (
            IsStill()(ops.constant(0.0)),
            ops.full(here.value.shape, np.nan, here.dtype),
        )
        return Term(cond(is_rerun, curve, lambda: [unknown])[0])  # so that only a rerun pays

    if others or [name_of(x.node) for x in quotients] != ["divide"]:
        return None, sampled()
    (quotient,) = quotients
    after = _between([quotient], arm, switches)
    may_cancel = any(
        y in path and y not in after for x in after if x is not quotient for y in operands(x)
    )
    parts = [_series(as_function(x, {}), point, Term(z) - Term(point)) for x in operands(quotient)]
    (top, above), (bottom, below) = parts
    value = where(top.equals(0) & bottom.equals(0), above / below, top / bottom).value
    limit = Term(as_function(arm, {quotient: ops.broadcast(value, quotient.shape)})(z))
    is_pole = top.differs(0) & bottom.equals(0)  # as in `(1 + x) ** (1 / x)`
    limit = where(is_pole & call("isfinite", limit), np.nan, limit)
    is_multiple = name_of(operands(quotient)[1].node) in ("power", "square")  # as a zero
    return limit, sampled() if may_cancel or is_multiple else None


def _series(function: Callable[[Value], Value], point: Value, step: Term) -> tuple[Term, Term]:
    """`f(point)`, and the first terms of `(f(point + step) - f(point)) / step`."""

    def derivative(inner: Callable[[Value], Value]) -> Callable[[Value], Value]:
        def at(z: Value) -> Value:
            graph, outer = close(lambda x: [inner(x)], [z.type])
            seeds = [ops.full(z.shape, 1, z.dtype), *[None] * len(outer)]
            return instantiate(*jvp(graph, [z, *outer], seeds))[0]

        return at

    first, terms = Term(function(point)), []
    for order in range(1, _TERMS + 1):
        function = derivative(function)
        terms.append(Term(function(point)) / math.factorial(order))
    return first, reduce(lambda rest, term: term + step.astype(term.dtype) * rest, terms[::-1])
