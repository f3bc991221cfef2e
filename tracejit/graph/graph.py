"""`Graph`, which users inspect and differentiate, and the compiled function that runs one."""

from __future__ import annotations

import copy
import functools
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tracejit import ir
from tracejit.api.compiled import Compiled
from tracejit.dispatch.cache import CacheInfo
from tracejit.dispatch.report import Report
from tracejit.graph import backward, views
from tracejit.graph.program import Program, stored
from tracejit.graph.signature import InputType, check_types, distinct, listed
from tracejit.ir import Value
from tracejit.ops.primitive import Array
from tracejit.tracing.array import to_value, wrap
from tracejit.tracing.array.tracer import is_python_number
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core.state import active_trace
from tracejit.tracing.effects import draws

# The input that all of a model's random numbers follow from. A call that leaves it out draws it.
SEED = "@SEED"


class Graph:
    """A computation with named inputs, params and outputs, from `trace` or `onnx.load`.

    `params` maps names to arrays. The graphs that are derived from this one share that dict.
    """

    def __init__(self, program: Program, params: dict[str, Array]) -> None:
        self.params = params
        self._program = program
        optional = {*params, SEED} if program.is_random else params
        self._input_names = [name for name in program.inputs if name not in optional]
        self._identity = uuid.uuid4().hex

    @property
    def input_names(self) -> list[str]:
        """The inputs that every call must pass: all but the params."""
        return list(self._input_names)

    @property
    def output_names(self) -> list[str]:
        return list(self._program.outputs)

    def compile(self, backend: str | None = None) -> CompiledGraph:
        """A function from a dict of inputs to a dict of outputs.

        A param that the dict leaves out is read from `params`, on each call.
        """
        return CompiledGraph(self, backend)

    def append_backward(self, no_grad: Iterable[str] = ()) -> Graph:
        """This graph, whose first output is a scalar loss, with the loss's gradients.

        They are outputs named `NAME@GRAD`, one for each float input and param not in `no_grad`.
        """
        return Graph(backward.append(self._program, no_grad), self.params)

    def split_backward(self, no_grad: Iterable[str] = ()) -> tuple[Graph, Graph]:
        """`(forward, backward)`, which compile and run apart.

        `forward` gives the outputs and some residuals. `backward` takes those residuals, by the
        same names, and `OUT@GRAD` for each float output. It gives `NAME@GRAD` for each float input
        and param not in `no_grad`.
        """
        first, second = backward.split(self._program, no_grad)
        return Graph(first, self.params), Graph(second, {})

    def to_dot(self) -> str:
        """The source of a Graphviz picture."""
        return views.dot_source(self._program, self.params)

    def __str__(self) -> str:
        return views.listing(self._program, self.params)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {self._program.inputs[name]}" for name in self._input_names)
        count = len(self.params)
        params = f"{count} param{'s' * (count != 1)}"
        return f"<Graph ({views.printable(inputs)}) -> {listed(self.output_names)}; {params}>"

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        """For Jupyter: the listing, and a picture where one can be drawn and is small enough."""
        picture = views.small_picture(self._program, self.params)
        text = views.short_listing(self._program, self.params)
        return {"text/plain": text, **({"image/svg+xml": picture} if picture else {})}

    def __mirror__(self, read: Callable[..., Any]) -> Graph:
        read("_identity", compare=True)  # guards against the name being rebound to another graph
        twin = copy.copy(self)
        twin.params = read("params")
        return twin


class CompiledGraph:
    """Compiles for each new set of shapes. Inside `jit`, `grad` and the rest it is traced."""

    def __init__(self, graph: Graph, backend: str | None) -> None:
        self._graph, self._backend = graph, backend
        program = self._program = graph._program
        self._accepted = program.ignored.union(program.inputs)
        self._step = Compiled((), functools.partial(_run, program), backend=backend)

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return self._step(*self._arguments(inputs))

    def explain(self, inputs: Mapping[str, Any]) -> Report:
        return self._step.explain(*self._arguments(inputs))

    def cache_info(self) -> CacheInfo:
        return self._step.cache_info()

    def cache_clear(self) -> None:
        self._step.cache_clear()

    def __mirror__(self, read: Callable[..., Any]) -> CompiledGraph:
        return CompiledGraph(read("_graph"), None)

    def __reduce__(self) -> Any:
        return CompiledGraph, (self._graph, self._backend)

    def __repr__(self) -> str:
        return f"<compiled {self._graph!r}>"

    def _arguments(self, inputs: Mapping[str, Any]) -> list[Any]:
        names, params = self._program.inputs, self._graph.params
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            raise TypeError(f"a graph takes a dict of inputs, not {inputs.__class__.__name__}")
        if not self._accepted.issuperset(inputs):
            unknown = listed(name for name in inputs if name not in self._accepted)
            raise ValueError(f"the graph has no input {unknown}; it has {listed(names)}")
        if self._program.is_random and SEED not in inputs:
            inputs = {**inputs, SEED: _new_seed()}
        try:
            return [inputs[name] if name in inputs else params[name] for name in names]
        except KeyError:
            missing = listed(name for name in names if name not in inputs and name not in params)
            raise ValueError(f"the call leaves out the input {missing}") from None


def from_ir(
    graph: ir.Graph,
    input_names: Sequence[str],
    output_names: Sequence[str],
    params: Mapping[Any, Array] | None = None,
) -> Graph:
    """Repeated names are made distinct. `params` is keyed by an input's name or its position."""
    names, given = distinct(input_names), params or {}
    arrays = {names[key] if isinstance(key, int) else key: given[key] for key in given}
    return Graph(stored(graph, names, distinct(output_names)), arrays)


def _new_seed() -> Any:
    """From NumPy's global generator. Inside a compiled function, each of its calls draws one."""
    arguments: Any = 0, 2**63, (), "int64"
    if trace := active_trace():
        return draws.call(Capture.of(trace), np.random.randint, None, arguments, {})
    return np.random.randint(*arguments)


def _run(program: Program, _: Any, /, *arguments: Any) -> dict[str, Any]:
    pairs = zip(program.inputs.items(), arguments, strict=True)
    values = {name: _input_value(name, type, given) for (name, type), given in pairs}
    check_types(program.inputs, {name: value.type for name, value in values.items()})
    results = {**values, **program.emit(values)}
    return {name: wrap(results[name]) for name in program.outputs}


def _input_value(name: str, declared: InputType, given: Any) -> Value:
    if is_python_number(given):
        is_weak = np.result_type(given.__class__(), declared.dtype) == declared.dtype
        return to_value(given, declared.dtype if is_weak else None)
    if not isinstance(given, np.ndarray | np.generic):
        kind = given.__class__.__name__
        raise TypeError(f"the input {name!r} must be an array or a number, not {kind}")
    return to_value(given)
