"""Scaled dot-product attention, as two products around a softmax, which the scheduler fuses."""

import math
from typing import Any

import numpy as np

from tracejit.nn.features import floats, softmax
from tracejit.nn.layer import layer
from tracejit.tracing.array import as_array, call, result_type, static


@layer
def attention(
    q: Any, k: Any, v: Any, mask: Any = None, causal: bool = False, scale: float | None = None
) -> Any:
    """`softmax(q @ k.mT * scale) @ v`, for `q` (..., L, E), `k` (..., S, E) and `v` (..., S, F).

    A boolean `mask` is True where a query may see a key, and one of floats is added to the scores.
    With `causal`, query i sees keys 0 to i. A query that sees no key gives zeros.
    """
    q, k, v = (floats(x, "attention") for x in (q, k, v))
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            "q, k and v must be (..., L, E), (..., S, E) and (..., S, F), "
            f"not {q.shape}, {k.shape} and {v.shape}"
        )
    scores = q @ np.swapaxes(k, -1, -2)
    scale = 1 / math.sqrt(q.shape[-1] or 1) if scale is None else scale
    scores = scores * as_array(scale, scores.dtype)
    seen = call(np.tri, *scores.shape[-2:], dtype=bool) if static(causal) else None
    if mask is None:
        return softmax(scores if seen is None else np.where(seen, scores, -np.inf)) @ v
    if result_type(mask).kind not in "bf":
        raise TypeError(f"mask must be boolean, or floats to add, not {result_type(mask)}")
    mask = np.atleast_1d(as_array(mask))
    if mask.dtype.kind == "f":
        bias = mask.astype(scores.dtype)
        scores, mask = scores + bias, bias != -np.inf
    seen = mask if seen is None else seen & mask
    sees_any = np.any(seen, -1, keepdims=True)
    # A row of -inf alone would make NaNs in the softmax.
    hidden = np.where(sees_any, -np.inf, 0).astype(scores.dtype)
    return np.where(sees_any, softmax(np.where(seen, scores, hidden)), 0) @ v
