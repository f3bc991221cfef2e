"""A small writer of indented C++, and its spelling of types and numbers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

DType = np.dtype[Any]


def type_name(dtype: DType) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def literal(number: Any, dtype: DType) -> str:
    """An expression with exactly this type and these bits."""
    number, name = dtype.type(number), type_name(dtype)
    if dtype.kind == "b":
        return str(bool(number)).lower()
    if dtype.kind != "f":
        if abs(int(number)) < 2**31:
            return str(number) if name == "i32" else f"{name}({number})"
        return f"{name}({int(number) % 2**64:#x}ull)"
    if np.isfinite(number) and (number == 0 or abs(number) >= np.finfo(dtype).tiny):
        # The shortest digits that give the number back, whatever NumPy's print options are.
        ordinary = number == 0 or 1e-4 <= abs(number) < 1e8
        spell = np.format_float_positional if ordinary else np.format_float_scientific
        return spell(number, unique=True, trim="0") + "f" * (name == "float")
    bits = np.dtype(f"i{dtype.itemsize}")
    return f"from_bits({literal(number.view(bits), bits)}) /* {float(number)} */"


class Text:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 0
        self._numbers = itertools.count()

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def add(self, line: str) -> None:
        self.lines.append("  " * self._depth + line)

    def define(self, type: str, value: str, prefix: str = "v") -> str:
        name = self.fresh(prefix)
        self.add(f"const {type} {name} = {value};")
        return name

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.add(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}")

    @contextmanager
    def when(self, conditions: Sequence[str]) -> Iterator[None]:
        """With no conditions, it opens no scope."""
        if not conditions:
            yield
            return
        with self.block(f"if ({' && '.join(conditions)})"):
            yield

    @contextmanager
    def loop(self, counter: str, count: int, unrolled: int) -> Iterator[None]:
        self.add(f"#pragma unroll {unrolled}" if unrolled < count else "#pragma unroll")
        header = f"for ({index_type(count)} {counter} = 0; {counter} < {count}; ++{counter})"
        with self.block(header):
            yield


def index_type(extent: int) -> str:
    """Of a counter. 32 bits are much quicker, where they leave it room to overshoot."""
    return "int" if extent < 2**30 else "i64"
