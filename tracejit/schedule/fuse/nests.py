"""Gathers a region's stages into bundles, each of which becomes one loop nest.

Short axes are unrolled first, so that a stage over (n, 3) can share the loop of one over (n,).
Within a bundle a value passes from stage to stage in a register, and is stored only if it is
needed elsewhere.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from enum import IntEnum

from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.expressions import Expression, Indices
from tracejit.schedule.loop_ir.program import Buffer, Stage
from tracejit.schedule.target import Target

Bundle = list[Stage]


def bundle(stages: Sequence[Stage], private: Set[Buffer], target: Target) -> list[Bundle]:
    """The bundles in running order. Nothing outside `stages` reads the `private` buffers."""
    drafts: list[_Draft] = []
    for stage in (part for whole in stages for part in _unrolled(whole, target)):
        _draft_for(stage, drafts, target).add(stage, target)
    needed: set[Buffer] = set()
    bundles = []
    for draft in reversed(drafts):
        forwarded = _forwarded(draft.stages)
        kept = [s for s in forwarded if s.buffer in needed or s.buffer not in private]
        needed.update(load.data for load in loads_of(kept))
        bundles.append(kept)
    return [stages for stages in reversed(bundles) if stages]


def _draft_for(stage: Stage, drafts: list[_Draft], target: Target) -> _Draft:
    """The earliest that the stage can move up to and join, or else a new one in that place."""
    position, found = len(drafts), None
    while position > max(0, len(drafts) - target.nest_reach):
        draft = drafts[position - 1]
        tie = draft.tie(stage)
        if tie < _Tie.APART and draft.admits(stage, target):
            found = draft
        if tie > _Tie.NONE:
            break
        position -= 1
    if found is None:
        drafts.insert(position, found := _Draft())
    return found


def expressions_of(stages: Sequence[Stage]) -> list[Expression]:
    return ex.walk(root for stage in stages for root in stage.roots)


def loads_of(stages: Sequence[Stage]) -> list[Expression]:
    return [e for e in expressions_of(stages) if e.kind in ("load", "fetch")]


def touched_by(stages: Sequence[Stage]) -> list[Buffer]:
    """The buffers that the stages write, then those that they read."""
    return [*(stage.buffer for stage in stages), *(load.data for load in loads_of(stages))]


def product_sides(
    stage: Stage, target: Target, vector: Expression | None = None
) -> tuple[Expression, Expression] | None:
    """For a matrix product, a result axis of each factor alone: `vector`, or the longest."""
    if not stage.product or stage.value.kind != "multiply":
        return None
    a, b = (factor.variables for factor in stage.value.operands)
    long = [v for v in stage.variables if v.extent > target.short_axis and v not in stage.reduced]
    long.sort(key=lambda v: v in stage.tiled[:-1])  # those are walked one at a time
    sides = [[v for v in long if v in own and v not in other] for own, other in ((a, b), (b, a))]
    if not all(sides):
        return None
    left, right = (max(side, key=lambda v: (v is vector, v.extent)) for side in sides)
    return left, right


def _unrolled(stage: Stage, target: Target) -> Iterator[Stage]:
    """A stage for each place on the short axes, with the other variables numbered from 0."""
    short = _short_variables(stage, target)
    long = [v for v in stage.variables if v not in short]
    names = dict(zip(long, ex.axes([v.extent for v in long]), strict=True))
    if not short and stage.variables == tuple(names.values()):
        yield stage
        return
    for kept in ex.places([v for v in short if v not in stage.reduced]):
        summed = ex.places([v for v in short if v in stage.reduced])
        part = _written_out([stage.with_variables(names | kept | place) for place in summed])
        if part.mask.kind != "constant" or part.mask.data:
            yield part


def _short_variables(stage: Stage, target: Target) -> list[Expression]:
    if product_sides(stage, target):
        return []
    # With no long axis to loop over, unrolling is all there is; beside one, it only adds code.
    is_small = stage.size <= 4 * target.unrolled_copies
    most = target.unrolled_copies if is_small else 3 * target.short_axis
    short: list[Expression] = []
    for v in reversed(stage.variables):
        fits = math.prod(u.extent for u in short) * v.extent <= most
        if fits and v.extent <= target.short_axis and v not in (*stage.tiled, stage.running):
            short.insert(0, v)
    return [] if stage.ordered and len(short) < len(stage.variables) else short


def _written_out(parts: Sequence[Stage]) -> Stage:
    """One stage for several that combine into the same place: a plain store, if they are all."""
    first, terms = parts[0], [part.value for part in parts]
    combine, is_whole = first.combine or "", first.fresh and not first.reduced
    if is_whole and combine == "add" and not first.product:
        terms.insert(0, ex.constant(0, first.buffer.dtype))  # so that no sum is -0.0, as in NumPy
    if len(terms) > 1:
        first = replace(first, value=ex.fold(combine, terms, first.product), product=False)
    return replace(first, combine=None, fresh=False, product=False) if is_whole else first


class _Tie(IntEnum):
    NONE = 0  # either may run first
    POINTWISE = 1  # they may share an iteration
    APART = 2  # the earlier must have finished


class _Places:
    """The parts of one buffer that a draft reads, or writes, and the last stage to do so."""

    def __init__(self) -> None:
        self._fixed: dict[Indices, Stage] = {}
        self._moving: dict[Indices, Stage] = {}

    def add(self, indices: Indices, stage: Stage) -> None:
        (self._fixed if _is_fixed(indices) else self._moving)[indices] = stage

    def meeting(self, indices: Indices) -> Iterator[tuple[Indices, Stage]]:
        fixed = _is_fixed(indices)
        if fixed and indices in self._fixed:
            yield indices, self._fixed[indices]
        for other, stage in (*self._moving.items(), *(() if fixed else self._fixed.items())):
            if ex.may_meet(indices, other):
                yield other, stage


def _is_fixed(indices: Indices) -> bool:
    return all(index.kind == "constant" for index in indices)


def _are_neighbours(stage: Stage, second: Indices) -> bool:
    """Whether its vectors overlap those at another place in part, which stalls their loads."""
    first = stage.indices
    if first[:-1] != second[:-1] or not first:
        return False
    if not any(ex.slope(first[-1], v) in (1, -1) for v in stage.variables):
        return False
    terms, shift = ex.linear(ex.affine([(first[-1], 1), (second[-1], -1)]))
    return not terms and 0 < abs(shift) < 16


def _is_plain(stage: Stage) -> bool:
    """Whether each iteration stores its own element, at a place that no data decides."""
    terms = (term for index in stage.indices for term in ex.linear(index)[0])
    regular = ex.is_true(stage.mask) and all(term.kind == "variable" for term in terms)
    return regular and not stage.combine and not stage.ordered


class _Draft:
    """A bundle that stages may still join."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self._reads: dict[Buffer, _Places] = defaultdict(_Places)
        self._writes: dict[Buffer, _Places] = defaultdict(_Places)
        self._reductions = 0
        self._closed = False

    def add(self, stage: Stage, target: Target) -> None:
        self.stages.append(stage)
        self._writes[stage.buffer].add(stage.indices, stage)
        for load in stage.loads:
            self._reads[load.data].add(load.operands[:-1], stage)
        self._reductions += bool(stage.reduced)
        self._closed = _stands_alone(stage, target) or len(self.stages) >= target.nest_stages

    def admits(self, stage: Stage, target: Target) -> bool:
        first = self.stages[0]
        if (first.variables, first.tiled) != (stage.variables, stage.tiled):
            return False
        if first.limits != stage.limits or _scatters(first) != _scatters(stage):
            return False
        crowded = stage.reduced and self._reductions >= target.vector_registers // 2
        return not (self._closed or crowded or _stands_alone(stage, target))

    def tie(self, stage: Stage) -> _Tie:
        """How closely a later stage may follow this draft, given what both touch."""
        ties = [_Tie.NONE]

        def meet(places: _Places | None, indices: Indices, writer: Stage | None) -> None:
            for other, earlier in places.meeting(indices) if places else ():
                same = other == indices and _is_plain(writer or earlier)
                ties.append(_Tie.POINTWISE if same else _Tie.APART)

        for load in stage.loads:
            meet(self._writes.get(load.data), load.operands[:-1], None)
        meet(self._reads.get(stage.buffer), stage.indices, stage)
        if writes := self._writes.get(stage.buffer):
            for other, earlier in writes.meeting(stage.indices):
                plain = other == stage.indices and _is_plain(stage) and _is_plain(earlier)
                adding = stage.combine and stage.combine == earlier.combine and not earlier.fresh
                adding = adding and not _are_neighbours(stage, other)
                ties.append(_Tie.POINTWISE if plain or adding else _Tie.APART)
        return max(ties)


def _scatters(stage: Stage) -> bool:
    """Whether it adds single elements at places that data decides. Later loads would wait."""
    if not (stage.combine and stage.variables) or stage.size < 256:
        return False
    return any(ex.slope(index, stage.variables[-1]) is None for index in stage.indices)


def _stands_alone(stage: Stage, target: Target) -> bool:
    """Whether it dictates the order of its loops."""
    in_order = (stage.ordered or stage.running) and stage.variables
    return bool(in_order or product_sides(stage, target))


def _forwarded(stages: Sequence[Stage]) -> Iterator[Stage]:
    """The stages, with each load of an element stored earlier replaced by its value."""
    known: dict[Expression, Expression] = {}
    for stage in stages:
        if any(load in known for load in stage.loads):
            stage = stage.with_roots(ex.transform(stage.roots, known.get))
        if _is_plain(stage):
            known[ex.load(stage.buffer, stage.indices)] = stage.value
        yield stage
