"""A step over hundreds of small arrays, as one over a few stacks: see `transforms/siblings`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from tracejit.ir import Graph
from tracejit.ops.primitive import Array
from tracejit.runtime import backends
from tracejit.runtime.executable import Executable, Layout, fits
from tracejit.transforms.siblings import FEWEST_INPUTS, Stacked, stack_siblings, will_stack

_BACKENDS = None, "cpu"
_form = attrgetter("dtype", "shape", "strides")


@contextmanager
def stacking_for(backend: str | None) -> Iterator[None]:
    """Around the tracing and lowering of a call to this back end."""
    token = will_stack.set(backend in _BACKENDS)
    try:
        yield
    finally:
        will_stack.reset(token)


def stacked_form(
    backend: str | None, graph: Graph, layouts: Sequence[Layout], on_device: bool
) -> tuple[Stacked, list[Layout]] | None:
    """The other graph and the layouts of its inputs, where the default back end gains by it."""
    if len(layouts) < FEWEST_INPUTS or on_device or backend not in _BACKENDS:
        return None
    stacked = stack_siblings(graph, [x if x.container is np.ndarray else None for x in layouts])
    if not stacked:
        return None
    stacks = stacked.graph.inputs[len(stacked.singles) :]
    dense = [Layout(np.ndarray, x.dtype, x.shape, ()).dense(np.ndarray) for x in stacks]
    return stacked, [*[layouts[k] for k in stacked.singles], *dense]


def load_stacked(
    backend: str | None, graph: Graph, layouts: Sequence[Layout], on_device: bool
) -> Executable | None:
    form = stacked_form(backend, graph, layouts, on_device)
    if not form:
        return None
    (inner_graph, singles, stacks, results), inner_layouts = form
    inner = backends.load("cpu", inner_graph, inner_layouts, False)
    groups = [(itemgetter(*positions), layouts[positions[0]]) for positions in stacks]

    def run(*inputs: Any) -> tuple[Array, ...] | None:
        given = [inputs[k] for k in singles]
        for pick, layout in groups:
            rows = pick(inputs)
            if set(map(type, rows)) != {np.ndarray}:
                return None
            examples = dict(zip(map(_form, rows), rows, strict=True)).values()
            if not all(fits(x, layout) for x in examples):
                return None
            given.append(np.array(rows, order="C"))
        outputs = inner(*given)
        if outputs is None:
            return None
        return tuple(
            [outputs[k] if row is None else outputs[k][row, ...].copy() for k, row in results]
        )

    return run
