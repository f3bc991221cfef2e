"""Runs a program on the current device and stream: kernels, library calls, loops and branches.

Memory comes from CuPy's pool and goes back when the call returns, which is safe because the pool
hands it out again only on the same stream. The host waits for the device only to read a flag that
it must branch on, or the status of the checks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tracejit.codegen.cuda.declarations import Number, Parameter
from tracejit.codegen.cuda.module import DETAIL_WORDS, Module
from tracejit.ir import ArrayType, Graph, lengths
from tracejit.ops.checks import Check
from tracejit.ops.control import COUNT, FLAG
from tracejit.ops.general import Binding
from tracejit.ops.primitive import Array
from tracejit.runtime.cuda import libraries
from tracejit.runtime.cuda.device import load_kernels, require_cupy
from tracejit.runtime.executable import Layout
from tracejit.schedule.gpu.kernels import Kernel
from tracejit.schedule.gpu.target import GpuTarget
from tracejit.schedule.loop_ir.program import Branch, Buffer, Call, Program, Repeat, Step


@dataclass
class _Frame:
    """One call. `values` holds what a kernel is passed for each parameter: an address is an int,
    which CuPy passes in 64 bits."""

    inputs: Sequence[Any]
    values: dict[Parameter, Any]
    status: Any = None


Action = Callable[[_Frame], None]


class Code(NamedTuple):
    """A program's kernels, loaded on one device."""

    results: Sequence[ArrayType]
    program: Program
    module: Module
    kernels: Any

    @classmethod
    def load(cls, graph: Graph, program: Program, module: Module) -> Code:
        kernels = load_kernels(module.source, [name for name, _ in module.signatures.values()])
        return cls([value.type for value in graph.outputs], program, module, kernels)


