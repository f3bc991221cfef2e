"""tracejit on NumPy arrays, with loops written either as Python's `for` or as `scan`."""

from typing import Any

import tracejit as tj
from bench.dialect import Dialect
from bench.systems.adapter import Adapter, Step


class ScanDialect(Dialect):
    def scan(self, step: Step, state: Any, inputs: Any) -> tuple[Any, Any]:
        return tj.scan(step, state, inputs)


class PlainLoops(Adapter):
    def differentiate(self, loss: Step, arguments: tuple[Any, ...]) -> Step:
        return tj.value_and_grad(loss)

    def scratch_bytes(self, step: Any, placed: tuple[Any, ...]) -> int:
        return step.explain(*placed).scratch_bytes


class Scans(PlainLoops):
    dialect = ScanDialect()
