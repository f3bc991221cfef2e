"""The "numpy" back end: the interpreter behind the interface of a compiled step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.ir import Graph
from tracejit.ops import interpret
from tracejit.ops.primitive import Array
from tracejit.runtime.executable import Description, Executable, Layout, fits


def load(graph: Graph, layouts: Sequence[Layout]) -> Executable:
    def run(*inputs: Any) -> tuple[Array, ...] | None:
        if not all(map(fits, inputs, layouts)):
            return None
        arrays = [np.asarray(x) for x in inputs]
        return tuple(np.array(result, order="C") for result in interpret(graph, arrays))

    return run


def describe(graph: Graph, layouts: Sequence[Layout]) -> Description:
    temporaries = {value for node in graph.nodes for value in node.outputs} - {*graph.outputs}
    return Description(
        scratch_bytes=sum(value.size * value.dtype.itemsize for value in temporaries),
        notes=['backend="numpy" interprets the graph, and fuses nothing'],
    )
