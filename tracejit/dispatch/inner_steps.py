"""Compiles a graph that runs by itself inside another, as the function that a solver calls does."""

import functools
from collections.abc import Sequence
from contextvars import Context

import numpy as np

from tracejit.dispatch.families import Families
from tracejit.ir import Graph
from tracejit.ops.hosted import COMPILERS, Runner
from tracejit.ops.interpreter import interpret
from tracejit.ops.primitive import Array
from tracejit.runtime import backends
from tracejit.runtime.executable import Executable, Layout
from tracejit.transforms.autodiff.zeros import NanInDerivative
from tracejit.transforms.pipeline import finish, prepare_to_finish
from tracejit.transforms.traps import MayTrap, traps_as_checks


def load_alone(
    graph: Graph, layouts: Sequence[Layout], is_rerun: bool, families: Families | None = None
) -> Executable:
    graph = finish(traps_as_checks(prepare_to_finish(graph)[0]), is_rerun)
    if shared := families and families.share(graph, layouts, False):
        return shared.executable()
    return backends.load("cpu", graph, layouts, False)


def _compiled(graph: Graph) -> Runner:
    layouts = [Layout(np.ndarray, x.dtype, x.shape, ()).dense(np.ndarray) for x in graph.inputs]
    load = functools.cache(lambda is_rerun: Context().run(load_alone, graph, layouts, is_rerun))
    first = load(False)

    def run(*inputs: Array) -> Sequence[Array]:
        try:
            try:
                results = first(*inputs)
            except NanInDerivative:
                results = load(True)(*inputs)
        except MayTrap:  # only the interpreter has NumPy's own floating-point errors
            return interpret(graph, inputs)
        assert results is not None
        return results

    return run


COMPILERS.append(_compiled)
