"""The back ends by name. Each is a module with `load` and `describe`, imported on first use.

A back end reads arrays in one place, the host or a device. Those that are elsewhere are copied on
each call, and results go where the caller's arrays are.
"""

import importlib
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, Protocol, cast

import numpy as np

from tracejit.ir import Graph
from tracejit.ops.devices import on_host
from tracejit.ops.general import Binding
from tracejit.ops.primitive import Array
from tracejit.runtime import nans
from tracejit.runtime.executable import Binder, Context, Description, Executable, Layout, fits

BACKENDS = {"cpu": "cpu.backend", "numba": "numba_loops", "cuda": "cuda", "numpy": "interpreted"}


class Backend(Protocol):
    """Both functions take a simplified graph, and the layout of each of its inputs.

    A back end that can run a general graph has a `load_general` too.
    """

    def load(self, graph: Graph, layouts: Sequence[Layout]) -> Executable: ...

    def describe(self, graph: Graph, layouts: Sequence[Layout]) -> Description: ...


def find_backend(name: str) -> Backend:
    if name not in BACKENDS:
        raise ValueError(f"backend must be None or one of {list(BACKENDS)}, not {name!r}")
    return cast(Backend, importlib.import_module(f"tracejit.runtime.{BACKENDS[name]}"))


def describe(
    name: str | None,
    graph: Graph,
    layouts: Sequence[Layout],
    on_device: bool,
    context: Context,
) -> Description:
    """Like `load`, but needs no device. Only Numba's source stands alone, and uses `context`."""
    name = _chosen(name, on_device)
    moved = [x.dense(x.container) if _must_move(x, name) else x for x in layouts]
    if name == "numba":
        return cast(Any, find_backend(name)).describe(graph, moved, context)
    return find_backend(name).describe(graph, moved)


def load(name: str | None, graph: Graph, layouts: Sequence[Layout], on_device: bool) -> Executable:
    """`on_device` says that the caller's arrays are CuPy's. With no name, the back end follows."""
    return nans.watched(_load(_chosen(name, on_device), graph, layouts, on_device), graph)


def has_general_code(name: str | None, on_device: bool) -> bool:
    return hasattr(find_backend(_chosen(name, on_device)), "load_general")


def load_general(
    name: str | None, graph: Graph, layouts: Sequence[Layout], on_device: bool
) -> Binder | None:
    """`load` for a graph and layouts with `Length`s. None if its scratch would be too large."""
    chosen = _chosen(name, on_device)
    bind = cast(Any, find_backend(chosen)).load_general(graph, _moved(chosen, layouts))
    if not bind or _is_in_place(chosen, layouts, on_device):
        return bind

    def bind_and_move(binding: Binding) -> Executable:
        return _moving(bind(binding), chosen, [x.bound(binding) for x in layouts], on_device)

    return bind_and_move


def _load(name: str, graph: Graph, layouts: Sequence[Layout], on_device: bool) -> Executable:
    if _is_in_place(name, layouts, on_device):
        return find_backend(name).load(graph, layouts)
    return _moving(find_backend(name).load(graph, _moved(name, layouts)), name, layouts, on_device)


def _is_in_place(name: str, layouts: Sequence[Layout], on_device: bool) -> bool:
    return on_device == (name == "cuda") and not any(_must_move(x, name) for x in layouts)


def _cupy() -> Any:
    return importlib.import_module("tracejit.runtime.cuda.device").require_cupy()


def _moved(name: str, layouts: Sequence[Layout]) -> list[Layout]:
    container = _cupy().ndarray if name == "cuda" else np.ndarray
    return [x.dense(container) if _must_move(x, name) else x for x in layouts]


def _moving(inner: Executable, name: str, layouts: Sequence[Layout], on_device: bool) -> Executable:
    moves, cupy = [_must_move(layout, name) for layout in layouts], _cupy()

    def upload(x: Array) -> Any:
        return cupy.asarray(np.asarray(x, order="C"))

    move = upload if name == "cuda" else on_host

    def run(*inputs: Any) -> tuple[Array, ...] | None:
        if not all(map(fits, inputs, layouts)):
            return None
        devices = {x.data.device_id for x in inputs if type(x) is cupy.ndarray}
        if len(devices) > 1:
            return None
        with cupy.cuda.Device(*devices) if devices else nullcontext():
            results = inner(
                *[move(x) if must else x for x, must in zip(inputs, moves, strict=True)]
            )
            if results is None or on_device == (name == "cuda"):
                return results
            return tuple(map(upload if on_device else on_host, results))

    return run


def _chosen(name: str | None, on_device: bool) -> str:
    return name or ("cuda" if on_device else "cpu")


def _must_move(layout: Layout, name: str) -> bool:
    return layout.is_array and layout.on_device != (name == "cuda")
