"""Markdown tables that also line up in a terminal, and the numbers in them."""

from collections.abc import Iterable, Sequence

MISSING = "-"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is set to the left and the others to the right."""
    lines = [header, *rows]
    first, *others = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    cells = [[line[0].ljust(first), *map(str.rjust, line[1:], others)] for line in lines]
    cells.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def number(value: float | None, unit: float = 1.0) -> str:
    """`value` in multiples of `unit`, to about three figures and without an exponent."""
    if value is None:
        return MISSING
    value /= unit
    decimals = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    return f"{value:,.{decimals}f}"
