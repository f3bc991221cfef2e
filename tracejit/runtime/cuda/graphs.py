"""Replays a run of kernel launches as one CUDA graph.

A graph holds the addresses and numbers that its kernels were given, and keeps no memory alive. So
it is looked up by all of them, and does exactly what the launches would have done. In a training
loop CuPy's pool hands out the same few addresses again and again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_REMEMBERED = 16  # sets of arguments
_REPLAYS_A_CAPTURE = 8  # what a capture must earn, once that many have been made


class Replay:
    """`launch` does nothing but launch kernels, on one device. Its arguments decide its result."""

    def __init__(self, cupy: Any, launch: Callable[..., Any]) -> None:
        self._cuda, self._launch = cupy.cuda, launch
        self._known: dict[tuple[Any, ...], tuple[Any, Any] | tuple[()]] = {}
        self._credit = _REMEMBERED * _REPLAYS_A_CAPTURE

    def run(self, *arguments: Any) -> Any:
        known = self._known.get(arguments)
        if known is None:
            if len(self._known) >= _REMEMBERED:
                self._known = {}
            self._known[arguments] = ()
            return self._launch(*arguments)
        stream = self._cuda.get_current_stream()
        if stream.is_capturing():  # the caller's own graph takes kernels, and not other graphs
            return self._launch(*arguments)
        self._credit += 1
        if not known:
            if self._credit < _REPLAYS_A_CAPTURE:
                return self._launch(*arguments)
            self._credit -= _REPLAYS_A_CAPTURE
            known = self._known[arguments] = self._capture(arguments)
        graph, result = known
        graph.launch(stream)
        return result

    def _capture(self, arguments: tuple[Any, ...]) -> tuple[Any, Any]:
        """On a stream of its own, since the default stream cannot capture. Nothing runs yet."""
        with self._cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                result = self._launch(*arguments)
            finally:
                graph = stream.end_capture()
        return graph, result
