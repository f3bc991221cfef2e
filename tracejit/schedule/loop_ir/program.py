"""The loop IR: buffers, the stages that fill them, and the loops and steps that run the stages.

Lowering gives a list of steps in which each `Stage` stands alone. Scheduling replaces the stages by
`Region`s of `Nest`s, and turns each load into a fetch. An emitter prints the resulting `Program`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tracejit.ir import Node, Shape, Source, dense_strides
from tracejit.ir.lengths import Length, c_strides
from tracejit.ops.general import Binding
from tracejit.ops.primitive import Array
from tracejit.ops.reductions import identity
from tracejit.schedule.loop_ir.expressions import (
    Expression,
    Indices,
    substitute,
    variable,
    walk,
    within,
)
from tracejit.schedule.rounding import pieces, round_up

LONG_REGION = 256  # stages; the values of a longer region go through memory, to compile quickly
ENDLESS = 2**61  # the extent of a counter with no bound, which no loop lives to reach
Home = Literal["argument", "constant", "temporary", "stack", "tile"]


@dataclass(eq=False)
class Buffer:
    """Memory for a real array, with no unit axes. A complex array has a last axis of two.

    home     "argument": input or result number `place`. "constant": holds `contents`, or with
             none of them item `place` of a binding.
             "temporary": `place` bytes into the arena. "stack": small enough for registers.
             "tile": `place` bytes into the workspace of the thread that runs its region.
    strides  In elements. None while the scheduler is still free to choose.
    window   For a tile's buffer, the axes of which it holds only the current tile.
    panel    (axis, width): that axis is cut into panels, each of which is contiguous.
    ring     Buffers, this among them, that trade their memory as a loop runs.
    is_tape  It is written once, from its start on, and is too long for the cache.
    """

    shape: Shape
    dtype: np.dtype[Any]
    home: Home = "temporary"
    strides: tuple[int, ...] | None = None
    place: int = 0
    contents: Array | None = None
    window: dict[int, Tile] = field(default_factory=dict)
    panel: tuple[int, int] | None = None
    ring: list[Buffer] | None = None
    is_tape: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def contents_in(self, binding: Binding) -> Array:
        """A constant's elements, in C order."""
        if self.contents is None:
            return binding.contents(self.place, self.dtype)
        return np.ascontiguousarray(self.contents)

    def fix_layout(self) -> None:
        """End the scheduler's freedom to choose the strides: C order, unless it has chosen."""
        self.strides = self.strides or c_strides(self.shape)

    @property
    def contiguous_axis(self) -> int | None:
        """The axis with the shortest stride, once that is fixed or by default."""
        strides = self.strides or dense_strides(self.shape)
        return min(
            (k for k, n in enumerate(strides) if n), key=lambda k: abs(strides[k]), default=None
        )

    @property
    def held_shape(self) -> Shape:
        window = self.window
        return tuple(window[k].size if k in window else n for k, n in enumerate(self.shape))

    @property
    def nbytes(self) -> int:
        """The memory that it spans."""
        shape = list(self.held_shape)
        if self.panel:
            axis, width = self.panel
            shape[axis] = round_up(shape[axis], width)
        spans = [n * stride for n, stride in zip(shape, self.strides or (), strict=False)]
        return self.dtype.itemsize * max([math.prod(shape), *spans])


