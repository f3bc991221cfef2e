"""The "cuda" back end: schedules a graph for a GPU, and runs its kernels through CuPy.

`device` finds CuPy and compiles, `launches` writes the Python that runs a program, and `libraries`
calls cuBLAS and its kin. Describing a graph needs neither CuPy nor a GPU.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tracejit.codegen.cuda.module import Module, emit_module
from tracejit.ir import Graph
from tracejit.ops.general import Binding
from tracejit.ops.primitive import Array
from tracejit.runtime.cuda.device import processor_count, require_cupy
from tracejit.runtime.cuda.launches import Code, launcher
from tracejit.runtime.cuda.libraries import host_trips, warn_of_host_trips
from tracejit.runtime.executable import (
    GENERAL_SCRATCH_BYTES,
    Binder,
    Description,
    Executable,
    Layout,
    fits,
)
from tracejit.schedule.gpu.listing import list_launches
from tracejit.schedule.gpu.pipeline import schedule_for_gpu
from tracejit.schedule.gpu.target import GpuTarget
from tracejit.schedule.loop_ir.program import Program


def load(graph: Graph, layouts: Sequence[Layout], target: GpuTarget | None = None) -> Executable:
    """For inputs that are CuPy arrays and numbers. Tests pass a target with tiny tiles.

    A call compiles the graph if it is the first on its device, or the first with its arrays
    aligned as they are: a view such as `x[1:]` cannot be read 128 bits at a time.
    """
    return _binder(graph, layouts, target)(Binding())


def load_general(
    graph: Graph, layouts: Sequence[Layout], target: GpuTarget | None = None
) -> Binder | None:
    """Planned once ahead, to learn whether it can be."""
    program, _ = _translate(graph, layouts, target or _current_target())
    return _binder(graph, layouts, target) if program.arena_bytes <= GENERAL_SCRATCH_BYTES else None


def _binder(graph: Graph, general: Sequence[Layout], target: GpuTarget | None) -> Binder:
    cupy = require_cupy()
    arrays = [k for k, layout in enumerate(general) if layout.is_array]
    codes: dict[tuple[int, frozenset[int]], Code] = {}

    def code_for(device: int, unaligned: frozenset[int]) -> Code:
        if (device, unaligned) not in codes:
            chosen = replace(target or _current_target(), unaligned=unaligned)
            program, module = _translate(graph, general, chosen)
            if not codes:
                warn_of_host_trips(program)
            codes[device, unaligned] = Code.load(graph, program, module, chosen)
        return codes[device, unaligned]

    def bind(binding: Binding) -> Executable:
        layouts = [layout.bound(binding) for layout in general]
        launchers: dict[tuple[int, frozenset[int]], Executable] = {}
        latest: Executable | None = None

        def run(*inputs: Any) -> tuple[Array, ...] | None:
            nonlocal latest
            if latest and (results := latest(*inputs)) is not None:
                return results
            if not all(map(fits, inputs, layouts)):
                return None
            devices = {inputs[k].data.device_id for k in arrays}
            if len(devices) > 1:
                return None
            unaligned = frozenset(k for k in arrays if inputs[k].data.ptr % GpuTarget.vector_bytes)
            with cupy.cuda.Device(*devices) as device:
                if (key := (device.id, unaligned)) not in launchers:
                    launchers[key] = launcher(code_for(*key), layouts, binding)
                latest = found = launchers[key]
                return found(*inputs)

        return run

    return bind


def describe(graph: Graph, layouts: Sequence[Layout]) -> Description:
    """For the current device if the inputs are CuPy's, and else for an H100."""
    target = _current_target() if any(layout.on_device for layout in layouts) else GpuTarget()
    program, module = _translate(graph, layouts, target)
    notes = [*program.notes, *host_trips(program).values()]
    scratch = program.arena_bytes + module.status.nbytes
    return Description(list_launches(program), module.source, scratch, notes)


def _current_target() -> GpuTarget:
    return GpuTarget(threads=processor_count())


def _translate(
    graph: Graph, layouts: Sequence[Layout], target: GpuTarget
) -> tuple[Program, Module]:
    program = schedule_for_gpu(graph, [layout.strides for layout in layouts], target)
    numbers = {k for k, layout in enumerate(layouts) if not layout.is_array}
    return program, emit_module(program, numbers)
