"""What is known of each value of a graph, found from the node that made it when first asked for.

An integer has a form that is right modulo its dtype's range, as machine arithmetic is. It is
compared only once the form is shown not to wrap. A bool has a claim. An array has a form that its
elements share, and an interval for what each adds to that.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from tracejit.ir import Node, Value
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.indexing import Concatenate, Gather, Slice
from tracejit.ops.reductions import Reduce
from tracejit.ops.shapes import Broadcast, Constant, Iota, Reshape, Transpose
from tracejit.ranges.facts import Facts
from tracejit.ranges.forms import (
    Claim,
    Form,
    Interval,
    between,
    equal,
    joined,
    limits,
    negated,
    now,
    size_of,
)
from tracejit.ranges.integers import FUNCTIONS, choice

_LONGEST_FORM = 8  # terms
_LARGEST_CLAIM = 16  # forms
_LARGEST_COEFFICIENT = 2**64
_FOLLOWED = (Broadcast, Concatenate, Convert, Gather, Map, Reduce, Reshape, Slice, Transpose)
_UNCHANGED = ("positive", "stop_gradient", "floor", "ceil", "trunc", "rint")
_COMPARISONS: dict[str, Callable[[Form, Form], Claim]] = {
    "less": lambda x, y: y - x - 1,
    "less_equal": lambda x, y: y - x,
    "greater": lambda x, y: x - y - 1,
    "greater_equal": lambda x, y: x - y,
    "equal": equal,
    "not_equal": lambda x, y: negated(equal(x, y)),
}
_FITS = {"add_fits": "add", "subtract_fits": "subtract", "multiply_fits": "multiply"}
_JOINS_BOTH = {"bitwise_and": True, "logical_and": True, "bitwise_or": False, "logical_or": False}


class Elements(NamedTuple):
    """Each element of an array of integers is `shared` plus its own number in `own`."""

    shared: Form
    own: Interval


def is_tracked(value: Value) -> bool:
    return value.dtype.kind in "biu"


class ValueRanges(Facts):
    """Answers are for the point of the program that the facts assumed so far describe."""

    def __init__(self) -> None:
        super().__init__()
        self._known: dict[Hashable, Any] = {}  # by value, and by computation

    def bounds(self, value: Value) -> Interval:
        """The least and the greatest that an integer, or any element of an array, can be."""
        return self.interval(self.number(value))

    def number(self, value: Value) -> Form:
        """The exact form of an integer or a bool, or of any one element of an array of them."""
        if value.dtype.kind != "b":
            return self.exact(self.form(value), value.dtype)
        return choice(self, self.claim(value), Form(1), Form(0), value.dtype)

    def form(self, value: Value) -> Form:
        """The form of an integer before it wraps around."""
        found = self.lookup(value)
        return found.shared + Form.unknown(found.own) if isinstance(found, Elements) else found

    def claim(self, value: Value) -> Claim:
        """What is true where a bool, or any one element of an array of them, is."""
        found = self.lookup(value)
        return _unknown_claim() if found is None else found

    def lookup(self, value: Value) -> Any:
        known, pending = self._known, [value]
        while pending:
            top = pending[-1]
            if top in known:
                pending.pop()
            elif top.node is None:
                self.bind(top, None)
            elif missing := [x for x in self._sources(top.node) if x not in known]:
                pending += missing
            else:
                self._visit(top.node)
        return known[value]

    def bind(self, value: Value, found: Any, since: int | None = None) -> None:
        """Give a value its form or claim, or None for unknown. Atoms made `since` then are those
        of one element, if it is an array."""
        if value.dtype.kind == "b":
            if found is None or size_of(found) > _LARGEST_CLAIM:
                found = None if value.shape else _unknown_claim()
            elif value.shape:
                found = self.decide(found)
        elif found is None or (isinstance(found, Form) and _is_unwieldy(found)):
            room = limits(value.dtype)
            room = room if found is None else self.interval(self.exact(found, value.dtype))
            found = Elements(Form(), room) if value.shape else Form.unknown(room)
        elif value.shape and isinstance(found, Form):
            shared = found.older_than(now() if since is None else since)
            found = Elements(shared, self.interval(found - shared))
        self.remember(self._known, value, found)

    def _sources(self, node: Node) -> list[Value]:
        """The operands that must be looked up before the node is visited."""
        followed = isinstance(node.operation, _FOLLOWED) or node.operation.subgraphs
        return [x for x in node.inputs if is_tracked(x)] if followed else []

    def _visit(self, node: Node) -> None:
        """Bind the node's results. A computation that is repeated gives the same unknown."""
        out, key = node.outputs[0], (node.operation, *node.inputs)
        if not isinstance(node.operation, (*_FOLLOWED, Constant, Iota)) or not out.size:
            for value in filter(is_tracked, node.outputs):
                self.bind(value, None)
            return
        if isinstance(node.operation, Gather) and not out.shape:
            key = (*key[:2], *map(self.form, node.inputs[1:]))
        if key not in self._known:
            since = now()
            self.bind(out, self._result(node), since)
            self.remember(self._known, key, self._known[out])
        else:
            self.remember(self._known, out, self._known[key])

    def _result(self, node: Node) -> Claim | None:
        operation, inputs, (out,) = node.operation, node.inputs, node.outputs
        is_bool = out.dtype.kind == "b"
        if isinstance(operation, Constant):
            array = operation.array
            low, high = map(int, (array.min(), array.max()) if array.shape else (array, array))
            if is_bool:
                return bool(low) if low == high else None
            return Form.unknown(Interval(low, high))
        if isinstance(operation, Iota):
            return Form.unknown(Interval(0, operation.size - 1))
        if not all(is_tracked(x) and x.size for x in inputs):
            return None
        match operation:
            case Map(name) if inputs[-1].dtype.kind == "b":
                return self._of_bools(name, *map(self.claim, inputs))
            case Map(name):
                return self._of_integers(name, *inputs)
            case Convert() if is_bool:
                return negated(equal(self.number(inputs[0]), Form()))
            case Convert():
                return self.number(inputs[0])
            case Gather(axes):
                return None if is_bool else self._gathered(axes, *inputs)
            case Concatenate() if not is_bool:
                lows, highs = zip(*map(self.bounds, inputs), strict=True)
                return Form.unknown(Interval(min(lows), max(highs)))
            case Reduce("add") if not is_bool and inputs[0].size > out.size:
                count = inputs[0].size // out.size
                return Form.unknown(self.bounds(inputs[0]).times(Interval(count, count)))
            case Reduce(combine) if not is_bool and combine not in ("minimum", "maximum"):
                return None
            case Reduce(combine) if is_bool and combine not in ("bitwise_and", "bitwise_or"):
                return None
            case Concatenate():
                return None
        return self.claim(inputs[0]) if is_bool else self.form(inputs[0])

    def _gathered(self, axes: tuple[int, ...], x: Value, *indices: Value) -> Form | None:
        interval = self.bounds(x)
        if interval == limits(x.dtype):
            return None
        places = zip(map(self.number, indices), axes, strict=True)
        inside = all(self.holds(between(i, Interval(0, x.shape[k] - 1))) for i, k in places)
        return Form.unknown(interval if inside else interval.hull(Interval(0, 0)))

    def _of_bools(self, name: str, *claims: Claim) -> Claim | None:
        if name in _JOINS_BOTH:
            return joined(_JOINS_BOTH[name], *claims)
        if name in ("invert", "logical_not"):
            return negated(claims[0])
        if name == "where":
            test, x, y = claims
            return joined(False, joined(True, test, x), joined(True, negated(test), y))
        return claims[0] if name == "stop_gradient" else None

    def _of_integers(self, name: str, *inputs: Value) -> Claim | None:
        dtype = inputs[-1].dtype
        if name == "where":
            claim, x, y = self.claim(inputs[0]), self.form(inputs[1]), self.form(inputs[2])
            return self.named((claim, x, y, dtype), lambda: choice(self, claim, x, y, dtype))
        if name in _COMPARISONS:
            return _COMPARISONS[name](*map(self.number, inputs))
        if name in _FITS:
            whole = self._computed(_FITS[name], dtype, *map(self.number, inputs))
            return whole and between(whole, limits(dtype))
        if name in ("add", "subtract", "negative", "invert", *_UNCHANGED):
            return self._computed(name, dtype, *map(self.form, inputs))
        return self._computed(name, dtype, *map(self.number, inputs)) if name in FUNCTIONS else None

    def _computed(self, name: str, dtype: np.dtype[Any], *forms: Form) -> Form | None:
        x, y = forms[0], forms[-1]
        if name in ("add", "subtract"):
            return x + y if name == "add" else x - y
        if name in ("negative", "invert"):
            return -x - int(name == "invert")
        if name in _UNCHANGED:
            return x
        room = limits(dtype)
        key = name, room, *forms
        return self.named(key, lambda: FUNCTIONS[name](self, *forms) or Form.unknown(room))


def _unknown_claim() -> Claim:
    return Form.unknown(Interval(0, 1)) - 1


def _is_unwieldy(form: Form) -> bool:
    sizes = [abs(form.offset), *(abs(coefficient) for _, coefficient in form.terms)]
    return len(form.terms) > _LONGEST_FORM or max(sizes) > _LARGEST_COEFFICIENT
