"""The time of a call."""

import statistics
import timeit
from collections.abc import Callable
from time import perf_counter
from typing import Any

SHORTEST_BATCH = 0.005
FEWEST_BATCHES = 3


def warm_seconds(
    step: Callable[..., Any],
    arguments: tuple[Any, ...],
    budget: float,
    clock: Callable[[], float] = perf_counter,
) -> float:
    """The median time of a call, over batches that together last about `budget` seconds."""
    # timeit compiles the statement into its own loop, so no wrapper's call is counted.
    timer = timeit.Timer(
        "step(*arguments)", timer=clock, globals={"step": step, "arguments": arguments}
    )
    calls = 1
    while timer.timeit(calls) < SHORTEST_BATCH:
        calls *= 2
    deadline = perf_counter() + budget
    batches = timer.repeat(FEWEST_BATCHES, calls)
    while perf_counter() < deadline:
        batches.append(timer.timeit(calls))
    return statistics.median(batches) / calls
