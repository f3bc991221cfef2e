"""Near-minimax polynomials in high precision, and writing them out as a Python module."""

from collections.abc import Callable
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 60
ROOT = Path(__file__).resolve().parent.parent
Function = Callable[[mp.mpf], mp.mpf]


def rounded(number: mp.mpf, size: int) -> float:
    """The nearest float of `size` bytes."""
    return float(np.dtype(f"f{size}").type(float(number)))


def of_square(function: Function, leading: list[mp.mpf]) -> Function:
    """An even function as one of z = x**2, without the `leading` terms of its series."""
    return lambda z: (function(mp.sqrt(z)) - mp.polyval(leading[::-1], z)) / z ** len(leading)


def fit(
    function: Function,
    low: float,
    high: float,
    terms: int,
    size: int = 8,
    weight: Function | None = None,
) -> list[float]:
    """Coefficients, constant first, that make `weight * (polynomial - function)` small throughout.

    The error is relative unless a weight is given. Coefficients are rounded one at a time, and
    the later ones are fitted again to make up for it.
    """
    count = 6 * terms + 10
    middle, radius = (mp.mpf(low) + high) / 2, (mp.mpf(high) - low) / 2
    points = [middle + radius * mp.cospi((k + mp.mpf(0.5)) / count) for k in range(count)]
    values = [function(x) for x in points]
    weights = [abs(weight(x) if weight else 1 / y) for x, y in zip(points, values, strict=True)]
    rows = [[w * x**k for k in range(terms)] for x, w in zip(points, weights, strict=True)]
    targets = [w * y for w, y in zip(weights, values, strict=True)]

    def errors(solution: list[mp.mpf]) -> list[mp.mpf]:
        return [abs(mp.fdot(row, solution) - y) for row, y in zip(rows, targets, strict=True)]

    # Lawson's iteration: least squares, with the emphasis moved to where the error is largest.
    emphasis = [mp.mpf(1)] * count
    for _ in range(6):
        misses = errors(_least_squares(rows, targets, emphasis, []))
        emphasis = [e * miss / max(misses) for e, miss in zip(emphasis, misses, strict=True)]
    fixed: list[float] = []
    while len(fixed) < terms:
        fixed.append(rounded(_least_squares(rows, targets, emphasis, fixed)[len(fixed)], size))
    error = float(max(errors(fixed))) / np.finfo(f"f{size}").eps
    print(f"[{float(low):.3g}, {float(high):.3g}], {terms} terms of {size} bytes: {error:.3f} eps")
    return fixed


def _least_squares(
    rows: list[list[mp.mpf]], targets: list[mp.mpf], emphasis: list[mp.mpf], fixed: list[float]
) -> list[mp.mpf]:
    """The solution that starts with `fixed`."""
    rest = [y - mp.fdot(row[: len(fixed)], fixed) for row, y in zip(rows, targets, strict=True)]
    columns = list(zip(*rows, strict=True))[len(fixed) :]
    stressed = [[e * a for e, a in zip(emphasis, column, strict=True)] for column in columns]
    with mp.workdps(150):
        normal = mp.matrix([[mp.fdot(a, b) for b in columns] for a in stressed])
        return [*fixed, *mp.lu_solve(normal, [mp.fdot(a, rest) for a in stressed])]


def write_module(path: str, summary: str, script: str, tables: dict[str, object]) -> None:
    """Write each table as an assignment. Its key is the name, a colon and a comment."""
    lines = [f'"""{summary}\n\nWritten by tools/{Path(script).name}.\n"""\n\n# fmt: off']
    for key, table in tables.items():
        name, comment = key.split(": ", 1)
        lines += [f"# {comment}", f"{name} = {_spell(table, '')}"]
    (ROOT / path).write_text("\n".join(lines) + "\n")


def _spell(table: object, indent: str) -> str:
    inner = indent + "    "
    if isinstance(table, dict):
        entries = [f"{inner}{key}: {_spell(value, inner)}," for key, value in table.items()]
        return "\n".join(["{", *entries, indent + "}"])
    if not isinstance(table, list) or len(table) <= 3:
        return repr(table)
    rows = [inner + ", ".join(map(repr, table[k : k + 3])) + "," for k in range(0, len(table), 3)]
    return "\n".join(["[", *rows, indent + "]"])
