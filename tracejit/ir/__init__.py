"""The intermediate representation: immutable, typed SSA with static shapes.

Reading order: `graph` (the data), `builder` (how graphs are made), `rewriter`, `verifier`,
`printer`.
"""

from tracejit.ir.builder import Builder, build_graph, current_builder, emit, inline, replay
from tracejit.ir.graph import ArrayType, Graph, Node, Operation, Shape, Source, Value, dense_strides
from tracejit.ir.printer import format_graph
from tracejit.ir.rewriter import rewrite
from tracejit.ir.verifier import run_passes, verify

__all__ = [
    "ArrayType",
    "Builder",
    "Graph",
    "Node",
    "Operation",
    "Shape",
    "Source",
    "Value",
    "build_graph",
    "current_builder",
    "dense_strides",
    "emit",
    "format_graph",
    "inline",
    "replay",
    "rewrite",
    "run_passes",
    "verify",
]
