"""The rule that says whether a stage may join a region, and the reason when it may not.

Where a stage and the region touch the same buffer, and either writes it, both must touch only the
current tile of it. A reduction over the tiled axis is unfinished until the region ends, so nothing
in the region may read it.
"""

from __future__ import annotations

import math
from enum import Enum

from tracejit.schedule.loop_ir.expressions import Indices
from tracejit.schedule.loop_ir.program import Buffer, Stage, Step
from tracejit.schedule.target import Target

Placement = tuple[int, ...] | None  # a buffer's axis for each tiled axis, if it has them all


class Refusal(Enum):
    """Why a stage is not in a region, as `explain` words it."""

    OTHER_AXIS = "it does not run along the tiled axis"
    BEYOND_TILE = "it reaches beyond the current tile"
    UNFINISHED = "it reads a reduction over the tiled axis"
    IN_ORDER = "it must run in order along the tiled axis"
    LIMITED = "its length is known only at run time"
    LARGE_SUM = "its result is too large for each thread to sum a copy"
    WAITS = "it waits for a library call, a check, a loop or a branch that needs a whole array"


class Trial:
    """A region being grown along axes of these `extents`.

    members     Each stage that has joined, with its variables that run along those axes.
    before      Steps that members depend on, and that must run ahead of the region.
    placements  Where each buffer that members touch meets the tiles.
    refusals    For stages that read what the region writes, and yet are left to run after it.
    """

    def __init__(self, extents: tuple[int, ...], target: Target) -> None:
        self.extents, self.target = extents, target
        self.members: dict[Stage, Indices] = {}
        self.before: set[Step] = set()
        self.placements: dict[Buffer, Placement] = {}
        self.refusals: dict[Stage, Refusal] = {}
        self._written: set[Buffer] = set()
        self._read: set[Buffer] = set()
        self._accumulated: dict[Buffer, str] = {}
        # By a member's variables and a buffer that it reads: its number, and its tiled variables.
        self._first_readers: dict[tuple[Indices, Buffer], tuple[int, Indices]] = {}

    def try_to_add(self, stage: Stage, tiled: Indices | None = None) -> bool:
        """By default along whichever of its variables match the region's axes."""
        tiled = self._matching_axes(stage) if tiled is None else tiled
        refusal = Refusal.OTHER_AXIS if tiled is None else self._obstacle(stage, tiled)
        if refusal:
            is_unfinished = not self._accumulated.keys().isdisjoint(stage.reads)
            self.refuse(stage, Refusal.UNFINISHED if is_unfinished else refusal)
        elif tiled is not None:
            self._add(stage, tiled)
        return not refusal

    def refuse(self, stage: Stage, refusal: Refusal) -> None:
        if not self._written.isdisjoint(stage.reads):
            self.refusals[stage] = refusal

    def _add(self, stage: Stage, tiled: Indices) -> None:
        self.members[stage] = tiled
        self.refusals.pop(stage, None)
        for buffer, indices in stage.accesses:
            placement = _placement(indices, tiled)
            if self.placements.setdefault(buffer, placement) != placement:
                self.placements[buffer] = None
        if stage.combine and self.placements[stage.buffer] is None:
            self._accumulated[stage.buffer] = stage.combine
        self._written.add(stage.buffer)
        self._read.update(stage.reads)
        for buffer in stage.reads:
            self._first_readers.setdefault((stage.variables, buffer), (len(self.members), tiled))

    def _matching_axes(self, stage: Stage) -> Indices | None:
        """The stage's variables that index a buffer of the region along its tiled axes."""
        shared = [access for access in stage.accesses if self.placements.get(access[0])]
        shared.sort(key=lambda access: access[0] not in self._written)
        for buffer, indices in shared:
            tiled = tuple([indices[axis] for axis in self.placements[buffer] or ()])
            are_own = len(set(tiled).intersection(stage.variables)) == len(tiled)
            if are_own and tuple([v.extent for v in tiled]) == self.extents:
                return tiled
        # A stencil also reads its tile's neighbours. It follows a member with the same loops.
        found = [self._first_readers.get((stage.variables, buffer)) for buffer in stage.reads]
        if any(found) and any(buffer.size >= stage.size for buffer in stage.reads):
            return min(filter(None, found), key=lambda reader: reader[0])[1]
        return None

    def _obstacle(self, stage: Stage, tiled: Indices) -> Refusal | None:
        if stage.limits:
            return Refusal.LIMITED
        (result, place), *loads = stage.accesses
        is_placed = _placement(place, tiled) is not None
        if stage.running in tiled or (stage.ordered and not is_placed):
            return Refusal.IN_ORDER
        accumulates = stage.combine and not is_placed
        if accumulates and not (
            owns_its_sum(stage, tiled, self.target) or self._affords_copies(stage)
        ):
            return Refusal.LARGE_SUM
        shared = [(buffer, indices) for buffer, indices in loads if buffer in self._written]
        # Stages may accumulate into one buffer, if they combine alike and nothing reads it.
        combines_alike = accumulates and self._accumulated.get(result) == stage.combine
        if result in self._read or (result in self._written and not combines_alike):
            shared.append((result, place))
        for buffer, indices in shared:
            placement = _placement(indices, tiled)
            if placement is None or placement != self.placements[buffer]:
                return Refusal.BEYOND_TILE
        return None

    def _affords_copies(self, stage: Stage) -> bool:
        """Whether a reduction over the tiled axis is worth a copy of its result for each thread."""
        target, result = self.target, stage.buffer
        if target.has_atomics and not stage.reduced:
            return True
        if result.nbytes <= target.near_cache_bytes and result.size <= stage.size:
            return True
        # Each copy is cleared and read once more. Joining spares the stage's reading of the rest.
        passes = 2 * target.threads
        added = passes * result.nbytes
        spared = sum(buffer.nbytes for buffer in self._written.intersection(stage.reads))
        if result.nbytes > target.tile_bytes:
            return 4 * added <= spared
        if 8 * added <= max(size for _, size in stage.footprint):
            return True
        terms = target.product_terms_per_copy if stage.product else 1
        return added <= spared or passes * result.size * terms <= stage.size


def owns_its_sum(stage: Stage, tiled: Indices, target: Target) -> bool:
    """Whether it sums along the last tiled axis alone, and threads can share out the others.

    Each element of its result then belongs to one thread, which needs no copy. That is how the
    gradients of attention's keys and values join the loop over its queries.
    """
    *outer, last = tiled or (None,)
    if target.has_atomics or not outer or last not in stage.reduced or not stage.product:
        return False
    is_short = last.extent <= target.thin_tile * target.longest_plain_sum
    count = math.prod(v.extent for v in outer)
    is_even = count % target.threads == 0 or count >= 4 * target.threads
    is_batch = all(v in x.variables for v in outer for x in stage.value.operands)
    return is_short and is_even and is_batch and all(v in stage.indices for v in outer)


def _placement(indices: Indices, tiled: Indices) -> Placement:
    return tuple(map(indices.index, tiled)) if all(v in indices for v in tiled) else None
