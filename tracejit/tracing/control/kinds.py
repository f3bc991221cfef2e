"""The type that holds either of two arrays or numbers, as the result of a merge must."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Value
from tracejit.ops.primitive import INDEX
from tracejit.tracing.array import (
    ArrayTracer,
    Flavour,
    ScalarTracer,
    Tracer,
    flavour_of,
    to_value,
    unions,
    wrap,
)
from tracejit.tracing.array.layout import Strides, common_layout, is_contiguous
from tracejit.tracing.array.masks import view_of
from tracejit.tracing.array.union_arithmetic import require_exact_float
from tracejit.tracing.array.union_calls import UnionCalls
from tracejit.tracing.array.unions import UnionTracer
from tracejit.tracing.core.state import current_trace

NUMBERS = (Tracer, int, float, complex, np.number, np.bool_)
_LARGEST = float(np.finfo(np.float32).max)


class Kind(NamedTuple):
    """All that code can tell of a tracer but its contents. `tags` and `bound` are a union's.

    Only the carry of a loop has axes that are `cut` at a run-time length: see `loops/resizing`.
    """

    type: ArrayType
    flavour: Flavour
    layout: Strides = None
    writable: bool = True
    tags: frozenset[int] = frozenset()
    bound: float = 0
    cut: tuple[int, ...] = ()

    def example(self) -> Any:
        """A tracer of this kind, with no contents."""
        dense = self.wrap([Value(self.type), Value(ArrayType((), unions.TAG))])
        return view_of(dense, {axis: Value(ArrayType((), INDEX)) for axis in self.cut})

    def unbounded(self) -> Kind:
        return self._replace(bound=math.inf) if self.tags else self

    def wrap(self, values: Sequence[Value]) -> Any:
        """From the contents, and for a union also the tag."""
        if self.flavour is Flavour.ARRAY:
            return ArrayTracer(values[0], self.layout, self.writable)
        if self.tags:
            if UnionCalls not in current_trace().parts:
                UnionCalls(current_trace())
            return UnionTracer(values[0], values[1], self.tags, self.bound)
        return wrap(values[0], self.flavour)


def kind_of(x: Any) -> Kind:
    if isinstance(x, ArrayTracer):
        layout = None if is_contiguous(x.shape, x.layout) else x.layout
        return Kind(ArrayType(x.shape, x.dtype), Flavour.ARRAY, layout, x.writable)
    if type(x) is UnionTracer:
        return Kind(x.wide.type, x.flavour, tags=x.tags, bound=x.bound)
    dtype = x.dtype if isinstance(x, Tracer) else np.dtype(type(x))
    return Kind(ArrayType((), dtype), flavour_of(x))


def common_kind(a: Any, b: Any, give_up: Callable[[str], NoReturn]) -> Kind | None:
    """`give_up` is called later, if code looks at a layout on which the two differ."""
    if not all(isinstance(x, Tracer) or type(x) in unions.TAGS or _is_scalar(x) for x in (a, b)):
        return None
    hints, each = current_trace().hints, [unions.tags_of(a), unions.tags_of(b)]
    tags = each[0] | each[1]
    if hints.compares_truth and 0 in tags:
        return None
    first, second = kind_of(a), kind_of(b)
    if first == second:
        return first
    if first.type == second.type and first.flavour is second.flavour is Flavour.ARRAY:
        reason = "its arrays lie differently in memory, and later code depends on that"
        layout = common_layout(
            first.type.shape, first.layout, second.layout, lambda: give_up(reason)
        )
        return first._replace(layout=layout, writable=True)  # flags show only in a write
    if not all(each) or len({tag <= unions.NUMPY for tag in tags}) > 1:  # a bool and a number
        return None
    # Outside a loop, the two paths are cheaper than what a union may cost.
    if not (hints.in_loop or max(tags) <= unions.NUMPY):
        return None
    if any(type(x) is float and x != x for x in (a, b)) and not unions.shares_dtype():
        return None  # a list finds a NaN by its identity
    widest = unions.widest(tags)
    dtype = np.dtype(unions.TYPES[widest])
    if any(type(x) is int and abs(x) >= (2**63 if dtype.kind == "i" else 2**53) for x in (a, b)):
        return None
    flavour = Flavour.SCALAR if widest & unions.NUMPY else Flavour.PYTHON
    return Kind(ArrayType((), dtype), flavour, tags=tags, bound=max(map(unions.bound_of, (a, b))))


def loop_kind(a: Any, b: Any, give_up: Callable[[str], NoReturn]) -> Kind | None:
    """`common_kind`, but a constant such as `0.0` that meets a float32 is a float32 on all paths.

    No guard could tell the paths of a long loop apart.
    """
    for number, other in ((a, b), (b, a)):
        is_narrow = type(other) is ScalarTracer and other.dtype in (np.float32, np.complex64)
        if is_narrow and type(number) in (int, float) and not _LARGEST < abs(number) < math.inf:
            return kind_of(other)
    return common_kind(a, b, give_up)


def converted(leaf: Any, dtype: np.dtype[Any]) -> Value:
    """The contents of an array or a number, in the dtype that it is merged in."""
    if isinstance(leaf, Tracer) and dtype.kind in "fc":
        value = unions.widened(leaf).value
        if value.dtype.kind == "i" and unions.bound_of(leaf) >= 2**53:
            require_exact_float(ops.convert(value, dtype))
    return to_value(leaf, dtype)


def _is_scalar(x: Any) -> bool:
    return issubclass(type(x), np.number) and type(x).__module__ == "numpy"
