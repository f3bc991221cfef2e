"""What a workload is, and the table of them.

A builder takes a dialect and a source of data, and returns a scalar loss with its arguments as
NumPy arrays. The gradient is taken with respect to the first argument.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.dialect import Dialect
from bench.workloads.data import Data

Problem = tuple[Callable[..., Any], tuple[Any, ...]]
Builder = Callable[[Dialect, Data], Problem]

GROUPS = ("small", "fused", "loop", "dense", "wide", "model")
# The headline figures come from "core". "ragged" has odd sizes and may be used for tuning.
# "held_out" has odd sizes too, and is never profiled: it shows whether the tuning generalises.
ROLES = ("core", "ragged", "held_out")


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    role: str
    dtype: type
    builder: Builder

    def build(self, dialect: Dialect, size: float = 1.0) -> Problem:
        return self.builder(dialect, Data(self.dtype, size))


WORKLOADS: dict[str, Workload] = {}


def workload(
    group: str, dtype: type = np.float64, role: str = "core"
) -> Callable[[Builder], Builder]:
    def register(builder: Builder) -> Builder:
        WORKLOADS[builder.__name__] = Workload(builder.__name__, group, role, dtype, builder)
        return builder

    return register


def select(words: Sequence[str]) -> list[Workload]:
    """The named workloads and groups (all, if none is named), narrowed to any named roles."""
    if unknown := [word for word in words if word not in (*WORKLOADS, *GROUPS, *ROLES)]:
        raise ValueError(f"no workload, group or role is called {', '.join(unknown)}")
    roles = set(words) & set(ROLES) or set(ROLES)
    names = set(words) - set(ROLES) or set(GROUPS)
    chosen = [w for w in WORKLOADS.values() if w.role in roles and names & {w.name, w.group}]
    if not chosen:
        raise ValueError(f"no workload matches {' '.join(words)}")
    return sorted(chosen, key=lambda w: GROUPS.index(w.group))
