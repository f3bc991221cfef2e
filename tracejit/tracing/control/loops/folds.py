"""Comprehensions, and Python's `sum`, `max` and `min`, as loops that are traced once.

    [f(x) for x in xs if p(x)]    becomes    collect(site, xs, run)

where `run(sink, xs)` is `each(site, xs, ..., sink)`, with a body that calls `sink.put(f(x))`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tracejit.ir import Source
from tracejit.tracing.array import Tracer
from tracejit.tracing.control.barriers import callee, declare, rebinds
from tracejit.tracing.control.journal import current_journal
from tracejit.tracing.control.loops import iterables
from tracejit.tracing.control.loops.statements import For, Site
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.libraries.proxies import original_of

_PLAIN = (bool, int, float)
_READ_WHOLE = frozenset(map(id, (list, max, min, math.fsum, math.prod)))


class Sink(NamedTuple):
    """`put` takes each item. It changes lists, and the cells of the lambda `variables`."""

    put: Callable[[Any], Any]
    variables: Any = lambda: ()


Run = Callable[[Sink, Any], None]


def each(site: Site, items: Any, body: Callable[[Any], Any], sink: Sink, nests: bool) -> None:
    def variables() -> Any:
        return body

    # The loop sees the sink's cells as its variables, and reaches all else through `body`.
    with For(site, sink.variables, (), nests, items, variables) as loop:
        while loop.proceed():
            body(loop.take())


def collect(site: Site, items: Any, run: Run) -> Any:
    merger = Merger.current()
    found = merger.stand_in(Source(*site), [])
    if journal := current_journal.get():
        journal.add_fresh(found)
    run(Sink(lambda item: callee(found.append)(item)), items)
    return found if type(found) is list else found.settled()


def consume(
    function: Any, site: Site, items: Any, run: Run, generate: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """`function(generate(items), ...)`, whose first argument is a generator expression."""
    real = original_of(function)
    if real is sum and len(args) + len(kwargs) <= 1 and kwargs.keys() <= {"start"}:
        return total_of(items, run, *args, **kwargs)
    if id(real) in _READ_WHOLE and "key" not in kwargs:
        found = collect(site, items, run)
        return found if real is list and not (args or kwargs) else function(found, *args, **kwargs)
    return callee(function)(generate(iterables.real(items)), *args, **kwargs)


def total_of(items: Any, run: Run, start: Any = 0) -> Any:
    """Python's own floats are left to its own `sum`, which may compensate for rounding."""
    total, plain, trace = sum([], start), [], Merger.current().trace
    level = trace.speculative

    def add(item: Any) -> None:
        nonlocal total
        rebinds(lambda: total)
        if trace.speculative == level and type(item) in _PLAIN:
            plain.append(item)
        total = total + item

    run(_sink(add, lambda: total), items)
    return sum(plain, start) if type(total) is float and _are_all(plain, total, start) else total


def _are_all(terms: list[Any], total: float, start: Any) -> bool:
    """Whether adding these in order gives the total, as it does unless an object had a part."""
    for term in terms:
        start = start + term
    return not isinstance(start, Tracer) and start == total


def reduced(site: Source, items: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """`functools.reduce`, for a list that has an item."""
    result = items[0]

    def put(item: Any) -> None:
        nonlocal result
        rebinds(lambda: result)
        result = combine(result, item)

    over(site)(_sink(put, lambda: result), items)
    return result


def over(site: Source) -> Run:
    """Hands the sink each item as it is."""
    return lambda sink, items: each(site, items, sink.put, sink, False)


def _sink(put: Callable[[Any], None], variables: Any) -> Sink:
    if journal := current_journal.get():
        declare(journal, variables, variables.__code__.co_freevars)
    return Sink(put, variables)
