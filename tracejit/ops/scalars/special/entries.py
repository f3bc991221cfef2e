"""How a special function enters the table."""

import importlib
from typing import Any

import numpy as np

from tracejit.errors import TraceError
from tracejit.ir import Source, current_builder
from tracejit.ops.elementwise import Formula, Partial, Term, define
from tracejit.ops.primitive import Array

# For each function, the names of the parameters that have no derivative. They are its first ones.
UNAVAILABLE: dict[str, list[str]] = {}


def scipy_value(name: str, *operands: Array | float) -> Array:
    """SciPy is imported at first use, to keep importing tracejit quick."""
    return getattr(importlib.import_module("scipy.special"), name)(*operands)


def define_special(name: str, *partials: Partial | None, **fields: Any) -> None:
    """Add a function of floats that has an entry in `partials` for each operand."""
    fields.setdefault("evaluate", lambda *operands: scipy_value(name, *operands))
    define(name, len(partials), "f", *partials, **fields)


def in_float64(formula: Formula) -> Formula:
    """Let a formula with constants for float64 serve float32 too."""
    return lambda *terms: formula(*[x.astype(np.float64) for x in terms]).astype(terms[0].dtype)


class CalledAs(Source):
    """The source of a special function that stands inside another one, which the user called.

    `parameters` gives, for each of its own that has no derivative, the other one's that reach it.
    """

    function: str
    parameters: dict[str, list[str]]


def unavailable(name: str, parameter: str, beyond: int = 0) -> Partial:
    """A partial derivative that has no formula here. It raises only if it is wanted."""
    if not beyond:
        UNAVAILABLE.setdefault(name, []).append(parameter)

    def refuse(*_: Term) -> Term:
        source, function, names = current_builder().source, f"scipy.special.{name}", [parameter]
        if isinstance(source, CalledAs) and source.parameters.get(parameter):
            function, names = source.function, source.parameters[parameter]
        shown = " or ".join(f"`{each}`" for each in names)
        order = f" beyond order {beyond}" if beyond else ""
        raise TraceError(
            f"{source or 'The function'} needs the derivative of {function} with respect to "
            f"{shown}{order}, which tracejit does not have. Keep {shown} fixed with "
            "tracejit.stop_gradient, or give the function a rule with tracejit.custom_vjp."
        )

    return refuse
