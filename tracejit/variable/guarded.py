"""From a call that may read the user's objects, or branch on values, to a node.

A `custom_vjp` function is such a call, and so is `x[mask]`. It passes the guards of a compiled
function, whose computation here only adds a node. One that needed a value is traced on every call.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tracejit.api.deferred import replace_deferred
from tracejit.api.wrappers import Function
from tracejit.dispatch.long_loops import compiling_long_loops
from tracejit.dispatch.lowering import Steps
from tracejit.dispatch.variants import Miss, Variant, conclude
from tracejit.ir import ArrayType
from tracejit.ops.devices import on_host
from tracejit.tracing import trees
from tracejit.tracing.array import ArrayTracer, Tracer, to_value
from tracejit.tracing.core.hints import Hints
from tracejit.tracing.effects.commits import Conflict, in_turn
from tracejit.tracing.effects.results import Results
from tracejit.tracing.recording import Call, Recording, record
from tracejit.tracing.trees import Structure
from tracejit.variable.computations import Computation, on_device
from tracejit.variable.history import Node, Reference, is_recording, note, value_of
from tracejit.variable.holder import Holder, is_array, snapshot
from tracejit.variable.views import Order, order_of, ordered_copy

KEPT_FUNCTIONS = 256
KEPT_VARIANTS = 32


class Output(NamedTuple):
    """A leaf of a result that is this output of the computation."""

    position: int
    is_scalar: bool
    order: Order


class Result(NamedTuple):
    """What a call gives. Each leaf is an `Output`, or a number that the trace already knew.

    may_alias     Whether NumPy may give a view of an argument.
    needs_values  Whether the trace asked for the contents of an array.
    aliases       Where the views lie, by the argument's strides. None if more decides that.
    """

    structure: Structure
    leaves: list[Any]
    may_alias: bool = False
    needs_values: bool = False
    aliases: dict[Any, Any] | None = None


@dataclass
class Outcome:
    """What a trace of the call showed."""

    leaves: list[Any] = field(default_factory=list)
    may_alias: bool = False
    writes_argument: bool = False


@dataclass
class _Attempt:
    """One call in progress. `references` are by the id of the array that stands for a Variable."""

    references: dict[int, Reference]
    guards: Any
    node: Node | None = None


_attempt: ContextVar[_Attempt] = ContextVar("tracejit_attempt")


def trace_call(
    transform: Function, function: Any, args: Any, kwargs: Any
) -> tuple[Recording, Outcome]:
    """The recording's script gives the result with zeros for leaves."""
    found = Outcome()

    def flattened(clone: Any, /, *args: Any, **kwargs: Any) -> Any:
        before = [(x, x.cell.value) for x in (*args, *kwargs.values()) if type(x) is ArrayTracer]
        leaves, structure = trees.flatten(transform(clone, *args, **kwargs))
        found.writes_argument = any(x.cell.value is not value for x, value in before)
        found.may_alias = any(type(x) is ArrayTracer and not x.cell.value.node for x in leaves)
        outputs = Results.current().outputs
        for k, item in enumerate(leaves):
            if isinstance(item, Tracer | np.ndarray):
                order = order_of(item.shape, item.layout) if isinstance(item, ArrayTracer) else None
                leaves[k] = Output(len(outputs), not isinstance(item, np.ndarray), order)
                outputs.append(to_value(item))
        found.leaves = leaves
        return structure.build([0] * len(leaves))

    with compiling_long_loops():
        hints = Hints(keeps_groups_apart=True)  # a joined copy would have no history
        return record(Call(function, flattened, args, kwargs), hints), found


def note_guarded_call(
    function: Function, args: Any, kwargs: Any, is_library: bool = False
) -> tuple[Node, Result]:
    """A library's function writes into an argument only to give its result."""
    attempt = functools.partial(_note_guarded_call, function, args, kwargs, is_library)
    try:
        return attempt()
    except Conflict:  # another thread has changed what the function stores to
        return in_turn(attempt)


