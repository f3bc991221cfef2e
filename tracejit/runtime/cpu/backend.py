"""The "cpu" back end: schedules a graph, compiles it, and wraps the step for Python to call."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tracejit.codegen.cpu.steps import Assembly, emit_program
from tracejit.ir import ArrayType, Graph, Node
from tracejit.ir.lengths import Parameter
from tracejit.memory_limit import memory_limit
from tracejit.ops.checks import Check
from tracejit.ops.contraction import Contract
from tracejit.ops.general import Binding
from tracejit.ops.primitive import Array, Primitive
from tracejit.runtime.cpu.arenas import with_arena
from tracejit.runtime.cpu.host import Processor, host
from tracejit.runtime.cpu.launcher import launcher
from tracejit.runtime.cpu.machine_code import compile_assembly, link, on_compiler_thread
from tracejit.runtime.cpu.support import STACK_ARENA_BYTES, support
from tracejit.runtime.executable import (
    GENERAL_SCRATCH_BYTES,
    Binder,
    Description,
    Executable,
    Layout,
)
from tracejit.runtime.routines import Routine, find_routine, gemm_routine, syrk_routine
from tracejit.schedule.listing import list_kernels
from tracejit.schedule.loop_ir.program import Buffer, Call, Program
from tracejit.schedule.pipeline import schedule
from tracejit.schedule.target import Target

_ANY_STRIDE = -(2**63)


def load(
    graph: Graph,
    layouts: Sequence[Layout],
    processor: Processor | None = None,
    target: Target | None = None,
) -> Executable:
    """By default for this machine. Tests pass a lesser processor, or a target with tiny caches."""
    return on_compiler_thread(load_step(graph, layouts, processor, target).executable)


def load_step(
    graph: Graph,
    layouts: Sequence[Layout],
    processor: Processor | None = None,
    target: Target | None = None,
    gives_up_on: type[Exception] | None = None,
) -> LoadedStep:
    """A check with the error `gives_up_on` does not raise it: the step only stops."""
    code = _compile(graph, layouts, processor, target)
    return on_compiler_thread(lambda: LoadedStep(code, Binding(), gives_up_on))


def load_general(
    graph: Graph,
    layouts: Sequence[Layout],
    processor: Processor | None = None,
    target: Target | None = None,
) -> Binder | None:
    code = _compile(graph, layouts, processor, target)
    if code.arena_bytes > min(GENERAL_SCRATCH_BYTES, memory_limit() // 4):
        return None
    on_compiler_thread(launcher)
    calls = [entry.node.operation for entry in code.links if isinstance(entry, Call)]
    may_compile = not all(isinstance(operation, Check) for operation in calls)

    def bind(binding: Binding) -> Executable:
        if may_compile:
            return on_compiler_thread(lambda: LoadedStep(code, binding, None)).executable()
        return LoadedStep(code, binding, None).executable()

    return bind


def describe(graph: Graph, layouts: Sequence[Layout]) -> Description:
    program, assembly = _translate(graph, layouts, host(), host().target())
    calls = [call for call in assembly.links if isinstance(call, Call)]
    routines = on_compiler_thread(lambda: [_native_routine(call.node) for call in calls])
    workspace = max((routine.workspace_bytes for routine in routines if routine), default=0)
    scratch = program.arena_bytes + workspace
    return Description(list_kernels(program), assembly.text, scratch, program.notes)


def _translate(
    graph: Graph, layouts: Sequence[Layout], processor: Processor, target: Target
) -> tuple[Program, Assembly]:
    program = schedule(graph, [layout.strides for layout in layouts], target)
    return program, emit_program(program, processor.features)


class _Code(NamedTuple):
    """Machine code, and what its tables are made from."""

    library: Any
    links: Sequence[Buffer | Call | Parameter]
    arena_bytes: int
    layouts: Sequence[Layout]
    results: Sequence[ArrayType]


def _compile(
    graph: Graph, layouts: Sequence[Layout], processor: Processor | None, target: Target | None
) -> _Code:
    chosen = processor or host()
    program, assembly = _translate(graph, layouts, chosen, target or chosen.target())
    library = on_compiler_thread(
        lambda: link(compile_assembly(assembly.text, chosen), ["step"], support())
    )
    results = [value.type for value in graph.outputs]
    return _Code(library, assembly.links, program.arena_bytes, layouts, results)


class LoadedStep:
    """Loaded code and the tables that `entry.ll` reads. It keeps alive all that they point to."""

    def __init__(self, code: _Code, binding: Binding, gives_up_on: type[Exception] | None) -> None:
        self._gives_up_on, self._library, self.arena_bytes = (
            gives_up_on,
            code.library,
            code.arena_bytes,
        )
        self._results, self._inputs = list(map(binding.type, code.results)), len(code.layouts)
        self._kept: list[Any] = []
        self._workspace_bytes = 0
        links = self._table([word for entry in code.links for word in self._link(entry, binding)])
        self.scratch_bytes = code.arena_bytes + self._workspace_bytes
        expected = [self._table(_expectation(layout.bound(binding))) for layout in code.layouts]
        expected += [self._table([id(np.ndarray), 0, 0, 0, -1])] * len(self._results)
        foreign = ord(">" if sys.byteorder == "little" else "<")
        header = self._library["step"], links, tuple.__basicsize__, code.arena_bytes, foreign
        self.address, self.links = header[0], links
        self._plan = self._table([*header, len(expected), *expected])

    def executable(self) -> Executable:
        launch = launcher()
        if self.scratch_bytes > STACK_ARENA_BYTES:
            launch = with_arena(launch, self.scratch_bytes)
        make = _runner(self._inputs, len(self._results))
        run = make(launch, self._plan, *[part for type in self._results for part in type])
        run.step = self
        return run

    def _table(self, words: Sequence[int]) -> int:
        self._kept.append((ctypes.c_int64 * len(words))(*words))
        return ctypes.addressof(self._kept[-1])

    def _link(self, entry: Buffer | Call | Parameter, binding: Binding) -> tuple[int, int]:
        if isinstance(entry, Parameter):
            return binding.parameters[entry.position], 0
        if isinstance(entry, Buffer):
            self._kept.append(entry.contents_in(binding))
            return self._kept[-1].ctypes.data, 0
        node = binding.node(entry.node)
        operation = node.operation
        if isinstance(operation, Check) and operation.error is self._gives_up_on:
            return support()["tracejit_give_up"], 0
        routine = _native_routine(node)
        if routine is None:
            self._kept.append(_callback(node))
            routine = Routine(support()["tracejit_call_python"], (id(self._kept[-1]),), 0)
        self._workspace_bytes = max(self._workspace_bytes, routine.workspace_bytes)
        return routine.address, self._table(routine.settings)


@lru_cache(maxsize=64)
def _runner(inputs: int, results: int) -> Callable[..., Any]:
    """Takes `launch`, a plan, and each result's shape and dtype. Gives the executable."""
    xs, rs = (
        "".join(f"{name}{k}, " for k in range(n)) for name, n in (("x", inputs), ("r", results))
    )
    types = "".join(f"shape{k}, dtype{k}, " for k in range(results))
    lines = [f"def make(launch, plan, {types}):", f" def run({xs}):"]
    lines += [f"  r{k} = empty(shape{k}, dtype{k})" for k in range(results)]
    lines += [f"  if not launch(plan, ({xs}{rs}), 0):", f"   return ({rs})", " return run"]
    names: dict[str, Any] = {"empty": np.empty}
    exec(compile("\n".join(lines), "<tracejit step>", "exec"), names)
    return names.pop("make")


