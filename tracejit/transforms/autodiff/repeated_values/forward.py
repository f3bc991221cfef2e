"""Forward mode cannot see what will be done with the vectors, so it goes by way of reverse mode."""

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Graph, Value
from tracejit.ops.calls import Callback, CustomVjp
from tracejit.ops.control import close
from tracejit.ops.elementwise import Term, call
from tracejit.ops.linalg.eigen import Spectral
from tracejit.ops.primitive import Tangents, Values, is_differentiable
from tracejit.transforms.autodiff.forward import instantiate, present
from tracejit.transforms.autodiff.reverse import Tape
from tracejit.transforms.flags import select, spread
from tracejit.transforms.subgraphs import contains


def needs_reverse(graph: Graph) -> bool:
    """Whether `jvp_by_reverse` should stand in for forward mode. It cannot pass foreign rules."""
    return reads_vectors(graph) and not (contains(graph, CustomVjp) or contains(graph, Callback))


def reads_vectors(graph: Graph) -> bool:
    """Whether it uses the vectors of a decomposition. No pass should part the two by a loop."""
    read = {*graph.outputs, *(x for node in graph.nodes for x in node.inputs)}
    return any(
        not read.isdisjoint(node.operation.vectors_among(node.outputs))
        if isinstance(node.operation, Spectral)
        else any(map(reads_vectors, node.operation.subgraphs))
        for node in graph.nodes
    )


def jvp_by_reverse(
    graph: Graph, inputs: Values, tangents: Tangents, count: int
) -> tuple[Values, Tangents]:
    """The outputs, and the tangents of the first `count`: the pullback of the pullback.

    The inner one is linear, except that it judges each gap by its cotangent. An irregular one
    stands for all.
    """
    moving = present(tangents)
    tape = Tape(graph, inputs, moving)
    seeded = [k < count and is_differentiable(x) for k, x in enumerate(tape.outputs)]
    probes = [_irregular(x.type) for x in select(tape.outputs, seeded)]
    pullback, outer = close(
        lambda *seeds: instantiate(inputs, tape.backward(spread(seeds, seeded)), moving),
        [x.type for x in probes],
    )
    wanted = [True] * len(probes) + [False] * len(outer)
    changes = Tape(pullback, [*probes, *outer], wanted).backward(select(tangents, moving))
    found = iter(changes)
    return tape.outputs, [next(found) if flag else None for flag in seeded[:count]]


def _irregular(type: ArrayType) -> Value:
    steps = Term(ops.iota(type.size)).astype(np.float64) + 1
    parts = [call("remainder", steps * steps * root, 1) + 0.5 for root in (2**0.5, 3**0.5)]
    numbers = call("complex", *parts) if type.dtype.kind == "c" else parts[0]
    return ops.reshape(numbers.astype(type.dtype).value, type.shape)
