"""Compiled gradients of ordinary NumPy code."""

from tracejit import dask, nn, onnx, optim, tree
from tracejit.api.checking import check_grads
from tracejit.api.control import cond, fori_loop, scan, while_loop
from tracejit.api.custom import checkpoint, custom_jvp, custom_vjp
from tracejit.api.derivatives import hessian, hvp, jacobian, jvp, vjp
from tracejit.api.gradients import grad, grad_jit, jit, stop_gradient, value_and_grad
from tracejit.api.settings import set_num_threads
from tracejit.api.vectorising import vmap
from tracejit.errors import PerformanceWarning, TraceError
from tracejit.graph import Graph, plot_graph, trace
from tracejit.storage import load, save
from tracejit.variable import Parameter, Variable, no_grad

__all__ = [
    "Graph",
    "Parameter",
    "PerformanceWarning",
    "TraceError",
    "Variable",
    "check_grads",
    "checkpoint",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "dask",
    "fori_loop",
    "grad",
    "grad_jit",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "load",
    "nn",
    "no_grad",
    "onnx",
    "optim",
    "plot_graph",
    "save",
    "scan",
    "set_num_threads",
    "stop_gradient",
    "trace",
    "tree",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
