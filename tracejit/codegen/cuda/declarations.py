"""Names and declares what a kernel's body mentions: its parameters, and its own arrays.

A kernel takes the address of each buffer that it touches in device memory, the numbers among the
inputs by value, the counter of each loop that the host drives, and the parameters of its lengths.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field
from typing import NamedTuple

from tracejit.codegen.cuda.text import Text, type_name
from tracejit.ir import lengths
from tracejit.schedule.gpu.kernels import Kernel
from tracejit.schedule.loop_ir.expressions import Expression
from tracejit.schedule.loop_ir.program import Buffer, Repeat, all_steps


class Number(NamedTuple):
    """A real part of the input at `position`, which is passed by value."""

    position: int
    part: int


Named = Buffer | Expression | lengths.Parameter
Parameter = Named | Number


@dataclass
class Buffers:
    """What the kernels of a module share. `numbers` are the inputs that are passed by value."""

    numbers: Set[int]
    status: Buffer
    _names: dict[Buffer, str] = field(default_factory=dict)

    def name(self, buffer: Buffer) -> str:
        """The same in every kernel."""
        if buffer is self.status:
            return "status"
        if buffer.home == "argument":
            return f"argument{buffer.place}"
        prefix = {"temporary": "buffer", "constant": "table"}.get(buffer.home, "local")
        return self._names.setdefault(buffer, f"{prefix}{len(self._names)}")


class Declarations:
    """Of one kernel: `parameters` has the text of each, and `lines` open its body.

    `traded` are the buffers whose memory the kernel's own loops swap.
    """

    def __init__(self, kernel: Kernel, buffers: Buffers, text: Text) -> None:
        self._kernel, self._buffers, self._text = kernel, buffers, text
        self.parameters: dict[Parameter, str] = {}
        self.lines: list[str] = []
        self.names: dict[Named, str] = {}
        loops = (step for step in all_steps(kernel.steps) if isinstance(step, Repeat))
        self.traded = list(dict.fromkeys(buffer for loop in loops for buffer, _ in loop.trades))
        self._written = {*kernel.writes, buffers.status}
        self._restricted = self._written if kernel.threads == 1 else _stored_once(kernel)

    def name(self, what: Named) -> str:
        """Of a buffer, a counter or a parameter, which is declared when it is first used."""
        if what not in self.names:
            if isinstance(what, Buffer):
                self.names[what] = self._buffers.name(what)
                self._declare(what, self.names[what])
            else:
                self.names[what] = self._text.fresh(
                    "pass" if isinstance(what, Expression) else "size"
                )
                self.parameters[what] = f"i64 {self.names[what]}"
        return self.names[what]

    def length(self, n: int) -> str:
        """An int, or the formula of a `Length`."""
        if type(n) is not lengths.Length:
            return str(n)
        terms = [[str(c)] * (c != 1 or not ps) + list(map(self.name, ps)) for ps, c in n.terms]
        text = " + ".join(map(" * ".join, terms))
        return text if text.isalnum() else f"({text})"

    def _declare(self, buffer: Buffer, name: str) -> None:
        type, count = type_name(buffer.dtype), buffer.nbytes // buffer.dtype.itemsize
        is_exact = not lengths.varies(buffer.shape) or buffer.home == "temporary"
        room = f" /* {count} */" * is_exact
        if buffer in self._kernel.local:
            self.lines.append(f"__align__(16) {type} {name}[{count}];")
        elif buffer in self._kernel.shared:
            self.lines.append(f"__shared__ __align__(16) {type} {name}[{count}];")
        elif buffer.home == "tile":
            workspace = self._kernel.regions[0].workspace
            assert workspace
            start = f"{self.name(workspace)} + i64(blockIdx.x) * {workspace.shape[1]}"
            cast = f"reinterpret_cast<{type}*>({start} + {buffer.place})"
            self.lines.append(f"{type}* const {name} = {cast};")
        elif buffer.home == "argument" and buffer.place in self._buffers.numbers:
            parts = {Number(buffer.place, k): f"{name}_{k}" for k in range(buffer.size)}
            self.parameters |= {number: f"{type} {part}" for number, part in parts.items()}
            self.lines.append(
                f"__align__(16) const {type} {name}[] = {{{', '.join(parts.values())}}};"
            )
        elif buffer in self.traded:
            self.parameters[buffer] = f"{type}* {name}_home /* {count} */"
            self.lines.append(f"{type}* {name} = {name}_home;")
        elif buffer in self._written:
            restrict = " __restrict__" if buffer in self._restricted else ""
            self.parameters[buffer] = f"{type}*{restrict} {name}{room}"
        else:
            extent = "" if buffer.home == "argument" else room
            self.parameters[buffer] = f"const {type}* __restrict__ {name}{extent}"


def _stored_once(kernel: Kernel) -> set[Buffer]:
    """The buffers that one stage of a grid writes, and that nothing there reads.

    A compiler may move accesses through a restricted pointer across a barrier, so where threads
    cooperate only these are restricted.
    """
    stages = [stage for region in kernel.regions for stage in region.stages]
    stores = Counter(stage.buffer for stage in stages)
    read = {*kernel.reads, *(s.buffer for s in stages if s.combine and not s.fresh)}
    return {b for b in stores if stores[b] == 1 and b not in read} if kernel.blocks > 1 else set()
