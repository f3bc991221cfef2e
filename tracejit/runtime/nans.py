"""TRACEJIT_DEBUG_NANS: a step whose results hold a NaN raises, and names the line that made it.

The step runs as it always does. Only when a result holds a NaN is its graph interpreted, with each
new NaN numbered in the spare bits of its mantissa. The number travels with the NaN, so one that
`np.where` drops is never blamed for another that reaches a result.
"""

from __future__ import annotations

import linecache
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracejit.ir import ArrayType, Graph, Operation, Source, Value, current_builder, emit, rewrite
from tracejit.ops import interpret
from tracejit.ops.devices import on_host
from tracejit.ops.elementwise import Map
from tracejit.ops.primitive import Array, Primitive
from tracejit.runtime.executable import Executable

_BITS = 22  # spare in a float32 NaN. Casts keep the highest bits, so a float64 uses those too.
_NO_NAN = 1 << _BITS
_UNNUMBERED = 0


def is_on() -> bool:
    return os.environ.get("TRACEJIT_DEBUG_NANS", "").strip().lower() not in ("", "0", "false")


def watched(run: Executable, graph: Graph) -> Executable:
    """`run` itself, unless the setting is on."""
    if not is_on():
        return run

    def run_and_look(*inputs: Any) -> tuple[Array, ...] | None:
        results = run(*inputs)
        if any((x != x).any() for x in results or ()):
            raise FloatingPointError(_blame(graph, [np.asarray(on_host(x)) for x in inputs]))
        return results

    return run_and_look


def _blame(graph: Graph, inputs: Sequence[Array]) -> str:
    origins = {"The function returns a NaN that was in an argument or a captured array.": 0}

    def watch(operation: Operation, operands: tuple[Value, ...]) -> Sequence[Value] | None:
        if operation.subgraphs or isinstance(operation, _Watched):
            return None
        assert isinstance(operation, Primitive)
        builder = current_builder()
        return emit(_Watched(operation, builder.source, builder.derived, origins), *operands)

    plain = [_numbered(x, _UNNUMBERED, everywhere=True) for x in inputs]
    first = _earliest(interpret(rewrite(graph, watch), plain))
    if first == _NO_NAN:
        return (
            "A result holds a NaN, but NumPy makes none from the same operations. A value is "
            'probably within rounding of the edge of a domain: compare with backend="numpy".'
        )
    return list(origins)[first]


@dataclass(frozen=True, eq=False)
class _Watched(Primitive):
    """A primitive that numbers the NaNs that it makes. `origins` holds each number by its text."""

    inner: Primitive
    source: Source | None
    derived: bool
    origins: dict[str, int]

    @property
    def has_effect(self) -> bool:
        return self.inner.has_effect

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return self.inner.infer(*operands)

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        results = self.inner.evaluate(*operands)
        return [self._number(np.asarray(x), operands) if np.any(x != x) else x for x in results]

    def _number(self, result: Array, operands: Sequence[Array]) -> Array:
        """Some of NumPy's loops give a plain NaN for a numbered one, which then needs its own."""
        is_plain = _numbers(result) == _UNNUMBERED
        if not is_plain.any():
            return result
        inherited = np.full(result.shape, _NO_NAN)
        for x in operands:
            found = _numbers(x) if isinstance(self.inner, Map) else _earliest([x])
            np.minimum(inherited, found, out=inherited)
        name = self.inner.name if isinstance(self.inner, Map) else type(self.inner).__name__.lower()
        where = "in its derivative" if self.derived else "in the forward pass"
        causes = {
            _NO_NAN: f"made a NaN {where}, by `{name}`",
            _UNNUMBERED: "read a NaN that was in an argument or a captured array",
        }
        for state, cause in causes.items():
            if (is_new := is_plain & (inherited == state)).any():
                inherited[is_new] = self.origins.setdefault(self._text(cause), len(self.origins))
        return _numbered(result, inherited)

    def _text(self, cause: str) -> str:
        line = linecache.getline(self.source.file, self.source.line).strip() if self.source else ""
        return f"{self.source or 'The function'} {cause}." + f"\n    {line}" * bool(line)


def _parts(x: Array) -> list[Array]:
    return [x.real, x.imag] if x.dtype.kind == "c" else [x] if x.dtype.kind == "f" else []


def _bits(part: Array) -> tuple[Array, int]:
    """The floats as integers, and the place of the number's lowest bit."""
    return part.view(f"i{part.itemsize}"), np.finfo(part.dtype).nmant - 1 - _BITS


def _numbers(x: Array) -> Array:
    """The number of each NaN, and `_NO_NAN` for any other element."""
    numbers = np.full(np.shape(x), _NO_NAN)
    for part in _parts(np.asarray(x)):
        bits, shift = _bits(part)
        np.minimum(numbers, (bits >> shift) % _NO_NAN, out=numbers, where=part != part)
    return numbers


def _earliest(arrays: Sequence[Array]) -> int:
    return min((int(_numbers(x).min(initial=_NO_NAN)) for x in arrays), default=_NO_NAN)


def _numbered(x: Array, numbers: Array | int, everywhere: bool = False) -> Array:
    """A copy with these numbers in its plain NaNs, or else in all of its NaNs."""
    x = x.copy()
    for part in _parts(x):
        bits, shift = _bits(part)
        chosen = part != part if everywhere else _numbers(part) == _UNNUMBERED
        cleared = bits & ~((_NO_NAN - 1) << shift)
        np.copyto(bits, cleared | (np.asarray(numbers, bits.dtype) << shift), where=chosen)
    return x
