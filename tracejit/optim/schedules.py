"""Learning rates as functions of the step, which counts from 0.

They are dataclasses and not closures, so that `save` and `pickle` can store an optimiser with one.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tracejit.optim.settings import Settings


@dataclass(eq=False, slots=True)
class cosine_decay(Settings):
    """Half a cosine, from `learning_rate` at step 0 to `final` at step `steps` and after."""

    learning_rate: Any
    steps: Any
    final: Any = 0.0
    _schedules = ()

    def __call__(self, step: Any) -> Any:
        remaining = (1 + np.cos(np.pi * _progress(step, self.steps))) / 2
        return self.final + (self.learning_rate - self.final) * remaining


@dataclass(eq=False, slots=True)
class warmup(Settings):
    """A line from 0 to `learning_rate` at step `steps`. A schedule given as that starts there."""

    learning_rate: Any
    steps: Any

    def __call__(self, step: Any) -> Any:
        rate = self.learning_rate
        if callable(rate):
            rate = rate(np.maximum(step - np.floor(self.steps).astype(np.int64), 0))
        return rate * _progress(step, self.steps)


def _progress(step: Any, steps: Any) -> Any:
    """From 0 to 1. A phase of no steps is over at once."""
    return np.where(step < steps, step / np.maximum(steps, 1), 1.0)[()]
