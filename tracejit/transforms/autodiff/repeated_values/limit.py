"""The surrogate for a limit at repeated values, which has no derivative in those values."""

from dataclasses import dataclass

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Value
from tracejit.ops.checks import escaped
from tracejit.ops.elementwise import Term
from tracejit.ops.linalg.matrices import as_row
from tracejit.ops.primitive import Flags, Tangents, Values
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.ops.surrogates import Surrogate

_NO_SECOND_DERIVATIVE = (
    "needs a second derivative through the vectors of a repeated eigenvalue or singular value, "
    "where tracejit has only the first. Use solve, pinv, expm, sqrtm or logm, which have all."
)


@dataclass(frozen=True)
class Limit(Surrogate):
    """Takes `(limit, limit, used, values)`. It holds at these values alone, where it is `used`."""

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        if not tangents[2]:
            return tangents[0]
        unknown = where(Term(arguments[1]), np.nan, Term(result).like(0))
        return scale(as_row(Term(tangents[2])).astype(result.dtype), unknown).value

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        if wanted[3]:
            refuse_where(Term(inputs[2]), _NO_SECOND_DERIVATIVE)
        return [None, cotangents[0] if wanted[1] and not wanted[3] else None, None, None]


def refuse_where(mask: Term, message: str) -> None:
    ops.check((~mask).value, TraceError, escaped(f"It {message}"))
