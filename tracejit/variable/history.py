"""The record of operations on Variables, and the computations that give values and gradients.

An operation adds a `Node` and computes nothing. When a value is needed, the nodes behind it are
written as a `Wiring`, the key to their compiled computation. No array in a node is ever written to.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.dispatch.collector import collector_paused
from tracejit.graph import Graph, from_ir
from tracejit.ir import ArrayType, Builder, Value, build_graph, inline
from tracejit.ir import Graph as IrGraph
from tracejit.ops.primitive import Array
from tracejit.runtime.allocator import keep_freed_memory
from tracejit.tracing.core.refusal import user_source
from tracejit.transforms.autodiff.entry import Gradients
from tracejit.transforms.pipeline import prepare
from tracejit.variable.computations import Computation, Kind, kind_of, located

KEPT_HISTORIES = 256
MANY_INPUTS = 32  # beyond which numbers go into tables, which a rolled loop can index
MOST_PENDING = 64  # unrecorded operations that may wait, so that a loop of them holds little

# One result of a node. An operand is one of these, or a number.
Reference = tuple["Node", int]
# Each computation in order, then its operands: the number of an earlier result, ~k for input k,
# or a class for the next number in the table of that class. The tables are the last inputs.
Wiring = tuple[Computation | int | type, ...]


class _RecordingSwitch(threading.local):
    """A context variable for each thread: on free-threaded Python a new one inherits a context."""

    def __init__(self) -> None:
        variable = ContextVar("tracejit_is_recording", default=True)
        self.get, self.set = variable.get, variable.set


is_recording = _RecordingSwitch()

_serials = itertools.count()


@contextmanager
def no_grad() -> Iterator[None]:
    """Operations in the block, in this thread, leave no history. It is also a decorator."""
    token = is_recording.set(False)
    try:
        yield
    finally:
        token.var.reset(token)


@contextmanager
def recording(is_on: bool) -> Iterator[None]:
    token = is_recording.set(is_on)
    try:
        yield
    finally:
        token.var.reset(token)


class Node:
    """The use of a computation, or a leaf, which has no computation and always has its values.

    values   None until they are computed.
    owners   Weak references to the Variables that hold its results. A leaf's gets the gradient.
    pending  0 if it is recorded. If not, about how many operations wait to be computed with it.

    A leaf `is_former_result` if it stands where a history was dropped, as by `detach`.
    """

    __slots__ = (
        "__weakref__",
        "computation",
        "is_former_result",
        "kinds",
        "name",
        "operands",
        "owners",
        "pending",
        "serial",
        "values",
    )

    def __init__(
        self, computation: Computation | None, operands: Sequence[Any], kinds: Sequence[Kind]
    ) -> None:
        self.computation, self.operands, self.kinds = computation, operands, kinds
        self.values: Sequence[Array] | None = None
        self.owners: list[Callable[[], Any]] = []
        self.name: str | None = None
        self.pending, self.is_former_result = 0, False
        self.serial = next(_serials)


def leaf(array: Array) -> Node:
    node = Node(None, (), (kind_of(array),))
    node.values = (array,)
    return node


def note(computation: Computation, operands: Sequence[Any]) -> Node:
    """A node for this operation. Its checks run now, so that an error comes from its own line."""
    if computation.names_lines:
        computation = located(computation, user_source())
    node = Node(computation, operands, computation.kinds)
    if computation.checks:
        checks, positions = computation.checks
        checks.run([value_of(operands[k]) for k in positions])
    if not is_recording.get():
        node.pending = 1 + sum(x[0].pending for x in operands if type(x) is tuple)
        if node.pending > MOST_PENDING:
            compute(node)
    return node


def value_of(operand: Any) -> Any:
    if type(operand) is not tuple:
        return operand
    node, index = operand
    return (compute(node) if node.values is None else node.values)[index]


def compute(root: Node) -> Sequence[Array]:
    """Give values to `root`, and to the nodes on the way that a Variable may ask for later."""
    nodes = _behind(root, through_values=False)
    wiring, inputs, numbers = _wire(nodes)
    if any(node.values is not None for node in nodes):
        # Another thread settled a node meanwhile, and may have dropped its operands.
        return compute(root) if root.values is None else root.values
    kept = [node for node in nodes if node is root or _has_owner(node)]
    outputs = tuple([numbers[node, k] for node in kept for k in range(len(node.kinds))])
    results = iter(_values_computation(wiring, outputs).run(list(map(value_of, inputs))))
    for node in kept:
        settle(node, tuple(itertools.islice(results, len(node.kinds))))
    assert root.values is not None
    return root.values


def differentiate(result: Reference) -> list[tuple[Node, Any, Reference]]:
    """Each owned leaf behind `result`, its owner, and the gradient of the sum of `result`.

    The gradients are computed now, with `result` itself, and are one more node of the history.
    """
    keep_freed_memory()
    root = result[0]
    wiring, inputs, numbers = _wire(_behind(root, through_values=True))
    owners = [x[0].owners[0]() if type(x) is tuple and x[0].owners else None for x in inputs]
    owned = [k for k, owner in enumerate(owners) if owner is not None]
    wanted = tuple([k for k in owned if inputs[k][0].kinds[0].dtype.kind in "fc"])
    computation = _gradient_computation(wiring, numbers[result], wanted)
    node = Node(computation, inputs, computation.kinds)
    node.pending = 0 if is_recording.get() else 1
    values = computation.run(list(map(value_of, inputs)))
    settle(node, values)
    if root.values is None and len(root.kinds) == 1:
        root.values = values[:1]
    return [(inputs[at][0], owners[at], (node, k)) for k, at in enumerate(wanted, 1)]


def to_graph(result: Reference, name: str | None) -> Graph:
    """The history of `result`. Leaves are params, and named results on the way are more outputs."""
    nodes = _behind(result[0], through_values=True)
    wiring, inputs, numbers = _wire(nodes)
    leaves = [x[0] for x in inputs if type(x) is tuple] if nodes else [result[0]]
    names = [_leaf_name(node) for node in leaves]
    outputs = {result: name if name and name not in names else "out"}
    for owner in (owner() for node in nodes for owner in node.owners):
        if owner is not None and owner.name and numbers.get(owner._reference, -1) >= 0:
            outputs.setdefault(owner._reference, owner.name)

    def body(*given: Value) -> Sequence[Value]:
        if not nodes:
            return given
        remaining = iter(given)
        values = [next(remaining) if type(x) is tuple else ops.constant(x) for x in inputs]
        return inline(_assemble(wiring, [numbers[x] for x in outputs]), values)

    types = [ArrayType(node.kinds[0].shape, node.kinds[0].dtype) for node in leaves]
    params = {k: value_of((node, 0)).copy() for k, node in enumerate(leaves)}
    return from_ir(build_graph(body, types), names, list(outputs.values()), params)


def _leaf_name(node: Node) -> str:
    if not node.owners:
        return "array"
    return getattr(node.owners[0](), "name", node.name) or "variable"


def _has_owner(node: Node) -> bool:
    return any(owner() is not None for owner in node.owners)


def settle(node: Node, values: Sequence[Array]) -> None:
    """An unrecorded node then lets go of its operands, since no gradient will need them."""
    node.values = values
    if node.pending:
        node.operands, node.pending = (), 1


def _behind(root: Node, through_values: bool) -> list[Node]:
    """The operations that lead to `root`, in the order in which they were made."""
    nodes = [root] if root.computation else []
    seen = {root}
    for node in nodes:
        for operand in node.operands:
            if type(operand) is tuple:
                source = operand[0]
                is_open = source.computation if through_values else source.values is None
                if is_open and source not in seen:
                    seen.add(source)
                    nodes.append(source)
    nodes.sort(key=operator.attrgetter("serial"))
    return nodes


def _wire(nodes: Sequence[Node]) -> tuple[Wiring, list[Any], dict[Reference, int]]:
    """The wiring, its inputs, and the number that it gives each reference."""
    wiring: list[Any] = []
    inputs: list[Any] = []
    numbers: dict[Reference, int] = {}
    tables: dict[type, list[Any]] = {}
    count = 0
    for node in nodes:
        wiring.append(node.computation)
        for operand in node.operands:
            if type(operand) is tuple:
                if (number := numbers.get(operand)) is None:
                    number = numbers[operand] = ~len(inputs)
                    inputs.append(operand)
                wiring.append(number)
            elif len(inputs) > MANY_INPUTS:
                wiring.append(type(operand))
                tables.setdefault(type(operand), []).append(operand)
            else:
                wiring.append(~len(inputs))
                inputs.append(operand)
        for k in range(len(node.kinds)):
            numbers[node, k] = count
            count += 1
    for table in tables.values():
        library = sys.modules["cupy"] if wiring[0].on_device else np
        inputs.append((leaf(library.asarray(np.array(table))), 0))
    return tuple(wiring), inputs, numbers


def _assemble(wiring: Wiring, outputs: Sequence[int]) -> IrGraph:
    lengths = Counter(item for item in wiring if isinstance(item, type))
    tables = {kind: Value(ArrayType((n,), np.dtype(kind))) for kind, n in lengths.items()}
    rows = {kind: itertools.count() for kind in tables}
    results: list[Value] = []

    def operand(declared: Value, number: Any) -> Value:
        if number in tables:
            return ops.reshape(ops.slice_axis(tables[number], 0, next(rows[number]), 1), ())
        if ~number == len(builder.inputs):
            builder.add_input(declared.type)
        return results[number] if number >= 0 else builder.inputs[~number]

    items: Iterator[Any] = iter(wiring)
    with Builder() as builder:
        for computation in items:
            results += inline(
                computation.graph, list(map(operand, computation.graph.inputs, items))
            )
    builder.inputs += tables.values()
    return builder.finish([results[number] for number in outputs])[0]


@functools.lru_cache(maxsize=KEPT_HISTORIES)
@collector_paused()
def _values_computation(wiring: Any, outputs: tuple[int, ...]) -> Computation:
    return Computation(_assemble(wiring, outputs), wiring[0].on_device)


@functools.lru_cache(maxsize=KEPT_HISTORIES)
@collector_paused()
def _gradient_computation(wiring: Any, output: int, wanted: tuple[int, ...]) -> Computation:
    """Gives that output, then the gradient for each of the `wanted` inputs."""
    graph, chosen = _assemble(wiring, [output]), set(wanted)
    flags = [k in chosen for k in range(len(graph.inputs))]
    graph = prepare(graph, flags)[0]

    def body(*inputs: Value) -> list[Value]:
        tape = Gradients(graph, inputs, flags)
        (result,) = tape.outputs
        totals = tape.backward([ops.full(result.shape, 1, result.dtype)])
        return [result, *(totals[k] or ops.zeros(inputs[k].type) for k in wanted)]

    return Computation(
        build_graph(body, [value.type for value in graph.inputs]), wiring[0].on_device
    )
