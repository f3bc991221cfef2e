"""Gradient clipping, in plain NumPy, so that it serves arrays, tracers and Variables alike."""

from typing import Any

import numpy as np

from tracejit import tree


def clip_by_global_norm(gradients: Any, limit: Any) -> Any:
    """The tree, scaled down if need be so that the norm of all its leaves together is `limit`."""
    if not limit >= 0:
        raise ValueError(f"limit must be at least 0, not {limit}")
    square = sum(map(_squared_norm, tree.leaves(gradients)))
    is_within = square <= limit * limit
    # The inner choice keeps a norm of 0 out of the division and out of the root's derivative.
    scale = np.where(is_within, 1.0, limit / np.sqrt(np.where(is_within, 1.0, square)))

    def scaled(leaf: Any) -> Any:
        return leaf * scale.astype(np.result_type(np.real(leaf), 1.0))

    return tree.map(scaled, gradients)


def _squared_norm(leaf: Any) -> Any:
    """In float64, since the float32 gradients that most need clipping overflow when squared."""
    wide = leaf * np.float64(1)
    return np.sum(np.real(wide * np.conjugate(wide)))
