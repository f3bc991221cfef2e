"""Writes whose source lies in the destination's memory, where NumPy makes no copy of it first.

A composite reads the whole source before it writes. NumPy's loop may instead read an element that
it has already changed, or not, as its buffering has it. Only that case is refused:

    x[x > 0] = x[2:]     # each element is read before it is written
    x[x > 0] = x[:-2]    # refused, if the values moved differ
"""

from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Value
from tracejit.ops.primitive import INDEX
from tracejit.tracing.array import ArrayTracer, to_value
from tracejit.tracing.array.keys import known_contents
from tracejit.tracing.array.views import ComplexPart

_READS_ITS_OWN_WRITE = (
    "The source overlaps the destination, so NumPy's result depends on the order of its loop. "
    "Call .copy() on the source."
)


def may_overlap(destination: ArrayTracer, source: Any) -> bool:
    if not isinstance(source, ArrayTracer) or source.cell is not destination.cell:
        return False
    return source.size > 1 and {complex_part(destination), complex_part(source)} != {"real", "imag"}


def require_reads_first(destination: ArrayTracer, source: ArrayTracer, targets: Any) -> None:
    """Check a loop that writes the elements of `source`, in turn and cyclically, to `targets`.

    Those are places in the flattened destination. A step whose target is -1 does nothing.
    """
    targets = ArrayTracer(ops.reshape(to_value(targets, INDEX), (targets.size,)))
    active, steps = targets >= 0, ArrayTracer(ops.iota(targets.size))
    turns = ((np.cumsum(active) - 1) % source.size).value
    written = _take(addresses(destination), targets.value)
    read = to_value(np.where(active, _take(addresses(source), turns), -1))
    never = ops.full((destination.cell.value.size,), -1, INDEX)
    last_read = ops.scatter(never, [0], [read], steps.value)
    early = active & (_take(last_read, written.value) > steps)
    known = known_contents(early.value)
    if known is None or known.any():
        old, new = _take(destination.value, targets.value), _take(source.value, turns)
        same = (old == new) | ((old != old) & (new != new))
        ops.check((~early | same).value, TraceError, _READS_ITS_OWN_WRITE)


def require_masked_reads_first(destination: ArrayTracer, source: ArrayTracer, mask: Any) -> None:
    """The same for a loop over the places where `mask` holds, in C order."""
    places = ArrayTracer(ops.iota(destination.size))
    require_reads_first(destination, source, np.where(mask.ravel(), places, -1))


def _take(x: Value, places: Value) -> ArrayTracer:
    return ArrayTracer(ops.gather(ops.reshape(x, (x.size,)), [0], [places]))


def addresses(x: ArrayTracer) -> Value:
    """The number of each element in the array that `x` is a view of."""
    if x.parent is None or x.step is None:
        return ops.reshape(ops.iota(x.size), x.shape)
    outer = addresses(x.parent)
    return outer if type(x.step) is ComplexPart else x.step.read(outer)


def complex_part(x: ArrayTracer) -> str | None:
    if type(x.step) is ComplexPart:
        return x.step.name
    return None if x.parent is None else complex_part(x.parent)
