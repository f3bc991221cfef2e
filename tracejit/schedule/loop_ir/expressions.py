"""Scalar expressions: what one iteration of a loop computes, indices included.

Inside `with sharing():` equal expressions are one object, so `is` compares them. Expressions are
total. A load outside its buffer gives zero, so either arm of a `where` may always be evaluated.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from tracejit.ir.lengths import Length, varies
from tracejit.ops.elementwise import SCALAR_FUNCTIONS
from tracejit.ops.primitive import BOOL, INDEX

if TYPE_CHECKING:
    from tracejit.schedule.loop_ir.program import Buffer

Bounds = tuple[int, int]
_SAFE = 2**62  # index arithmetic is reasoned about only where it cannot wrap
_table: ContextVar[dict[tuple[Any, ...], Expression]] = ContextVar("tracejit_expressions")
_serials = itertools.count()
_by_age = attrgetter("serial")


class Expression:
    """One of these, by `kind`:

    constant   `data` is a NumPy scalar
    variable   a loop counter, from 0 to `extent - 1`
    parameter  `data` is a `Parameter` of the lengths in a general graph
    affine     `data` is (coefficients, offset), a coefficient for each operand
    quotient   the operand divided by `data`, rounded down; `residue` is what remains
    bounded    the operand, which is proved to be within the `bounds` in `data`
    length     the operand, as the length of a padded array: `index < length` may become a bound
    leader     the operand, a variable, as it is in the first lane of its loop's current step
    load       `data` is a buffer; the operands are an index for each axis, then a mask
    fetch      the same once layouts are chosen: the operands are an offset and a mask
    convert    the operand as `dtype`
    otherwise  the scalar function of that name

    `bounds`, where known, are the least and the greatest value of an integer. `cost` is that of
    this operation alone, and `extent` is a variable's.
    """

    __slots__ = (
        "bounds",
        "cost",
        "data",
        "dtype",
        "extent",
        "kind",
        "operands",
        "serial",
        "variables",
    )

    def __init__(
        self, kind: str, operands: tuple[Expression, ...], dtype: np.dtype[Any], data: Any
    ) -> None:
        self.kind, self.operands, self.dtype, self.data = kind, operands, dtype, data
        self.serial = next(_serials)
        self.bounds: Bounds | None = None
        function = SCALAR_FUNCTIONS.get(kind)
        self.cost: int = function.cost if function else int(kind == "convert")
        self.extent: int = data[1] if kind == "variable" else 0
        variables: frozenset[Expression] = frozenset([self] if kind == "variable" else ())
        for operand in operands:
            if not operand.variables <= variables:
                variables = operand.variables | variables if variables else operand.variables
        self.variables: frozenset[Expression] = variables


Indices = tuple[Expression, ...]


@contextmanager
def sharing() -> Iterator[None]:
    token = _table.set({})
    try:
        yield
    finally:
        _table.reset(token)


def make(
    kind: str,
    operands: Indices,
    dtype: np.dtype[Any],
    data: Any = None,
    bounds: Bounds | None = None,
) -> Expression:
    """The expression exactly as given, with no simplification."""
    table = _table.get()
    key = kind, operands, dtype, data.tobytes() if kind == "constant" else data
    expression = table.get(key)
    if expression is None:
        expression = table[key] = Expression(kind, operands, dtype, data)
        if bounds and bounds[0] > -_SAFE and bounds[1] < _SAFE:
            expression.bounds = bounds
    return expression


def constant(number: Any, dtype: np.dtype[Any] = INDEX) -> Expression:
    bounds = (int(number), int(number)) if dtype.kind in "iu" else None
    return make("constant", (), dtype, dtype.type(number), bounds)


def variable(name: object, extent: int) -> Expression:
    return make("variable", (), INDEX, (name, extent), (0, max(extent - 1, 0)))


def size(n: int) -> Expression:
    """An int, or what a `Length` comes to at run time."""
    if type(n) is not Length:
        return constant(n)
    terms = []
    for parameters, coefficient in n.terms:
        factors = [make("parameter", (), INDEX, p, (p.low, p.high)) for p in parameters]
        terms.append((fold("multiply", [constant(1), *factors]), coefficient))
    return affine(terms)


def weighted(indices: Iterable[Expression], strides: Sequence[int]) -> Expression:
    """The sum of each index times its stride, which may be a `Length`."""
    pairs = zip(indices, strides, strict=False)
    if not varies(strides):
        return affine(pairs)
    return affine([(apply("multiply", index, size(stride)), 1) for index, stride in pairs])


def axes(shape: Sequence[int]) -> Indices:
    """The standard index of an array. Unit axes get zero, so adding them changes nothing."""
    positions = itertools.count()
    return tuple([constant(0) if n == 1 else variable(next(positions), n) for n in shape])


def places(variables: Sequence[Expression]) -> Iterator[dict[Expression, Expression]]:
    """Each way to fix the variables at constants, in C order."""
    for place in itertools.product(*[map(constant, range(v.extent)) for v in variables]):
        yield dict(zip(variables, place, strict=True))


def is_true(expression: Expression) -> bool:
    return expression.kind == "constant" and bool(expression.data)


def linear(index: Expression) -> tuple[dict[Expression, int], int]:
    """An index as a coefficient for each of its terms, and an offset."""
    if index.kind == "affine":
        return dict(zip(index.operands, index.data[0], strict=True)), index.data[1]
    return ({}, int(index.data)) if index.kind == "constant" else ({index: 1}, 0)


def slope(index: Expression, along: Expression) -> int | None:
    """How far the index moves between neighbouring lanes of a variable, if that is fixed."""
    if along not in index.variables:
        return 0
    terms = linear(index)[0]
    for term in terms:
        if term is not along and along in term.variables and term.kind != "leader":
            return None
    return terms.get(along, 0)


def affine(terms: Iterable[tuple[Expression, int]], offset: int = 0) -> Expression:
    """The sum of indices times integers, in its one standard form."""
    totals: dict[Expression, int] = {}
    for index, factor in terms:
        parts, shift = linear(index)
        offset += factor * shift
        for part, coefficient in parts.items():
            totals[part] = totals.get(part, 0) + factor * coefficient
    for part, coefficient in totals.items():
        if part.kind == "residue" and coefficient:  # n * (i // n) + i % n is i
            whole = quotient(part.operands[0], part.data)
            if totals.get(whole) == coefficient * part.data:
                others = [(e, c) for e, c in totals.items() if e is not part and e is not whole]
                return affine([*others, (part.operands[0], coefficient)], offset)
    kept = sorted([e for e, factor in totals.items() if factor % 2**64], key=_by_age)
    coefficients, offset = tuple([_wrap(totals[e]) for e in kept]), _wrap(offset)
    if not kept:
        return constant(offset)
    if coefficients == (1,) and not offset:
        return kept[0]
    bounds = _bounds_of_sum(kept, coefficients, offset)
    return make("affine", tuple(kept), INDEX, (coefficients, offset), bounds)


def _bounds_of_sum(
    terms: Sequence[Expression], coefficients: Sequence[int], offset: int
) -> Bounds | None:
    low = high = offset
    for term, factor in zip(terms, coefficients, strict=True):
        if not term.bounds:
            return None
        least, greatest = term.bounds if factor > 0 else term.bounds[::-1]
        low, high = low + factor * least, high + factor * greatest
    return low, high


def _wrap(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _split(index: Expression, divisor: int) -> tuple[Expression, Expression]:
    """(whole, rest), such that the index is `divisor * whole + rest`."""
    if not index.bounds:
        return constant(0), index
    terms, offset = linear(index)
    whole = [(e, c // divisor) for e, c in terms.items() if c % divisor == 0]
    rest = affine([(e, c) for e, c in terms.items() if c % divisor], offset)
    shift = rest.bounds[0] // divisor if rest.bounds else 0
    return affine(whole, shift), affine([(rest, 1)], -shift * divisor)


def quotient(index: Expression, divisor: int) -> Expression:
    whole, rest = _split(index, divisor)
    if rest.bounds and rest.bounds[1] < divisor:
        return whole
    bounds = (0, rest.bounds[1] // divisor) if rest.bounds else None
    return affine([(whole, 1), (make("quotient", (rest,), INDEX, divisor, bounds), 1)])


def residue(index: Expression, divisor: int) -> Expression:
    _, rest = _split(index, divisor)
    if rest.bounds and rest.bounds[1] < divisor:
        return rest
    return make("residue", (rest,), INDEX, divisor, (0, divisor - 1))


def bounded(index: Expression, bounds: Bounds) -> Expression:
    """An index that a proof gives closer bounds than its terms do, as in a triangular nest."""
    low, high = index.bounds or bounds
    bounds = max(low, bounds[0]), min(high, bounds[1])
    is_closer = bounds != index.bounds and bounds[0] <= bounds[1]
    return make("bounded", (index,), INDEX, bounds, bounds) if is_closer else index


def length(n: Expression) -> Expression:
    return n if n.kind == "constant" else make("length", (n,), INDEX)


def is_length_test(expression: Expression) -> bool:
    return expression.kind == "less" and expression.operands[1].kind == "length"


def padding_of(expression: Expression) -> list[tuple[Expression, Expression]]:
    """The test and the constant of each `where(index < length, x, constant)` around it."""
    layers = []
    while expression.kind == "where":
        test, expression, fill = expression.operands
        if not (is_length_test(test) and fill.kind == "constant"):
            break
        layers.append((test, fill))
    return layers


def both(*tests: Expression) -> Expression:
    return fold("bitwise_and", [constant(True, BOOL), *tests])


def convert(operand: Expression, dtype: np.dtype[Any]) -> Expression:
    if operand.dtype == dtype:
        return operand
    if operand.kind == "constant" and operand.dtype.kind != "f":
        return constant(operand.data.astype(dtype), dtype)
    return make("convert", (operand,), dtype)


def apply(name: str, *operands: Expression) -> Expression:
    """A scalar function. Index arithmetic and decided conditions fold; floats are left alone."""
    function, dtype = SCALAR_FUNCTIONS[name], operands[-1].dtype
    if name == "where":
        folded = _fold_where(*operands)
    elif len(operands) == 2 and dtype == INDEX:
        folded = _fold_index(name, *operands)
    elif dtype == BOOL:
        folded = _fold_logic(name, operands)
    else:
        folded = None
    return folded or make(name, operands, function.result(dtype) if function.result else dtype)


def _fold_where(condition: Expression, x: Expression, y: Expression) -> Expression | None:
    if condition.kind == "constant" or x is y:
        return x if is_true(condition) else y
    zero_otherwise = y.kind == "constant" and not any(y.data.tobytes())
    return x if zero_otherwise and x.kind == "load" and x.operands[-1] is condition else None


def _fold_logic(name: str, operands: Indices) -> Expression | None:
    if name == "invert" and operands[0].kind == "constant":
        return constant(not operands[0].data, BOOL)
    if name in ("bitwise_and", "bitwise_or"):
        for x, other in (operands, operands[::-1]):
            if x.kind == "constant":
                return other if bool(x.data) == (name == "bitwise_and") else x
    return None


def _fold_index(name: str, x: Expression, y: Expression) -> Expression | None:
    if name in ("add", "subtract"):
        return affine([(x, 1), (y, 1 if name == "add" else -1)])
    if name == "multiply" and "constant" in (x.kind, y.kind):
        return affine([(x, int(y.data)) if y.kind == "constant" else (y, int(x.data))])
    if name in ("floor_divide", "remainder") and y.kind == "constant" and 0 < y.data < _SAFE:
        return (quotient if name == "floor_divide" else residue)(x, int(y.data))
    if name in ("less", "less_equal", "equal", "not_equal") and x.bounds and y.bounds:
        low, high = affine([(x, 1), (y, -1)]).bounds or (-1, 1)
        test = SCALAR_FUNCTIONS[name].evaluate
        answers = {bool(test(gap, 0)) for gap in (low, high, min(max(low, 0), high))}
        return constant(answers.pop(), BOOL) if len(answers) == 1 else None
    return None


def fold(combine: str, terms: Sequence[Expression], product: bool = False) -> Expression:
    """The terms combined from the left. With `product`, additions take multiplications in."""
    total = terms[0]
    for term in terms[1:]:
        if product and term.kind == "multiply" and term.dtype.kind == "f":
            total = apply("fma", *term.operands, total)
        else:
            total = apply(combine, total, term)
    return total


def within(indices: Sequence[Expression], shape: Sequence[int]) -> Expression:
    """Whether each index is from 0 to its axis's length less one."""
    mask = constant(True, BOOL)
    for index, n in zip(indices, shape, strict=True):
        if type(n) is Length:
            last = affine([(size(n), 1)], -1)
            if not _never_negative(index):
                mask = apply("bitwise_and", mask, apply("less_equal", constant(0), index))
            if not _never_negative(affine([(last, 1), (index, -1)])):
                mask = apply("bitwise_and", mask, apply("less", index, size(n)))
        elif not (index.bounds and index.bounds[0] >= 0 and index.bounds[1] < n):
            mask = apply("bitwise_and", mask, apply("less_equal", constant(0), index))
            mask = apply("bitwise_and", mask, apply("less", index, constant(n)))
    return mask


