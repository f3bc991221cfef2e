"""Tells when two kinks switch on the same value, however each spells it.

`y - f < 0`, `maximum(f, y)` and `abs(2 * (f - y))` all switch on `f - y`. A value is a weighted sum
of *atoms*, and atoms that are computed alike share a number.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from tracejit.ir import Value
from tracejit.ops.elementwise import Convert
from tracejit.ops.primitive import operands, producer
from tracejit.ops.shapes import Broadcast, uniform_value
from tracejit.transforms.autodiff.kinks.survey import name_of

_DEEPEST = 6  # sums and scalings around an atom
_ONE = -1  # the number of the constant term
_WEIGHTS = {"add": (1.0, 1.0), "subtract": (1.0, -1.0), "negative": (-1.0,), "positive": (1.0,)}


class Switch(NamedTuple):
    """`key` is the same for all multiples of a value. `rises` is whether this is a positive one."""

    key: Hashable
    rises: bool
    atoms: dict[int, Value]
    weights: dict[int, float]


class Switches:
    def __init__(self, aliases: Mapping[Value, Value]) -> None:
        self._aliases = aliases
        self._numbers: dict[Value, int] = {}
        self._known: dict[Hashable, int] = {}

    def of(self, left: Value, right: Value | None = None) -> Switch | None:
        """That of `left - right`. None if it is constant or infinite."""
        weights: dict[int, float] = defaultdict(float)
        atoms: dict[int, Value] = {}
        pending = [(left, 1.0, _DEEPEST), *([(right, -1.0, _DEEPEST)] if right else [])]
        while pending:
            value, weight, depth = pending.pop()
            value = self._unaliased(value)
            if (number := uniform_value(value)) is not None:
                weights[_ONE] += weight * float(number)
            elif depth and (terms := _terms(value)):
                pending += [(x, weight * factor, depth - 1) for x, factor in terms]
            else:
                atoms[self.number(value)] = value
                weights[self.number(value)] += weight
        kept = sorted(((k, x) for k, x in weights.items() if x), reverse=True)
        if not kept or kept[0][0] == _ONE or not all(abs(x) < 1e300 for _, x in kept):
            return None
        first = kept[0][1]
        key = tuple((k, f"{x / first:.12g}") for k, x in kept)
        return Switch(key, first > 0, {k: atoms[k] for k, _ in kept if k != _ONE}, dict(kept))

    def number(self, value: Value) -> int:
        numbers, pending = self._numbers, [value]
        while pending:
            top = pending.pop()
            if top in numbers:
                continue
            origin = self._unaliased(top)
            node = origin.node
            if missing := [x for x in operands(origin) if x not in numbers]:
                pending += [top, *missing]
                continue
            key: Hashable = origin
            if node:
                key = node.operation, node.outputs.index(origin), *map(numbers.get, node.inputs)
            numbers[top] = self._known.setdefault(key, len(self._known))
        return numbers[value]

    def _unaliased(self, value: Value) -> Value:
        while value in self._aliases:
            value = self._aliases[value]
        return value


def _terms(value: Value) -> list[tuple[Value, float]]:
    name, parts = name_of(value.node), operands(value)
    if name in _WEIGHTS:
        return list(zip(parts, _WEIGHTS[name], strict=True))
    if producer(value, Broadcast) or (producer(value, Convert) and parts[0].dtype.kind == "f"):
        return [(parts[0], 1.0)]
    for x, y in {"multiply": (parts, parts[::-1]), "divide": (parts,)}.get(name or "", ()):
        if (factor := uniform_value(y)) and y.dtype.kind != "c":
            return [(x, float(factor) if name == "multiply" else 1 / float(factor))]
    return []
