"""A generated program with loops, and the data of its calls."""

from dataclasses import dataclass

import numpy as np

from tests.fuzz.objects.scripts import Script


@dataclass(frozen=True)
class LoopScript(Script):
    def has_ties(self, call):
        return call == 1 and self.seed % 3 == 0

    def data(self, call):
        """`x`, `m`, `p`, `n`, `k` and `start`. One call in six has ties and zeros."""
        rng, size = np.random.default_rng([self.seed, call]), self.length
        x, m, p = rng.normal(size=size), rng.normal(size=(size, size)), rng.normal()
        if self.has_ties(call):
            x, m, p = np.round(2 * x) / 2, np.round(2 * m) / 2, round(2 * p) / 2
        steps = (size, 0, int(rng.integers(1, size)), size - 1, 1)
        start = np.sort(rng.integers(0, size + 1, size + 1))
        return [x, m, p, steps[(self.seed + 2 * call) % 5], rng.integers(0, size, size), start]
