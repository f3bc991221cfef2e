"""Operators whose results have a length that depends on the data. Each length compiles anew."""

from typing import Any

import numpy as np

from tracejit.api.control import while_loop
from tracejit.onnx.operators.registry import operator
from tracejit.tracing.array import call


@operator("NonZero")
def nonzero(x: Any) -> Any:
    """A scalar counts as a vector, as in ONNX Runtime."""
    return np.stack(np.nonzero(np.atleast_1d(x)))


@operator("Compress")
def compress(x: Any, condition: Any, *, axis: int | None = None) -> Any:
    return np.compress(condition, x, axis)


@operator("Unique")
def unique(x: Any, *, axis: int | None = None, sorted: int = 1) -> Any:
    values, first, inverse, counts = np.unique(x, True, True, True, axis)
    if sorted:
        return values, first, inverse.ravel(), counts
    order = np.argsort(first)
    ranks = np.argsort(order)
    return np.take(values, order, axis or 0), first[order], ranks[inverse.ravel()], counts[order]


@operator("NonMaxSuppression", static="limit")
def suppress_overlaps(
    boxes: Any,
    scores: Any,
    limit: Any = None,
    most_overlap: Any = None,
    least_score: Any = None,
    *,
    center_point_box: int = 0,
) -> Any:
    """Each pass takes the best box that is left, for every image and class at once."""
    batch, classes, count = scores.shape
    limit = min(0 if limit is None else np.ravel(limit).item(), count)
    if limit <= 0:
        return np.zeros((0, 3), np.int64)
    first, second = boxes[:, None, :, :2], boxes[:, None, :, 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    threshold = 0 if most_overlap is None else most_overlap.reshape(())

    def take_best(state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        number, is_left, taken = state
        top = np.max(np.where(is_left, scores, -np.inf), 2, keepdims=True)
        best = np.argmax(is_left & (scores == top), 2, keepdims=True)
        taken[:, :, number] = np.where(is_left.any(2), best[..., 0], -1)
        start, end = (np.take_along_axis(y, best[..., None], 2) for y in (low, high))
        shared = np.maximum(np.minimum(high, end) - np.maximum(low, start), 0).prod(3)
        union = (high - low).prod(3) + (end - start).prod(3) - shared
        is_dropped = (shared / union > threshold) | (call(np.arange, count) == best)
        return number + 1, is_left & ~is_dropped, taken

    is_left = ~np.isnan(scores) if least_score is None else scores > least_score.reshape(())
    state = np.int64(0), is_left, call(np.full, (batch, classes, limit), -1)
    taken = while_loop(lambda state: (state[0] < limit) & state[1].any(), take_best, state)[2]
    images, kinds, ranks = np.nonzero(taken >= 0)
    return np.stack([images, kinds, taken[images, kinds, ranks]], 1)
