"""Finds the ints that a call only adds to, as in `self.calls += 1`.

The script adds to what such a counter holds when the step has ended. So threads that share one run
side by side, and need no turns: see `commits`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tracejit.ir import Value
from tracejit.ops.checks import Check
from tracejit.ops.elementwise import Map
from tracejit.ops.primitive import operands, producer
from tracejit.tracing.array import NumberTracer
from tracejit.tracing.capture.functions import Variable
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.tables import Copy, Table

MOST_STORES = 32  # in one table, beyond which none is looked at: each takes a walk of the graph


def find_counters(
    capture: Capture, changed: Sequence[Copy], outputs: Sequence[Value], lines: Sequence[str]
) -> bool:
    """Mark the counters among the changes. `lines` are the statements that follow the graph."""
    stored = Counter(id(item) for each in changed for item in each.changes())

    def is_counter(old: Any, new: Any) -> bool:
        return stored[id(new)] == 1 and _is_only_advanced(capture, old, new, outputs, lines)

    found = False
    for each in changed:
        if isinstance(each, Variable):
            each.is_counter = is_counter(each.loaded, *each.changes())
            found |= each.is_counter
        elif isinstance(each, Table) and len(pairs := each.stored()) <= MOST_STORES:
            each.counters = {key for key, new in pairs if is_counter(each.loaded.get(key), new)}
            found |= bool(each.counters)
    return found


def _is_only_advanced(
    capture: Capture, old: Any, new: Any, outputs: Sequence[Value], lines: Sequence[str]
) -> bool:
    """Whether `new` is `old` plus something, and nothing else depends on `old`."""
    if not all(type(x) is NumberTracer and x.__class__ is int for x in (old, new)):
        return False
    others, value = list(outputs), new.value
    if value not in others:  # it was read elsewhere, and is stored as it is
        return False
    others.remove(value)
    while value is not old.value:
        step = producer(value, Map)
        if step is None or step.name not in ("add", "subtract"):
            return False
        value, change = operands(value)
        others.append(change)
    for node in capture.trace.builder.nodes:
        overflows = isinstance(node.operation, Check) and node.operation.error is OverflowError
        if node.operation.has_effect and not overflows:
            others += node.inputs
    origin = capture.origins.get(id(old))
    if origin is None or old.value.node or _reads(capture, others, old.value):
        return False
    named = re.compile(rf"\b{origin.code}\b").search
    uses = [line for line in (*capture.script.before, *lines) if named(line)]
    return len(uses) == 1  # the line that reads it


def _reads(capture: Capture, values: Sequence[Value], wanted: Value) -> bool:
    aliases, seen, pending = capture.trace.contents.aliases, set(values), list(values)
    while pending and wanted not in seen:
        value = pending.pop()
        behind = value.node.inputs if value.node else [aliases.get(value, value)]
        pending += [x for x in behind if x not in seen]
        seen.update(behind)
    return wanted in seen
