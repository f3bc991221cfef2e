"""Chooses each bundle's vector axis and loop order, and with them the layout of free buffers.

Bundles choose in turn, the heaviest first, by an estimate of the instructions that they run. A
free buffer takes the layout that suits the first to touch it. An operand that lies the wrong way,
and is read often enough, is copied into a better layout first.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tracejit.ir import dense_strides
from tracejit.schedule.fuse.nests import Bundle, expressions_of, product_sides, touched_by
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.expressions import Expression, Indices
from tracejit.schedule.loop_ir.program import Buffer, Stage
from tracejit.schedule.memory import apart
from tracejit.schedule.rounding import pieces, power_above
from tracejit.schedule.target import Target


@dataclass
class Choice:
    """How to run a bundle: `lanes` values of `vector` at a time, in loops nested as in `order`.

    `cost` counts all its instructions, and `body_cost` those of one step. `repacked` gives, for
    each load to be read from a copy, the axis to make contiguous.
    """

    stages: Bundle
    vector: Expression | None
    lanes: int
    order: Indices
    cost: float
    body_cost: int
    repacked: dict[Expression, int] = field(default_factory=dict)


@dataclass
class Chooser:
    """`rows` is about how long a tile will be. `innermost` gets the contiguous axis of each of the
    `free` buffers, as their layouts are settled."""

    target: Target
    free: set[Buffer]
    rows: int
    innermost: dict[Buffer, int] = field(default_factory=dict)
    _offsets: dict[tuple[Buffer, Indices], Expression] = field(default_factory=dict)

    def choose_all(self, bundles: Sequence[Bundle]) -> list[Choice]:
        """The cheapest of several plans: one for each axis that the heaviest bundle might take."""
        if not bundles:
            return []
        order, start, plans = self._outward(bundles), self.innermost, []
        first = bundles[order[0]][0]
        axes = [v for v in reversed(first.variables) if self.span(first, v) > 1]
        tries_each = len(axes) > 1 and len(bundles) < self.target.nest_stages
        for forced in axes if tries_each else [None]:
            self.innermost = dict(start)
            chosen = {k: self.choose(bundles[k], forced if k == order[0] else None) for k in order}
            plans.append(([chosen[k] for k in range(len(bundles))], self.innermost))
        choices, self.innermost = min(plans, key=lambda plan: sum(c.cost for c in plan[0]))
        return choices

    def _outward(self, bundles: Sequence[Bundle]) -> list[int]:
        """From the heaviest bundle outward through shared buffers, so that layouts spread."""
        touched = [set(touched_by(stages)) for stages in bundles]
        users = defaultdict(list)
        for k, buffers in enumerate(touched):
            for buffer in buffers & self.free:
                users[buffer].append(k)
        works, order = [_work(stages) for stages in bundles], dict[int, None]()
        queue = sorted((0, -work, k) for k, work in enumerate(works))
        while queue:
            if (k := heapq.heappop(queue)[2]) not in order:
                order[k] = None
                for buffer in touched[k]:
                    for other in users.pop(buffer, ()):
                        heapq.heappush(queue, (-buffer.size, -works[other], other))
        return list(order)

    def choose(self, stages: Bundle, forced: Expression | None = None) -> Choice:
        """The cheapest choice, with the `forced` vector axis if it can be one."""
        first, expressions = stages[0], expressions_of(stages)
        options = [v for v in first.variables if self.span(first, v) > 1 and v is not first.running]
        if first.ordered:
            # Its lanes must either be consecutive writes, or never collide.
            options = [v for v in options if v is first.variables[-1] or v in first.indices]
        candidates = [forced] if forced in options else [*reversed(options), None]
        estimates = (self._estimate(stages, expressions, vector) for vector in candidates)
        best = min(estimates, key=lambda choice: choice.cost)
        loads = [(e.data, e.operands[:-1]) for e in expressions if e.kind == "load"]
        for buffer, indices in [*((s.buffer, s.indices) for s in stages), *loads]:
            axis = contiguous_axis(indices, best.vector) if buffer in self.free else None
            if axis is not None:
                self.innermost.setdefault(buffer, axis)
        return best

    def span(self, stage: Stage, variable: Expression) -> int:
        """How many values a variable takes within one tile."""
        if variable not in stage.tiled:
            return variable.extent
        return min(self.rows, variable.extent) if variable is stage.tiled[-1] else 1

    def stride(self, buffer: Buffer, indices: Indices, along: Expression | None) -> int | None:
        """Between lanes, in elements; None if it is irregular, or far in a free buffer."""
        if along is None or not any(along in index.variables for index in indices):
            return 0
        if buffer.strides is not None:
            if (buffer, indices) not in self._offsets:
                terms = zip(indices, buffer.strides, strict=True)
                self._offsets[buffer, indices] = ex.affine(terms)
            return ex.slope(self._offsets[buffer, indices], along)
        axis = contiguous_axis(indices, along)
        return 1 if axis is not None and self.innermost.get(buffer, axis) == axis else None

    def _estimate(
        self, stages: Bundle, expressions: Sequence[Expression], vector: Expression | None
    ) -> Choice:
        """The choice with this vector axis, and with the order of loops that stores least."""
        first = stages[0]
        loads = [e for e in expressions if e.kind == "load"]
        lanes = _lanes(expressions, self.span(first, vector), self.target) if vector else 1
        trips = {v: float(v.extent) for v in first.variables}
        if vector:
            span = self.span(first, vector)
            trips[vector] *= pieces(span, lanes) / span
        steps, is_product = math.prod(trips.values()), product_sides(first, self.target, vector)
        body = len(loads) + sum([e.cost for e in expressions])
        # A product along its summed axis loads both factors as vectors.
        cost = steps * (1 + 0.4 * (vector in first.reduced) if is_product else body)
        if is_product and vector in is_product:
            cost *= self._block_penalty(first, is_product, vector, lanes)
        repacked = {}
        for load in loads if vector else ():
            indices = load.operands[:-1]
            extra = steps * (self._access(self.stride(load.data, indices, vector), lanes) - 1)
            packing = load.data.size * (4 + math.log2(lanes)) / lanes + 50
            is_whole = not first.limits  # else the copy might be far longer than the loop
            if (
                is_whole
                and packing < extra
                and all(stage.buffer is not load.data for stage in stages)
            ):
                axis = contiguous_axis(indices, vector)
                if axis is not None:
                    repacked[load], extra = axis, packing
            cost += extra
        streams = sum([len(load.variables) > 1 for load in loads])
        streams += sum([not stage.reduced for stage in stages])
        stores = {stage: self._store(stage, vector, lanes) for stage in stages}
        costs = {}
        for order in self._orders(stages, vector):
            total = 0.0
            if vector and order[-1] is not vector and not is_product:
                # Walking across long rows prefetches worse.
                total = steps * (streams if trips[vector] > 4 else 1 / 8)
            for stage, each in stores.items():
                total += self._store_count(stage, order, trips) * each
            costs[order] = total
        order = min(costs, key=costs.__getitem__)
        return Choice(stages, vector, lanes, order, cost + costs[order], body, repacked)

    def _block_penalty(
        self, product: Stage, sides: Indices, vector: Expression | None, lanes: int
    ) -> float:
        """A block with few sums waits for each to finish, and loads more than it multiplies."""
        vectors, rows = (
            self.span(product, v) for v in sorted(sides, key=lambda v: v is not vector)
        )
        width = panel_copies(pieces(vectors, lanes), self.target)
        rows = min(rows, self.target.product_rows)
        return max(1, 8 / (width * rows), 1.25 * (width + rows) / (width * rows))

    def _store(self, stage: Stage, vector: Expression | None, lanes: int) -> float:
        """The cost of storing one of a stage's results."""
        if vector in stage.reduced:
            return 2 + 2 * math.log2(lanes)  # its lanes are combined first
        stride = self.stride(stage.buffer, stage.indices, vector)
        collides = vector and stride == 0
        return self._access(None if collides else stride, lanes) * (2 if stage.combine else 1.5)

    def _store_count(self, stage: Stage, order: Indices, trips: dict[Expression, float]) -> float:
        """A reduction is stored only outside the innermost loops that it reduces over."""
        outside = list(order)
        while outside and outside[-1] in stage.reduced and not stage.running:
            outside.pop()
        tiles = [v.extent / self.span(stage, v) for v in stage.tiled if v not in outside]
        return math.prod([trips[v] for v in outside] + tiles)

    def _access(self, stride: int | None, lanes: int) -> float:
        """The cost of moving one vector at this stride."""
        if stride is not None and abs(stride) <= self.target.short_axis:
            return 1 if stride in (0, 1) else 2 * abs(stride)
        return 1.25 * lanes

    def _orders(self, stages: Bundle, vector: Expression | None) -> Iterator[Indices]:
        """Loop orders: the vector axis innermost, or some stage's reduced axes."""
        first = stages[0]
        plain = sorted(first.variables, key=lambda v: (self.span(first, v) > 1, v is vector))
        if first.ordered:
            yield first.variables
        elif sides := product_sides(first, self.target, vector):
            # A panel of the vector operand stays in cache while the other operand's rows pass.
            rank = dict.fromkeys(sides, 2) | {vector: 1} | dict.fromkeys(first.reduced, 3)
            if vector in sides and self._streams_rows(first, sides, vector):
                rank |= {v: 1 + (v is vector) for v in sides}
            rank |= dict.fromkeys(self._outer_sums(first), -1)
            yield tuple(sorted(plain, key=lambda v: rank.get(v, 0)))
        else:
            if not first.running:
                yield tuple(plain)
            for reduced in dict.fromkeys(stage.reduced for stage in stages):
                yield tuple(sorted(plain, key=lambda v: v in reduced))

    def _streams_rows(self, product: Stage, sides: Indices, vector: Expression | None) -> bool:
        """Whether all panels fit the cache and the rows do not, so that each row passes once."""
        depth = math.prod(self.span(product, v) for v in product.reduced)
        row = depth * product.buffer.dtype.itemsize
        panels, rows = (self.span(product, v) for v in sorted(sides, key=lambda v: v is not vector))
        return panels * row <= self.target.far_cache_bytes < rows * row // 2

    def _outer_sums(self, product: Stage) -> list[Expression]:
        """The summed axes that go outermost, so that the operands of a block stay in cache."""
        target, outer = self.target, []
        depth = math.prod(self.span(product, v) for v in product.reduced)
        for v in sorted(product.reduced, key=lambda v: -self._longest_step(product, v)):
            depth, before = depth // self.span(product, v), depth
            if before <= 2 * target.block_depth or depth < target.block_depth // 2:
                break
            outer.append(v)
        return outer

    def _longest_step(self, product: Stage, v: Expression) -> int:
        """In the C order of the operands."""
        steps = (
            (ex.slope(index, v) or 0) * stride
            for load in product.loads
            for index, stride in zip(load.operands, dense_strides(load.data.shape), strict=False)
        )
        return max(map(abs, steps), default=0)


