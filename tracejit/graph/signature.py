"""The declared type of a graph's input, whose lengths may be left open until the call."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tracejit.ir import ArrayType

# Long enough for a convolution stack, then short enough for a table of positions.
_EXAMPLE_LENGTHS = (32, 224, 2, 1)


class InputType(NamedTuple):
    """A length is a number, a symbol that inputs may share, or None. With no shape, any fits."""

    shape: tuple[int | str | None, ...] | None
    dtype: np.dtype[Any]

    @property
    def is_open(self) -> bool:
        return self.shape is None or not all(isinstance(n, int) for n in self.shape)

    def __str__(self) -> str:
        lengths = ["..."] if self.shape is None else ["?" if n is None else n for n in self.shape]
        return f"{self.dtype.name}[{', '.join(map(str, lengths))}]"


def check_types(declared: Mapping[str, InputType], found: Mapping[str, ArrayType]) -> None:
    """Raise unless each array has its declared type, with one length for each symbol."""
    symbols: dict[str, tuple[int, str]] = {}
    for name, wanted in declared.items():
        given = found[name]
        mismatch = f"the input {name!r} must be {wanted}, not {given}"
        if given.dtype != wanted.dtype:
            raise TypeError(f"{mismatch}; convert it with `astype`")
        if wanted.shape is None:
            continue
        if len(given.shape) != len(wanted.shape):
            raise ValueError(mismatch)
        for expected, length in zip(wanted.shape, given.shape, strict=True):
            if isinstance(expected, str):
                bound, origin = symbols.setdefault(expected, (length, name))
                if bound != length:
                    raise ValueError(f"{mismatch}: {expected} is {bound} in {origin!r}")
            elif expected not in (None, length):
                raise ValueError(mismatch)


def example_types(declared: Mapping[str, InputType]) -> Iterator[dict[str, ArrayType]]:
    """Ways to fill in the open lengths, for work that is done before any call."""
    for length in _EXAMPLE_LENGTHS:
        yield {
            name: ArrayType(tuple(n if isinstance(n, int) else length for n in shape), dtype)
            for name, (shape, dtype) in declared.items()
            if shape is not None
        }


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """The names, with `_2`, `_3`... after any that is already in use."""
    used, result = set(taken), []
    for name in names:
        fresh, count = name, 1
        while fresh in used:
            count += 1
            fresh = f"{name}_{count}"
        used.add(fresh)
        result.append(fresh)
    return result


def listed(names: Iterable[Any], limit: int = 12) -> str:
    """Names for an error message."""
    shown = list(map(repr, names))
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return (", ".join(shown[:limit]) or "none") + more
