"""Reductions, running totals, and the positions of extremes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import special

from tracejit.onnx.operators.registry import operator
from tracejit.tracing.array import call

Axes = tuple[int, ...]


def _extreme(x: Any, axes: Axes, largest: bool) -> Any:
    """Of nothing, it is the dtype's other end."""
    reduce = np.max if largest else np.min
    if x.size:
        return reduce(x, axes, keepdims=True)
    ends: Any = {"f": (np.inf, -np.inf), "b": (True, False)}.get(x.dtype.kind)
    ends = ends or (np.iinfo(x.dtype).max, np.iinfo(x.dtype).min)
    return reduce(x, axes, keepdims=True, initial=ends[largest])


def _sum(x: Any, axes: Axes) -> Any:
    return np.sum(x, axes, keepdims=True)


def norm(x: Any, axes: Axes, p: int) -> Any:
    """The derivative at zero is zero."""
    if p == 1:
        return _sum(np.abs(x), axes)
    return root(_sum(x * x if p == 2 else np.abs(x) ** p, axes), p)


def root(total: Any, p: int) -> Any:
    return np.where(total == 0, 0, np.sqrt(total) if p == 2 else total ** (1 / p))


_REDUCTIONS: dict[str, Callable[[Any, Axes], Any]] = {
    "ReduceL1": lambda x, axes: norm(x, axes, 1),
    "ReduceL2": lambda x, axes: norm(x, axes, 2),
    "ReduceLogSum": lambda x, axes: np.log(_sum(x, axes)),
    "ReduceLogSumExp": lambda x, axes: call(special.logsumexp, x, axes, keepdims=True),
    "ReduceMax": lambda x, axes: _extreme(x, axes, largest=True),
    "ReduceMean": lambda x, axes: np.mean(x, axes, keepdims=True),
    "ReduceMin": lambda x, axes: _extreme(x, axes, largest=False),
    "ReduceProd": lambda x, axes: np.prod(x, axes, keepdims=True),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
}


def _register_reduction(name: str, function: Callable[[Any, Axes], Any]) -> None:
    @operator(name, static="axes")
    def reduce(
        x: Any,
        axes: Sequence[int] | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Any:
        chosen = tuple(np.ravel(axes).tolist()) if axes is not None else ()
        chosen = chosen or (() if noop_with_empty_axes else tuple(range(x.ndim)))
        result = function(x, chosen).astype(x.dtype)
        return result if keepdims else np.squeeze(result, chosen)


def _register_position(name: str, function: Callable[..., Any]) -> None:
    @operator(name)
    def position(x: Any, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        if select_last_index:
            return x.shape[axis] - 1 - function(np.flip(x, axis), axis, keepdims=bool(keepdims))
        return function(x, axis, keepdims=bool(keepdims))


def _register_running(name: str, function: Callable[..., Any], neutral: int) -> None:
    @operator(name, static="axis")
    def running(x: Any, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Any:
        axis = normalize_axis_index(np.ravel(axis).item(), x.ndim)
        terms = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
        if exclusive:
            terms = np.concatenate([np.full_like(terms[:1], neutral), terms[:-1]])
        return np.moveaxis(function(terms, 0, x.dtype)[:: -1 if reverse else 1], 0, axis)


for _name, _function in _REDUCTIONS.items():
    _register_reduction(_name, _function)
_register_position("ArgMax", np.argmax)
_register_position("ArgMin", np.argmin)
_register_running("CumSum", np.cumsum, 0)
_register_running("CumProd", np.cumprod, 1)


@operator("LogCumSumExp")
def running_log_sum_exp(x: Any, *, axis: int = 0) -> Any:
    return np.logaddexp.accumulate(x, axis)


@operator("TopK", static="k")
def top_k(x: Any, k: Sequence[int], *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    """Of equal elements, the one with the lower index comes first."""
    count, length = np.ravel(k).item(), x.shape[axis]
    if not 0 <= count <= length:
        raise ValueError(f"k is {count}, but the axis has length {length}")
    if largest:
        order = length - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    indices = np.take(order, call(np.arange, count), axis)
    return np.take_along_axis(x, indices, axis), indices
