"""The "numba" back end: runs the module that `explain` shows.

Only two things are put into it. A check raises tracejit's own error, and a library routine is the
node's own primitive, so that it may be the user's function. The module that is shown also holds the
graph's rerun, which a compiled function loads only when it needs it.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.codegen.numba.module import Function, Parameter, PythonModule, emit_module
from tracejit.ir import Graph
from tracejit.ops.contraction import Matrices
from tracejit.ops.interpreter import evaluate
from tracejit.ops.primitive import Array
from tracejit.runtime.cpu.host import host
from tracejit.runtime.cpu.machine_code import on_compiler_thread
from tracejit.runtime.executable import Context, Description, Executable, Layout, fits
from tracejit.schedule.listing import list_kernels
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.program import Program
from tracejit.schedule.pipeline import plan_steps
from tracejit.schedule.target import Target

_NO_CONTEXT = Context()


class _PlainLoops(Target):
    def prefers_library(self, product: Matrices, itemsize: int, is_symmetric: bool) -> bool:
        """Plain loops have no blocks of registers, so NumPy wins all but thin or small products."""
        sides = product.m, product.n, product.k
        return min(sides) >= 8 and math.prod(sides) >= 2**16


def load(graph: Graph, layouts: Sequence[Layout]) -> Executable:
    module = _translate(graph, layouts, _NO_CONTEXT)[1]
    step = on_compiler_thread(lambda: _compiled(module))

    def run(*inputs: Any) -> tuple[Array, ...] | None:
        return step(*inputs) if all(map(fits, inputs, layouts)) else None

    return run


def describe(
    graph: Graph, layouts: Sequence[Layout], context: Context = _NO_CONTEXT
) -> Description:
    program, module = _translate(graph, layouts, context)
    return Description(list_kernels(program), module.text, module.scratch_bytes, program.notes)


def _translate(
    graph: Graph, layouts: Sequence[Layout], context: Context
) -> tuple[Program, PythonModule]:
    """For one thread, since Numba's own pools abort after a fork or on concurrent calls."""
    target = _PlainLoops(**vars(host().target()))
    target = dataclasses.replace(target, threads=1, panel_reuse=2**62)
    strides = [layout.dense(np.ndarray).strides for layout in layouts]
    with ex.sharing():
        steps, notes = plan_steps(graph, strides, target)
        rerun = None
        if context.rerun:
            error, other = context.rerun[0], context.rerun[1]()
            rerun = error, Function(other, plan_steps(other, strides, target)[0])
        return Program(steps, 0, notes), emit_module(Function(graph, steps, context.labels), rerun)


def _compiled(module: PythonModule) -> Any:
    from tracejit.runtime.numba_cache import jit_enabled  # imports Numba

    checks = [call.node.operation for call in module.checks]

    def raise_error(number: int, error: Any, message: str, details: Sequence[Any]) -> None:
        evaluate(checks[number - 1], [np.asarray(x) for x in (False, *details)])

    names: dict[str, Any] = {"__name__": __name__}
    with jit_enabled():
        exec(compile(module.text, "<tracejit loops>", "exec"), names)
        for name, parameters in module.signatures.items():
            names[name].compile(tuple(map(_numba_type, parameters)))
            names[name].disable_compile()
    names["raise_error"] = raise_error
    for name, node in module.routines.items():
        names[name] = node.operation.evaluate  # type: ignore[attr-defined]
    return names["step"]


def _numba_type(parameter: Parameter) -> Any:
    import numba

    dtype, rank, is_read_only = parameter
    element = numba.from_dtype(dtype)
    return numba.types.Array(element, rank, "C", readonly=is_read_only) if rank else element
