"""From a graph that reads Dask arrays to one that runs on the caller and makes passes over chunks.

A pass computes all the reductions over rows that wait for nothing else. A mean and its gradient
take one pass. Centring takes more, and each pass computes again the rows that it needs:

    caller   pass 0 ─> m = s / n ─> pass 1 ─> loss = t + prior
    chunks   s = sum(x @ w)         t = sum((x @ w - m) ** 2)

A node that does not split, such as a `cumsum` over the rows, runs on the caller. Its operands are
gathered for it. Checks keep their order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tracejit.dask.chunk_graphs import Emitter, Share, chunk_type, select
from tracejit.dask.sharding import Plan, Sharding, plan_node
from tracejit.dask.tables import DaskArray, Table, require_small
from tracejit.dask.workers import Task, pack, run_on_chunks
from tracejit.ir import (
    ArrayType,
    Builder,
    Graph,
    Node,
    Operation,
    Source,
    Value,
    build_graph,
    emit,
    replay,
    rewrite,
)
from tracejit.ops.calls import Callback
from tracejit.ops.control import While
from tracejit.ops.primitive import INDEX, Array, producer
from tracejit.ops.shapes import Broadcast, Constant, Iota
from tracejit.ops.surrogates import Surrogate
from tracejit.tracing.core.refusal import warn_of_slowness
from tracejit.tracing.core.state import outside_trace
from tracejit.transforms.pipeline import finish


def partition(graph: Graph, backend: str | None, warns: bool = False) -> Graph:
    """`graph` is lowered, and so is the result. Workers use `backend`."""
    sources = [node for node in graph.nodes if isinstance(node.operation, DaskArray)]
    if not sources or (rows := sources[0].outputs[0].shape[0]) < 2:
        return graph
    schedule = _Schedule(rewrite(graph, _without_surrogates), rows)
    if warns and schedule.gathers:
        warn_of_slowness(
            f"{schedule.gathers[0][0]}, so the chunks are gathered on one machine",
            "Write the loss as work on each row, and sums, means or maxima over the rows.",
            schedule.gathers[0][1],
        )
    return _callers_graph(schedule, backend)


def _without_surrogates(operation: Operation, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
    return inputs[:1] if isinstance(operation, Surrogate) else None


class _Schedule:
    """A stage is the caller's nodes, then a pass. The tables are by the number of a stage.

    local      The caller's nodes.
    collected  What the pass gives to the caller.
    effects    The nodes that the pass must run for their checks.
    gathers    Why an array is gathered, and for which line.
    """

    def __init__(self, graph: Graph, rows: int) -> None:
        self.graph, self.rows = graph, rows
        self.plans: dict[Node, Plan] = {}
        self.local: defaultdict[int, list[Node]] = defaultdict(list)
        self.collected: defaultdict[int, dict[Value, Sharding]] = defaultdict(dict)
        self.effects: defaultdict[int, set[Node]] = defaultdict(set)
        self.gathers: list[tuple[str, Source | None]] = []
        self._axes: dict[Value, int] = {}
        self._stages: defaultdict[Value, int] = defaultdict(int)
        self._checked = 0  # the stage by which all the checks so far have run
        for node in graph.nodes:
            self._add(node)
        for value in graph.outputs:
            source = value.node.source if value.node else None
            self._gather(
                value, "keeps, prints or inspects an array with a part for each row", source
            )

    def _add(self, node: Node) -> None:
        operation, axes = node.operation, self._axes
        if isinstance(operation, DaskArray):
            axes[node.outputs[0]] = 0
            return
        stage = self._checked if operation.has_effect or isinstance(operation, While) else 0
        given = [axes.get(x) for x in node.inputs]
        is_sharded = any(axis is not None for axis in given)
        if is_sharded and (plan := plan_node(node, given, self.rows)):
            self.plans[node] = plan
            stage = max(stage, *[self._stages[x] for x in node.inputs])
            for value, sharding in zip(node.outputs, plan.outputs, strict=True):
                if isinstance(sharding, int):
                    axes[value], self._stages[value] = sharding, stage
                else:
                    self.collected[stage][value], self._stages[value] = sharding, stage + 1
            if operation.has_effect:
                self.effects[stage].add(node)
                self._checked = stage + 1
            return
        cause = "calls untraced code on rows" if isinstance(operation, Callback) else "mixes rows"
        stage = max([stage, *[self._gather(x, cause, node.source) for x in node.inputs]])
        self.local[stage].append(node)
        self._stages.update(dict.fromkeys(node.outputs, stage))
        if operation.has_effect:
            self._checked = stage
        is_number = isinstance(operation, Constant) and operation.array.size == 1
        if not is_sharded and (is_number or isinstance(operation, Broadcast | Iota)):
            self.plans[node] = Plan(given, [None])  # workers make their own

    def _gather(self, value: Value, cause: str, source: Source | None) -> int:
        """The stage from which the caller has `value`."""
        stage = self._stages[value]
        if value not in self._axes:
            return stage
        require_small(value.size * value.dtype.itemsize, cause, source)
        self.collected[stage][value] = self._axes[value]
        self.gathers.append((cause, source))
        return stage + 1


def _callers_graph(schedule: _Schedule, backend: str | None) -> Graph:
    graph = schedule.graph
    handle = next(x.inputs[0] for x in graph.nodes if isinstance(x.operation, DaskArray))
    last = max([0, *schedule.local, *schedule.collected, *schedule.effects])
    with Builder() as builder:
        known = {value: builder.add_input(value.type) for value in graph.inputs}
        for stage in range(last + 1):
            for node in schedule.local[stage]:
                results = replay(node, [known[x] for x in node.inputs])
                known.update(zip(node.outputs, results, strict=True))
            if (collected := schedule.collected[stage]) or schedule.effects[stage]:
                run = _Pass(schedule, stage, backend)
                callback = Callback(run, tuple(x.type for x in collected), "a pass over the chunks")
                results = emit(callback, known[handle], *[known[x] for x, _ in run.sent])
                known.update(zip(collected, results, strict=True))
    return builder.finish([known[x] for x in graph.outputs])[0]


class _Pass:
    """Takes the number of a table and the values that are `sent`, and gives those collected."""

    def __init__(self, schedule: _Schedule, stage: int, backend: str | None) -> None:
        self._rows, self._backend = schedule.rows, backend
        self._wanted: list[Share] = list(schedule.collected[stage].items())
        self._selection = select(
            schedule.graph.nodes, schedule.plans, self._wanted, schedule.effects[stage], self._rows
        )
        needs = self._selection.needs
        self._read = {x: op for x in needs if x[1] == 0 and (op := producer(x[0], DaskArray))}
        self.sent = [share for share in needs if share not in self._read]
        self._packed: dict[int, bytes] = {}

    def __call__(self, handle: Array, *values: Array) -> Sequence[Array]:
        task = Task(
            [operation.position for operation in self._read.values()],
            [sharding for _, sharding in self.sent],
            [sharding for _, sharding in self._wanted],
            self._backend,
        )
        return outside_trace(run_on_chunks, task, self._code, Table.of(handle), values)

    def _code(self, length: int) -> bytes:
        """The graph for a chunk, which takes its first row, its own arrays, and what is sent."""
        if length not in self._packed:
            shares = [*self._read, *self.sent]

            def body(first: Value, *inputs: Value) -> list[Value]:
                given = dict(zip(shares, inputs, strict=True))
                return Emitter(first, length, self._rows).emit(self._selection, given, self._wanted)

            types = [chunk_type(share, length, self._rows) for share in shares]
            self._packed[length] = pack(finish(build_graph(body, [ArrayType((), INDEX), *types])))
        return self._packed[length]
