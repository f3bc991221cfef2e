"""A graph as text: one line for each node, with subgraphs indented below it."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any, cast

from tracejit.ir.graph import Graph, Operation, Value


def format_graph(
    graph: Graph, input_names: Sequence[str] = (), output_names: Sequence[str] = ()
) -> str:
    names = dict(zip(graph.outputs, output_names, strict=False))
    names.update(zip(graph.inputs, input_names, strict=False))
    return "\n".join(_graph_lines(graph, names, ""))


def describe(operation: Operation) -> str:
    """An operation's name and settings. One that defines `__str__` describes itself."""
    if type(operation).__str__ is not object.__str__:
        return str(operation)
    names = [field.name for field in dataclasses.fields(cast(Any, operation)) if field.repr]
    settings = {name: getattr(operation, name) for name in names}
    shown = ", ".join(f"{k}={v}" for k, v in settings.items() if not isinstance(v, Graph))
    return type(operation).__name__.lower() + (f"[{shown}]" if shown else "")


def _graph_lines(graph: Graph, names: dict[Value, str], indent: str) -> Iterator[str]:
    def declare(values: Sequence[Value]) -> str:
        return ", ".join(f"{names.setdefault(v, f'%{len(names)}')}: {v.type}" for v in values)

    def mention(values: Sequence[Value]) -> str:
        return ", ".join(names[value] for value in values)

    yield f"{indent}graph({declare(graph.inputs)}):"
    for node in graph.nodes:
        call = f"{describe(node.operation)}({mention(node.inputs)})"
        line = f"{declare(node.outputs)} = {call}" if node.outputs else call
        if node.source:
            origin = "derivative of " if node.derived else ""
            line += f"  # {origin}{os.path.basename(node.source.file)}:{node.source.line}"
        yield f"{indent}  {line}"
        for subgraph in node.operation.subgraphs:
            yield from _graph_lines(subgraph, names, indent + "    ")
    yield f"{indent}  return {mention(graph.outputs)}"
