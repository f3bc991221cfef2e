"""The back ends by name. Each is a module with `load` and `describe`, imported on first use."""

import importlib
from collections.abc import Sequence
from typing import Protocol, cast

from tracejit.ir import Graph
from tracejit.runtime.executable import Description, Executable, Layout

BACKENDS = {"cpu": "cpu", "numpy": "interpreted"}


class Backend(Protocol):
    """Both functions take a simplified graph, and the layout of each of its inputs."""

    def load(self, graph: Graph, layouts: Sequence[Layout]) -> Executable: ...

    def describe(self, graph: Graph, layouts: Sequence[Layout]) -> Description: ...


def find_backend(name: str) -> Backend:
    if name not in BACKENDS:
        raise ValueError(f"backend must be None or one of {list(BACKENDS)}, not {name!r}")
    return cast(Backend, importlib.import_module(f"tracejit.runtime.{BACKENDS[name]}"))
