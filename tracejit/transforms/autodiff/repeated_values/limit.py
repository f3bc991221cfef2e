"""The mark of a limit at repeated values, which stops a further derivative with an error."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Value
from tracejit.ops.checks import escaped
from tracejit.ops.elementwise import Term
from tracejit.ops.primitive import Flags, Tangents, Values, accumulate
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.surrogates import Surrogate

_NO_SECOND_DERIVATIVE = (
    "needs a second derivative through the vectors of a repeated eigenvalue or singular value, "
    "where tracejit has only the first. Use solve, pinv, expm, sqrtm or logm, which have all."
)


@dataclass(frozen=True)
class OmittedLimit(Surrogate):
    """Takes `(zeros, matters, numerator, values as a row)`, and stands for a limit not found.

    One that is to be `transposed` in its numerator gives another of its kind.
    """

    transposed: bool = False

    def of(self, matters: Value, numerator: Value, values: Value) -> Value:
        return self(ops.zeros(numerator.type), matters, numerator, values)

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        moved = [Term(x).differs(0) & Term(arguments[0]) for x in tangents[1:] if x]
        return reduce(accumulate, [where(x, np.nan, Term(result)).value for x in moved], None)

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        assert cotangents[0]
        if self.transposed:
            return [None, None, OmittedLimit().of(inputs[1], cotangents[0], inputs[3]), None]
        refuse_where(Term(inputs[1]), _NO_SECOND_DERIVATIVE)
        return [None] * len(inputs)


def refuse_where(mask: Term, message: str) -> None:
    ops.check((~mask).value, TraceError, escaped(f"It {message}"))