def _never_negative(index: Expression) -> bool:
    bounds = index.bounds and _extreme(index, -1).bounds
    return bool(bounds and bounds[0] >= 0)


def _extreme(index: Expression, sign: int) -> Expression:
    """An index's highest value, or lowest for the sign -1, with loops ending at their lengths."""
    terms, offset = linear(index)
    ends = []
    for term, factor in terms.items():
        is_highest = sign * factor > 0
        if term.kind == "variable":
            term = affine([(size(term.extent), 1)], -1) if is_highest else constant(0)
        elif term.kind == "quotient":
            term = quotient(_extreme(term.operands[0], 1 if is_highest else -1), term.data)
        ends.append((term, factor))
    return affine(ends, offset)


def may_meet(first: Indices, second: Indices) -> bool:
    """False if, on some axis, the two indices' ranges do not overlap."""
    ranges = [(i.bounds, j.bounds) for i, j in zip(first, second, strict=True)]
    return not any(a and b and (a[1] < b[0] or b[1] < a[0]) for a, b in ranges)


def load(buffer: Buffer, indices: Sequence[Expression]) -> Expression:
    mask = within(indices, buffer.shape)
    if mask.kind == "constant" and not mask.data:
        return constant(0, buffer.dtype)
    if buffer.contents is not None and all(index.kind == "constant" for index in indices):
        return constant(buffer.contents[tuple(index.data for index in indices)], buffer.dtype)
    return make("load", (*indices, mask), buffer.dtype, buffer)


