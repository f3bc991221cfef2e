"""The model-written programs that are timed, a module for each group."""

from bench.workloads import dense, fused, loop, model, small, wide
from bench.workloads.catalogue import GROUPS, ROLES, WORKLOADS, Workload, select

__all__ = [
    "GROUPS",
    "ROLES",
    "WORKLOADS",
    "Workload",
    "dense",
    "fused",
    "loop",
    "model",
    "select",
    "small",
    "wide",
]
