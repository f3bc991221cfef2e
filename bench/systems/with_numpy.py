"""The baseline: plain NumPy computes the value and no gradient."""

from typing import Any

from bench.systems.adapter import Adapter, Step


class ValueAlone(Adapter):
    def differentiate(self, loss: Step, arguments: tuple[Any, ...]) -> Step:
        return loss
