"""The primitives, a module for each family, and the functions that emit them.

Start with `primitive`. These are strict: axes are non-negative and dtypes agree. NumPy's
conveniences live in `tracejit.tracing`.
"""

from tracejit.ops import scalars
from tracejit.ops.checks import check
from tracejit.ops.contraction import contract
from tracejit.ops.elementwise import apply, convert
from tracejit.ops.indexing import concatenate, gather, scatter, slice_axis
from tracejit.ops.interpreter import interpret
from tracejit.ops.reductions import cumulative, reduce, sum_to_shape
from tracejit.ops.shapes import (
    broadcast,
    constant,
    full,
    iota,
    move_axis,
    reshape,
    transpose,
    untranspose,
    zeros,
)

__all__ = [
    "apply",
    "broadcast",
    "check",
    "concatenate",
    "constant",
    "contract",
    "convert",
    "cumulative",
    "full",
    "gather",
    "interpret",
    "iota",
    "move_axis",
    "reduce",
    "reshape",
    "scalars",
    "scatter",
    "slice_axis",
    "sum_to_shape",
    "transpose",
    "untranspose",
    "zeros",
]
