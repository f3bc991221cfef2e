"""A program for people to read: as a listing, and as the source of a Graphviz picture.

Both show the simplified IR. A program with open lengths is shown at example lengths.
"""

import re
from collections.abc import Container, Iterator
from contextlib import suppress

from tracejit import ir
from tracejit.graph.plotting import render
from tracejit.graph.program import Program
from tracejit.ir import Value
from tracejit.ir.printer import describe
from tracejit.ops.primitive import producer
from tracejit.ops.shapes import Constant
from tracejit.transforms.simplify import simplify

_LARGEST_INLINE_PICTURE = 200  # nodes; a larger one takes long to lay out and cannot be read
_LONGEST_INLINE_LISTING = 100  # lines
_INPUT = 'shape=ellipse, fillcolor="#e8f0fe"'
_PARAM = 'shape=ellipse, fillcolor="#e6f4ea"'
_OUTPUT = 'shape=ellipse, fillcolor="#f1f3f4", peripheries=2'
_FORWARD = 'shape=box, fillcolor="#ffffff"'
_BACKWARD = 'shape=box, fillcolor="#fde7d9", style="filled,dashed"'


def listing(program: Program, params: Container[str]) -> str:
    lines = [
        f"{'param' if name in params else 'input'} {printable(name)}: {type}"
        for name, type in program.inputs.items()
    ]
    inputs, outputs = (list(map(printable, names)) for names in (program.inputs, program.outputs))
    try:
        graph = _shown(program)
    except ValueError as error:
        return "\n".join([*lines, f"outputs {', '.join(outputs)}", f"# Not listed: {error}"])
    if program.is_open:
        lines.append("# Listed at example lengths.")
    body = ir.format_graph(graph, inputs, outputs).splitlines()[1:-1]
    lines += [line.removeprefix("  ") for line in body]
    known = dict(zip([*graph.outputs, *graph.inputs], [*outputs, *inputs], strict=True))
    for name, value in zip(outputs, graph.outputs, strict=True):
        lines.append(f"output {name}: {value.type}" + f" = {known[value]}" * (known[value] != name))
    return "\n".join(lines)


def dot_source(program: Program, params: Container[str]) -> str:
    lines = [
        'graph [fontname="Helvetica", fontsize=10, labelloc=b, labeljust=l];',
        'node [style=filled, fontname="Helvetica", fontsize=10];',
        *_statements(program, params),
    ]
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def short_listing(program: Program, params: Container[str]) -> str:
    """The listing, less its middle if it would flood a notebook."""
    lines, half = listing(program, params).splitlines(), _LONGEST_INLINE_LISTING // 2
    if (extra := len(lines) - 2 * half) > 1:
        lines[half:-half] = [f"# {extra:,} more lines, which print(graph) shows"]
    return "\n".join(lines)


def small_picture(program: Program, params: Container[str]) -> str | None:
    """SVG text, or None if the graph is large or Graphviz is missing."""
    with suppress(ImportError, RuntimeError, ValueError):
        if len(_shown(program).nodes) <= _LARGEST_INLINE_PICTURE:
            return render(dot_source(program, params), "svg").decode()
    return None


def _shown(program: Program) -> ir.Graph:
    staged = program.staged_example
    outputs = tuple(map(staged.values.__getitem__, program.outputs))
    return simplify(ir.Graph(staged.graph.inputs, staged.graph.nodes, outputs).pruned())


def _statements(program: Program, params: Container[str]) -> Iterator[str]:
    """Vertices have generated names, so the user's names appear only inside labels."""
    graph = _shown(program)
    vertices = {value: f"input{k}" for k, value in enumerate(graph.inputs)}
    for value, (name, type) in zip(graph.inputs, program.inputs.items(), strict=True):
        yield _vertex(vertices[value], _PARAM if name in params else _INPUT, name, str(type))
    if program.is_open:
        yield 'label="Drawn at example lengths";'
    backward = []
    for k, node in enumerate(graph.nodes):
        # A scalar constant is written inside the vertices that use it.
        if node.outputs and _literal(node.outputs[0]) and node.outputs[0] not in graph.outputs:
            continue
        vertices.update(dict.fromkeys(node.outputs, f"node{k}"))
        literals = [_literal(x) for x in node.inputs]
        operands = f"({', '.join(x or '_' for x in literals)})" if any(literals) else ""
        text = [describe(node.operation) + operands, *(str(x.type) for x in node.outputs)]
        yield _vertex(f"node{k}", _BACKWARD if node.derived else _FORWARD, *text)
        yield from (f"{vertices[x]} -> node{k};" for x in node.inputs if not _literal(x))
        backward += [f"node{k};"] * node.derived
    for k, (name, value) in enumerate(zip(program.outputs, graph.outputs, strict=True)):
        yield _vertex(f"output{k}", _OUTPUT, name, str(value.type))
        yield f"{vertices[value]} -> output{k};"
    if backward:
        members = " ".join(backward)
        yield f'subgraph cluster_backward {{ label="backward"; style=dashed; {members} }}'


def _literal(value: Value) -> str | None:
    constant = producer(value, Constant)
    return str(constant.array) if constant and not value.shape else None


def _vertex(name: str, style: str, *lines: str) -> str:
    label = "\\n".join(map(_escaped, lines))
    return f'{name} [label="{label}", {style}];'


def _escaped(text: str) -> str:
    """Graphviz reads backslash codes and HTML entities even in a quoted label."""
    text = printable(text).replace("\\", "\\\\").replace('"', '\\"')
    return re.sub(r"&(?=#?\w+;)", "&amp;", text)


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
