"""A small writer of LLVM assembly: modules, blocks of instructions and typed registers.

It writes text directly, which is several times quicker than building llvmlite's objects.
"""

from __future__ import annotations

import itertools
import re
import struct
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

DType = np.dtype[Any]
# What `Module.fresh` numbered: a register or a label.
_LOCAL_NAME = re.compile(r"(?<=[%\n])([a-z]+\d+)\b")


@cache
def element_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


@cache
def vector_type(dtype: DType, lanes: int) -> str:
    return element_type(dtype) if lanes == 1 else f"<{lanes} x {element_type(dtype)}>"


def type_suffix(dtype: DType, lanes: int) -> str:
    """How the name of an overloaded intrinsic spells this type."""
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else element_type(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


class Register(NamedTuple):
    """An SSA name or a literal. One lane is a plain scalar. Formats as a typed operand."""

    name: str
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        return vector_type(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{vector_type(self.dtype, self.lanes)} {self.name}"


def _spell(number: Any, dtype: DType) -> str:
    if dtype.kind == "f":
        return f"0x{struct.unpack('Q', struct.pack('d', float(dtype.type(number))))[0]:016X}"
    return str(bool(number)).lower() if dtype.kind == "b" else str(int(number))


def literal(number: Any, dtype: DType, lanes: int = 1) -> Register:
    """`number` in every lane."""
    text = _spell(number, dtype)
    return Register(text if lanes == 1 else f"splat ({element_type(dtype)} {text})", dtype, lanes)


def literals(numbers: Sequence[Any], dtype: DType) -> Register:
    """One number for each lane."""
    if len(numbers) == 1:
        return literal(numbers[0], dtype)
    element = element_type(dtype)
    listed = ", ".join(f"{element} {_spell(number, dtype)}" for number in numbers)
    return Register(f"<{listed}>", dtype, len(numbers))


@lru_cache(maxsize=1024)
def lane_numbers(picks: tuple[int, ...]) -> Register:
    """The last operand of a shuffle. The same few recur, and they are slow to spell."""
    return literals(picks, np.dtype(np.int32))


class Module:
    """Top-level definitions by symbol. `features` are the CPU's, as LLVM names them."""

    def __init__(self, features: frozenset[str]) -> None:
        self.features = features
        self.definitions: dict[str, str] = {}
        self.calls: Counter[str] = Counter()
        self._by_text: dict[tuple[str | int, ...], str] = {}
        self._numbers = itertools.count()

    def fresh(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def define(self, symbol: str, header: str, body: CodeSection) -> None:
        """Add a function. `header` is what stands between `define` and the opening brace."""
        self.definitions[symbol] = "\n".join([f"define {header} {{", *body.lines(), "}"])

    def merge_with_twin(self, symbol: str) -> str | None:
        """If an earlier function differs only in its names, drop this one and give that one's."""
        pieces, numbers = _LOCAL_NAME.split(self.definitions[symbol]), dict[str, int]()
        names = [numbers.setdefault(name, len(numbers)) for name in pieces[1::2]]
        pieces[0] = pieces[0].replace(f"@{symbol}(", "(")
        twin = self._by_text.setdefault((*pieces[::2], *names), symbol)
        if twin == symbol:
            return None
        del self.definitions[symbol]
        return twin

    def limit_inlining(self, lines: int) -> None:
        """Stop inlining the most copied functions, until the copies come to at most `lines`."""
        growth = {
            symbol: count * self.definitions[symbol].count("\n")
            for symbol, count in self.calls.items()
            if "alwaysinline" in self.definitions[symbol].partition("\n")[0]
        }
        for symbol in sorted(growth, key=growth.__getitem__):
            lines -= growth[symbol]
            if lines < 0:
                definition = self.definitions[symbol]
                self.definitions[symbol] = definition.replace("alwaysinline", "noinline", 1)

    def __str__(self) -> str:
        return "\n\n".join(self.definitions.values()) + "\n"


class CodeSection:
    """A run of instructions and labels. A nested section can be added to after later lines."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._lines: list[str | CodeSection] = []

    def add(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def label(self, name: str) -> None:
        self._lines.append(f"{name}:")

    def nested(self) -> CodeSection:
        block = CodeSection(self.module)
        self._lines.append(block)
        return block

    def assign(self, instruction: str) -> str:
        """Add an instruction that has a result, and return the result's name."""
        name = self.module.fresh("%v")
        self._lines.append(f"  {name} = {instruction}")
        return name

    def compute(self, instruction: str, dtype: DType, lanes: int = 1) -> Register:
        return Register(self.assign(instruction), dtype, lanes)

    def call(self, symbol: str, result: str, *arguments: Register | str) -> str:
        """Call a function, declaring it if it is unknown. A string argument is "type name"."""
        if symbol not in self.module.definitions:
            types = [a.type if isinstance(a, Register) else a.rsplit(" ", 1)[0] for a in arguments]
            self.module.definitions[symbol] = f"declare {result} @{symbol}({', '.join(types)})"
        self.module.calls[symbol] += 1
        instruction = f"call {result} @{symbol}({', '.join(map(str, arguments))})"
        if result == "void":
            self.add(instruction)
            return ""
        return self.assign(instruction)

    def lines(self) -> list[str]:
        lines = []
        for line in self._lines:
            if isinstance(line, str):
                lines.append(line)
            else:
                lines += line.lines()
        return lines
