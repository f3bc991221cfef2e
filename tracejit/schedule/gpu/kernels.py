"""What the loop IR gains on a GPU: kernels, and nests whose loops are shared among threads.

In a `Program` for a GPU, the steps are kernels, library calls, and loops and branches that the
host drives. A region's parts are blocks, which take its tiles in turn.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, cast

from tracejit.schedule.loop_ir.expressions import Expression
from tracejit.schedule.loop_ir.program import Buffer, Loop, Nest, Region, Stage, Step, all_steps

ACROSS_TILES = -1


@dataclass(frozen=True)
class ThreadLoop(Loop):
    """Each of `lanes` threads, whose numbers are `spacing` apart, takes `copies` adjacent values.

    `unrolled` of its steps are printed side by side.
    """

    spacing: int = 1
    unrolled: int = 1


class Handling(NamedTuple):
    """How a stage reaches its buffer.

    held_from    It is combined in registers across the loops from this one inward, or across all
                 of them and `ACROSS_TILES`, then across threads, and then stored. None: at once.
    atomic       Other threads may combine into the same place meanwhile.
    compensated  Each thread's sum is long enough to need its rounding errors kept.
    """

    held_from: int | None = None
    atomic: bool = False
    compensated: bool = False

    @property
    def lasts(self) -> bool:
        return self.held_from == ACROSS_TILES


@dataclass(frozen=True)
class BlockNest(Nest):
    """A nest that the threads of one block run together, after a barrier if it `waits`.

    At the buffers and offsets in `packed`, a thread's copies move as one aligned access.
    """

    loops: tuple[ThreadLoop, ...]
    handlings: tuple[Handling, ...] = ()
    packed: frozenset[tuple[Buffer, Expression]] = frozenset()
    waits: bool = False

    @property
    def threads(self) -> int:
        return math.prod(loop.lanes for loop in self.loops)

    @property
    def vector(self) -> ThreadLoop | None:
        return next((loop for loop in self.loops if loop.copies > 1), None)

    def kept_loops(self, stage: Stage, depth: int) -> list[ThreadLoop]:
        """The loops, from `depth` inward, for each step of which a held stage has a register."""
        return [loop for loop in self.loops[max(depth, 0) :] if loop.variable not in stage.reduced]

    def registers(self, stage: Stage, depth: int) -> int:
        vector = self.vector
        copies = vector.copies if vector and vector.variable not in stage.reduced else 1
        return copies * math.prod(loop.steps for loop in self.kept_loops(stage, depth))

    def sharing_bits(self, stage: Stage) -> int:
        """The bits in which the numbers of threads that work on one result differ."""
        return sum((o.lanes - 1) * o.spacing for o in self.loops if o.variable in stage.reduced)


@dataclass(eq=False)
class Kernel:
    """One launch. With several blocks, its steps are tiled regions that need not wait for each
    other. One block may also run loops, branches and checks.

    Buffers in `shared` belong to a block, and those in `local` to a kernel's only thread. The
    compiler must leave registers for `resident` blocks to share a processor.
    """

    steps: list[Step]
    blocks: int
    threads: int
    shared: list[Buffer] = field(default_factory=list)
    local: list[Buffer] = field(default_factory=list)
    resident: int = 1

    @cached_property
    def reads(self) -> list[Buffer]:
        return _in_device_memory([buffer for step in self.steps for buffer in step.reads])

    @cached_property
    def writes(self) -> list[Buffer]:
        return _in_device_memory([buffer for step in self.steps for buffer in step.writes])

    @property
    def regions(self) -> list[Region]:
        return [step for step in all_steps(self.steps) if isinstance(step, Region)]


def _in_device_memory(buffers: Sequence[Buffer]) -> list[Buffer]:
    return [buffer for buffer in dict.fromkeys(buffers) if buffer.home not in ("stack", "tile")]


def block_nests(nests: Sequence[Nest]) -> Sequence[BlockNest]:
    """The nests of a region inside a kernel, as what they are."""
    return cast(Sequence[BlockNest], nests)


def kernels_of(steps: Sequence[Step]) -> Iterator[Kernel]:
    return (step for step in all_steps(steps) if isinstance(step, Kernel))
