"""ONNX's operators as NumPy code, a module for each family. Start with `registry`."""

from tracejit.onnx.operators import (
    activations,
    elementwise,
    indexing,
    layers,
    reductions,
    resizing,
    shapes,
    windows,
)
from tracejit.onnx.operators.registry import EXPANDED, OPERATORS, Use, find_operator

__all__ = [
    "EXPANDED",
    "OPERATORS",
    "Use",
    "activations",
    "elementwise",
    "find_operator",
    "indexing",
    "layers",
    "reductions",
    "resizing",
    "shapes",
    "windows",
]