class Launcher:
    """Make it, and run it, with its device current. It holds nothing that a call changes."""

    def __init__(self, code: Code, layouts: Sequence[Layout], binding: Binding) -> None:
        results, program, module, self._kernels = code
        self._cupy, self._module, self._binding = require_cupy(), module, binding
        self._device = self._cupy.cuda.Device().id
        self._results = list(map(binding.type, results))
        self._arena_bytes = program.arena_bytes
        self._numbers = {k: x.dtype for k, x in enumerate(layouts) if not x.is_array}
        passed = (each for _, parameters in module.signatures.values() for each in parameters)
        self._sizes = {
            p: binding.parameters[p.position] for p in passed if isinstance(p, lengths.Parameter)
        }
        buffers = dict.fromkeys(b for step in program.steps for b in (*step.reads, *step.writes))
        self._arguments = [b for b in buffers if b.home == "argument" and not self._is_number(b)]
        self._temporaries = [b for b in buffers if b.home not in ("argument", "constant")]
        self._tables = {
            buffer: self._cupy.asarray(buffer.contents_in(binding))
            for buffer in buffers
            if buffer.home == "constant"
        }
        if self._tables:  # a later call may be on another stream
            self._cupy.cuda.get_current_stream().synchronize()
        self._body = self._sequence(program.steps)

    def run(self, inputs: Sequence[Any]) -> tuple[Array, ...]:
        cupy, module = self._cupy, self._module
        results = tuple([cupy.empty(shape, dtype) for shape, dtype in self._results])
        arena = cupy.empty((self._arena_bytes,), np.uint8)
        arguments, start = (*inputs, *results), arena.data.ptr
        values: dict[Parameter, Any] = {b: start + b.place for b in self._temporaries}
        values.update({buffer: arguments[buffer.place].data.ptr for buffer in self._arguments})
        values.update({buffer: table.data.ptr for buffer, table in self._tables.items()})
        values.update(self._sizes.items())
        for position, dtype in self._numbers.items():
            number = dtype.type(inputs[position])
            parts = (number.real, number.imag) if dtype.kind == "c" else (number,)
            values.update({Number(position, k): part for k, part in enumerate(parts)})
        frame = _Frame(inputs, values)
        if module.checks:
            frame.status = cupy.zeros(module.status.shape, module.status.dtype)
            values[module.status] = frame.status.data.ptr
        self._body(frame)
        self._raise_any_failure(frame)
        return results

    def _is_number(self, buffer: Buffer) -> bool:
        return buffer.home == "argument" and buffer.place in self._numbers

    def _sequence(self, steps: Sequence[Step]) -> Action:
        actions = [self._action(step) for step in steps]

        def sequence(frame: _Frame) -> None:
            for action in actions:
                action(frame)

        return sequence

    def _action(self, step: Step) -> Action:
        if isinstance(step, Kernel):
            name, parameters = self._module.signatures[step]
            kernel, grid, block = self._kernels[name], (step.blocks,), (step.threads,)
            return lambda frame: kernel(grid, block, tuple([frame.values[p] for p in parameters]))
        if isinstance(step, Call):
            call = replace(step, node=self._binding.node(step.node))
            return lambda frame: self._call(call, frame)
        if isinstance(step, Repeat):
            body = self._sequence(step.body)
            return lambda frame: self._repeat(step, body, frame)
        assert isinstance(step, Branch)
        if_true, if_false = self._sequence(step.if_true), self._sequence(step.if_false)
        return lambda frame: (if_true if self._holds(step.flag, frame) else if_false)(frame)

    def _repeat(self, repeat: Repeat, body: Action, frame: _Frame) -> None:
        values = frame.values

        def one_pass() -> None:
            body(frame)
            values.update({buffer: values[other] for buffer, other in repeat.trades})

        if repeat.counter:
            count = self._scalar(repeat.count, COUNT, frame) if repeat.count else None
            extent = lengths.value_of(repeat.counter.extent, self._binding.parameters)
            passes = range(extent if count is None else count)
            for position in passes[:: -1 if repeat.reverse else 1]:
                values[repeat.counter] = position
                one_pass()
        else:
            assert repeat.flag
            while self._holds(repeat.flag, frame):
                one_pass()

    def _holds(self, flag: Buffer, frame: _Frame) -> bool:
        return bool(self._scalar(flag, FLAG, frame))

    def _scalar(self, buffer: Buffer, type: ArrayType, frame: _Frame) -> int:
        self._raise_any_failure(frame)  # after one, it may never have been written
        return int(self._view(buffer, type, frame).get())

    def _call(self, call: Call, frame: _Frame) -> None:
        node = call.node
        if libraries.needs_valid_operands(node):
            self._raise_any_failure(frame)
        operands = [
            self._view(b, x.type, frame) for b, x in zip(call.reads, node.inputs, strict=True)
        ]
        results = [
            self._view(b, x.type, frame) for b, x in zip(call.writes, node.outputs, strict=True)
        ]
        # Libraries may read a view's elements in pairs.
        aligned = [x.copy() if x.data.ptr % GpuTarget.vector_bytes else x for x in operands]
        libraries.run(node, aligned, results)

    def _view(self, buffer: Buffer, type: ArrayType, frame: _Frame) -> Any:
        """A C-ordered buffer as a CuPy array, which must not outlive the call."""
        cupy = self._cupy
        if self._is_number(buffer):
            number = np.asarray(frame.inputs[buffer.place]).reshape(1)
            return cupy.asarray(number.view(type.dtype).reshape(type.shape))
        size = type.size * type.dtype.itemsize
        memory = cupy.cuda.UnownedMemory(frame.values[buffer], size, None, self._device)
        return cupy.ndarray(type.shape, type.dtype, cupy.cuda.MemoryPointer(memory, 0))

    def _raise_any_failure(self, frame: _Frame) -> None:
        status = None if frame.status is None else frame.status.get()
        if status is None or not status[0]:
            return
        call = self._module.checks[status[0] - 1]
        details = []
        for k, (buffer, value) in enumerate(zip(call.reads[1:], call.node.inputs[1:], strict=True)):
            words = status[1 + DETAIL_WORDS * k :][: buffer.size]
            details.append(words.astype(f"u{buffer.dtype.itemsize}").view(value.dtype).reshape(()))
        check = self._binding.node(call.node).operation
        assert isinstance(check, Check)
        check.evaluate(np.array(False), *details)
