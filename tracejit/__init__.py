"""Compiled gradients of ordinary NumPy code."""

from tracejit.api.gradients import grad, grad_jit, jit, stop_gradient, value_and_grad
from tracejit.api.settings import set_num_threads
from tracejit.errors import PerformanceWarning, TraceError

__all__ = [
    "PerformanceWarning",
    "TraceError",
    "grad",
    "grad_jit",
    "jit",
    "set_num_threads",
    "stop_gradient",
    "value_and_grad",
]