@dataclass(frozen=True, eq=False)
class Stage:
    """For every value of `variables`, where `mask` holds: `buffer[indices] = value`.

    combine  The scalar function that joins the value to what the buffer holds, or None.
    fresh    What the buffer holds counts as the identity of `combine`.
    product  The value is a multiplication that may be fused with the addition.
    ordered  Writes may collide, and those that do must land in the order of `variables`.
    running  The variable along which each partial result is stored, backward if `reverse`.
    tiled    The variables that run over the tiles of its region.
    limits   Pairs of a variable and a number that it stays below, which is known only at run time.
    """

    variables: Indices
    buffer: Buffer
    indices: Indices
    value: Expression
    mask: Expression
    source: Source | None = None
    combine: str | None = None
    fresh: bool = False
    product: bool = False
    ordered: bool = False
    running: Expression | None = None
    reverse: bool = False
    tiled: Indices = ()
    limits: tuple[tuple[Expression, Expression], ...] = ()

    @property
    def roots(self) -> Indices:
        return (*[stop for _, stop in self.limits], *self.indices, self.mask, self.value)

    @cached_property
    def expressions(self) -> list[Expression]:
        return walk(self.roots)

    @cached_property
    def loads(self) -> list[Expression]:
        return [e for e in self.expressions if e.kind in ("load", "fetch")]

    @cached_property
    def reduced(self) -> Indices:
        """The variables that it combines along, and may hold its results in registers across."""
        if not self.combine or self.ordered:
            return ()
        moving = {v for index in (*self.indices, self.mask) for v in index.variables}
        return tuple(v for v in self.variables if v not in moving or v is self.running)

    @property
    def identity(self) -> Any:
        """What its reduction starts from."""
        assert self.combine
        return (running_identity if self.running else identity)(self.combine, self.buffer.dtype)

    @property
    def is_fused(self) -> bool:
        """Whether its value is multiplied and added with one rounding."""
        return self.product and self.value.kind == "multiply" and self.value.dtype.kind == "f"

    @property
    def is_float_sum(self) -> bool:
        """Whether rounding errors pile up in it. A running sum's are NumPy's own."""
        adds = self.combine == "add" and bool(self.reduced) and not self.running
        return adds and self.buffer.dtype.kind == "f"

    @cached_property
    def accesses(self) -> list[tuple[Buffer, Indices]]:
        """The place that it writes, then each that it reads."""
        return [(self.buffer, self.indices), *[(e.data, e.operands[:-1]) for e in self.loads]]

    @cached_property
    def footprint(self) -> list[tuple[Buffer, int]]:
        """The bytes that each access covers, over all iterations."""
        covered = []
        for buffer, indices in self.accesses:
            moving = {v for index in indices for v in index.variables}.intersection(self.variables)
            count = min(buffer.size, math.prod(v.extent for v in moving))
            covered.append((buffer, count * buffer.dtype.itemsize))
        return covered

    @cached_property
    def size(self) -> int:
        return math.prod(v.extent for v in self.variables)

    @cached_property
    def cost(self) -> int:
        """Of one iteration."""
        return 1 + sum(e.cost for e in self.expressions) + len(self.loads)

    @cached_property
    def reads(self) -> list[Buffer]:
        return [load.data for load in self.loads]

    @property
    def writes(self) -> list[Buffer]:
        return [self.buffer]

    def with_roots(self, roots: Sequence[Expression], **changes: Any) -> Stage:
        *indices, mask, value = roots[len(self.limits) :]
        limited = changes.pop("limited", [v for v, _ in self.limits])
        changes["limits"] = tuple(zip(limited, roots, strict=False))
        return replace(self, indices=tuple(indices), mask=mask, value=value, **changes)

    def with_variables(self, values: Mapping[Expression, Expression]) -> Stage:
        """The stage with each variable renamed, or fixed at a constant."""
        return self.with_roots(
            substitute(self.roots, values),
            variables=tuple(values[v] for v in self.variables if values[v].kind == "variable"),
            tiled=tuple(values[v] for v in self.tiled),
            limited=[values[v] for v, _ in self.limits],
            running=self.running and values[self.running],
        )


def may_regroup(combine: str | None, dtype: np.dtype[Any]) -> bool:
    """A product of floats keeps its order, since a part may overflow where the whole does not."""
    return combine != "multiply" or dtype.kind != "f"


def running_identity(combine: str, dtype: np.dtype[Any]) -> Any:
    """A running sum starts from -0.0, since its first result is its first term."""
    return -0.0 if combine == "add" and dtype.kind == "f" else identity(combine, dtype)


def store(
    variables: Sequence[Expression],
    buffer: Buffer,
    indices: Sequence[Expression],
    value: Expression,
    mask: Expression | None = None,
    **fields: Any,
) -> Stage:
    """A stage. Constants among `variables` stand for unit axes, and are dropped."""
    loops = tuple(v for v in variables if v.kind == "variable")
    return Stage(
        loops, buffer, tuple(indices), value, mask or within(indices, buffer.shape), **fields
    )


@dataclass(eq=False)
class Tile:
    """An axis of `extent` that a region walks `size` at a time. `start` is the current position.

    Along a `Length`, the current tile stops at `end`. If such tiles come to fewer than `few`, they
    are shortened to a multiple of `granule`, so that threads get equal shares.
    """

    start: Expression
    extent: int
    size: int = 1
    end: Expression | None = None
    few: int = 0
    granule: int = 1

    @classmethod
    def over(cls, extent: int, size: int = 1) -> Tile:
        end = variable(object(), extent + 1) if type(extent) is Length else None
        return cls(variable(object(), extent), extent, int(size), end)

    @property
    def count(self) -> int:
        return pieces(self.extent, self.size)


@dataclass(frozen=True)
class Loop:
    """Runs over the variable's extent, or over its `tile`, `lanes * copies` values a step.

    While a step lies within `interior`, the conditions in `decided` have the value given.
    A loop with a `stop` ends there. Its conditions are decided in full steps, if it is `regular`.
    """

    variable: Expression
    tile: Tile | None = None
    lanes: int = 1
    copies: int = 1
    reverse: bool = False
    interior: tuple[Expression, Expression] | None = None
    decided: Mapping[Expression, bool] = field(default_factory=dict)
    stop: Expression | None = None
    regular: Expression | None = None

    @property
    def lengths(self) -> list[int]:
        """How many values it may have to cover: usually, and in the last tile."""
        extent = self.variable.extent
        size = min(self.tile.size, extent) if self.tile else extent
        return [size, extent % size] if extent % size else [size]

    @property
    def steps(self) -> int:
        return pieces(self.lengths[0], self.lanes * self.copies)


@dataclass(frozen=True)
class Prefetch:
    """A hint: from offset `first` on, `pace` more bytes are wanted at each step of a nest."""

    buffer: Buffer
    first: Expression
    pace: int
    for_writing: bool


