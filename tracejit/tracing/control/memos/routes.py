"""Lets a nudged probe past a check of the domain, with the answers of the first probe."""

from collections import defaultdict, deque
from collections.abc import Collection

import numpy as np

from tracejit.ir import Source, current_builder
from tracejit.ops.primitive import Array
from tracejit.tracing.core.state import Trace

# Each line that asked for a traced value, in order, with the answer if that was a truth value.
Route = tuple[tuple[Source | None, bool | None], ...]


def follow(
    trace: Trace, route: Route, held: Collection[Source | None]
) -> list[tuple[Source | None, bool | None]]:
    """From now on, the lines in `held` answer as on `route`. The list gathers the new route."""
    due: defaultdict[Source | None, deque[bool]] = defaultdict(deque)
    for line, truth in route:
        if line in held and truth is not None:
            due[line].append(truth)
    answers: list[tuple[Source | None, bool | None]] = []

    def overrule(contents: Array) -> Array:
        trace.locate()
        line, is_truth = current_builder().source, contents.dtype == bool and not contents.shape
        if is_truth and due[line]:
            contents = np.array(due[line].popleft())
        answers.append((line, bool(contents) if is_truth else None))
        return contents

    trace.overrule = overrule
    return answers


def parting(route: Route, other: Route) -> frozenset[Source | None]:
    """The line where `other` leaves `route`, if there is one and `route` asks more after it."""
    for step, (line, truth) in zip(route[:-1], other, strict=False):
        if step != (line, truth):
            return frozenset({line} if step[0] == line else ())
    return frozenset()
