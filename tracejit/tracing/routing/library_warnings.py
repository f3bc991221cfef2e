"""The `RuntimeWarning`s that a library gives for reasons other than a floating-point error."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Node, Value
from tracejit.ops.elementwise import Convert
from tracejit.tracing.array import Tracer, as_array, wrap
from tracejit.tracing.array.masks import MaskedTracer
from tracejit.tracing.core.stacks import public_name

_CASTS = frozenset({"__setitem__", "array", "asarray", "astype"})
_SOLVERS = frozenset({"scipy.linalg.inv", "scipy.linalg.lu_factor", "scipy.linalg.solve"})
_MARGIN = 1000  # between the condition number and LAPACK's estimate of it


def sign_of_warning(function: Any, args: Any, result: Any, nodes: Sequence[Node]) -> Value | None:
    """A value that is finite unless the call, which emitted `nodes`, may have warned."""
    name = getattr(function, "__name__", "")
    if name.startswith("nan") and _is_inexact(result):  # of a slice that is all NaN
        return result.value
    if name in _CASTS and any(map(_drops_imaginary_part, nodes)):
        return ops.constant(np.nan)
    if args and public_name(function) in _SOLVERS:
        return _unless_ill_conditioned(args[0])
    return None


def _is_inexact(item: Any) -> bool:
    return isinstance(item, Tracer) and type(item) is not MaskedTracer and item.dtype.kind in "fc"


def _drops_imaginary_part(node: Node) -> bool:
    is_cast = isinstance(node.operation, Convert) and node.inputs[0].dtype.kind == "c"
    return is_cast and node.outputs[0].dtype.kind not in "bc"


def _unless_ill_conditioned(matrix: Any) -> Value | None:
    a = as_array(matrix)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or not a.size:
        return None
    condition = np.linalg.cond(wrap(ops.apply("stop_gradient", a.value)), 1)
    is_safe = condition < 1 / (_MARGIN * np.finfo(condition.dtype).eps)
    return as_array(np.where(is_safe, 1.0, np.nan)).value
