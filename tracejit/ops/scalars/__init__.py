"""The table of scalar functions, a module for each family. Importing this fills it."""

from tracejit.ops.scalars import (
    arithmetic,
    division,
    exponential,
    floats,
    logic,
    overflow,
    powers,
    signs,
    slopes,
    special,
    trigonometric,
)

__all__ = [
    "arithmetic",
    "division",
    "exponential",
    "floats",
    "logic",
    "overflow",
    "powers",
    "signs",
    "slopes",
    "special",
    "trigonometric",
]
