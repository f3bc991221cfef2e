"""Finds large values that are better computed again than carried from one region to another."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from tracejit.ir import Value
from tracejit.schedule.program import Buffer, Stage
from tracejit.schedule.target import Target


def worth_recomputing(
    groups: Sequence[Sequence[Stage]], optional: Mapping[Buffer, Value], target: Target
) -> set[Value]:
    """Of the values stored by choice, those to inline in a second lowering."""
    homes: dict[Buffer, set[int]] = defaultdict(set)
    writers: dict[Buffer, list[Stage]] = defaultdict(list)
    readings: dict[Buffer, set[object]] = defaultdict(set)
    evaluated: Counter[Buffer] = Counter()
    for k, stages in enumerate(groups):
        for stage in stages:
            homes[stage.buffer].add(k)
            writers[stage.buffer].append(stage)
            for load in stage.loads:
                homes[load.data].add(k)
                if (k, load) not in readings[load.data]:
                    readings[load.data].add((k, load))
                    # Unrolled copies along a short axis share what does not vary along it.
                    long = (
                        v
                        for v in stage.variables
                        if v in load.variables or v.extent > target.short_axis
                    )
                    evaluated[load.data] += math.prod(v.extent for v in long)
    chosen: set[Buffer] = set()
    for buffer in optional:
        large = buffer.nbytes > target.tile_bytes and buffer.home == "temporary"
        if not large or len(homes[buffer]) < 2 or len(writers[buffer]) != 1:
            continue
        # Follow it back through what would vanish with it, to the large arrays that it needs.
        cost, parts, sources, pending = 0, {buffer}, set(), [(buffer, 1)]
        limit = target.recomputed_cost * (8 if buffer.nbytes > 64 * target.far_cache_bytes else 1)
        while pending and cost <= limit:
            part, times = pending.pop()
            cost += times * writers[part][0].cost
            for source, count in Counter(writers[part][0].reads).items():
                inner = source in optional and (source in chosen or len(homes[source]) == 1)
                if 4 * source.size < buffer.size or source in parts:
                    continue
                if inner and len(writers[source]) == 1:
                    parts.add(source)
                    pending.append((source, times * count))
                else:
                    sources.add(source)
        exposed = any(s.home == "temporary" and len(homes[s]) == 1 for s in sources)
        extra = cost * max(1, evaluated[buffer] / buffer.size - 1)
        if extra <= limit and len(sources) <= 2 and not exposed:
            chosen |= parts
    return {optional[buffer] for buffer in chosen}
