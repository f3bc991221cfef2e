"""What stands in for arrays, NumPy scalars and Python numbers while a function is traced.

Reading order: `tracer` (the stand-ins), `registry` (how a NumPy call finds its composite),
`coercion`, `ufuncs`; then `cells`, `views`, `layout`, `orders`, `keys`, `windows`, `lengths`
and `masks` for memory, `bordering` for matrices of run-time size, and `probing` and `ambiguous`
for layouts that no composite states.
`unions` holds the numbers whose type depends on a merged branch.
"""

from tracejit.tracing.array.cells import Cell, recorded_writes
from tracejit.tracing.array.coercion import (
    as_array,
    deliver,
    promote,
    result_type,
    stand_in,
    static,
    to_value,
)
from tracejit.tracing.array.numbers import length, to_number
from tracejit.tracing.array.registry import call, find_rule, rule
from tracejit.tracing.array.tracer import (
    ArrayTracer,
    Flavour,
    NumberTracer,
    ScalarTracer,
    Tracer,
    flavour_of,
    read_only_view,
    wrap,
)
from tracejit.tracing.array.ufuncs import ufunc_rule

__all__ = [
    "ArrayTracer",
    "Cell",
    "Flavour",
    "NumberTracer",
    "ScalarTracer",
    "Tracer",
    "as_array",
    "call",
    "deliver",
    "find_rule",
    "flavour_of",
    "length",
    "promote",
    "read_only_view",
    "recorded_writes",
    "result_type",
    "rule",
    "stand_in",
    "static",
    "to_number",
    "to_value",
    "ufunc_rule",
    "wrap",
]
