"""From a call of a library function, with Variables among its arguments, to a node.

The function is traced once for each outline of its arguments, so a later call is a look-up. A call
that has no outline, or that needs real values, goes to `guarded`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from tracejit.api.deferred import find_deferred, replace_deferred
from tracejit.api.wrappers import Function
from tracejit.dispatch.variants import conclude
from tracejit.errors import TraceError
from tracejit.tracing import trees
from tracejit.tracing.array import ArrayTracer, Flavour, wrap
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.core.state import current_trace
from tracejit.tracing.routing.error_state import caller_wants_errors
from tracejit.variable.computations import KEPT_OPERATIONS, Computation, Kind, kind_of, on_device
from tracejit.variable.guarded import Output, Result, note_guarded_call, trace_call
from tracejit.variable.history import Node, note, settle
from tracejit.variable.holder import Holder, is_array, snapshot


class Fixed(NamedTuple):
    """An argument that the trace is specialised to. `spelling` tells 1 from True, 0.0 from -0.0."""

    value: Any
    spelling: str


class Strided(NamedTuple):
    """An array whose `strides`, in elements, may give a result another order than C's."""

    kind: Kind
    strides: tuple[float, ...]


class _NoOutline(Exception):
    """An argument is not made of arrays, numbers and constants."""


def fixed(value: Any) -> Fixed:
    return Fixed(value, repr(value))


def as_array(items: Sequence[Any]) -> Any:
    """A list of numbers as an array, whose contents may change with no new trace."""
    return np.array(items) if len(items) and find_deferred(items) is None else items


def note_library_call(
    function: Function, args: Sequence[Any], kwargs: dict[str, Any], are_operands: bool = False
) -> tuple[Node, Result]:
    """Python floats are run-time values. Ints are too if `args` `are_operands`, as a ufunc's are.

    Otherwise they may be axes or lengths, and are fixed.
    """
    operands: list[Any] = []
    try:
        outline = tuple(map(_outline, args, repeat(operands), repeat(are_operands)))
        keywords = (
            tuple([(k, _outline(x, operands, False)) for k, x in kwargs.items()]) if kwargs else ()
        )
    except _NoOutline:
        traced = None
    else:
        traced = _trace_outline(function, outline, keywords)
    if traced is None:
        plain = [item.value if type(item) is Fixed else item for item in args]
        return note_guarded_call(function, plain, kwargs, is_library=True)
    node = note(traced[0], operands)
    if caller_wants_errors() and _is_numpys(function) and not traced[0].on_device:
        _compute_in_numpy(function, args, kwargs, node, traced[1])
    return node, traced[1]


def _is_numpys(function: Function) -> bool:
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        return True
    module = getattr(getattr(function, "__objclass__", function), "__module__", None) or ""
    return module.partition(".")[0] == "numpy"


def _compute_in_numpy(
    function: Function, args: Sequence[Any], kwargs: dict[str, Any], node: Node, result: Result
) -> None:
    """Compiled code keeps no floating-point flags, and would run after the user's line."""
    plain = [item.value if type(item) is Fixed else item for item in args]
    args, kwargs = replace_deferred((plain, kwargs), lambda variable: variable._peek())
    leaves = zip(result.leaves, trees.flatten(function(*args, **kwargs))[0], strict=True)
    arrays = [np.array(leaf, order="C") for place, leaf in leaves if type(place) is Output]
    if tuple(map(kind_of, arrays)) == node.kinds:  # so that the next operation compiles nothing
        settle(node, arrays)


def _outline(item: Any, operands: list[Any], is_operand: bool) -> Any:
    """What the trace depends on. What it reads at run time is appended to `operands`."""
    kind = type(item)
    if isinstance(item, Holder):
        reference = item._operand()
        strides = item._layout.strides if item._view or item._order else None
    elif kind is float or (kind is int and is_operand and -(2**63) <= item < 2**63):
        operands.append(item)
        return kind
    elif is_array(item):
        reference = snapshot(item)
        strides = None if item.flags.c_contiguous else item.strides
    elif kind is Fixed:
        return item
    elif kind is list or kind is tuple:
        if is_operand and (array := as_array(item)) is not item:
            return _outline(array, operands, is_operand)
        return kind, *map(_outline, item, repeat(operands), repeat(is_operand))
    elif kind is slice and is_constant(item):
        return kind, fixed(item.start), fixed(item.stop), fixed(item.step)
    elif kind in (np.float32, np.float64) or (is_operand and isinstance(item, np.integer)):
        operands.append(item)
        return kind
    elif is_constant(item) or (kind is type and item.__module__ in ("numpy", "builtins")):
        return fixed(item)
    else:
        raise _NoOutline
    operands.append(reference)
    found = reference[0].kinds[reference[1]]
    return _strided(found, strides) if strides else found


@functools.lru_cache(maxsize=KEPT_OPERATIONS)
def _strided(kind: Kind, strides: tuple[int, ...]) -> Kind | Strided:
    steps = [abs(step) for n, step in zip(kind.shape, strides, strict=True) if n > 1]
    if len(steps) < 2 or (all(steps) and steps == sorted(steps, reverse=True)):
        return kind
    return Strided(kind, tuple(step / kind.dtype.itemsize for step in strides))


@functools.lru_cache(maxsize=KEPT_OPERATIONS)
def _trace_outline(
    function: Function, outline: Any, keywords: Any
) -> tuple[Computation, Result] | None:
    """None if the call needs the real values, whether for its shape or for its error."""
    kinds: list[Kind] = []

    def stand_in(part: Any) -> Any:
        if type(part) is Fixed:
            return part.value
        if type(part) is tuple:
            items = map(stand_in, part[1:])
            return slice(*items) if part[0] is slice else part[0](items)
        part, strides = part if type(part) is Strided else (part, None)
        if type(part) is not Kind:
            flavour = Flavour.PYTHON if part in (int, float) else Flavour.SCALAR
            return wrap(current_trace().add_input(part(1)), flavour)
        kinds.append(part)
        ones = np.broadcast_to(part.dtype.type(1), part.shape)
        return ArrayTracer(current_trace().add_input(ones), strides, writable=False)

    def call(_: Any) -> Any:
        args = list(map(stand_in, outline))  # before the keywords, in the order of the operands
        return function(*args, **{name: stand_in(part) for name, part in keywords})

    try:
        recording, outcome = trace_call(call, (), (), {})
    except TraceError:
        return None
    if recording.error or recording.guards or recording.is_eager:
        return None
    structure = trees.flatten(conclude(recording, recording.graph.outputs))[1]
    aliases: dict[Any, Any] | None = {} if len(recording.graph.inputs) == 1 else None
    result = Result(structure, outcome.leaves, outcome.may_alias, aliases=aliases)
    return Computation(recording.graph, on_device(kinds)), result
