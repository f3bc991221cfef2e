"""Loop fission: moves work with no loop-carried dependence out of a scan, and batches it.

Work that depends on no carry goes in front of the loop, and work that no carry depends on goes
behind it. That pays for costly functions of rows too short to vectorise, and for products, which
become one large product. What crosses the loop's edge is stacked, within a bound on memory.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple, cast

from tracejit.ir import Graph, Node, Operation, Value, current_builder, replay
from tracejit.ops import contract, iota, reduce
from tracejit.ops.contraction import Contract
from tracejit.ops.control import Scan, counted_loop, split
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Scatter
from tracejit.ops.library import Library
from tracejit.ops.primitive import Values, operands, producer
from tracejit.ops.shapes import Broadcast, Iota, Reshape, Transpose
from tracejit.transforms.autodiff.repeated_values import reads_vectors
from tracejit.transforms.batching import batch, widen
from tracejit.transforms.storage import COSTLY, cheapest_cut, is_cheap, size_in_bytes
from tracejit.transforms.subgraphs import compute, dependents, leading_to, replace_nodes

_FEWEST_STEPS = 4
_SHORT_ROW = 16  # elements; a longer row fills vectors by itself
_FREELY_STACKED = 2**22  # bytes; beyond this, a loop may stack twice what it reads and stacks now
_FUSED_AWAY = 16  # how much larger than that bound a value between the moved nodes may be


def distribute(graph: Graph) -> Graph:
    return _apply(_move_in_front, _apply(_move_behind, graph))


def _apply(move: Callable[["_Loop"], Values | None], graph: Graph) -> Graph:
    def rule(loop: Operation, inputs: Values) -> Values | None:
        if not isinstance(loop, Scan) or not loop.is_exact:
            return None
        if loop.length < _FEWEST_STEPS or reads_vectors(loop.body):
            return None
        return move(_Loop(loop, inputs))

    return replace_nodes(graph, partial(_apply, move), rule)


class _Loop:
    """A scan by the values of its body. `stacks` holds those that exist outside for all steps."""

    def __init__(self, loop: Scan, inputs: Values) -> None:
        self.length, self.reverse, self.nodes = loop.length, loop.reverse, loop.body.nodes
        pairs = list(zip(loop.body.inputs, inputs, strict=True))
        self.starts, self.stacks, self.invariants = map(dict, loop.parts(pairs))
        self.index = loop.body.inputs[0]
        self.stacks[self.index] = iota(loop.length)
        following, self.stacked = split(loop.body.outputs, loop.carries)
        self.following = dict(zip(self.starts, following, strict=True))
        self.varying = dependents([*self.starts, *self.stacks], self.nodes)
        self.readers = Counter([*loop.body.outputs, *(x for n in self.nodes for x in n.inputs)])
        self.last_reader = {x: node for node in self.nodes for x in node.inputs}
        stored = [x for x in self.stacks.values() if not producer(x, Iota)]
        in_use = size_in_bytes(stored) + loop.length * size_in_bytes(self.stacked)
        self._row_bytes = max(_FREELY_STACKED, 2 * in_use) // loop.length

    def gains(self, node: Node) -> bool:
        """Whether `node` is much quicker for all steps at once."""
        varying = sum(x in self.varying for x in node.inputs)
        if isinstance(node.operation, Map):
            costly = node.operation.function.cost >= COSTLY
            return costly and varying > 0 and node.outputs[0].size < _SHORT_ROW
        return isinstance(node.operation, Contract) and varying == 1

    def affords(self, stacked: Values, targets: Values, known: Collection[Value]) -> bool:
        """Whether there is memory to stack these values, and to compute `targets` for all steps."""
        between = [
            size_in_bytes(node.outputs)
            for node in leading_to(targets, known, self.nodes)
            if not isinstance(node.operation, Broadcast) and node.outputs[0] in self.varying
        ]
        fits = max(between, default=0) <= _FUSED_AWAY * self._row_bytes
        return fits and size_in_bytes(stacked) <= self._row_bytes

    def for_all_steps(self, targets: Values) -> list[Value]:
        """Emit `targets`, stacked, from the invariants and from what is stacked already."""
        known = self.invariants | self.stacks
        nodes = leading_to(targets, known, self.nodes)
        graph = Graph(tuple(known), tuple(nodes), tuple(targets))
        flags = [x in self.stacks for x in known]
        return widen(*batch(graph, list(known.values()), flags), self.length)

    def step_by_step(self, carries: Values, rows: Values, effects: bool) -> list[list[Value]]:
        """Emit a scan of these carries, which reads what is stacked already and stacks `rows`."""

        stacks = {x: stack for x, stack in self.stacks.items() if x is not self.index}

        def step(k: Value, state: Values, current: Values) -> tuple[Values, Values]:
            known = dict(zip(stacks, current, strict=True)) | self.invariants | {self.index: k}
            known.update(zip(carries, state, strict=True))
            targets = [*(self.following[x] for x in carries), *rows]
            outputs = compute(targets, known, self.nodes, effects)
            return outputs[: len(carries)], outputs[len(carries) :]

        starts = [self.starts[x] for x in carries]
        return counted_loop(0, self.length, step, starts, [*stacks.values()], reverse=self.reverse)


def _is_pinned(node: Node) -> bool:
    operation = node.operation
    return bool(operation.subgraphs) or operation.has_effect or isinstance(operation, Library)


def _move_in_front(loop: _Loop) -> Values | None:
    pinned = [x for node in loop.nodes if _is_pinned(node) for x in node.outputs]
    bound = dependents([*loop.starts, *pinned], loop.nodes)
    staying = [n for n in loop.nodes if _is_pinned(n) or not bound.isdisjoint(n.outputs)]
    read = [*(x for node in staying for x in node.inputs), *loop.following.values(), *loop.stacked]
    early = [x for x in read if x not in bound]
    at_hand = {*loop.stacks, *loop.invariants}
    if not any(map(loop.gains, leading_to(early, at_hand, loop.nodes))):
        return None
    cut = cast(list[Value], cheapest_cut(early, at_hand, lambda node: not loop.gains(node)))
    if not loop.affords(cut, cut, at_hand):
        return None
    loop.stacks.update(zip(cut, loop.for_all_steps(cut), strict=True))
    last, stacked = loop.step_by_step(list(loop.starts), loop.stacked, effects=True)
    return [*last, *stacked]


class _Total(NamedTuple):
    """A carry that `steps` only add or write `terms` to, and that nothing in the loop reads."""

    steps: list[Node]
    terms: list[Value]

    @property
    def in_any_order(self) -> bool:
        return all(node.derived and isinstance(node.operation, Map) for node in self.steps)


def _find_total(loop: _Loop, carry: Value) -> _Total | None:
    total, value = _Total([], []), carry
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


def _move_behind(loop: _Loop) -> Values | None:
    totals = {x: total for x in loop.starts if (total := _find_total(loop, x))}
    chained = [loop.following[x] for x in loop.starts if x not in totals]
    pinned = [x for node in loop.nodes if _is_pinned(node) for x in (*node.inputs, *node.outputs)]
    fixed = {*leading_to([*chained, *pinned], (), loop.nodes)}
    fixed.update(node for total in totals.values() for node in total.steps)
    movable = [node for node in loop.nodes if node not in fixed and not _is_pinned(node)]
    summed = {x for total in totals.values() if total.in_any_order for x in total.terms}
    products = {product for x in summed if (product := _outer_product(loop, x))}
    unordered = all(total.in_any_order for total in totals.values())
    whole = unordered and not chained and not any(map(_is_pinned, loop.nodes))
    seeds = [node for node in movable if whole or node in products or loop.gains(node)]
    moved = dependents([x for node in seeds for x in node.outputs], movable) & loop.varying
    totals = {x: total for x, total in totals.items() if whole or not moved.isdisjoint(total.terms)}
    if not moved and not whole:
        return None

    terms = [x for total in totals.values() for x in total.terms]
    read = [*terms, *(x for node in movable if node.outputs[0] in moved for x in node.inputs)]
    kept = [x for x in loop.stacked if x not in moved]
    at_hand = {*loop.stacks, *loop.invariants, *kept}

    def may_recompute(node: Node) -> bool:
        return is_cheap(node) or (loop.varying.isdisjoint(node.inputs) and not _is_pinned(node))

    needed = [x for x in read if x not in moved]
    cut = cast(list[Value], cheapest_cut(needed, at_hand, may_recompute))
    in_order = [x for x in terms if x not in summed]
    factors = [f for x in terms if x in summed for f in _factors(loop, x)]
    targets = [*loop.stacked, *in_order, *factors]
    if not loop.affords([*cut, *in_order], targets, {*at_hand, *cut}):
        return None

    carries = [x for x in loop.starts if x not in totals]
    last, stacks = loop.step_by_step(carries, [*kept, *cut], effects=True)
    results = dict(zip(carries, last, strict=True))
    loop.stacks.update(zip([*kept, *cut], stacks, strict=True))
    loop.stacks.update(zip(targets, loop.for_all_steps(targets), strict=True))
    ordered = [x for x, total in totals.items() if not total.in_any_order]
    results.update(zip(ordered, loop.step_by_step(ordered, [], effects=False)[0], strict=True))
    for carry, total in totals.items():
        if total.in_any_order:
            known = {x: _sum_of_steps(loop, x) for x in total.terms} | {carry: loop.starts[carry]}
            (results[carry],) = compute([loop.following[carry]], known, total.steps)
    return [*(results[x] for x in loop.starts), *(loop.stacks[x] for x in loop.stacked)]


def _views_of(term: Value) -> Sequence[Value]:
    """`term`, and what it is a transpose or reshape of, and so on."""
    path = [term]
    while producer(path[-1], Reshape) or producer(path[-1], Transpose):
        path.append(operands(path[-1])[0])
    return path


def _outer_product(loop: _Loop, term: Value) -> Node | None:
    """The product that `term` is, if stacking its factors moves less memory than adding it up."""
    path = _views_of(term)
    if not producer(path[-1], Contract) or any(loop.readers[x] > 1 for x in path):
        return None
    factors = operands(path[-1])
    fits = size_in_bytes(factors) <= 2 * size_in_bytes([term])
    return path[-1].node if fits and loop.varying.issuperset(factors) else None


def _factors(loop: _Loop, term: Value) -> Values:
    product = _outer_product(loop, term)
    return product.inputs if product else [term]


def _sum_of_steps(loop: _Loop, term: Value) -> Value:
    product = _outer_product(loop, term)
    if not product:
        return reduce("add", loop.stacks[term], [0])
    labels, (a, b) = cast(Contract, product.operation), product.inputs
    step = max(labels.left + labels.right, default=0) + 1
    left, right = (step, *labels.left), (step, *labels.right)
    with current_builder().on_behalf_of(product):
        total = contract(loop.stacks[a], left, loop.stacks[b], right, labels.result)
    for view in reversed(_views_of(term)[:-1]):
        (total,) = replay(cast(Node, view.node), [total])
    return total
