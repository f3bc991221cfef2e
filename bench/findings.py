"""What a study reports."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """A quantity before and after a change, and the figure from the two that has a limit."""

    subject: str
    before: float
    after: float
    figure: float
    limit: float | None


def growth(subject: str, before: float, after: float, limit: float | None) -> Finding:
    factor = after / before if before else math.inf if after else 1.0
    return Finding(subject, before, after, factor, limit)
