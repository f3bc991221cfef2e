"""Totals: carries that a loop only adds or writes terms to. The terms need not wait for them.

The user's additions stay in a loop, in order. Those of derivative code become a sum over the
stacked terms, or one large product where each term is an outer product.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

from tracejit.ir import Node, Value, current_builder, replay
from tracejit.ops import apply, contract, reduce
from tracejit.ops.contraction import Contract
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Scatter
from tracejit.ops.primitive import Values, operands, producer
from tracejit.ops.shapes import Reshape, Transpose, align_batched
from tracejit.transforms.loops.parallel.lockstep import Lockstep
from tracejit.transforms.loops.parallel.loop import Loop, Strip
from tracejit.transforms.storage import size_in_bytes
from tracejit.transforms.subgraphs import compute


class Total(NamedTuple):
    """`steps` add or write `terms` to a carry, and nothing else in the loop reads it."""

    steps: list[Node]
    terms: list[Value]

    @property
    def in_any_order(self) -> bool:
        return all(node.derived and isinstance(node.operation, Map) for node in self.steps)


def find_totals(loop: Loop) -> dict[Value, Total]:
    return {x: total for x in loop.starts if (total := _find_total(loop, x))}


def _find_total(loop: Loop, carry: Value) -> Total | None:
    total, value = Total([], []), carry
    while loop.readers[value] == 1 and value in loop.last_reader:
        node = loop.last_reader[value]
        onto_first = node.operation == Map("subtract") or isinstance(node.operation, Scatter)
        if not (node.operation == Map("add") or (onto_first and node.inputs[0] is value)):
            return None
        total.steps.append(node)
        total.terms.extend(x for x in node.inputs if x is not value)
        (value,) = node.outputs
    ends_well = value is loop.following[carry] and loop.readers[value] == 1
    return total if total.steps and ends_well else None


def outer_product(loop: Loop, term: Value) -> Node | None:
    """The product that `term` is, if stacking its factors moves less memory than adding it up."""
    path = _views_of(term)
    if not producer(path[-1], Contract) or any(loop.readers[x] > 1 for x in path):
        return None
    parts = operands(path[-1])
    fits = size_in_bytes(parts) <= 2 * size_in_bytes([term])
    return path[-1].node if fits and loop.varying.issuperset(parts) else None


def factors(loop: Loop, total: Total) -> Values:
    """What `summed` needs to have stacked."""
    products = {x: outer_product(loop, x) for x in total.terms}
    return [x for term, node in products.items() for x in (node.inputs if node else [term])]


def summed(strip: Strip, lockstep: Lockstep, carry: Value, total: Total) -> Value:
    """Emit the value after a strip of a total that may be added up in any order."""
    known = {x: _sum_of_passes(strip, lockstep, x) for x in total.terms}
    known[carry] = strip.starts[carry]
    return compute([strip.loop.following[carry]], known, total.steps)[0]


def _views_of(term: Value) -> Sequence[Value]:
    """`term`, and what it is a transpose or reshape of, and so on."""
    path = [term]
    while producer(path[-1], Reshape) or producer(path[-1], Transpose):
        path.append(operands(path[-1])[0])
    return path


def _sum_of_passes(strip: Strip, lockstep: Lockstep, term: Value) -> Value:
    def stacked(x: Value) -> Value:
        rows, asked = lockstep.stacked(x), strip.asked
        return apply("where", align_batched(asked, x.ndim), rows, 0) if asked else rows

    product = outer_product(strip.loop, term)
    if not product:
        return reduce("add", stacked(term), [0])
    labels, (a, b) = cast(Contract, product.operation), product.inputs
    step = max(labels.left + labels.right, default=0) + 1
    left, right = (step, *labels.left), (step, *labels.right)
    with current_builder().on_behalf_of(product):
        total = contract(stacked(a), left, stacked(b), right, labels.result)
    for view in reversed(_views_of(term)[:-1]):
        (total,) = replay(cast(Node, view.node), [total])
    return total
