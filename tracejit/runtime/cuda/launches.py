"""Writes the Python function that runs a program on the current stream. For `tanh(x @ w)`:

    def run(x0, x1):
        ...                                        # None, unless the inputs fit
        r0 = empty(k0, k1)
        arena = empty(k2, k3)
        ...
        a, b, out = k4[b0, b1, b2]                 # views of these addresses
        k5(a, b, out=out)                          # cuBLAS
        kernel_0((264,), (256,), (b2, b3,))
        return (r0,)

An address is an int, which CuPy passes in 64 bits. Memory comes from CuPy's pool and goes back when
the call returns, which is safe because the pool hands it out again only on the same stream. The
host waits for the device only to read a flag that it must branch on, or the status of the checks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from tracejit.codegen.cuda.declarations import Number, Parameter
from tracejit.codegen.cuda.module import Module
from tracejit.ir import ArrayType, Graph, lengths
from tracejit.ops.contraction import Contract
from tracejit.ops.control import COUNT, FLAG
from tracejit.ops.general import Binding
from tracejit.runtime.cuda import libraries
from tracejit.runtime.cuda.device import load_kernels, require_cupy
from tracejit.runtime.cuda.graphs import Replay
from tracejit.runtime.cuda.status import Status
from tracejit.runtime.cuda.views import Views
from tracejit.runtime.executable import Executable, Layout, fits
from tracejit.schedule.gpu.kernels import Kernel, kernels_of
from tracejit.schedule.gpu.target import GpuTarget
from tracejit.schedule.loop_ir.program import Branch, Buffer, Call, Program, Repeat, Step, all_steps

Lines = Iterator[str]


class Code(NamedTuple):
    """A program's kernels, loaded on one device."""

    results: Sequence[ArrayType]
    program: Program
    module: Module
    kernels: Any
    target: GpuTarget

    @classmethod
    def load(cls, graph: Graph, program: Program, module: Module, target: GpuTarget) -> Code:
        kernels = load_kernels(module.source, [name for name, _ in module.signatures.values()])
        return cls([value.type for value in graph.outputs], program, module, kernels, target)


def launcher(code: Code, layouts: Sequence[Layout], binding: Binding) -> Executable:
    """For the current device. It also gives None if that is no longer current, or if the inputs
    are elsewhere, or are not aligned as the code's target says."""
    writer = _Writer(code, layouts, binding)
    source, names = "\n".join(writer.source()), writer.constants
    exec(_compiled(source), names)
    return names.pop("run")


@lru_cache(maxsize=32)  # lengths are constants by name, so the bindings of a graph share their text
def _compiled(source: str) -> CodeType:
    return compile(source, "<tracejit launches>", "exec")


