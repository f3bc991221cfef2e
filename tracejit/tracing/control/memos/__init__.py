"""Keeps remembered results from dropping out of a derivative.

    if not np.allclose(x, self.x):
        self.x, self.energy = x.copy(), energy(x)
    return self.energy

Called again at the same point, this goes on with a stored number, whose derivative is zero. There
is no end to the ways of recognising a point, so the search is by behaviour, not by form:

1. `suspects` asks whether the path taken holds only here: whether a nudge to the differentiated
   arguments leaves it, in both directions. A threshold or a best-so-far gives way in one at most.
2. If so, `search` has the function traced again, here and on both sides, with no effects.
3. `findings` compares those paths. A stored float that only this path relies on is a remembered
   result, and the call is refused.

A nudge that a check of the domain turns away is let past it by `routes`. A memo with no such test,
as one keyed by a step number, is left to `fills`, which knows what earlier paths have stored.

None of it is part of a warm call. A path that is compiled has been examined.
"""

from tracejit.tracing.control.memos.search import trace_differentiated

__all__ = ["trace_differentiated"]
