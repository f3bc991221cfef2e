"""Turns one call of a compiled function into a Numba function that runs its step.

The Numba function does what a variant's script does, as far as that can be done without Python: it
checks the arguments, allocates the results and puts them into their tuples. Captured arrays are
read in place. All else that was captured is fixed, as it is in any Numba function.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
import numpy as np

from tracejit.api.originals import as_real
from tracejit.dispatch.collector import collector_paused
from tracejit.dispatch.long_loops import compiling_long_loops
from tracejit.dispatch.lowering import lower
from tracejit.ir import Graph, Operation, Value, emit, rewrite
from tracejit.ops.checks import Check
from tracejit.ops.primitive import Array
from tracejit.runtime.cpu import backend as cpu
from tracejit.runtime.cpu.numba_calls import heap_bytes, step_caller, type_checker
from tracejit.runtime.executable import layout_of, readable
from tracejit.tracing import trees
from tracejit.tracing.array import Flavour, flavour_of, to_value, wrap
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Script
from tracejit.tracing.core.hints import Hints
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import GuardMiss
from tracejit.tracing.effects.draws import Generators
from tracejit.tracing.effects.results import Results
from tracejit.tracing.recording import Call, Recording, dry_trace
from tracejit.tracing.trees import Structure
from tracejit.transforms.autodiff.zeros import NanInDerivative

_LEFT_PATH = (
    " needs a traced value in Python, and it differs from the one that to_numba saw. Use np.where,"
    " tracejit.cond or tracejit.while_loop there, and keep sizes fixed."
)


def to_numba(call: Call) -> Callable[..., Any]:
    script, first = Script(), int(call.method)
    parameters = [script.variable(item) for item in call.args[first:]]
    arguments, examples = _Arguments(script), list(call.args[:first])
    for k, (code, item) in enumerate(zip(parameters, call.args[first:], strict=True), first):
        examples.append(arguments.take(item, code, call.label(k), k in call.static))
    flat = _Flat(call, arguments.flavours)
    with collector_paused():
        recording = _record(call._replace(transform=flat, args=tuple(examples)), flat)
        lowered = lower(recording)
        attempts = [lowered, lowered.rerun()] if lowered.rerun else [lowered]
        graphs = [rewrite(attempt.quick, _explain_guard) for attempt in attempts]
    inputs = [_in_place(item.original, item.place.label) for item in recording.inputs]
    codes = [arguments.codes.get(id(item.original)) for item in recording.inputs]
    captured = [None if code else x for code, x in zip(codes, inputs, strict=True)]
    results, returned = _allocate(script, graphs[0], flat.flavours)
    operands = "".join(f"{code}, " for code in [*filter(None, codes), *results])

    def run(graph: Graph) -> str:
        step = cpu.load_step(graph, list(map(layout_of, inputs)), gives_up_on=NanInDerivative)
        size = heap_bytes(step)
        arena = script.call(np.empty, str(size), script.constant(np.uint8)) if size else "None"
        return script.call(step_caller(step, captured), f"({operands})", arena)

    lines = [*script.before, " or ".join(map(run, graphs))]
    lines.append(f"return {_spell(script, flat.structure, iter(returned))}")
    names = {**script.constants, "__name__": __name__}
    source = "\n    ".join([f"def step({', '.join(parameters)}):", *lines])
    exec(compile(source, "<tracejit to_numba>", "exec"), names)
    names["step"].__name__ = getattr(call.function, "__name__", "step")
    names["step"].__doc__ = call.function.__doc__
    return numba.njit(names["step"], nogil=True)


class _Arguments:
    """Writes the checks of the arguments, and gives the examples to trace on.

    Each number or array of an example is an array of its own, so it is one input whatever the
    caller's examples share. `codes` names each in the script, by its id.
    """

    def __init__(self, script: Script) -> None:
        self._script = script
        self.codes: dict[int, str] = {}
        self.flavours: dict[int, Flavour] = {}

    def take(self, item: Any, code: str, name: str, is_static: bool) -> Any:
        script = self._script
        if isinstance(item, tuple):
            self._require(f"len({code}) == {len(item)}", f"`{name}` must have {len(item)} items")
            parts = [
                self.take(part, f"{code}[{k}]", f"{name}.{k}", is_static)
                for k, part in enumerate(item)
            ]
            return tuple.__new__(type(item), parts)
        is_number = isinstance(item, int | float | complex | np.number | np.bool_)
        if item is None or isinstance(item, str) or (is_static and is_number):
            test = "is None" if item is None else f"== {script.constant(item)}"
            if isinstance(item, float | np.floating):  # 0.0 and -0.0 differ
                test += f" and {script.call(np.signbit, code)} == {bool(np.signbit(item))}"
            self._require(f"{code} {test}", f"`{name}` must be {item!r}")
            return item
        is_array = type(item) in (np.ndarray, np.memmap)
        if not (is_number or is_array) or np.asarray(item).dtype.kind not in "biufc":
            raise TypeError(
                f"to_numba takes NumPy arrays, numbers and tuples of them, and `{name}` is a "
                f"{type(item).__name__} that Numba code cannot pass"
            )
        by_columns = np.isfortran(np.asarray(item))
        example = np.array(readable(item), order="F" if by_columns else "C")
        code = script.read(script.call(type_checker(name, example.dtype, is_array), code), None)
        if is_array:
            shape = example.shape
            self._require(f"{code}.shape == {shape}", f"`{name}` must have the shape {shape}")
            dense = np.asfortranarray if by_columns else np.ascontiguousarray
            code = script.read(script.call(dense, code), None)
        self.codes[id(example)], self.flavours[id(example)] = code, flavour_of(item)
        return example

    def _require(self, condition: str, message: str) -> None:
        text = self._script.constant(f"{message}, like the example that to_numba was given")
        self._script.before.append(f"if not ({condition}): raise ValueError({text})")


class _Flat:
    """A transform that takes its numbers as arrays, and gives one output for each leaf."""

    def __init__(self, call: Call, flavours: dict[int, Flavour]) -> None:
        self._transform, self._given = call.transform, flavours

    def __call__(self, function: Any, /, *args: Any) -> Any:
        self.capture = Capture.current()
        leaves, structure = trees.flatten(args)
        result = self._transform(function, *structure.build(map(self._restore, leaves)))
        leaves, structure = trees.flatten(result)
        self.structure, self.flavours = as_real(structure), list(map(flavour_of, leaves))
        return [wrap(to_value(leaf), Flavour.ARRAY) for leaf in leaves]

    def _restore(self, leaf: Any) -> Any:
        origin = self.capture.origins.get(id(leaf))
        flavour = self._given.get(id(origin.original), Flavour.ARRAY) if origin else Flavour.ARRAY
        return leaf if flavour is Flavour.ARRAY else wrap(leaf.value, flavour)


def _record(call: Call, flat: _Flat) -> Recording:
    # There is no second trace for a call that takes the other branch, and a result has one type:
    # so numbers widen as they do in a loop, and an early `return -np.inf` merges.
    with compiling_long_loops():
        recording = dry_trace(call, Hints(merge=True, in_loop=True, is_export=True))
    if recording.on_device:
        raise TypeError("to_numba runs on the CPU, and this function uses CuPy's arrays")
    if (
        Results.of(flat.capture.trace).has_effects
        or Generators.of(flat.capture.trace).states
        or recording.failed_check
    ):
        refuse(
            "calls to_numba, which needs a function with no effects, and this one prints, stores, "
            "writes into an argument, draws random numbers or catches an error",
            "Pass what it draws as an argument, and return what it changes.",
        )
    return recording


def _explain_guard(operation: Operation, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
    if isinstance(operation, Check) and operation.error is GuardMiss:
        return emit(Check(ValueError, operation.message + _LEFT_PATH), *inputs)
    return None


def _in_place(item: Any, label: str) -> Array:
    array = np.asarray(item)
    if readable(array) is not array:
        raise TypeError(
            f"to_numba reads `{label}` in place, and it is unaligned or byte-swapped. "
            "Capture a copy in native byte order."
        )
    return array


def _allocate(
    script: Script, graph: Graph, flavours: Sequence[Flavour]
) -> tuple[list[str], list[str]]:
    """The name of an array for each output, and the expression that returns it."""
    results, returned = [], []
    for (shape, dtype), flavour in zip((x.type for x in graph.outputs), flavours, strict=True):
        is_array = flavour is Flavour.ARRAY
        empty = script.call(np.empty, str(shape if is_array else 1), script.constant(dtype.type))
        results.append(script.read(empty, None))
        returned.append(results[-1] if is_array else f"{results[-1]}[0]")
    return results, returned


def _spell(script: Script, structure: Structure, leaves: Iterator[str]) -> str:
    kind = structure.kind
    if kind is None:
        return next(leaves)
    if kind in (str, type(None)):
        return script.constant(structure.detail)
    if not issubclass(kind, tuple | list):
        raise TypeError(
            f"to_numba cannot return a {kind.__name__}. Return arrays, numbers and tuples of them."
        )
    parts = [_spell(script, child, leaves) for child in structure.children]
    if hasattr(kind, "_fields"):
        return script.call(kind, *parts)
    return f"({''.join(f'{part}, ' for part in parts)})"
