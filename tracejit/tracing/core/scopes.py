"""Opens a subgraph inside the trace in progress, and closes it into a graph of its own.

A value made in a subgraph may outlive it, by a store to an attribute or a write to an outer array.
Where the subgraph's inputs stand for outer values, `close` computes such a value again outside.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from tracejit.ir import Builder, Graph, Value, replay
from tracejit.tracing.core.handlers import TrialBuilder, current_trial, deciding
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.stacks import body_depth, traced_depth
from tracejit.tracing.core.state import PathBuilder, current_trace


@contextmanager
def open_subgraph(bound: bool) -> Iterator[Builder]:
    trace, trial = current_trace(), current_trial.get()
    builder: Builder = PathBuilder(trace)
    if trace.speculative or not bound:
        builder = TrialBuilder() if trial else Builder()
    is_outermost = not (bound or trace.speculative)
    if is_outermost:
        body_depth.set(traced_depth())
    trace.speculative += not bound
    try:
        with deciding(trial) if trial and is_outermost else nullcontext(), builder:
            yield builder
    finally:
        if is_outermost:
            body_depth.set(None)
        trace.speculative -= not bound
        trace.out_of_scope.update(values_of(builder))


def close(builder: Builder, outputs: Sequence[Value]) -> tuple[Graph, list[Value]]:
    """`builder.finish`, after bringing in what it reads of subgraphs that have ended."""
    trace = current_trace()
    escaped = trace.out_of_scope.intersection(
        [*(x for n in builder.nodes for x in n.inputs), *outputs]
    )
    if not escaped.difference(values_of(builder)):
        return builder.finish(outputs)
    moved: dict[Value, Value] = {value: value for value in builder.inputs}

    def bring(value: Value) -> Value:
        pending = [value]
        while pending:
            top = pending[-1]
            if top in moved or top not in trace.out_of_scope:
                pending.pop()
                continue
            operands = top.node.inputs if top.node else (_alias(top, rebuilt),)
            if missing := [x for x in operands if x in trace.out_of_scope and x not in moved]:
                pending += missing
            elif top.node:
                results = replay(top.node, [moved.get(x, x) for x in operands])
                moved.update(zip(top.node.outputs, results, strict=True))
            else:
                moved[top] = moved.get(operands[0], operands[0])
        return moved.get(value, value)

    with Builder() as rebuilt:
        rebuilt.inputs = builder.inputs
        for node in builder.nodes:
            with rebuilt.on_behalf_of(node):
                results = replay(node, [bring(value) for value in node.inputs])
            moved.update(zip(node.outputs, results, strict=True))
        outputs = [bring(value) for value in outputs]
    return rebuilt.finish(outputs)


def _alias(value: Value, builder: Builder) -> Value:
    aliases = current_trace().contents.aliases
    if value not in aliases:
        refuse(
            "uses a value that was made inside a loop body or under vmap, after that has ended",
            "Return the value from the inner function.",
            builder.source,
        )
    return aliases[value]


def values_of(builder: Builder) -> list[Value]:
    return [*builder.inputs, *(value for node in builder.nodes for value in node.outputs)]
