"""Rematerialisation: finds large values that cost less to recompute than to pass between regions.

Lowering stores a costly value that is read more than once. Within a region that takes a tile of
memory; between regions it takes the whole array, written once and read back.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from tracejit.ir import Value
from tracejit.schedule.loop_ir.program import Buffer, Stage
from tracejit.schedule.target import Target


def worth_recomputing(
    groups: Sequence[Sequence[Stage]], optional: Mapping[Buffer, Value], target: Target
) -> set[Value]:
    """Of the values stored by choice, those to inline in a second lowering."""
    survey = _Survey(groups, optional, target)
    for buffer in optional:
        survey.consider(buffer)
    return {optional[buffer] for buffer in survey.inlined}


class _Survey:
    def __init__(
        self, groups: Sequence[Sequence[Stage]], optional: Mapping[Buffer, Value], target: Target
    ) -> None:
        self.optional, self.target = optional, target
        self.inlined: set[Buffer] = set()
        self._groups: dict[Buffer, set[int]] = defaultdict(set)  # that touch it
        self._writers: dict[Buffer, list[Stage]] = defaultdict(list)
        self._elements_read: Counter[Buffer] = Counter()
        for number, stages in enumerate(groups):
            self._count(number, stages)

    def consider(self, buffer: Buffer) -> None:
        """Inline it, with the values that only it needs, if that is cheaper than its memory."""
        target = self.target
        is_large = buffer.nbytes > target.tile_bytes and buffer.home == "temporary"
        if not is_large or self._stays_in_a_group(buffer) or len(self._writers[buffer]) != 1:
            return
        limit = target.recomputed_cost
        if buffer.nbytes > 64 * target.far_cache_bytes:  # beyond every cache, and perhaps memory
            limit *= 8
        cost, parts, sources = self._formula(buffer, limit)
        extra_work = cost * max(1, self._elements_read[buffer] / buffer.size - 1)
        # Reading such a source again would only make it cross between regions instead.
        exposes = any(s.home == "temporary" and self._stays_in_a_group(s) for s in sources)
        if extra_work <= limit and len(sources) <= 2 and not exposes:
            self.inlined |= parts

    def _count(self, number: int, stages: Sequence[Stage]) -> None:
        seen, short = set(), self.target.short_axis
        for stage in stages:
            self._writers[stage.buffer].append(stage)
            for buffer in (stage.buffer, *stage.reads):
                self._groups[buffer].add(number)
            for load in (load for load in stage.loads if load not in seen):
                seen.add(load)
                # Unrolled copies along a short axis share what does not vary along it.
                looped = (v for v in stage.variables if v in load.variables or v.extent > short)
                self._elements_read[load.data] += math.prod(v.extent for v in looped)

    def _stays_in_a_group(self, buffer: Buffer) -> bool:
        return len(self._groups[buffer]) < 2

    def _formula(self, buffer: Buffer, limit: int) -> tuple[int, set[Buffer], set[Buffer]]:
        """The cost of an element, the buffers that vanish with it, and the large ones it reads."""
        cost, parts, sources, pending = 0, {buffer}, set(), [(buffer, 1)]
        while pending and cost <= limit:
            part, times = pending.pop()
            (writer,) = self._writers[part]
            cost += times * writer.cost
            for source, count in Counter(writer.reads).items():
                if 4 * source.size < buffer.size or source in parts:
                    continue
                if self._may_vanish(source):
                    parts.add(source)
                    pending.append((source, times * count))
                else:
                    sources.add(source)
        return cost, parts, sources

    def _may_vanish(self, buffer: Buffer) -> bool:
        is_unshared = buffer in self.inlined or self._stays_in_a_group(buffer)
        return buffer in self.optional and is_unshared and len(self._writers[buffer]) == 1
