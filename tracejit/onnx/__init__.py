"""ONNX models as graphs. The `onnx` package is imported by the first call of `load`.

Reading order: `loading`, `files`, `nodes`, `steps`, then `operators`.
"""

import importlib.util
import os
from collections.abc import Mapping, Sequence

from tracejit.graph import Graph

__all__ = ["load"]


def load(
    path: str | os.PathLike[str], *, shapes: Mapping[str, Sequence[int]] | None = None
) -> Graph:
    """The model in this file, with its initializers in `params`.

    Symbolic dimensions are bound at each call, unless `shapes` fixes the shape of an input by its
    name. Raises NotImplementedError with a list of all that the model needs and tracejit lacks, and
    ValueError for a damaged file.
    """
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("Loading a model needs the onnx package: pip install 'tracejit[onnx]'")
    from tracejit.onnx.loading import load_graph

    return load_graph(path, shapes or {})
