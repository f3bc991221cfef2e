"""Composites for `scipy.special`, on real numbers. Error reporting (`errstate`) is not traced."""

from tracejit.tracing.scipy.special import combinatorics, orthogonal, softmax, ufuncs

__all__ = ["combinatorics", "orthogonal", "softmax", "ufuncs"]
