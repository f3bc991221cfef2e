"""Prints a scheduled program as a Python module of plain loops under `numba.njit`.

Read `module` (the file, and its `step`), then `kernel` (one compiled function), `nest` (its loops)
and `scalars` (one operation). `prelude` has the helpers that a module may need.
"""
