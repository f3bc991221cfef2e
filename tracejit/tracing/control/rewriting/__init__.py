"""Rewrites the source of a function so that its branches and loops call `control/hooks.py`.

Reading order: `source`, `exits`, `liveness`, `rewriter` with `comprehensions`, `instrumenter`.
`formats` is independent.
"""