class _Writer:
    def __init__(self, code: Code, layouts: Sequence[Layout], binding: Binding) -> None:
        self._code, self._layouts, self._binding = code, layouts, binding
        self._cupy = cupy = require_cupy()
        self._device, self._module = cupy.cuda.Device().id, code.module
        self._numbers = {k: x.dtype for k, x in enumerate(layouts) if not x.is_array}
        self._names: dict[Parameter, str] = {}
        self._definitions: list[str] = []
        self.constants: dict[str, Any] = {
            **code.kernels,
            "empty": cupy.empty,
            "current_device": cupy.cuda.runtime.getDevice,
            "fits": fits,
            "Replay": partial(Replay, cupy),
            "status": Status(cupy, code.module, binding),
            "__name__": __name__,
        }

    def source(self) -> Lines:
        steps, checks = self._code.program.steps, bool(self._module.checks)
        count = max((k + 1 for k, step in enumerate(steps) if _has_checks([step])), default=0)
        # With work left after the last check, the host need not wait for that work.
        is_early = checks and count < len(steps)
        body = list(self._steps(steps[: count if is_early else None], False))
        if is_early:
            body += ["mark = status.mark()", *self._steps(steps[count:], False)]
        if checks:
            body.append(
                f"if unread: status.{'read_at(mark, words)' if is_early else 'read(words)'}"
            )
        results = _listed([f"r{k}" for k in range(len(self._code.results))])
        yield from self._definitions
        yield f"def run({_listed([f'x{k}' for k in range(len(self._layouts))])}):"
        yield from _indented([*self._guards(), *self._memory(), *body, f"return ({results})"])

    def _constant(self, item: Any) -> str:
        name = f"k{len(self.constants)}"
        self.constants[name] = item
        return name

    def _name(self, parameter: Parameter) -> str:
        if isinstance(parameter, Buffer) and parameter.home == "argument":
            return self._names.setdefault(parameter, f"at{parameter.place}")
        return self._names.setdefault(parameter, f"b{len(self._names)}")

    def _guards(self) -> Lines:
        """The quick test knows one spelling of the strides. `fits` knows them all."""
        constant, target = self._constant, self._code.target
        misplaced = [f"current_device() != {self._device}"]
        for k, layout in enumerate(self._layouts):
            x, tests = f"x{k}", [f"type(x{k}) is {constant(layout.container)}"]
            if layout.is_array:
                tests += [
                    f"{x}.shape == {constant(layout.shape)}",
                    f"{x}.strides == {constant(_usual_strides(layout))}",
                    f"{x}.dtype is {constant(layout.dtype)}",
                ]
            elif layout.container is int:
                tests.append(f"{-(2**63)} <= {x} < {2**63}")
            yield f"if not ({' and '.join(tests)} or fits({x}, {constant(layout)})): return None"
            if layout.is_array:
                yield f"data{k} = {x}.data; at{k} = data{k}.ptr"
                misplaced.append(f"data{k}.device_id != {self._device}")
                misplaced.append(
                    "not " * (k in target.unaligned) + f"at{k} % {target.vector_bytes}"
                )
        yield f"if {' or '.join(misplaced)}: return None"

    def _memory(self) -> Lines:
        """Allocates, and defines every name that the steps have used."""
        constant, binding, cupy = self._constant, self._binding, self._cupy
        for k, (shape, dtype) in enumerate(map(binding.type, self._code.results)):
            yield f"r{k} = empty({constant(shape)}, {constant(dtype)})"
            yield f"at{len(self._layouts) + k} = r{k}.data.ptr"
        if size := self._code.program.arena_bytes:
            yield f"arena = empty(({size},), {constant(np.dtype(np.uint8))})"
        yield f"start = {'arena.data.ptr' if size else 0}"
        tables = []
        for what, name in self._names.items():
            if what is self._module.status:
                yield f"words = {constant(cupy.zeros)}({what.shape}, {constant(what.dtype)})"
                yield f"{name} = words.data.ptr; unread = False"
            elif isinstance(what, Number):
                dtype = self._numbers[what.position]
                part = (".real", ".imag")[what.part] if dtype.kind == "c" else ""
                yield f"{name} = {constant(dtype.type)}(x{what.position}){part}"
            elif isinstance(what, lengths.Parameter):
                yield f"{name} = {constant(binding.parameters[what.position])}"
            elif isinstance(what, Buffer) and what.home == "constant":
                tables.append(cupy.asarray(what.contents_in(binding)))
                yield f"{name} = {constant(tables[-1].data.ptr)}"
            elif isinstance(what, Buffer) and what.home != "argument":
                yield f"{name} = start + {what.place}"
        if tables:
            constant(tables)  # which keeps them alive
            cupy.cuda.get_current_stream().synchronize()  # a later call may be on another stream

    def _steps(self, steps: Sequence[Step], is_replayed: bool) -> Lines:
        for may_replay, group in groupby(steps, self._may_replay):
            run, target = list(group), self._code.target
            if may_replay and not is_replayed and self._launches(run) >= target.fewest_replayed:
                yield from self._replayed(run)
                yield from ["unread = True"] * _has_checks(run)
            else:
                yield from (line for step in run for line in self._step(step, is_replayed))

    def _may_replay(self, step: Step) -> bool:
        """Whether it is only kernels, whose arguments are the same on each pass of an outer loop.

        CuPy lets no library be called while a graph is captured.
        """
        inside = list(all_steps([step]))
        if not all(
            isinstance(s, Kernel) or (isinstance(s, Repeat) and not s.control) for s in inside
        ):
            return False
        counters = {s.counter for s in inside if isinstance(s, Repeat)}
        others = (p for p in self._parameters([step]) if p not in counters)
        if not all(isinstance(p, Buffer | Number | lengths.Parameter) for p in others):
            return False
        return self._launches([step]) <= self._code.target.most_replayed

    def _parameters(self, steps: Sequence[Step]) -> list[Parameter]:
        signatures = self._module.signatures
        return [p for kernel in kernels_of(steps) for p in signatures[kernel][1]]

    def _launches(self, steps: Sequence[Step]) -> int:
        return sum(
            self._passes(s) * self._launches(s.body) if isinstance(s, Repeat) else 1 for s in steps
        )

    def _passes(self, repeat: Repeat) -> int:
        assert repeat.counter
        return lengths.value_of(repeat.counter.extent, self._binding.parameters)

    def _replayed(self, steps: Sequence[Step]) -> Lines:
        loops = [step for step in all_steps(steps) if isinstance(step, Repeat)]
        traded = list(dict.fromkeys(b for loop in loops for pair in loop.trades for b in pair))
        counters = {loop.counter for loop in loops}
        passed = [
            p for p in dict.fromkeys([*self._parameters(steps), *traded]) if p not in counters
        ]
        # 0.0 equals -0.0, so the bits of a number are part of what a graph is looked up by.
        bits = [f"{self._name(p)}.tobytes()" for p in passed if isinstance(p, Number)]
        given, moved = (_listed([*dict.fromkeys(map(self._name, x))]) for x in (passed, traded))
        name, body = f"replay{len(self._definitions)}", list(self._steps(steps, True))
        self._definitions += [
            f"def {name}({given} *bits):",
            *_indented([*body, f"return ({moved})"]),
        ]
        self._definitions.append(f"{name} = Replay({name}).run")
        yield f"{moved} = " * bool(traded) + f"{name}({given} {_listed(bits)})"

    def _step(self, step: Step, is_replayed: bool) -> Lines:
        if isinstance(step, Kernel):
            name, parameters = self._module.signatures[step]
            arguments = _listed(list(map(self._name, parameters)))
            yield f"{name}(({step.blocks},), ({step.threads},), ({arguments}))"
            if not is_replayed and _has_checks([step]):
                yield "unread = True"
        elif isinstance(step, Call):
            yield from self._call(replace(step, node=self._binding.node(step.node)))
        elif isinstance(step, Repeat):
            yield from self._repeat(step, is_replayed)
        else:
            assert isinstance(step, Branch)
            yield from self._read(step.flag, FLAG)
            for heading, body in ("if scalar:", step.if_true), ("else:", step.if_false):
                yield heading
                yield from _indented(list(self._steps(body, False)))

    def _repeat(self, repeat: Repeat, is_replayed: bool) -> Lines:
        body = list(self._steps(repeat.body, is_replayed))
        if repeat.trades:
            sides = (
                _listed(list(map(self._name, side))) for side in zip(*repeat.trades, strict=True)
            )
            body.append(" = ".join(sides))
        if repeat.counter:
            if repeat.count:
                yield from self._read(repeat.count, COUNT)
            passes = f"range({'scalar' if repeat.count else self._constant(self._passes(repeat))})"
            yield f"for {self._name(repeat.counter)} in {passes}{'[::-1]' * repeat.reverse}:"
        else:
            assert repeat.flag
            yield "while True:"
            body = [*self._read(repeat.flag, FLAG), "if not scalar: break", *body]
        yield from _indented(body)

    def _settle(self) -> Lines:
        if self._module.checks:
            yield "if unread: unread = False; status.read(words)"

    def _read(self, buffer: Buffer, type: ArrayType) -> Lines:
        """Sets `scalar`."""
        yield from self._settle()  # after a failed check, it may never have been written
        if self._is_number(buffer):
            yield f"scalar = int(x{buffer.place})"
        else:
            views = self._constant(Views(self._cupy, [type], tuple))
            yield f"scalar = int({views}[{self._name(buffer)},][0].get())"

    def _is_number(self, buffer: Buffer) -> bool:
        return buffer.home == "argument" and buffer.place in self._numbers

    def _call(self, call: Call) -> Lines:
        node, cupy, constant = call.node, self._cupy, self._constant
        if libraries.needs_valid_operands(node):
            yield from self._settle()
        types, addresses = [value.type for value in (*node.inputs, *node.outputs)], []
        for k, buffer in enumerate([*call.reads, *call.writes]):
            address = f"copy{k}.data.ptr"
            if self._is_number(buffer):
                number = f"{constant(np.array)}(x{buffer.place}, ndmin=1)"
                yield f"copy{k} = {constant(cupy.asarray)}({number})"
            elif buffer.home == "argument" and buffer.place in self._code.target.unaligned:
                view = f"{constant(Views(cupy, [types[k]], tuple))}[{self._name(buffer)},][0]"
                yield f"copy{k} = {view}.copy()"  # libraries may read elements in pairs
            else:
                address = self._name(buffer)
            addresses.append(address)
        if isinstance(node.operation, Contract):
            multiply, arrange = libraries.product(node)
            yield f"a, b, out = {constant(Views(cupy, types, arrange))}[{_listed(addresses)}]"
            yield f"{constant(multiply)}(a, b, out=out)"
        else:
            views = f"{constant(Views(cupy, types, tuple))}[{_listed(addresses)}]"
            yield f"{constant(libraries.caller(node))}({views})"


def _has_checks(steps: Sequence[Step]) -> bool:
    return any(isinstance(s, Call) for kernel in kernels_of(steps) for s in all_steps(kernel.steps))


def _usual_strides(layout: Layout) -> tuple[int, ...]:
    """In bytes. An axis that is never stepped along has the stride that C order gives it."""
    steps = zip(layout.shape, layout.strides, lengths.c_strides(layout.shape), strict=True)
    return tuple(layout.dtype.itemsize * (own if n > 1 else usual) for n, own, usual in steps)


def _listed(codes: Sequence[str]) -> str:
    return " ".join(f"{code}," for code in codes)


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines or ["pass"]]
