"""From the arguments of a `scipy.linalg` function to terms, with SciPy's dtypes and errors."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ops.elementwise import Term
from tracejit.ops.linalg.matrices import as_column
from tracejit.rules.numpy.linalg.operands import from_column
from tracejit.tracing.array import static, to_value, wrap
from tracejit.tracing.array.registry import RULES, Rule
from tracejit.tracing.array.tracer import Tracer


def terms(*arrays: Any, check_finite: Any, rank: int = 0) -> list[Term]:
    """The arrays in the least LAPACK dtype that holds all, the first padded to `rank` axes."""
    values = [to_value(x) for x in arrays]
    for x in values if check_finite else ():
        if x.dtype.kind in "fc":
            ops.check(ops.apply("isfinite", x), ValueError, "array must not contain infs or NaNs")
    values[0] = ops.reshape(values[0], (1,) * (rank - values[0].ndim) + values[0].shape)
    dtype = np.result_type(np.float32, *[x.dtype for x in values])
    return [Term(x).astype(dtype) for x in values]


def require_stack(a: Term, square: bool = False) -> None:
    shape = a.value.shape
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        raise ValueError(f"expected a {'square ' * square}matrix, not an array of shape {shape}")


def by_columns(solve: Callable[[Term], Term], b: Term, rows: int) -> Any:
    """A tracer of `solve(b)`, where `b` may also be one vector."""
    vector = b.value.ndim == 1
    columns = as_column(b) if vector else b
    if columns.value.shape[-2:-1] != (rows,):
        raise ValueError(f"a matrix of {rows} rows and b of shape {b.value.shape} are incompatible")
    x = solve(columns)
    return wrap((from_column(x) if vector else x).value)


def transpose_option(trans: Any) -> str:
    """The letter N, T or C, which may also be given as 0, 1 or 2."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return trans if isinstance(trans, str) else "NTC"[trans]


def reject_empty_stacks() -> None:
    """Make each rule raise for a stack of no matrices, where this release of SciPy does."""
    for function, composite in list(RULES.items()):
        if (getattr(function, "__module__", None) or "").startswith("scipy.linalg"):
            RULES[function] = _asking(function, composite)


def _asking(function: Any, composite: Rule) -> Rule:
    def is_empty_stack(x: Any) -> bool:
        if isinstance(x, tuple):
            return any(map(is_empty_stack, x))
        return isinstance(x, Tracer | np.ndarray) and 0 in x.shape[:-2]

    def sample(x: Any) -> Any:
        if isinstance(x, tuple | list):
            return tuple(map(sample, x))
        return np.zeros(x.shape, x.dtype) if isinstance(x, Tracer) and x.ndim else static(x)

    @functools.wraps(composite)
    def asking(*args: Any, **options: Any) -> Any:
        if is_empty_stack((*args, *options.values())):
            with suppress(np.linalg.LinAlgError):  # the samples' fault
                function(*sample(args), **{name: sample(x) for name, x in options.items()})
        return composite(*args, **options)

    return asking
