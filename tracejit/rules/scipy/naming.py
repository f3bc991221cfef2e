"""Has a missing derivative refused in the names of the function that the user called.

`stats.t.cdf(x, df)` is written with `betainc`, which has no derivative in `a` and `b`. That shows
only when the graph is differentiated, so such a node is stamped with the parameters that reach it.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tracejit.ir import Value, current_builder
from tracejit.ops.elementwise import Map
from tracejit.ops.scalars.special.entries import UNAVAILABLE, CalledAs
from tracejit.tracing.array import Tracer


@contextmanager
def called_as(function: str, arguments: Mapping[str, Any]) -> Iterator[None]:
    """The block traces `function`. Of nested blocks, the outermost has the last word."""
    nodes = current_builder().nodes
    reaching: dict[Value, list[str]] = {}
    for name, argument in arguments.items():
        if isinstance(argument, Tracer):
            reaching.setdefault(argument.value, []).append(name)
    start = len(nodes)
    yield
    for node in nodes[start:]:
        kind = node.operation.name if isinstance(node.operation, Map) else ""
        operands = [reaching.get(value, []) for value in node.inputs]
        if kind != "stop_gradient":
            names = [name for name in arguments if any(name in each for each in operands)]
            reaching.update(dict.fromkeys(node.outputs, names))
        if kind in UNAVAILABLE and node.source:
            node.source = source = CalledAs(*node.source)
            source.function = function
            source.parameters = dict(zip(UNAVAILABLE[kind], operands, strict=False))
