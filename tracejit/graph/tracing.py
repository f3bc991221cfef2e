"""`trace`: a function and example arguments go in, a `Graph` for those shapes comes out.

A graph has no Python around it to replay effects or to trace again, so effects are refused, and a
call that would take another branch raises.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tracejit import ir
from tracejit.api.wrappers import positional_names, require_function
from tracejit.dispatch.long_loops import compiling_long_loops
from tracejit.errors import TraceError
from tracejit.graph.frozen import without_derivative
from tracejit.graph.graph import Graph, from_ir
from tracejit.ops.checks import Check
from tracejit.ops.primitive import is_differentiable
from tracejit.tracing import trees
from tracejit.tracing.array import ArrayTracer, to_value
from tracejit.tracing.capture.script import Role
from tracejit.tracing.core.hints import Hints
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import GuardMiss
from tracejit.tracing.effects.results import Results
from tracejit.tracing.recording import Call, Recording, dry_trace
from tracejit.transforms.pipeline import prepare


def trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Graph:
    """The graph of `function` for arguments of these shapes and dtypes.

    Inputs are named after the parameters, as `p.w` or `layers.0` when nested. The arrays that the
    function captures become `params`. Outputs are `out`, or `out0`, `out1`, ... for a container.
    """
    require_function(function)
    output_names: list[str] = []
    results: list[Results] = []

    def flattened(clone: Any, /, *args: Any, **kwargs: Any) -> list[ArrayTracer]:
        results[:] = [Results.current()]
        leaves, structure = trees.flatten(clone(*args, **kwargs))
        if not leaves:
            raise TypeError("the function returns no array or number, so its graph has no output")
        is_leaf = structure.kind is None
        output_names[:] = ["out"] if is_leaf else [f"out{k}" for k in range(len(leaves))]
        return [ArrayTracer(to_value(leaf)) for leaf in leaves]

    hints = Hints(merge=True, is_export=True)  # where it can, the graph holds both arms of a branch
    names = _argument_names(function, len(args))
    call = Call(function, flattened, args, kwargs, names, packs_arguments=False)
    with compiling_long_loops():
        recording = dry_trace(call, hints)
    _require_pure(recording, results[0])
    inputs = recording.inputs
    labels = [x.place.label.replace("__self__", "self") or "param" for x in inputs]
    params = {k: x.original for k, x in enumerate(inputs) if x.place.role is not Role.ARGUMENT}
    graph = ir.rewrite(prepare(recording.graph)[0], _without_retracing)
    for k in params:
        value = inputs[k].value
        if value in results[0].trace.guarded and is_differentiable(value):
            graph = without_derivative(graph, k, labels[k])
    return from_ir(graph, labels, output_names, params)


def _argument_names(function: Callable[..., Any], count: int) -> list[str]:
    """Those that `*rest` gathers are `rest.0`, `rest.1`, ..."""
    names = positional_names(function)
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return names
    rest = [p.name for p in parameters if p.kind is p.VAR_POSITIONAL]
    return names + [f"{name}.{k}" for name in rest for k in range(count - len(names))]


def _require_pure(recording: Recording, results: Results) -> None:
    if recording.is_eager:
        refuse(
            "catches an error that depends on the arguments, which a Graph cannot do",
            "Test for the condition with np.where or tracejit.cond.",
            recording.failed_check.source if recording.failed_check else None,
        )
    if recording.generators:
        refuse(
            "traces a function that draws random numbers, which a Graph cannot do",
            "Draw them outside, and pass them as an argument.",
        )
    if results.has_effects:
        refuse(
            "traces a function that prints, stores a value or writes into an array that it did"
            " not make, which a Graph cannot do",
            "Return the value instead, or use tracejit.jit, which keeps such effects.",
        )


def _without_retracing(
    operation: ir.Operation, inputs: tuple[ir.Value, ...]
) -> Sequence[ir.Value] | None:
    if not isinstance(operation, Check) or operation.error is not GuardMiss:
        return None
    message = (
        f"{operation.message} needed a value in Python, and the graph holds only what followed"
        " from the value that it had then.\nTrace again with these inputs, or use np.where or"
        " tracejit.cond in place of the Python test."
    )
    return ir.emit(Check(TraceError, message), *inputs)
