"""The array vocabulary that a workload is written in, so that one text serves every system."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view


class UnsupportedError(Exception):
    """The suite has no way to run a workload on a system."""


class Dialect:
    """NumPy's names, taken from `library`, and four operations that NumPy lacks.

    The four are plain NumPy here. A system replaces each with its own fastest form.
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
