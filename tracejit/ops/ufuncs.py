"""`SciPyUfunc`: a special function whose values come from SciPy's compiled loop.

A CPU step calls the loop by its address, and a GPU step has the host run it. Derivatives come from
`SLOPES`, which `ops/scalars/special/` fills. A slope is written in scalar functions and in other
such ufuncs, so it can be differentiated in turn.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracejit.errors import TraceError
from tracejit.ir import ArrayType, Value, current_builder, emit
from tracejit.ops.elementwise import Term, convert
from tracejit.ops.library import Library
from tracejit.ops.primitive import Array, Flags, Tangents, Values, accumulate
from tracejit.ops.shapes import batch_all, broadcast, broadcast_shapes, constant

# Takes the operands and then the results, and gives the partial derivative of each result.
# One that is not holomorphic gives a `Change` instead, from the operand's tangent to the results'.
Change = Callable[[Term], Sequence[Term]]
Slope = Callable[..., Term | Sequence[Term] | Change]

# For each function, the slope in each operand, under the name that SciPy's manual gives that.
SLOPES: dict[str, dict[str, Slope | None]] = {}


@functools.cache
def find_ufunc(name: str) -> np.ufunc:
    """SciPy is imported at first use, to keep importing tracejit quick."""
    found = getattr(importlib.import_module("scipy.special._ufuncs"), name)
    assert isinstance(found, np.ufunc)
    return found


@functools.cache
def _loop(name: str, *dtypes: np.dtype[Any]) -> tuple[np.dtype[Any], ...]:
    ufunc = find_ufunc(name)
    return ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout))


@dataclass(frozen=True)
class SciPyUfunc(Library):
    """The operands have one shape, and the dtypes of one of the ufunc's loops."""

    name: str

    @property
    def ufunc(self) -> np.ufunc:
        return find_ufunc(self.name)

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        loop, shape = _loop(self.name, *[x.dtype for x in operands]), operands[0].shape
        types = [ArrayType(shape, dtype) for dtype in loop]
        if types[: len(operands)] != list(operands):
            raise TypeError(f"{self.name} does not take {', '.join(map(str, operands))}")
        return types[len(operands) :]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        results = self.ufunc(*operands)
        return [np.asarray(x) for x in (results if self.ufunc.nout > 1 else [results])]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        unknown = dict.fromkeys(f"argument {k + 1}" for k in range(len(inputs)))
        totals: list[Value | None] = [None] * len(outputs)
        table = SLOPES.get(self.name, unknown)
        for (parameter, slope), tangent in zip(table.items(), tangents, strict=True):
            if not tangent:
                continue
            if slope is None:
                raise missing_derivative(self.name, parameter)
            found = slope(*map(Term, (*inputs, *outputs)))
            t = Term(tangent).astype(outputs[0].dtype)
            changes = found(t) if callable(found) else [t * x for x in each_result(found)]
            totals = [accumulate(x, y.value) for x, y in zip(totals, changes, strict=True)]
        return totals

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return emit(self, *batch_all(inputs, batched))

    def __str__(self) -> str:
        return f"scipy.special.{self.name}"


def each_result(slopes: Term | Sequence[Term] | Change) -> Sequence[Term]:
    assert not callable(slopes)
    return [slopes] if isinstance(slopes, Term) else slopes


def hosted_results(name: str, *operands: Term | float) -> list[Term]:
    """Emit a ufunc of SciPy's on operands of double precision, which are broadcast."""
    values = [x.value if isinstance(x, Term) else constant(x, np.float64) for x in operands]
    shape, loop = (
        broadcast_shapes(*[x.shape for x in values]),
        _loop(name, *[x.dtype for x in values]),
    )
    inputs = [broadcast(convert(x, dtype), shape) for x, dtype in zip(values, loop, strict=False)]
    return list(map(Term, emit(SciPyUfunc(name), *inputs)))


def hosted(name: str, *operands: Term | float) -> Term:
    (result,) = hosted_results(name, *operands)
    return result


def missing_derivative(name: str, parameter: str, condition: str = "") -> TraceError:
    shown = parameter if " " in parameter else f"`{parameter}`"
    return TraceError(
        f"{current_builder().source or 'The function'} needs the derivative of "
        f"scipy.special.{name.lstrip('_')} with respect to {shown}{condition}, which tracejit "
        f"does not have. Keep {shown} fixed with tracejit.stop_gradient, or give the function a "
        "rule with tracejit.custom_vjp."
    )
