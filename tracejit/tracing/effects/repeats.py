"""Calls that the script makes again before the graph runs: draws, and reads of caches and settings.

Their arguments must be known by then. Their results are mirrored like anything that is captured.
"""

from __future__ import annotations

from typing import Any

from tracejit.tracing.array import ArrayTracer, NumberTracer, Tracer
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.exceptions import mirrored_errors
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Dependence, outside_trace
from tracejit.tracing.libraries.proxies import PROXIES


def repeat(capture: Capture, callee: str, function: Any, args: Any, kwargs: Any) -> tuple[str, Any]:
    """Call `function` now, and have the script call it too. Gives its variable and its result."""
    script = capture.script
    positional = [argument(capture, x) for x in args]
    named = {name: argument(capture, x) for name, x in kwargs.items()}
    codes = [code for code, _ in positional]
    codes += [f"**{{{script.constant(name)}: {code}}}" for name, (code, _) in named.items()]
    options = {name: x for name, (_, x) in named.items()}
    with mirrored_errors():
        try:
            result = outside_trace(function, *[x for _, x in positional], **options)
        except Exception as error:  # the code may catch it, and the trace then holds for such calls
            script.require(script.call(_raises, script.constant(type(error)), callee, *codes))
            raise
    return script.read(f"{callee}({', '.join(codes)})", result), result


def is_real(capture: Capture, item: Any) -> bool:
    """Whether `item` has a counterpart outside the trace, as an object made in it has not."""
    if id(item) in capture.origins or is_constant(item) or type(item) in PROXIES:
        return True
    if isinstance(item, list | tuple):
        return all(is_real(capture, part) for part in item)
    return isinstance(item, Tracer) or capture.is_export(item)


def _raises(kind: type, function: Any, /, *args: Any, **kwargs: Any) -> bool:
    try:
        function(*args, **kwargs)
    except Exception as error:
        return type(error) is kind
    return False


def argument(capture: Capture, item: Any) -> tuple[str, Any]:
    """How the script names an argument before the graph has run, and what it is now."""
    origin = capture.origins.get(id(item))
    if isinstance(item, Tracer):
        trace = capture.trace
        varies = trace.dependence(item.value) is Dependence.ARGUMENT
        is_unchanged = not isinstance(item, ArrayTracer) or item.value.node is None
        if origin and is_unchanged and not (varies and item.dtype.kind in "fc"):
            return origin.code, origin.original
        if varies and not (type(item) is NumberTracer and item.dtype.kind == "i"):
            refuse(
                "draws from a distribution whose parameters are traced values",
                "Draw from a fixed distribution, such as a uniform one, and transform the draws.",
            )
        item = item.concrete()
    elif type(item) in PROXIES:
        place = item._place or capture.script.fixed(item._original)
        return place.code, item._original
    elif isinstance(item, list | tuple) and not is_constant(item):
        parts = [argument(capture, part) for part in item]
        listed, items = "".join(f"{code}, " for code, _ in parts), [part for _, part in parts]
        return (f"[{listed}]", items) if isinstance(item, list) else (f"({listed})", tuple(items))
    elif origin:
        return origin.code, origin.original
    return capture.script.constant(item), item
