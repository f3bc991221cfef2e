"""ONNX's operators as NumPy code, a module for each family. Start with `registry`."""

from tracejit.onnx.operators import (
    activations,
    control,
    draws,
    elementwise,
    indexing,
    layers,
    quantisation,
    recurrent,
    reductions,
    resizing,
    sampling,
    selection,
    sequences,
    shapes,
    signals,
    windows,
)
from tracejit.onnx.operators.registry import EXPANDED, OPERATORS, find_operator

__all__ = [
    "EXPANDED",
    "OPERATORS",
    "activations",
    "control",
    "draws",
    "elementwise",
    "find_operator",
    "indexing",
    "layers",
    "quantisation",
    "recurrent",
    "reductions",
    "resizing",
    "sampling",
    "selection",
    "sequences",
    "shapes",
    "signals",
    "windows",
]
