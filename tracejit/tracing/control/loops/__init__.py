"""Python's `for` and `while`, traced once and not pass by pass.

The body is traced as an arm that is undone. What it changed becomes the carries of a loop in the
IR, and it is traced again on those. A loop that cannot be traced so is unrolled, which changes
speed and not results.

Reading order: `statements` (what rewritten code calls), `iterables`, `carries`, `counted` and
`counters`. Then `swaps` and `rebuilt` for arrays and containers that are rebound, `folds` for
comprehensions, `resizing`, `draws`, and `unrolled` for loops that stay long.
"""
