"""How a special function enters the table."""

import importlib
from typing import Any

import numpy as np

from tracejit.ops.elementwise import Formula, Partial, Term, define
from tracejit.ops.primitive import Array
from tracejit.ops.ufuncs import missing_derivative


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


def unavailable(name: str, parameter: str, highest: int) -> Partial:
    """A partial derivative beyond the highest order that has a formula. It raises if wanted."""

    def refuse(*_: Term) -> Term:
        raise missing_derivative(name, parameter, f" beyond order {highest}")

    return refuse