@dataclass(frozen=True)
class Nest:
    """Loops, outermost first, around stages. Every load sees memory as it was before the nest.

    A reduction is held in registers across the innermost loops that it reduces over. If
    `settle_every` is set, sums are folded into a compensated total after that many steps.
    If `polled` is set, each step of the loop at that position looks for Ctrl-C.
    """

    loops: tuple[Loop, ...]
    stages: tuple[Stage, ...]
    settle_every: int = 0
    prefetches: tuple[Prefetch, ...] = ()
    polled: int | None = None

    def held_from(self, stage: Stage) -> int:
        """How many loops lie outside those that `stage` is held in registers across."""
        depth = len(self.loops)
        while depth and self.loops[depth - 1].variable in stage.reduced:
            depth -= 1
        return depth

    def additions_in_memory(self, stage: Stage) -> int:
        """How many times one run of the nest adds to each element of a reduction's buffer."""
        outside = (o for o in self.loops[: self.held_from(stage)] if o.variable in stage.reduced)
        return math.prod(pieces(loop.lengths[0], loop.lanes) for loop in outside)


@dataclass(eq=False)
class Region:
    """A loop over tiles, cut into `parts` for threads. With no tiles, its nests run once.

    Each part runs `opening` first, `nests` for each of its tiles, and `settling` after every
    `settle_every` tiles and at its end. `workspace` has a part's tile buffers in each row.
    One thread runs all the parts unless the `work`, a `Length`, reaches `threaded_work`.
    """

    nests: list[Nest]
    tiles: tuple[Tile, ...] = ()
    parts: int = 1
    part: Expression | None = None
    opening: list[Nest] = field(default_factory=list)
    settling: list[Nest] = field(default_factory=list)
    settle_every: int = 0
    workspace: Buffer | None = None
    repacks: bool = False  # it only copies a whole buffer into another layout
    keeps_rows: bool = False  # one part gets all the tiles along the last axis
    work: int = 0
    threaded_work: int = 0
    poll_every: int = 0  # tiles between two looks for Ctrl-C, if it takes any

    @property
    def all_nests(self) -> list[Nest]:
        return [*self.opening, *self.nests, *self.settling]

    @property
    def stages(self) -> list[Stage]:
        return [stage for nest in self.all_nests for stage in nest.stages]

    @property
    def reads(self) -> list[Buffer]:
        return [buffer for stage in self.stages for buffer in stage.reads]

    @property
    def writes(self) -> list[Buffer]:
        return [s.buffer for s in self.stages] + ([self.workspace] if self.workspace else [])


@dataclass(eq=False)
class Call:
    """Runs a library primitive or a large product on C-ordered buffers; or a check.

    A check runs, and raises, only if `reads[0]` does not hold.
    """

    node: Node
    reads: list[Buffer]
    writes: list[Buffer]


@dataclass(eq=False)
class Repeat:
    """Runs `body` for each value of `counter`, or else while the scalar in `flag` holds.

    If there is a `count`, the counter stays below that scalar, which is at most its extent.
    After each pass, every `(buffer, other)` of `trades` takes the memory that `other` had. If
    `poll_every` is set, it looks for Ctrl-C once in that many passes.
    """

    body: list[Step]
    counter: Expression | None = None
    reverse: bool = False
    flag: Buffer | None = None
    trades: list[tuple[Buffer, Buffer]] = field(default_factory=list)
    poll_every: int = 0
    count: Buffer | None = None

    @property
    def bound(self) -> int | None:
        """The most passes that it can take, if that is known."""
        return self.counter.extent if self.counter and self.counter.extent < ENDLESS else None

    @property
    def control(self) -> Buffer | None:
        """The scalar that decides how long it runs."""
        return self.flag or self.count

    @property
    def bodies(self) -> tuple[list[Step], ...]:
        return (self.body,)

    @property
    def reads(self) -> list[Buffer]:
        own = [self.control] if self.control else []
        return [b for step in self.body for b in step.reads] + own

    @property
    def writes(self) -> list[Buffer]:
        return [b for step in self.body for b in step.writes] + [b for b, _ in self.trades]


@dataclass(eq=False)
class Branch:
    flag: Buffer
    if_true: list[Step]
    if_false: list[Step]

    @property
    def control(self) -> Buffer:
        return self.flag

    @property
    def bodies(self) -> tuple[list[Step], ...]:
        return self.if_true, self.if_false

    @property
    def reads(self) -> list[Buffer]:
        return [self.flag, *(b for step in (*self.if_true, *self.if_false) for b in step.reads)]

    @property
    def writes(self) -> list[Buffer]:
        return [b for step in (*self.if_true, *self.if_false) for b in step.writes]


Step = Stage | Region | Call | Repeat | Branch


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps in order, each followed by those nested in it."""
    for step in steps:
        yield step
        if isinstance(step, Repeat | Branch):
            for body in step.bodies:
                yield from all_steps(body)


@dataclass(frozen=True)
class Program:
    """`notes` say why fusion stopped."""

    steps: list[Step]
    arena_bytes: int
    notes: list[str]
