"""What traced code gets for the builtins that would force or expose a tracer, or have effects."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from tracejit.tracing.array import Tracer
from tracejit.tracing.array.numbers import length, to_number
from tracejit.tracing.array.unions import settled, widened
from tracejit.tracing.capture import stand_ins
from tracejit.tracing.capture.containers import CapturedDict, CapturedList
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.tables import ABSENT
from tracejit.tracing.control.hooks import pick
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.core.refusal import refuse, user_source
from tracejit.tracing.libraries.proxies import PROXIES, ForeignClass, original_of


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
    if kind is complex and len(args) == 2 and any(isinstance(x, Tracer) for x in args):
        return _convert(complex, capture, args[0]) + _convert(complex, capture, args[1]) * 1j
    if kind in (float, complex):
        require_not_formatted(capture, args)
    return kind(*args, **kwargs)


def _length(capture: Capture, item: Any) -> Any:
    if type(item) is CapturedList:
        return item.length()
    return length(item) if isinstance(item, Tracer) else len(item)


def _range(capture: Capture, *args: Any, **kwargs: Any) -> range:
    trace = capture.trace
    if any(isinstance(x, Tracer) and not trace.is_fixed(widened(x).value) for x in args):
        trace.trace_loops_once(f"the bounds of the range at {user_source()} may vary")
    return range(*args, **kwargs)


def _type(capture: Capture, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return type(args[0], tuple(map(original_of, args[1])), *args[2:], **kwargs)
    item = settled(args[0])
    kind = type(item)
    if isinstance(item, Tracer) or kind in (CapturedList, CapturedDict, *PROXIES):
        kind = type if kind is ForeignClass else item.__class__
    return capture.library(kind) if kind.__module__ in ("builtins", "numpy") else kind


def _get(capture: Capture, item: Any, name: str, *default: Any) -> Any:
    """A stand-in has attributes of its own, such as `value`, which its original lacks."""
    item = settled(item)
    stands_in = isinstance(item, Tracer) or type(item) in (CapturedList, CapturedDict)
    if stands_in and not hasattr(item.__class__, name):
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
    items = list(args[0]) if len(args) == 1 else args
    if kwargs.get("key") or not any(isinstance(item, Tracer) for item in items):
        return real(items, **kwargs) if len(args) == 1 else real(*args, **kwargs)
    return functools.reduce(lambda best, x: pick(beats(x, best), x, best), items)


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
    id(id): _identity,
}