def _native_routine(node: Node) -> Routine | None:
    if isinstance(node.operation, Contract):
        matrices = node.operation.as_matrices(*[value.shape for value in node.inputs])
        assert matrices
        if matrices.is_symmetric(*node.inputs):
            return syrk_routine(node.outputs[0].dtype, matrices)
        return gemm_routine(node.outputs[0].dtype, *matrices)
    return find_routine(node.operation, [value.type for value in node.inputs])


def _expectation(layout: Layout) -> list[int]:
    container, dtype, shape, strides = layout
    if container is not np.ndarray:
        return [id(container), 2 if container in (int, bool) else 1]
    words = [id(container), 0, ord(dtype.kind), dtype.itemsize, len(shape)]
    for n, stride in zip(shape, strides, strict=True):
        words += n, stride * dtype.itemsize if n > 1 and all(shape) else _ANY_STRIDE
    return words


def _callback(node: Node) -> Callable[[int], None]:
    """Evaluates a node in Python, given the address of the addresses of its arrays."""
    primitive, inputs = node.operation, len(node.inputs)
    types = [value.type for value in (*node.inputs, *node.outputs)]
    # Held here, since ctypes would make these classes anew after each garbage collection.
    buffers = [ctypes.c_char * (type.size * type.dtype.itemsize) for type in types]
    assert isinstance(primitive, Primitive)

    def callback(table: int) -> None:
        arrays: list[Array] = []
        for k, type in enumerate(types):
            address = ctypes.c_size_t.from_address(table + 8 * k).value
            memory = buffers[k].from_address(address)
            arrays.append(np.ndarray(type.shape, type.dtype, memoryview(memory)))
        # The operands are copied, since the callee may keep them and their memory is reused.
        results = primitive.evaluate(*[array.copy() for array in arrays[:inputs]])
        for array, result in zip(arrays[inputs:], results, strict=True):
            array[...] = result

    return callback
