"""Which elements of a value move with the differentiated arguments.

A motion has the type of its value, and None stands for all zeros. Its elements are

    0             still: the same nearby, as data is, or `0 * x`, or a branch that is a constant
    about 1e-20   saturated: the same nearby only by rounding, as `exp(-1000)` is
    1 or more     moving, or not known to be still

Sums of motions keep their class, so whatever copies or adds elements does the same to motions.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_

import numpy as np

from tracejit import ops
from tracejit.ir import Operation, Value
from tracejit.ops.contraction import Contract
from tracejit.ops.elementwise import Convert, Map, Term, call
from tracejit.ops.indexing import Concatenate, Gather, Record, Scatter, Slice, Update
from tracejit.ops.primitive import Tangents, Values, is_differentiable
from tracejit.ops.reductions import Cumulative, Reduce
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import Broadcast, Empty, Reshape, Transpose
from tracejit.ops.surrogates import Surrogate
from tracejit.ops.ufuncs import SciPyUfunc
from tracejit.transforms.autodiff.zeros.saturation import OVERFLOW, UNDERFLOW, Exposed

_SATURATED, _MOVING = 1e-20, 1e-3
_COPIES = (Broadcast, Concatenate, Convert, Gather, Reshape, Scatter, Slice, Transpose, Update)
_EXTREMES = ("maximum", "minimum", "fmax", "fmin", "clip")


class Operand:
    def __init__(self, value: Value, motion: Value | None) -> None:
        self.term, self.motion = Term(value), motion

    @property
    def level(self) -> Term:
        """The motion in real numbers, and perhaps as one number."""
        real = np.finfo(self.term.dtype).dtype
        return Term(self.motion or ops.constant(0, real)).astype(real)

    def outweighs(self, other: "Operand") -> Term:
        """Where a zero of this factor beats an infinity of the other."""
        return self.level.equals(0) | ((self.level < _MOVING) & (other.level < _MOVING))

    def counts(self) -> Value:
        """0 for each structural zero, and 1 for the other elements."""
        return (self.term.differs(0) | self.level.differs(0)).astype(self.term.dtype).value


def as_motion(level: Term, like: Value) -> Value:
    return ops.broadcast(level.astype(like.dtype).value, like.shape)


def motions_of(operation: Operation, operands: Sequence[Operand], outputs: Values) -> Tangents:
    motions, out = [x.motion for x in operands], outputs[0]
    if isinstance(operation, Empty):
        return [operation()]
    if isinstance(operation, Record) and motions[0]:  # the motions have a log of their own
        _, row, place = (x.term.value for x in operands)
        return [operation(motions[0], motions[1] or ops.zeros(row.type), place)]
    if not any(motions):
        return [None] * len(outputs)
    inputs = [x.term.value for x in operands]
    if isinstance(operation, _COPIES):
        return operation.jvp(inputs, outputs, motions)
    level = None
    match operation:
        case Map():
            level = _of_function(operation, operands, Term(out))
            if level is None:
                return [None]
        case Reduce("maximum" | "minimum", axes):
            kept = [1 if k in axes else n for k, n in enumerate(inputs[0].shape)]
            chosen = _where_chosen(operands[0], Term(ops.reshape(out, kept)))
            level = Term(ops.reduce("add", chosen.value, axes))
        case Reduce(_, axes):
            level = Term(ops.reduce("add", operands[0].level.value, axes))
        case Cumulative(_, axis, reverse):
            level = Term(ops.cumulative("add", operands[0].level.value, axis, reverse))
        case Contract():
            a, b = operands
            pairs = (a.motion, b.counts()), (a.counts(), b.motion)
            level = reduce(Term.__add__, [Term(operation(x, y)) for x, y in pairs if x and y])
            level = _at_most_one(level)
        case SciPyUfunc():
            level = _largest([x.level.astype(np.float64) for x in operands if x.motion])
            return [as_motion(level, x) for x in outputs]
        case Surrogate() if all(x.shape == out.shape for x in inputs):
            level = _largest([x.level.astype(np.float64) for x in operands if x.motion])
    if level is not None:
        return [as_motion(level, out)]
    totals = [ops.reduce("add", x, range(x.ndim)) for x in motions if x]
    level = _largest([_at_most_one(Term(x).astype(np.float64)) for x in totals])
    return [as_motion(level, x) if is_differentiable(x) else None for x in outputs]


def _of_function(function: Map, operands: Sequence[Operand], out: Term) -> Term | None:
    name, partials = function.name, function.function.partials
    if name in ("where", "held"):
        test, *choices = operands
        levels = [x.level for x in choices]
        return where(test.term, *(levels if name == "where" else (0, *levels)))
    moving = [x for x, partial in zip(operands, partials, strict=False) if partial and x.motion]
    if not moving:
        return None
    if isinstance(function, Exposed):
        return where(function.is_lost(out) & (moving[0].level > 0), 1, moving[0].level)
    if name in _EXTREMES:
        return _largest([_where_chosen(x, out) for x in moving])
    level = _largest([x.level for x in moving])
    if name == "sign" and out.dtype.kind == "f":
        return where(out.equals(0), level, 0)
    for x, decides in _deciding(name, operands):
        level = where(decides & out.equals(out) & (x.level < level), x.level, level)
    ends = [call("isinf", out)] * (name in OVERFLOW) + [out.equals(0)] * (name in UNDERFLOW)
    if ends:
        is_rounded = reduce(or_, ends) & ~_is_extreme(operands[0].term)
        level = where(is_rounded & (level > _SATURATED), _SATURATED, level)
    return level


def _deciding(name: str, operands: Sequence[Operand]) -> Iterator[tuple[Operand, Term]]:
    """Where one operand alone fixes the result, which then moves no more than that does."""
    if name in ("add", "subtract", "gap"):
        yield from ((x, call("isinf", x.term)) for x in operands)
    elif name in ("multiply", "divide", "scale_both"):
        yield from ((x, _is_extreme(x.term)) for x in operands)
    elif name == "power":
        base, exponent = operands
        yield base, (_is_extreme(base.term) & exponent.term.differs(0)) | base.term.equals(1)
        yield exponent, _is_extreme(exponent.term) & base.term.differs(1)
    elif name in ("xlogy", "xlog1py"):
        yield operands[0], operands[0].term.equals(0)


def _is_extreme(x: Term) -> Term:
    return x.equals(0) | call("isinf", x)


def _where_chosen(x: Operand, out: Term) -> Term:
    return where(x.term.equals(out) | out.differs(out), x.level, 0)


def _largest(levels: Sequence[Term]) -> Term:
    return reduce(lambda x, y: where(x > y, x, y), levels)


def _at_most_one(motion: Term) -> Term:
    level = motion.astype(np.finfo(motion.dtype).dtype)
    return where(level < 1, level, 1)
