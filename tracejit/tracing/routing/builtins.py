"""What traced code gets for the builtins that would force or expose a tracer, or have effects."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from tracejit.ir import Source
from tracejit.tracing.array import ArrayTracer, Tracer
from tracejit.tracing.array.numbers import length, to_number
from tracejit.tracing.array.unions import settled, widened
from tracejit.tracing.capture import stand_ins
from tracejit.tracing.capture.containers import CapturedDict, ListStandIn
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.tables import ABSENT
from tracejit.tracing.control.hooks import pick
from tracejit.tracing.control.loops.folds import over, reduced, total_of
from tracejit.tracing.control.merger import SHORT, Merger
from tracejit.tracing.core.refusal import refuse, user_source
from tracejit.tracing.labelled.stand_in import Operations, StandIn
from tracejit.tracing.libraries.proxies import PROXIES, ForeignClass, original_of

_STAND_INS = (Tracer, ListStandIn, CapturedDict)
_LONG = 48  # items of an array, beyond which a loop over it is traced once


def require_not_formatted(capture: Capture, items: Iterable[Any]) -> None:
    """Refuse to read numbers from these strings, if one was made from a traced float."""
    for item in items if capture.trace.formatted else ():
        if type(item) in (list, tuple):
            require_not_formatted(capture, item)
        elif type(item) is str and item.strip() in capture.trace.formatted:
            refuse(
                "reads a traced number back from a string, which would lose its derivative",
                "Use the number itself, with `round` if it is to be rounded.",
            )


def _convert(kind: type, capture: Capture, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs and isinstance(args[0], Tracer):
        is_needed = kind is bool and capture.trace.hints.compares_truth
        return bool(args[0]) if is_needed else to_number(args[0], kind)
    if len(args) == 1 and type(args[0]) is StandIn and kind is float:
        return Operations.current().method(args[0], "__float__", (), {})
    if kind is complex and len(args) == 2 and any(isinstance(x, Tracer) for x in args):
        return _convert(complex, capture, args[0]) + _convert(complex, capture, args[1]) * 1j
    if kind in (float, complex):
        require_not_formatted(capture, args)
    return kind(*args, **kwargs)


def _length(capture: Capture, item: Any) -> Any:
    if issubclass(type(item), ListStandIn):
        return item.length()
    return length(item) if isinstance(item, Tracer) else len(item)


def _range(capture: Capture, *args: Any, **kwargs: Any) -> range:
    """A short one is unrolled for the bounds that it first has, since its passes may then fuse."""
    trace, site = capture.trace, user_source()
    varies = any(isinstance(x, Tracer) and not trace.is_fixed(widened(x).value) for x in args)
    if varies and trace.speculative:
        trace.trace_loops_once(f"the bounds of the range at {site} may vary")
    found = range(*args, **kwargs)
    if varies and site and not trace.hints.in_loop:
        if found[SHORT:] or trace.hints.ranges.get(site, found) != found:
            trace.trace_loops_once(f"the bounds of the range at {site} may vary")
        trace.learn(ranges={**trace.hints.ranges, site: found})
    return found


def _type(capture: Capture, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return type(args[0], tuple(map(original_of, args[1])), *args[2:], **kwargs)
    item = settled(args[0])
    kind = type(item)
    if kind is StandIn:
        return capture.library(item.__class__)
    if issubclass(kind, _STAND_INS) or kind in PROXIES:
        kind = type if kind is ForeignClass else item.__class__
    return capture.library(kind) if kind.__module__ in ("builtins", "numpy") else kind


def _get(capture: Capture, item: Any, name: str, *default: Any) -> Any:
    """A stand-in has attributes of its own, such as `value`, which its original lacks."""
    item = settled(item)
    if issubclass(type(item), _STAND_INS) and not hasattr(item.__class__, name):
        return getattr(item.__class__, name, *default)
    if isinstance(item, type) and item in capture.classes:
        capture.classes[item].look_up(item, name)
    return getattr(item, name, *default)


def _has(capture: Capture, item: Any, name: str) -> bool:
    if isinstance(item, Tracer):
        return hasattr(settled(item).__class__, name)
    return _get(capture, item, name, ABSENT) is not ABSENT


def _extreme(
    real: Any, beats: Callable[[Any, Any], Any], capture: Capture, *args: Any, **kwargs: Any
) -> Any:
    """`max` or `min`: of equal items the first wins, and NaN beats nothing."""

    def better(best: Any, x: Any) -> Any:
        return pick(beats(x, best), x, best)

    if len(args) == 1 and not kwargs and (site := _long_loop(capture, args[0])):
        return reduced(site, args[0], better) if _length(capture, args[0]) > 0 else real(())
    items = list(args[0]) if len(args) == 1 else args
    if kwargs.get("key") or not any(isinstance(item, Tracer) for item in items):
        return real(items, **kwargs) if len(args) == 1 else real(*args, **kwargs)
    return functools.reduce(better, items)


def _sum(capture: Capture, *args: Any, **kwargs: Any) -> Any:
    if 1 <= len(args) <= 2 and not kwargs and (site := _long_loop(capture, args[0])):
        return total_of(args[0], over(site), *args[1:])
    return sum(*args, **kwargs)


def _long_loop(capture: Capture, items: Any) -> Source | None:
    """Where a builtin is called, if it is to run over `items` in a loop that is traced once."""
    is_long = isinstance(items, ArrayTracer) and items.ndim > 0
    if is_long and type(count := length(items)) is int:
        is_long = count > _LONG
    if not (is_long or (issubclass(type(items), ListStandIn) and items.has_rows())):
        return None
    site = user_source()
    capture.trace.trace_loops_once(f"{site} has a long loop")
    return site and site._replace(offset=-1 - site.offset)


def _identity(capture: Capture, item: Any) -> int:
    Merger.current().observe_identity(item)
    item = stand_ins.identified(item)
    origin = capture.origins.get(id(item))
    if origin is None:
        return id(original_of(item))
    capture.script.require(f"id({origin.code}) == {id(origin.original)}")
    return id(origin.original)


SUBSTITUTES: dict[int, Callable[..., Any]] = {
    **{id(kind): functools.partial(_convert, kind) for kind in (bool, int, float, complex)},
    id(len): _length,
    id(range): _range,
    id(getattr): _get,
    id(hasattr): _has,
    id(type): _type,
    id(max): functools.partial(_extreme, max, operator.gt),
    id(min): functools.partial(_extreme, min, operator.lt),
    id(sum): _sum,
    id(id): _identity,
}
