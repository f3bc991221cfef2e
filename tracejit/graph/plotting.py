"""`plot_graph`: writes a picture of a graph, with the `graphviz` package and the `dot` program."""

import os
from pathlib import Path
from typing import Any

_SOURCE_SUFFIXES = (".dot", ".gv")
_WITHOUT = "A path that ends in .dot works without it."


def plot_graph(graph_or_variable: Any, path: str | os.PathLike[str]) -> None:
    """Draw a `Graph`, or the history of a `Variable`, in the format that `path` ends in."""
    subject, target = graph_or_variable, Path(path)
    if hasattr(type(subject), "__to_graph__"):
        subject = subject.__to_graph__()
    if not hasattr(type(subject), "to_dot"):
        raise TypeError(f"plot_graph draws a Graph or a Variable, not {type(subject).__name__}")
    suffix = target.suffix.lower()
    if not suffix:
        raise ValueError(f"{str(target)!r} must end in a format, such as .svg, .png, .pdf or .dot")
    source = subject.to_dot()
    target.write_bytes(
        source.encode() if suffix in _SOURCE_SUFFIXES else render(source, suffix[1:])
    )


def render(source: str, format: str) -> bytes:
    try:
        import graphviz
    except ImportError as error:
        raise ImportError(
            f"Drawing needs the graphviz package: pip install 'tracejit[plot]'. {_WITHOUT}"
        ) from error
    if format not in graphviz.FORMATS:
        raise ValueError(f"Graphviz has no format {format!r}; use svg, png, pdf or dot")
    try:
        return graphviz.pipe("dot", format, source.encode(), quiet=True)
    except graphviz.ExecutableNotFound as error:
        raise RuntimeError(
            "Drawing needs the `dot` program of Graphviz on the PATH. Get it with `apt install"
            f" graphviz`, `brew install graphviz` or `winget install graphviz`. {_WITHOUT}"
        ) from error
    except graphviz.CalledProcessError as error:
        cause = error.stderr.decode(errors="replace").strip()
        raise RuntimeError(f"the `dot` program could not draw the graph: {cause}") from error
