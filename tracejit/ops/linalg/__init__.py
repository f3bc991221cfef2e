"""Linear algebra on stacks of real or complex matrices, which are the last two axes.

No primitive here raises: each reports failure in a result, which the tracer checks. `matrices`
has the notation that the derivative rules are written in.
"""
