"""tracejit on the CPU or a GPU, with loops written either as Python's `for` or as `scan`."""

from importlib import import_module
from typing import Any

import tracejit as tj
from bench import gpu
from bench.dialect import Dialect
from bench.systems.adapter import Adapter, Step
from bench.trees import map_leaves


class LayerDialect(Dialect):
    def correlate_channels(self, images: Any, filters: Any) -> Any:
        return tj.nn.conv2d(images, filters)

    def pool_pairs(self, images: Any) -> Any:
        return tj.nn.max_pool2d(images, 2)


class ScanDialect(LayerDialect):
    def scan(self, step: Step, state: Any, inputs: Any) -> tuple[Any, Any]:
        return tj.scan(step, state, inputs)


class PlainLoops(Adapter):
    dialect = LayerDialect()

    def __init__(self) -> None:
        self._cupy: Any = import_module("cupy") if gpu.is_on() else None

    def place(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return map_leaves(self._cupy.asarray, arguments) if self._cupy else arguments

    def fetch(self, leaf: Any) -> Any:
        return leaf.get() if self._cupy else leaf

    def differentiate(self, loss: Step, arguments: tuple[Any, ...]) -> Step:
        compiled = tj.value_and_grad(loss)
        if not self._cupy:
            return compiled

        def step(*placed: Any) -> Any:
            results = compiled(*placed)
            self._cupy.cuda.get_current_stream().synchronize()
            return results

        step.explain = compiled.explain
        return step

    def kernel_shares(self, loss: Step, placed: tuple[Any, ...]) -> list[dict[str, Any]] | None:
        return gpu.kernel_shares(tj.value_and_grad(loss), placed) if self._cupy else None

    def scratch_bytes(self, step: Any, placed: tuple[Any, ...]) -> int:
        return step.explain(*placed).scratch_bytes


class Scans(PlainLoops):
    dialect = ScanDialect()
