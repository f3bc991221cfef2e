"""The scalar functions of integers that are not linear, and choices between integers.

Each takes the exact forms of its operands, and gives a form for the result before it wraps around,
or None if nothing is known. Division by zero and long shifts are left unknown.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.ranges.facts import Facts
from tracejit.ranges.forms import Claim, Form, Interval, between, negated

_HIGHEST_POWER = 8


class Outcome(NamedTuple):
    """A value that is `form`, modulo its dtype's range, and lies in `interval`.

    It stays true after the scope that it was found in has ended.
    """

    form: Form
    interval: Interval


def either(facts: Facts, outcomes: Sequence[Outcome], dtype: np.dtype[Any]) -> Form:
    """One of two values. What their forms share is kept: `i + 1` or `i - 1` is `i + [-1, 1]`."""
    first, second = outcomes
    shared = Form(0, tuple([term for term in first.form.terms if term in second.form.terms]))
    one, other = (facts.interval(x.form - shared) for x in outcomes)
    form = shared + Form.unknown(one.hull(other))
    return narrowed(facts, form, first.interval.hull(second.interval), dtype)


def narrowed(facts: Facts, form: Form, interval: Interval, dtype: np.dtype[Any]) -> Form:
    """`form`, after noting that the integer that holds it lies in `interval`."""
    facts.assume(between(facts.exact(form, dtype), interval))
    return form


def choice(facts: Facts, claim: Claim, x: Form, y: Form, dtype: np.dtype[Any]) -> Form:
    """`x` where the claim holds, and otherwise `y`. The forms need not be exact."""
    if x == y:
        return x
    if (known := facts.decide(claim)) is not None:
        return x if known else y
    first, second = facts.exact(x, dtype), facts.exact(y, dtype)
    for extreme, gap in ((maximum, first - second), (minimum, second - first)):
        if claim in (gap, gap - 1):  # as Python's `max` and `min` are traced
            return extreme(facts, first, second)
    shared = Form(0, tuple([term for term in x.terms if term in y.terms]))
    cases = (claim, x - shared), (negated(claim), y - shared)
    rests, wholes = [], []
    for condition, rest in cases:
        with facts.scope():
            facts.assume(condition)
            rests.append(facts.interval(rest))
            wholes.append(facts.interval(facts.exact(shared + rest, dtype)))
    own = Form.unknown(Interval.hull(*rests))
    for atom, _ in own.terms:
        atom.cases = cases
    return narrowed(facts, shared + own, Interval.hull(*wholes), dtype)


def maximum(facts: Facts, x: Form, y: Form) -> Form:
    if facts.holds(x - y) or facts.holds(y - x):
        return x if facts.holds(x - y) else y
    shared = Form(0, tuple([term for term in x.terms if term in y.terms]))
    rests = [facts.interval(form - shared) for form in (x, y)]
    own = Form.unknown(Interval(*map(max, *rests)))
    result = shared + own
    facts.assume(result - x)
    facts.assume(result - y)
    facts.assume(-result + max(facts.interval(x).high, facts.interval(y).high))
    for atom, _ in own.terms:
        atom.cases = (x - y, x - shared), (y - x, y - shared)
    return result


def minimum(facts: Facts, x: Form, y: Form) -> Form:
    return -maximum(facts, -x, -y)


def _absolute(facts: Facts, x: Form) -> Form:
    result = maximum(facts, x, -x)
    facts.assume(result)
    return result


def _multiply(facts: Facts, x: Form, y: Form) -> Form:
    left, right = facts.interval(x), facts.interval(y)
    if left.low == left.high or right.low == right.high:
        return y * left.low if left.low == left.high else x * right.low
    low, high = left.times(right)
    return Form.unknown(Interval(max(low, 0) if x == y else low, high))


def _power(facts: Facts, x: Form, y: Form) -> Form | None:
    if y.terms or not 0 <= y.offset <= _HIGHEST_POWER:
        return None
    low, high = facts.interval(x)
    values = [base**y.offset for base in (low, high, min(max(low, 0), high))]
    return Form.unknown(Interval(min(values), max(values)))


def _floor_divide(facts: Facts, x: Form, y: Form) -> Form | None:
    top, bottom = facts.interval(x), facts.interval(y)
    if bottom.low <= 0 <= bottom.high or bottom.high < bottom.low:
        return None
    corners = [a // b for a in top for b in bottom]
    result = Form.unknown(Interval(min(corners), max(corners)))
    if bottom.low == bottom.high:
        divisor = bottom.low
        left = Interval(0, divisor - 1) if divisor > 0 else Interval(divisor + 1, 0)
        facts.assume(between(x - result * divisor, left))
    elif top.low >= 0 and bottom.low > 0:
        facts.assume(x - result)
    return result


def _remainder(facts: Facts, x: Form, y: Form) -> Form | None:
    low, high = facts.interval(y)
    if low <= 0:
        return Form.unknown(Interval(min(low + 1, 0), max(high - 1, 0)))
    is_natural = facts.holds(x)
    if is_natural and facts.holds(y - x - 1):
        return x
    result = Form.unknown(Interval(0, high - 1))
    facts.assume(y - result - 1)
    if is_natural:
        facts.assume(x - result)
    return result


def _fmod(facts: Facts, x: Form, y: Form) -> Form | None:
    return _remainder(facts, x, y) if facts.holds(x) and facts.holds(y - 1) else None


def _truncate_divide(facts: Facts, x: Form, y: Form) -> Form | None:
    return _floor_divide(facts, x, y) if facts.holds(x) and facts.holds(y - 1) else None


def _bitwise_and(facts: Facts, x: Form, y: Form) -> Form | None:
    natural = [form for form in (x, y) if facts.holds(form)]
    if not natural:
        return None
    result = Form.unknown(Interval(0, min(facts.interval(form).high for form in natural)))
    for form in natural:
        facts.assume(form - result)
    return result


def _mixed_bits(facts: Facts, x: Form, y: Form) -> Form | None:
    low, high = facts.interval(x).hull(facts.interval(y))
    return Form.unknown(Interval(0, 2 ** high.bit_length() - 1)) if low >= 0 else None


def _power_of_two(facts: Facts, exponent: Form) -> Form | None:
    low, high = facts.interval(exponent)
    return Form.unknown(Interval(2**low, 2**high)) if 0 <= low <= high < 64 else None


def _left_shift(facts: Facts, x: Form, y: Form) -> Form | None:
    factor = _power_of_two(facts, y)
    return factor and _multiply(facts, x, factor)


def _right_shift(facts: Facts, x: Form, y: Form) -> Form | None:
    divisor = _power_of_two(facts, y)
    return divisor and _floor_divide(facts, x, divisor)


FUNCTIONS: dict[str, Callable[..., Form | None]] = {
    "maximum": maximum,
    "minimum": minimum,
    "fmax": maximum,
    "fmin": minimum,
    "clip": lambda facts, x, low, high: minimum(facts, high, maximum(facts, low, x)),
    "absolute": _absolute,
    "sign": lambda facts, x: Form.unknown(Interval(-1, 1)),
    "multiply": _multiply,
    "square": lambda facts, x: _multiply(facts, x, x),
    "power": _power,
    "floor_divide": _floor_divide,
    "truncate_divide": _truncate_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "bitwise_and": _bitwise_and,
    "bitwise_or": _mixed_bits,
    "bitwise_xor": _mixed_bits,
    "left_shift": _left_shift,
    "right_shift": _right_shift,
}
