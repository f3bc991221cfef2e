"""Primitives that no loop is generated for: a back end calls a routine for each."""

from tracejit.ops.primitive import Primitive


class Library(Primitive):
    """A factorisation, a transform, a sort or foreign code, on whole C-ordered arrays.

    A back end with no routine of its own for one calls back to `evaluate`. One that can raise
    must say so in `has_effect`.
    """
