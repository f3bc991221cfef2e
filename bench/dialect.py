"""The array vocabulary that a workload is written in, so that one text serves every system."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view


class UnsupportedError(Exception):
    """The suite has no way to run a workload on a system."""


class Dialect:
    """NumPy's names, taken from `library`, and a few operations that NumPy lacks.

    Those are spelt out here. A system may replace each with its own fastest form.
    """

    library: Any = np

    def __getattr__(self, name: str) -> Any:
        return getattr(self.library, name)

    def scan(self, step: Callable[..., Any], state: Any, inputs: Any) -> tuple[Any, Any]:
        """Thread `state` through `step(state, input) -> (state, output)` and stack the outputs."""
        outputs = []
        for item in inputs:
            state, output = step(state, item)
            outputs.append(output)
        return state, self.library.stack(outputs)

    def correlate_channels(self, images: Any, filters: Any) -> Any:
        """A convolutional layer without padding. Both arrays have channels on their second axis."""
        patches = sliding_window_view(images, filters.shape[2:], axis=(2, 3))
        return np.einsum("nchwij,ocij->nohw", patches, filters, optimize=True)

    def pool_pairs(self, images: Any) -> Any:
        """The largest pixel of each 2 by 2 block."""
        *leading, height, width = images.shape
        return images.reshape(*leading, height // 2, 2, width // 2, 2).max(axis=(-3, -1))

    def solve_lower(self, triangle: Any, right: Any) -> Any:
        return scipy.linalg.solve_triangular(triangle, right, lower=True)

    def swish(self, x: Any) -> Any:
        return x / (1 + self.exp(-x))

    def normalise_rows(self, x: Any) -> Any:
        return self._standardised(x, -1)

    def normalise_channels(self, images: Any) -> Any:
        return self._standardised(images, (0, 2, 3))

    def attend(self, queries: Any, keys: Any, values: Any) -> Any:
        """Causal attention, in each head."""
        scores = queries @ self.swapaxes(keys, -1, -2) / keys.shape[-1] ** 0.5
        places = self.arange(scores.shape[-1])
        scores = self.where(places <= places[:, None], scores, -1e30)
        weights = self.exp(scores - self.max(scores, axis=-1, keepdims=True))
        return weights / self.sum(weights, axis=-1, keepdims=True) @ values

    def _standardised(self, x: Any, axis: Any) -> Any:
        x = x - self.mean(x, axis=axis, keepdims=True)
        return x / self.sqrt(self.mean(x**2, axis=axis, keepdims=True) + 1e-5)
