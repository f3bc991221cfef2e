"""Define-by-run: operations on Variables are noted, and compiled together when a value is needed.

Reading order: `computations` (a graph that can run), `history` (the notes, and what is compiled
from them), `views` and `holder` (data that may be written to), `calls` and `guarded` (from a call
to a node), `aliasing` (which results are views), `conversions` and `escapes` (to plain values),
`operators`, then `variable`.
"""

from tracejit.variable.history import no_grad
from tracejit.variable.variable import Parameter, Variable

__all__ = ["Parameter", "Variable", "no_grad"]
