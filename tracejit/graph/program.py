"""What a `Graph` is made of: a function that emits IR for named inputs, and its signature.

The IR has static shapes, so a graph with open lengths cannot hold IR. It holds the function, which
runs once for each set of shapes. It is never a closure, so that a graph can be pickled.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, NamedTuple

from tracejit import ir
from tracejit.errors import TraceError
from tracejit.graph.signature import InputType, example_types, listed
from tracejit.ir import ArrayType, Value
from tracejit.tracing.core.hints import Hints
from tracejit.tracing.core.scopes import open_subgraph
from tracejit.tracing.core.state import current_trace
from tracejit.tracing.recording import Call, record

Named = Mapping[str, Value]


class Staged(NamedTuple):
    """A program as IR. The graph has an output for each of `names`."""

    graph: ir.Graph
    names: list[str]

    @property
    def values(self) -> dict[str, Value]:
        return dict(zip(self.names, self.graph.outputs, strict=True))


@dataclass(frozen=True, eq=False)
class Program:
    """
    emit     Takes a value for each input. Gives the outputs, and any other values that have names.
    inputs   Params too.
    ignored  Names that a call may pass although they are not inputs.
    example  Types that the inputs are known to work with.
    is_random  Whether it has an input for a seed, which a call may leave out.
    """

    emit: Callable[[Named], Named]
    inputs: Mapping[str, InputType]
    outputs: tuple[str, ...]
    ignored: frozenset[str] = frozenset()
    example: Mapping[str, ArrayType] | None = None
    is_random: bool = False

    def __reduce__(self) -> Any:
        """Without the cached example, so that listing a graph does not change its pickle."""
        return Program, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def is_open(self) -> bool:
        return any(type.is_open for type in self.inputs.values())

    def stage(self, types: Mapping[str, ArrayType]) -> Staged:
        """The IR for inputs of these types, in a trace of its own."""
        staged: list[Staged] = []
        call = Call((), lambda _: staged.append(self.stage_here(types)), (), {})
        if error := record(call, Hints()).error:
            raise error
        return staged[-1]

    def stage_here(self, types: Mapping[str, ArrayType], contents: Named | None = None) -> Staged:
        """The IR in the trace in progress, where the inputs may stand for values of that trace."""
        with open_subgraph(bound=contents is not None) as builder:
            values = {name: builder.add_input(types[name]) for name in self.inputs}
            aliases = {values[name]: outer for name, outer in (contents or {}).items()}
            current_trace().contents.aliases.update(aliases)
            results = {**values, **self.emit(values)}
        return Staged(builder.finish(list(results.values()))[0], list(results))

    @cached_property
    def staged_example(self) -> Staged:
        """The IR for some shapes that fit. Raises ValueError if none is found."""
        remedy = "pass `shapes` to tracejit.onnx.load"
        if self.example is not None:
            return self.stage(self.example)
        if unknown := [name for name, type in self.inputs.items() if type.shape is None]:
            raise ValueError(f"the graph declares no shape for {listed(unknown)}; {remedy}")
        failures = []
        for types in example_types(self.inputs):
            try:
                return self.stage(types)
            except TraceError as error:
                cause = "the graph's shapes or branches depend on the contents of an input"
                raise ValueError(f"{cause}, so they are known only in a call") from error
            except (ValueError, IndexError, NotImplementedError, MemoryError) as error:
                if not self.is_open:
                    raise ValueError(error) from error
                failures.append(error)
        raise ValueError(
            f"no lengths were found that fit the graph ({failures[0]}); {remedy}"
        ) from failures[0]


def stored(graph: ir.Graph, inputs: Sequence[str], outputs: Sequence[str]) -> Program:
    """The program that is this IR, with these distinct names."""
    types = {name: InputType(*x.type) for name, x in zip(inputs, graph.inputs, strict=True)}
    return Program(partial(_emit_stored, graph, inputs, outputs), types, tuple(outputs))


def _emit_stored(
    graph: ir.Graph, inputs: Sequence[str], outputs: Sequence[str], values: Named
) -> Named:
    return dict(zip(outputs, ir.inline(graph, [values[name] for name in inputs]), strict=True))
