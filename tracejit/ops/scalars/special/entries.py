"""How a special function enters the table."""

import importlib
from typing import Any

import numpy as np

from tracejit.errors import TraceError
from tracejit.ir import current_builder
from tracejit.ops.elementwise import Formula, Partial, Term, define
from tracejit.ops.primitive import Array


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


def unavailable(name: str, parameter: str) -> Partial:
    """A partial derivative that has no formula here. It raises only if it is wanted."""

    def refuse(*_: Term) -> Term:
        raise TraceError(
            f"{current_builder().source or 'The function'} needs the derivative of "
            f"scipy.special.{name} with respect to `{parameter}`, which tracejit does not have. "
            f"Keep `{parameter}` fixed with tracejit.stop_gradient, or give the function a rule "
            "with tracejit.custom_vjp."
        )

    return refuse
