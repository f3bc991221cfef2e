"""Python source: indented lines, expressions that know their precedence, literals and comments."""

from __future__ import annotations

import linecache
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from tracejit.ir import Source

DType = np.dtype[Any]
_LONGEST_QUOTE = 160  # characters of a user's line


class Level(IntEnum):
    """How tightly an expression binds."""

    CHOICE = 0
    TEST = 1
    BITS = 2
    SUM = 3
    PRODUCT = 4
    SIGN = 5
    ATOM = 6


class Code(NamedTuple):
    text: str
    level: Level = Level.ATOM

    def at(self, level: int) -> str:
        """The text, for a place that needs it to bind at least this tightly."""
        return self.text if self.level >= level else f"({self.text})"


class Text:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.depth = 0
        self._counts: Counter[str] = Counter()
        self._source: tuple[str, int] | None = None

    def add(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    def fresh(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem]}"

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        self.depth += 1
        start = len(self.lines)
        yield
        if all(line.lstrip().startswith("#") for line in self.lines[start:]):
            self.add("pass")
        self.depth -= 1

    def quote(self, source: Source | None) -> None:
        """The user's line as a comment, unless it is the one that was last quoted."""
        if source and source[:2] != self._source:
            self._source = source[:2]
            line = linecache.getline(source.file, source.line).strip()[:_LONGEST_QUOTE]
            place = f"{os.path.basename(source.file)}:{source.line}"
            self.add(comment(f"{place}  {line}".rstrip()))


def comment(text: str) -> str:
    """Only a line's end can end a comment, and every character that is not printable is escaped."""
    return "# " + "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def type_name(dtype: DType) -> str:
    return "np.bool_" if dtype.kind == "b" else f"np.{dtype.name}"


def literal(number: Any, dtype: DType) -> Code:
    """Numba gives it exactly this dtype."""
    value = dtype.type(number).item()
    text = str(dtype.type(number)) if dtype == np.float32 else repr(value)
    if dtype.kind == "f" and not np.isfinite(value):
        text = "np.nan" if value != value else repr(value).replace("inf", "np.inf")
    elif dtype == np.float32 and np.float32(float(text)) != value:  # rounded twice
        text = repr(value)
    if dtype.kind == "b" or dtype in (np.float64, np.int64):
        return Code(text, Level.SIGN if text.startswith("-") else Level.ATOM)
    return Code(f"{type_name(dtype)}({text})")
