"""Estimates of what a pass of a loop costs by itself, and as one lane of array work.

The unit is that of `ScalarFunction.cost`. No target is known yet, so vectors count as narrow.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from tracejit.ir import Node, Value
from tracejit.ops.checks import Check
from tracejit.ops.contraction import Contract
from tracejit.ops.control import Cond, Scan, Trips, While
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Gather, Scatter
from tracejit.ops.prefixes import Prefix
from tracejit.ops.primitive import operands, producer
from tracejit.transforms.autodiff.repeated_values import reads_vectors
from tracejit.transforms.dependence import carry_count, carry_offsets
from tracejit.transforms.loops.parallel.accesses import Path
from tracejit.transforms.loops.parallel.lockstep import diverges
from tracejit.transforms.loops.parallel.loop import FEWEST_PASSES, Loop
from tracejit.transforms.storage import COSTLY, TINY, VIEWS, WRITES
from tracejit.transforms.subgraphs import contains, dependents, leading_to

_LANES = 4
_SHORT_STRIDE = 4  # elements; up to here, whole vectors are loaded and shuffled
_TAKEN = 1 / 3  # how often an arm of a branch runs
_RARELY = 1 / 8
_WORTH_SKIPPING = 24
_MOST_CHOICES = 8  # that are looked at in one body
_BRANCH = 6  # with its share of wrong predictions
_PASSES_BY_DATA = 8  # of a loop whose count is read from an array, as in a sparse matrix
_PASSES_BY_ARGUMENT = 64
_PASSES_UNTIL_DONE = 16
_DIVERGENCE = 2  # the passes of the last lane to leave a loop, over those of a typical one
SHORTEST_PASS = 4  # a pass takes at least as long as the addition that the next one waits for
CROSSING = 1.5  # storing an element in a vector, and loading it by itself


def is_candidate(scan: Scan) -> bool:
    """Passes of run-time lengths are not: in lockstep, each would cost its bound."""
    is_long = scan.trips is Trips.UNBOUNDED or scan.length >= FEWEST_PASSES
    if any(map(_is_cutoff, scan.body.nodes)):
        return False
    return is_long and not reads_vectors(scan.body) and not contains(scan.body, Prefix)


def _is_cutoff(node: Node) -> bool:
    """Whether it is a branch around costly arithmetic, which every lane would have to do."""
    if not (isinstance(node.operation, Cond) and _is_comparison(node.inputs[0])):
        return False
    least, most = sorted(cost_alone(arm.nodes) for arm in node.operation.subgraphs)
    return least < 2 and most >= _WORTH_SKIPPING


def fills_vectors(scan: Scan) -> bool:
    """Whether its passes are array work already, with a run-time count and no product to gain."""
    if scan.is_exact or contains(scan.body, Contract):
        return False
    return any(isinstance(x.operation, Map) and x.outputs[0].size >= TINY for x in scan.body.nodes)


def gains(loop: Loop, node: Node) -> bool:
    """Whether `node` is so much quicker for all passes at once that it pays beside a recurrence."""
    varying = sum(x in loop.varying for x in node.inputs)
    if isinstance(node.operation, Map):
        costly = node.operation.function.cost >= COSTLY
        return costly and varying > 0 and node.outputs[0].size < TINY
    return isinstance(node.operation, Contract) and varying == 1


def typical_passes(loop: Loop) -> float:
    return _passes(loop.scan, loop.count)


def _passes(scan: Scan | While, count: Value) -> float:
    if isinstance(scan, While):
        return _PASSES_UNTIL_DONE
    if scan.is_exact:
        return scan.length
    guess = scan.length / 2 if scan.trips is Trips.BOUNDED else _PASSES_BY_ARGUMENT
    return min(guess, _PASSES_BY_DATA) if _is_read_from_data(count) else guess


def _is_read_from_data(count: Value, depth: int = 6) -> bool:
    if not (count.node and depth):
        return False
    if producer(count, Gather) or count.node.operation.subgraphs or count.dtype.kind == "f":
        return True
    return any(_is_read_from_data(x, depth - 1) for x in count.node.inputs)


def cost_alone(nodes: Sequence[Node]) -> float:
    """Of one pass, with no vectors but those that its own arrays fill."""
    rare = _rarely_needed(nodes)
    total = 0.0
    for node in nodes:
        operation = node.operation
        if node in rare:
            total += _RARELY * _work(node)
        elif isinstance(operation, Scan | While):
            each = max(cost_alone(operation.body.nodes), SHORTEST_PASS)
            total += _passes(operation, node.inputs[0]) * each
        elif isinstance(operation, Cond):
            total += _BRANCH + _TAKEN * sum(cost_alone(arm.nodes) for arm in operation.subgraphs)
        else:
            elements = _elements(node)
            total += _work(node) * (math.ceil(elements / _LANES) + (elements > 1))
    return total


def _rarely_needed(nodes: Sequence[Node]) -> set[Node]:
    """The costly work under an `if` with no `else` that compares numbers, as a cutoff does.

    A scalar loop branches around it, and around the checks that the comparison excuses.
    """
    choices = [x for x in nodes if x.operation == Map("where") and _is_comparison(x.inputs[0])]
    for choice in choices[:_MOST_CHOICES]:
        test, taken, otherwise = choice.inputs
        before = set(leading_to([test, otherwise], (), nodes))
        arm = set(leading_to([taken], (), nodes)) - before
        is_alone = not otherwise.node or not isinstance(otherwise.node.operation, Map)
        if is_alone and not taken.shape and sum(map(_work, arm)) >= _WORTH_SKIPPING:
            excused = dependents([test], nodes)
            checks = [x for x in nodes if isinstance(x.operation, Check) and x.inputs[0] in excused]
            arm.update(checks, leading_to([x.inputs[0] for x in checks], (), nodes))
            return {node for node in arm - before if not node.operation.subgraphs}
    return set()


def _is_comparison(test: Value) -> bool:
    function = producer(test, Map)
    if function and function.name == "bitwise_and":
        return any(map(_is_comparison, operands(test)))
    is_order = bool(function and function.name.startswith(("less", "greater")))
    return is_order and operands(test)[0].dtype.kind == "f"


def cost_in_lockstep(
    nodes: Sequence[Node],
    strides: Mapping[Path, int],
    loaded: Collection[Value] = (),
    around: Path = (),
    varying: Collection[Value] = (),
) -> float:
    """Of one lane. `loaded` holds the values that vary with data, and not by a formula."""
    total, loaded = 0.0, set(loaded)
    for node in nodes:
        operation, path = node.operation, (*around, node)
        if isinstance(operation, Gather) or not loaded.isdisjoint(node.inputs):
            is_uniform = (
                path in strides and not strides[path] and loaded.isdisjoint(node.inputs[1:])
            )
            loaded.update(() if is_uniform else node.outputs)
        if isinstance(operation, Scan | While):
            body, carries = operation.body, carry_count(operation)
            pairs = zip(body.inputs[::-1], node.inputs[::-1], strict=False)
            inner = [x for x, y in pairs if y in loaded]
            inner += body.inputs[carry_offsets(operation)[0] :][:carries]
            each = cost_in_lockstep(body.nodes, strides, inner, path) + carries / _LANES
            each *= _DIVERGENCE if diverges(node, varying) else 1
            total += _passes(operation, node.inputs[0]) * each
            continue
        elements, share = _elements(node), 1 / _LANES
        if isinstance(operation, Gather | Scatter) and elements < _LANES:
            stride = abs(strides.get(path, _SHORT_STRIDE + 1))
            if not loaded.isdisjoint(node.inputs[-len(operation.axes) :]):
                share = 1.25
            elif stride > _SHORT_STRIDE:
                share = 2.5 if around else 1.25  # an inner loop comes back to the same cache lines
            else:
                share *= max(stride, 1)
        total += _work(node) * elements * share
    return total


def _elements(node: Node) -> int:
    if isinstance(node.operation, WRITES):
        return node.inputs[1].size
    is_read = isinstance(node.operation, Gather)
    return max([x.size for x in (*node.outputs, *(() if is_read else node.inputs))], default=1)


def _work(node: Node) -> float:
    """For one element. Arithmetic on indices mostly folds into addresses."""
    operation = node.operation
    if isinstance(operation, Map):
        cost = operation.function.cost
        return 0 if cost == 1 and node.inputs[-1].dtype.kind == "i" else cost
    return 0 if isinstance(operation, VIEWS) else 2 if isinstance(operation, WRITES) else 1
