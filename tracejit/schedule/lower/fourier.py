"""Reduces Fourier transforms to `Butterflies`, which need many short complex lines.

A real line becomes a complex one of half its length. A long or lone line becomes a matrix, with a
transform along each axis. The arithmetic around those fuses with its neighbours. A length with a
large prime factor stays a `Fourier`.
"""

import math
from dataclasses import replace

import numpy as np

from tracejit.ir import Graph, Operation, Value, rewrite
from tracejit.ops import concatenate, constant, iota, move_axis, reshape, slice_axis
from tracejit.ops.elementwise import Term, call
from tracejit.ops.fourier import Butterflies, Fourier, radices, roots_of_unity
from tracejit.ops.primitive import Values
from tracejit.ops.scalars.arithmetic import where

_FEWEST_POINTS = 128  # in all lines
_LONGEST_LINE = 4096  # so that a vector of lines stays in cache


def plan_transforms(graph: Graph) -> Graph:
    return rewrite(graph, _planned) if _has_transform(graph) else graph


def _has_transform(graph: Graph) -> bool:
    operations = [node.operation for node in graph.nodes]
    return any(isinstance(x, Fourier) or any(map(_has_transform, x.subgraphs)) for x in operations)


def _planned(operation: Operation, inputs: Values) -> Values | None:
    if not isinstance(operation, Fourier) or inputs[0].size < _FEWEST_POINTS:
        return None
    (x,), n = inputs, operation.length
    if operation.kind in ("fft", "ifft"):
        result = _complex(x, operation.axis, operation.kind == "ifft", n**-operation.power)
        return [result] if result else None
    half, lines = n // 2, x.size // x.shape[operation.axis]
    if n % 2 or not (_fits(half, lines, x.dtype) or _sides(half, x.dtype)):
        return None
    if operation.axis != x.ndim - 1:
        moved = replace(operation, axis=x.ndim - 1)(move_axis(x, operation.axis, x.ndim - 1))
        return [move_axis(moved, x.ndim - 1, operation.axis)]
    return [(_of_real if operation.kind == "rfft" else _to_real)(x, n, n**-operation.power)]


def _fits(n: int, lines: int, dtype: np.dtype) -> bool:
    lanes = Butterflies.lanes(dtype)
    return lanes <= 2 * n <= 2 * _LONGEST_LINE and bool(radices(n)) and lines >= lanes


def _sides(n: int, dtype: np.dtype) -> tuple[int, int] | None:
    """The squarest matrix of `n` points whose rows and columns both fit."""
    for rows in range(min(math.isqrt(n), _LONGEST_LINE), 1, -1):
        if n % rows == 0 and _fits(rows, n // rows, dtype) and _fits(n // rows, rows, dtype):
            return rows, n // rows
    return None


def _complex(x: Value, axis: int, inverse: bool, scale: float) -> Value | None:
    n, before, after = x.shape[axis], math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    if _fits(n, after, x.dtype):
        return Butterflies(inverse, scale, n, after, x.shape)(x)
    if after > 1:
        moved = _complex(move_axis(x, axis, x.ndim - 1), x.ndim - 1, inverse, scale)
        return moved and move_axis(moved, x.ndim - 1, axis)
    if _fits(n, before, x.dtype):
        return Butterflies(inverse, scale, n, before, x.shape, reads_rows=True, writes_rows=True)(x)
    if not (sides := _sides(n, x.dtype)):
        return None
    turns = roots_of_unity(n)[np.outer(*map(np.arange, sides)).ravel()]
    columns = Term(Butterflies(inverse, 1.0, *sides, (before, n))(x))
    turned = columns * Term(constant(turns.conj() if inverse else turns, x.dtype))
    return Butterflies(inverse, scale, sides[1], sides[0], x.shape, reads_rows=True)(turned.value)


def _of_real(x: Value, n: int, scale: float) -> Value:
    last, half = x.ndim - 1, n // 2
    pairs = call("complex", *[Term(slice_axis(x, last, k, half, 2)) for k in (0, 1)])
    z = _complex(pairs.value, last, False, 1.0)
    assert z
    ahead = concatenate([z, slice_axis(z, last, 0, 1)], last)
    turns = -1j * roots_of_unity(n)[: half + 1]
    return _mixed(Term(ahead), Term(slice_axis(ahead, last, half, half + 1, -1)), turns, scale / 2)


def _to_real(x: Value, n: int, scale: float) -> Value:
    last, half = x.ndim - 1, n // 2
    ahead, behind = Term(slice_axis(x, last, 0, half)), Term(slice_axis(x, last, half, half, -1))
    is_real = Term(iota(half)).equals(0)  # the imaginary parts at both ends are ignored
    ahead, behind = (where(is_real, call("real", y).astype(x.dtype), y) for y in (ahead, behind))
    z = _complex(
        _mixed(ahead, behind, 1j * roots_of_unity(n)[:half].conj(), scale), last, True, 1.0
    )
    assert z
    parts = [reshape(call(name, Term(z)).value, (*z.shape, 1)) for name in ("real", "imag")]
    pairs = where(Term(iota(2)) < 1, *map(Term, parts))
    return reshape(pairs.value, (*x.shape[:-1], n))


def _mixed(ahead: Term, behind: Term, turns: np.ndarray, scale: float) -> Value:
    """Separates, or joins, the transforms of the even and the odd points."""
    mirrored = behind.conjugate()
    total = ahead + mirrored + Term(constant(turns, ahead.dtype)) * (ahead - mirrored)
    return call("complex", call("real", total) * scale, call("imag", total) * scale).value
