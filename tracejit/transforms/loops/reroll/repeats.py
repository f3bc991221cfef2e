"""Finds the stretches of a list of numbers that repeat with a period, in about linear time."""

from collections.abc import Iterator, Sequence

import numpy as np

FEWEST_ITERATIONS = 4


def find_repeats(numbers: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """`(start, end, period)` of each longest stretch with enough iterations, short periods first.

    Some pair of neighbours nearly always occurs once in an iteration, even when a function is
    called several times, so the distance to its next occurrence gives the period.
    """
    if len(numbers) < FEWEST_ITERATIONS:
        return
    array = np.array(numbers, np.int64)
    pairs = array[:-1] * (array.max() + 1) + array[1:]
    order = np.argsort(pairs, kind="stable")
    gaps = np.zeros(len(pairs), np.int64)
    gaps[order[:-1]] = np.where(np.diff(pairs[order]) == 0, np.diff(order), 0)
    steady = np.flatnonzero((gaps > 0) & (gaps[np.arange(len(gaps)) + gaps] == gaps))
    steady = steady[np.argsort(gaps[steady], kind="stable")]
    searched = (0, 0)  # a period, and how far its stretches are known
    for place, period in zip(steady.tolist(), gaps[steady].tolist(), strict=True):
        if (period, place) < searched:
            continue
        start, end = place, place + period
        while start and numbers[start - 1] == numbers[start - 1 + period]:
            start -= 1
        while end < len(numbers) and numbers[end] == numbers[end - period]:
            end += 1
        searched = period, end - period
        if end - start >= FEWEST_ITERATIONS * period:
            yield start, end, period
