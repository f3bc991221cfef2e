"""Reads what a program's checks wrote on the device, and raises the first failure."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.codegen.cuda.module import DETAIL_WORDS, Module
from tracejit.ops.checks import Check
from tracejit.ops.general import Binding


class Status:
    """Of one program on one device. `words` is a call's own copy of the module's `status`."""

    def __init__(self, cupy: Any, module: Module, binding: Binding) -> None:
        self._cuda, self._checks, self._binding = cupy.cuda, module.checks, binding
        self._aside: Any = None

    def mark(self) -> Any:
        """An event that follows the work queued so far."""
        event = self._cuda.Event(disable_timing=True)
        event.record()
        return event

    def read(self, words: Any) -> None:
        """Waits for all the work on the current stream."""
        if (found := words.get())[0]:
            self._raise(found)

    def read_at(self, mark: Any, words: Any) -> None:
        """Waits only for the work before `mark`, so the device is still busy when it returns."""
        self._aside = aside = self._aside or self._cuda.Stream(non_blocking=True)
        aside.wait_event(mark)
        if (found := words.get(stream=aside))[0]:
            self._raise(found)

    def _raise(self, words: Any) -> None:
        call = self._checks[words[0] - 1]
        details = []
        for k, (buffer, value) in enumerate(zip(call.reads[1:], call.node.inputs[1:], strict=True)):
            parts = words[1 + DETAIL_WORDS * k :][: buffer.size]
            details.append(parts.astype(f"u{buffer.dtype.itemsize}").view(value.dtype).reshape(()))
        check = self._binding.node(call.node).operation
        assert isinstance(check, Check)
        check.evaluate(np.array(False), *details)
