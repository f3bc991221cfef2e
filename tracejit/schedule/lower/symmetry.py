"""Computes only the blocks on and above the diagonal of a large `x.T @ x`, and mirrors the rest."""

from itertools import pairwise

from tracejit.ir import Graph, Operation, Value, rewrite
from tracejit.ops import concatenate, slice_axis, transpose
from tracejit.ops.contraction import Contract
from tracejit.ops.primitive import Values
from tracejit.schedule.rounding import pieces, round_up

_NARROWEST_BLOCK = 48
_MOST_BLOCKS = 5
_FEWEST_TERMS = 64  # of each sum; with fewer, the mirroring costs what is saved


def use_symmetry(graph: Graph) -> Graph:
    is_there = any(_is_gram(node.operation, node.inputs) for node in graph.nodes)
    return rewrite(graph, _in_blocks) if is_there else graph


def _is_gram(operation: Operation, inputs: Values) -> bool:
    if not isinstance(operation, Contract) or inputs[0] is not inputs[1]:
        return False
    x, left, right = inputs[0], operation.left, operation.right
    if x.ndim != 2 or x.dtype.kind != "f" or len(operation.result) != 2:
        return False
    if (left[0] == right[0]) == (left[1] == right[1]) or len({*left, *right}) != 3:
        return False
    n = x.shape[left[0] == right[0]]
    return n >= 2 * _NARROWEST_BLOCK and x.size >= _FEWEST_TERMS * n


def _in_blocks(operation: Operation, inputs: Values) -> Values | None:
    if not _is_gram(operation, inputs):
        return None
    assert isinstance(operation, Contract)
    x, axis = inputs[0], int(operation.left[0] == operation.right[0])
    n, result = x.shape[axis], (operation.left[axis], operation.right[axis])
    width = round_up(pieces(n, min(_MOST_BLOCKS, n // _NARROWEST_BLOCK)), 16)
    product = Contract(operation.left, operation.right, result)
    upper, rows = list[tuple[int, Value]](), []
    for start, stop in pairwise([*range(0, n, width), n]):
        own, rest = slice_axis(x, axis, start, stop - start), slice_axis(x, axis, start, n - start)
        if stop == n:  # the last block, which must not be cut again
            own = transpose(own, (1, 0))
            product = Contract(operation.left[::-1], operation.right, result)
        mirrored = [
            transpose(slice_axis(u, 1, start - at, stop - start), (1, 0)) for at, u in upper
        ]
        upper.append((start, product(own, rest)))
        rows.append(concatenate([*mirrored, upper[-1][1]], 1))
    return [concatenate(rows, 0)]