def panel_copies(vectors: int, target: Target) -> int:
    """How many vectors wide a product's block of registers is, if a row has this many."""
    most = target.vector_registers // 8
    return vectors if vectors == most + 1 else pieces(vectors, pieces(vectors, most))


def contiguous_axis(indices: Indices, along: Expression | None) -> int | None:
    """The one axis that a variable steps through, an element at a time, if that is all it does."""
    moving = [axis for axis, index in enumerate(indices) if along in index.variables]
    single = along and len(moving) == 1 and ex.slope(indices[moving[0]], along) == 1
    return moving[0] if single else None


def _work(stages: Bundle) -> int:
    return stages[0].size * sum(1 + e.cost for e in expressions_of(stages))


def _lanes(expressions: Sequence[Expression], span: int, target: Target) -> int:
    """Enough to fill a register with the widest float, or else the widest data, but few idle."""
    floats = [e.dtype.itemsize for e in expressions if e.dtype.kind == "f"]
    widest = max(floats or [e.dtype.itemsize for e in expressions if e.kind == "load"] or [8])
    return min(target.vector_bytes // max(widest, 2), power_above(span))


def lay_out(buffer: Buffer, innermost: int | None, target: Target, shared: bool = False) -> None:
    """Fix a free buffer's strides. If it is `shared`, each thread writes one row of it."""
    shape, vector = list(buffer.held_shape), target.vector_bytes // buffer.dtype.itemsize
    order = sorted(range(len(shape)), key=lambda axis: axis == innermost)
    if buffer.panel:
        shape[buffer.panel[0]] = buffer.panel[1]
    elif len(shape) > 1 and shape[order[-1]] > 2 * vector:
        # Whole vectors keep rows aligned, and an odd number keeps them out of each other's sets.
        vectors = pieces(shape[order[-1]], vector)
        shape[order[-1]] = (vectors + (vectors % 8 == 0)) * vector
    strides = list(dense_strides(tuple(shape), order))
    if shared:
        strides[0] = apart(strides[0] * buffer.dtype.itemsize, shape[0]) // buffer.dtype.itemsize
    buffer.strides = tuple(strides)
