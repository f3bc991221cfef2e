"""The steps of one variant, by the shapes of its inputs: all the lengths that share its script.

A length that is not in use is only a record of about 200 bytes, from which its step is bound again
with no tracing.
"""

from __future__ import annotations

import marshal
import pickle
from collections.abc import Sequence
from typing import Any

from tracejit.dispatch.families import GeneralCode, Shared
from tracejit.ir import Shape
from tracejit.ops.general import Binding
from tracejit.runtime.executable import Executable

BOUND_STEPS = 1024
RECORDED_BYTES = 16 << 20  # arrays that tracing made, such as a grid, count towards it
_RECORD_OVERHEAD = 150
_UNSHARED = b""

Key = tuple[Shape | str, ...]  # shapes, and then what any guards found
Entry = tuple[Any, ...]  # a step, then the constants of the script that go with its shapes


class StepsByShape(dict[Key, Entry]):
    """Raises KeyError for shapes that it has no record of. One thread at a time may `add`."""

    def __init__(self) -> None:
        self._codes: list[GeneralCode] = []
        self._records: dict[bytes, bytes] = {}
        self._bytes = 0

    def __missing__(self, key: Key) -> Entry:
        if (record := self._records[_packed(key)]) == _UNSHARED:
            raise KeyError(key)
        number, parameters, given, *constants = pickle.loads(record)
        return self._keep(key, (self._codes[number].bind(Binding(parameters, given)), *constants))

    @property
    def count(self) -> int:
        return len(self._records)

    def knows(self, key: Key) -> bool:
        return _packed(key) in self._records

    def is_unshared(self, key: Key) -> bool:
        return self._records.get(_packed(key)) == _UNSHARED

    def add(self, key: Key, shared: Shared, run: Executable, constants: Sequence[Any]) -> None:
        if shared.code not in self._codes:
            self._codes.append(shared.code)
        record = pickle.dumps((self._codes.index(shared.code), *shared.binding, *constants))
        self._records[_packed(key)] = record
        self._bytes += len(record) + _RECORD_OVERHEAD
        self._keep(key, (run, *constants))
        while self._bytes > RECORDED_BYTES and len(self._records) > 1:
            self._forget(marshal.loads(next(iter(self._records))))

    def remove(self, run: Executable) -> None:
        for key, entry in self.copy().items():
            if entry[0] is run:
                self._forget(key)

    def unshare(self, key: Key) -> None:
        """These shapes need the slower steps that stand behind theirs, which no record holds."""
        if record := self._records.get(packed := _packed(key)):
            self._records[packed] = _UNSHARED
            self._bytes -= len(record)
        self.pop(key, None)

    def _forget(self, key: Key) -> None:
        self._bytes -= len(self._records.pop(_packed(key), b"")) + _RECORD_OVERHEAD
        self.pop(key, None)

    def _keep(self, key: Key, entry: Entry) -> Entry:
        if len(self) >= BOUND_STEPS:
            self.clear()
        self[key] = entry
        return entry


def _packed(key: Key) -> bytes:
    return marshal.dumps(key, 2)  # later versions may give equal keys different bytes
