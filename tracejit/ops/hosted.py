"""Graphs as Python functions, for a library's own solver to call from inside a step."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.ir import Graph
from tracejit.ops.interpreter import interpret
from tracejit.ops.primitive import Array

Runner = Callable[..., Sequence[Array]]

# The last one serves. Each takes a graph, and gives a function of C-ordered arrays.
COMPILERS: list[Callable[[Graph], Runner]] = [lambda graph: lambda *xs: interpret(graph, xs)]


class Hosted:
    """A graph whose first `count` inputs the solver chooses. It is compiled when first bound."""

    def __init__(self, graph: Graph, count: int = 1) -> None:
        self.graph, self._own = graph, [x.type for x in graph.inputs[:count]]

    @functools.cached_property
    def _run(self) -> Runner:
        return COMPILERS[-1](self.graph)

    def bound(self, outer: Sequence[Array]) -> Callable[..., Any]:
        """A function of those inputs, which gives the first result. A 0-d one is a scalar."""
        run, types = self._run, self._own
        outer = [np.array(x, order="C") for x in outer]

        def function(*own: Any) -> Any:
            pairs = zip(own, types, strict=True)
            arrays = [np.array(x, dtype, order="C").reshape(shape) for x, (shape, dtype) in pairs]
            result = run(*arrays, *outer)[0]
            return result if result.ndim else result[()]

        return function
