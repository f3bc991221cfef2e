"""Seeded arguments for a workload, the same in every process, at a chosen multiple of its size."""

from itertools import pairwise

import numpy as np


class Data:
    def __init__(self, dtype: type, size: float) -> None:
        self.dtype = dtype
        self.size = size
        self.generator = np.random.default_rng(2024)

    def extent(self, usual: int, power: int = 1) -> int:
        """The length of the axis that grows with the size, when work grows as its `power`."""
        return max(1, round(usual * self.size ** (1 / power)))

    def normal(self, *shape: int, mean: float = 0.0, spread: float = 1.0) -> np.ndarray:
        return self.generator.normal(mean, spread, shape).astype(self.dtype)

    def indices(self, count: int, below: int) -> np.ndarray:
        return self.generator.integers(below, size=count)

    def counts(self, count: int, below: int) -> np.ndarray:
        return self.indices(count, below).astype(self.dtype)

    def layers(self, *widths: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Weights and biases that keep activations near unit variance."""
        return [
            (self.normal(inner, outer, spread=inner**-0.5), self.normal(outer, spread=0.1))
            for inner, outer in pairwise(widths)
        ]