def walk(roots: Iterable[Expression]) -> list[Expression]:
    """Each expression under `roots` once, operands first."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        for operand in pending.pop().operands:
            if operand not in seen:
                seen.add(operand)
                pending.append(operand)
    return sorted(seen, key=_by_age)


def rebuild(expression: Expression, operands: Indices) -> Expression:
    """The same operation on other operands."""
    kind, data = expression.kind, expression.data
    if operands == expression.operands:
        return expression
    if kind == "affine":
        return affine(zip(operands, data[0], strict=True), data[1])
    if kind in ("quotient", "residue"):
        return (quotient if kind == "quotient" else residue)(operands[0], data)
    if kind == "bounded":
        return bounded(operands[0], data)
    if kind == "load":
        return load(data, operands[:-1])
    if kind == "convert":
        return convert(operands[0], expression.dtype)
    if kind in SCALAR_FUNCTIONS:
        return apply(kind, *operands)
    return make(kind, operands, expression.dtype, data)


def transform(
    roots: Sequence[Expression], change: Callable[[Expression], Expression | None]
) -> list[Expression]:
    """The roots rebuilt from the leaves up, with `change` offered each rebuilt expression."""
    done: dict[Expression, Expression] = {}
    for expression in walk(roots):
        rebuilt = rebuild(expression, tuple([done[operand] for operand in expression.operands]))
        done[expression] = change(rebuilt) or rebuilt
    return [done[root] for root in roots]


def substitute(
    roots: Sequence[Expression], values: Mapping[Expression, Expression]
) -> list[Expression]:
    """The roots with variables replaced, all at once."""
    done = {old: new for old, new in values.items() if old is not new and old.kind == "variable"}
    replaced = set(done)
    if all(replaced.isdisjoint(root.variables) for root in roots):
        return list(roots)
    for expression in walk(roots):
        if expression.operands and not replaced.isdisjoint(expression.variables):
            operands = tuple([done.get(operand, operand) for operand in expression.operands])
            done[expression] = rebuild(expression, operands)
    return [done.get(root, root) for root in roots]
