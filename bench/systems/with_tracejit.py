"""tracejit on NumPy arrays, with loops written either as Python's `for` or as `scan`."""

from typing import Any

import tracejit as tj
from bench.dialect import Dialect
from bench.systems.adapter import Adapter, Step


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

    def differentiate(self, loss: Step, arguments: tuple[Any, ...]) -> Step:
        return tj.value_and_grad(loss)

    def scratch_bytes(self, step: Any, placed: tuple[Any, ...]) -> int:
        return step.explain(*placed).scratch_bytes


class Scans(PlainLoops):
    dialect = ScanDialect()
