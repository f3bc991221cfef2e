"""A Jacobian as a sparse array, with the pattern that its graph allows."""

import numpy as np
from scipy import sparse

from tracejit import ops
from tracejit.ir import Graph
from tracejit.ops.calls import CustomVjp
from tracejit.ops.primitive import Values, is_differentiable
from tracejit.ops.sparse import Pattern
from tracejit.rules.scipy.sparse.entries import Entries
from tracejit.rules.scipy.sparse.matrices import SparseTracer, made_like
from tracejit.tracing.core.facts import GuardedFacts
from tracejit.tracing.core.refusal import refuse
from tracejit.transforms.autodiff.jacobians.colouring import (
    Linear,
    colour_columns,
    entries,
    fewest_colours,
)
from tracejit.transforms.autodiff.jacobians.sparsity import TooDenseError, pattern_of
from tracejit.transforms.subgraphs import contains

MOST_ENTRIES = 1 << 26  # of the pattern, and of the derivatives that its values are picked from


def sparse_jacobian(
    graph: Graph, position: int, inputs: Values, push: Linear, pull: Linear
) -> SparseTracer:
    """Of the graph's one result, in this input. `push` and `pull` are its two modes."""
    x, (y,) = graph.inputs[position], graph.outputs
    if "c" in (x.dtype.kind, y.dtype.kind):
        refuse("asks for a sparse Jacobian of complex values", "Take their two parts apart.")
    facts = GuardedFacts([None if k == position else each for k, each in enumerate(inputs)])
    try:
        pattern = pattern_of(graph, position, facts, MOST_ENTRIES)
        # A custom_vjp rule need not be linear, so only reverse mode is sure to honour it.
        is_backward = fewest_colours(pattern.transposed) < fewest_colours(pattern)
        is_backward |= contains(graph, CustomVjp)
        own = pattern.transposed if is_backward else pattern
        _require_room(own, fewest_colours(own))
        colours = colour_columns(own)
        _require_room(own, colours.max(initial=0) + 1)
    except TooDenseError:
        refuse(
            f"asks for a sparse Jacobian that takes over {MOST_ENTRIES:,} derivatives to find",
            "Some elements depend on most others. Use products with it instead: jvp, vjp or hvp.",
        )
    values = ops.full((0,), 0, x.dtype)
    if len(pattern) and is_differentiable(y):
        linear, like = (pull, y) if is_backward else (push, x)
        values = entries(linear, like.type, own, colours)
    return made_like(Entries(pattern, values), sparse.csr_array(pattern.shape, dtype=x.dtype), True)


def _require_room(pattern: Pattern, colours: int | np.integer) -> None:
    if int(colours) * pattern.shape[0] > MOST_ENTRIES:
        raise TooDenseError