def _note_guarded_call(
    function: Function, args: Any, kwargs: Any, is_library: bool
) -> tuple[Node, Result]:
    known = _variants(getattr(inspect.unwrap(function), "__code__", None))
    call = (function, *args), kwargs
    if found := _search(known, call, guards={}):
        return found
    (real_args, real_kwargs), references = _stand_ins(call, lambda x: on_host(value_of(x)))
    recording, outcome = trace_call(operator.call, operator.call, real_args, real_kwargs)
    if recording.error:
        if is_library and "read-only" in str(recording.error):
            raise TypeError(
                "the call writes into a read-only array, or into a Variable in a way that is not "
                "recorded. Pass the Variable as `out=`, or assign the result: `v[...] = result`."
            ) from recording.error
        raise recording.error
    may_be_known = recording.guards and not recording.generators
    if may_be_known and (found := _search(known, call, recording.guards)):
        return found
    run = _Noter(recording, outcome.leaves, is_library and outcome.writes_argument)
    inputs = [item.original for item in recording.inputs]
    if not recording.is_eager:
        variant = Variant(recording, Steps(run, run), lambda *_: None)
        known[:] = [(variant, outcome), *known][:KEPT_VARIANTS]
    attempt = _Attempt(references, recording.guards)
    return _finish(attempt, outcome, lambda: conclude(recording, run(*inputs)))


@functools.lru_cache(maxsize=KEPT_FUNCTIONS)
def _variants(code: Hashable) -> list[tuple[Variant, Outcome]]:
    return []


def _search(known: Sequence[tuple[Variant, Outcome]], call: Any, guards: Any) -> Any:
    """The node and the result, from a variant whose trace got these answers to its guards."""
    (args, kwargs), references = _stand_ins(call, _zeros)
    for variant, outcome in known:
        enter = functools.partial(variant.attempt, *args, **kwargs)
        if found := _finish(_Attempt(references, guards), outcome, enter):
            return found
    return None


def _zeros(reference: Reference) -> Any:
    kind = reference[0].kinds[reference[1]]
    return np.zeros(kind.shape, kind.dtype)


def _finish(attempt: _Attempt, outcome: Outcome, enter: Callable[[], Any]) -> Any:
    token = _attempt.set(attempt)
    try:
        given = enter()
    finally:
        _attempt.reset(token)
    if type(given) is not Miss:
        structure, needs_values = trees.flatten(given)[1], bool(attempt.guards)
        return attempt.node, Result(structure, outcome.leaves, outcome.may_alias, needs_values)
    if given.is_error:
        raise given.failure  # type: ignore[misc]
    return None


def _stand_ins(tree: Any, contents: Callable[[Reference], Any]) -> tuple[Any, dict[int, Reference]]:
    """`tree` with a read-only array for each Variable, and what each array stands for."""
    references: dict[int, Reference] = {}

    def replace(item: Holder) -> Any:
        reference = item._operand()
        array, order = contents(reference), item._copy_order
        array = ordered_copy(array, order) if order else array.view()
        array.flags.writeable = False
        references[id(array)] = reference
        return array

    return replace_deferred(tree, replace), references


class _Noter:
    """What a variant runs in place of compiled code. None means that the inputs do not fit."""

    def __init__(self, recording: Recording, leaves: Sequence[Any], has_out: bool) -> None:
        self._guards = recording.guards
        self._types = [_type_of(item.original) for item in recording.inputs]
        results = sum(type(leaf) is Output for leaf in leaves)
        self._has_effects = len(recording.graph.outputs) > results
        self._writes_result = has_out or (self._has_effects and not results)
        self._computations = functools.cache(functools.partial(Computation, recording.graph))

    def __call__(self, *inputs: Any) -> Any:
        attempt = _attempt.get()
        if attempt.guards != self._guards or list(map(_type_of, inputs)) != self._types:
            return None
        if self._writes_result and is_recording.get():
            raise TypeError(
                "the call writes a Variable into a plain array, which would lose its gradient. "
                "Pass its `.data`, or assign into a Variable."
            )
        operands = [
            attempt.references.get(id(x)) or snapshot(x) if is_array(x) else x for x in inputs
        ]
        place = on_device(x[0].kinds[x[1]] for x in operands if type(x) is tuple)
        node = attempt.node = note(self._computations(place), operands)
        outputs = range(len(node.kinds))
        return [value_of((node, k)).copy() if self._has_effects else None for k in outputs]


def _type_of(item: Any) -> Any:
    return ArrayType(item.shape, item.dtype) if hasattr(item, "shape") else type(item)
