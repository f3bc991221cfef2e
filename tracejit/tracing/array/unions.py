"""A number whose Python type depends on the path, as `total` does after a merged branch:

    total = 0
    if v > 0:
        total += v    # an int on one path, and an np.float64 on the other

It is held in the widest of its dtypes, beside a `tag` that says at run time which type it has.
Arithmetic computes both. Code that could tell the types apart gets a guard on the tag. Otherwise
the tag is dead code, and costs nothing.
"""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.tracing.array.protocol import Flavour, Tracer
from tracejit.tracing.array.registry import call
from tracejit.tracing.array.tracer import NumberTracer, ScalarTracer
from tracejit.tracing.core.state import current_trace

# The tag of a sum is the bitwise or of its terms' tags.
NUMPY, INT, FLOAT, COMPLEX = 1, 2, 6, 14
TYPES: dict[int, Any] = {0: bool, INT: int, FLOAT: float, COMPLEX: complex}
TYPES |= {tag | NUMPY: np.dtype(kind).type for tag, kind in TYPES.items()}
TAGS = {kind: tag for tag, kind in TYPES.items()}
TAG = np.dtype(np.int8)

UNION_OPERATOR = "an operator on a union"  # its key in the registry of rules
_TYPE_TESTS = ("__instancecheck__", "choose")  # ours, on behalf of the user's code
_OWN_PACKAGES = ("numpy", "scipy", "tracejit")


class UnionTracer(ScalarTracer):
    """`tags` lists the possible types. `bound` is the largest modulus of a Python number or int."""

    __slots__ = ("bound", "tag", "tags", "wide")
    is_union = True

    def __init__(self, wide: Value, tag: Value, tags: frozenset[int], bound: float) -> None:
        self.wide, self.tag, self.tags, self.bound = wide, tag, tags, bound

    def settled(self) -> Any:
        """The tracer of the type that it has in this call, under a guard."""
        trace = current_trace()
        trace.locate()
        tag = int(trace.concrete(self.tag))
        value = ops.convert(self.wide, np.dtype(TYPES[tag]))
        return ScalarTracer(value) if tag & NUMPY else NumberTracer(value)

    def widened(self) -> Any:
        """The tracer of the type that holds all of its values."""
        return (ScalarTracer if widest(self.tags) & NUMPY else NumberTracer)(self.wide)

    @property
    def has_one_dtype(self) -> bool:
        return widest(self.tags) | NUMPY == narrowest(self.tags) | NUMPY

    @property
    def value(self) -> Value:  # type: ignore[override]
        return self.wide if self.has_one_dtype or shares_dtype() else self.settled().value

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return self.value.dtype

    @property
    def flavour(self) -> Flavour:  # type: ignore[override]
        return self.widened().flavour

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """`isinstance` reads this. Rules ask only whether it is a number, and need no guard."""
        frame = sys._getframe(1)
        while frame.f_back and _package(frame) in sys.stdlib_module_names:
            frame = frame.f_back
        is_rule = _package(frame) in _OWN_PACKAGES
        if is_rule and frame.f_code.co_name not in _TYPE_TESTS:
            return TYPES[widest(self.tags)]
        return self.settled().__class__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(resolved(self), name)

    def __bool__(self) -> bool:
        return bool(self.widened())

    def __int__(self) -> int:
        return int(self.widened())

    def __round__(self, ndigits: Any = None) -> Any:
        if ndigits is None:
            return round(self.widened())
        # An int is left as it is. Python and NumPy round floats in different ways.
        if type(ndigits) is int and ndigits >= 0 and not {FLOAT, FLOAT | NUMPY} <= self.tags:
            kind = NumberTracer if FLOAT in self.tags else ScalarTracer
            rounded: Any = round(kind(self.wide), ndigits)
            return UnionTracer(rounded.value, self.tag, self.tags, self.bound + 1)
        return round(resolved(self), ndigits)

    def concrete(self) -> Any:
        return self.settled().concrete()

    def _meets(self, ufunc: np.ufunc, other: Any) -> bool:
        if isinstance(other, list | tuple | range):
            return self.settled()._meets(ufunc, other)
        return isinstance(other, UnionTracer) or super()._meets(ufunc, other)

    def _operate(self, ufunc: np.ufunc, *operands: Any) -> Any:
        if not all(map(tags_of, operands)):  # an array or a narrow number, so NumPy's rules apply
            return super()._operate(ufunc, *operands)
        return call(UNION_OPERATOR, ufunc, *operands)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def tags_of(x: Any) -> frozenset[int]:
    """The types that `x` may have. None, unless it is a number of a wide dtype."""
    kind = type(x)
    if kind is UnionTracer:
        return x.tags
    tag = TAGS.get(x.__class__ if kind in (ScalarTracer, NumberTracer) else kind)
    return frozenset(() if tag is None else [tag])


def tag_of(x: Any) -> Value:
    return x.tag if type(x) is UnionTracer else ops.constant(min(tags_of(x)), TAG)


def bound_of(x: Any) -> float:
    if type(x) is UnionTracer:
        return x.bound
    if min(tags_of(x)) in (FLOAT | NUMPY, COMPLEX | NUMPY):
        return 0
    return math.inf if isinstance(x, Tracer) or x != x else float(min(abs(x), 2**1000))


def widest(tags: frozenset[int]) -> int:
    return functools.reduce(operator.or_, tags)


def narrowest(tags: frozenset[int]) -> int:
    return functools.reduce(operator.and_, tags)


def settled(x: Any) -> Any:
    return x.settled() if type(x) is UnionTracer else x


def widened(x: Any) -> Any:
    return x.widened() if type(x) is UnionTracer else x


def resolved(x: Any) -> Any:
    """`settled`, or `widened` where all calls share one dtype. Bools add unlike, so never those."""
    if type(x) is not UnionTracer:
        return x
    return x.widened() if shares_dtype() and widest(x.tags) > NUMPY else x.settled()


def extremes(operands: Sequence[Any]) -> list[list[Any]]:
    """The operands with a zero of each union's narrowest type, and then of its widest."""
    return [
        [TYPES[end(x.tags)](0) if type(x) is UnionTracer else x for x in operands]
        for end in (narrowest, widest)
    ]


def shares_dtype() -> bool:
    """Whether one dtype must serve all paths: in a scan, under vmap, or in exported code."""
    trace = current_trace()
    return trace.speculative > trace.merging or trace.hints.is_export


def real_number(wide: Any, tag: Any) -> Any:
    """The number that a union stands for, from its two outputs."""
    kind = TYPES[int(tag)]
    return kind(wide.item() if issubclass(kind, complex) else wide.real.item())
