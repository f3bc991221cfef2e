"""Guards the ints of a call that set the lengths of its loops: see `transforms/loops/sizes.py`."""

from collections.abc import Sequence

import numpy as np

from tracejit.ir import Graph, Value
from tracejit.tracing.capture.inputs import Input
from tracejit.tracing.core.hints import Hints
from tracejit.tracing.core.state import GuardMiss
from tracejit.transforms.loops.sizes import with_size_guards


def guard_sizes(
    graph: Graph, operands: Sequence[Value], inputs: Sequence[Input], hints: Hints
) -> Graph:
    """`graph` runs on `operands`, some of which may be the values of the call's `inputs`."""
    if hints.is_export:
        return graph
    numbers = {x.value: x.original for x in inputs if isinstance(x.original, int | np.integer)}
    pairs = zip(graph.inputs, operands, strict=True)
    given = {own: int(numbers[x]) for own, x in pairs if x in numbers and x.dtype.kind == "i"}
    return with_size_guards(graph, given, GuardMiss)
