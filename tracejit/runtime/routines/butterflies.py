"""Fourier transforms of several lines at once, one in each lane, by Stockham's algorithm.

A group of lines is moved to the workspace, goes through a pass for each radix, and is moved out.
The last group of a matrix may overlap the one before it. A pass is a routine of its own, whose
arrays are its source, its target and the roots of unity. Its settings are the points in each of its
`radix` parts, the `step` between the points of one transform, and the radix.
"""

import itertools
import operator

import numpy as np

from tracejit.ir import ArrayType
from tracejit.ops.fourier import Butterflies, radices, roots_of_unity
from tracejit.runtime.routines.lanes import (
    lanes_at,
    move_apart,
    move_together,
    move_transposed,
    times_i,
)
from tracejit.runtime.routines.native import Pointer, address_of, at, call, pointer_like
from tracejit.runtime.routines.routine import Routine
from tracejit.runtime.routines.sharing import Part, in_parts, shares

_TABLE = 8  # complex numbers at the start of the workspace, for the arrays of a pass


def butterflies(operation: Butterflies, x: ArrayType) -> Routine:
    n, lines, lanes = operation.length, operation.lines, operation.lanes(x.dtype)
    roots = roots_of_unity(n).conj() if operation.inverse else roots_of_unity(n)
    numbers = np.append(roots, operation.scale).astype(x.dtype).view(np.int64).tolist()
    factors, passes = radices(n), list[int]()
    for radix, step in zip(
        factors, itertools.accumulate([1, *factors], operator.mul), strict=False
    ):
        body = {2: _by_two, 3: _by_three, 4: _by_four, 5: _by_five}.get(radix, _by_any)
        passes += address_of(body, x.dtype), n // radix, step, radix
    flags = int(operation.reads_rows), int(operation.writes_rows)
    plan = n, lines, lanes, *flags, len(factors), *passes, *numbers
    address, room = (
        address_of(_transform, x.dtype),
        (_TABLE + 2 * n * lanes) * x.dtype.itemsize + 64,
    )
    ranges = shares(x.size // (n * lines) * (lines // lanes), 4 * x.size * len(factors))
    return in_parts([Part(Routine(address, (*span, *plan), room), (0, 0)) for span in ranges])


def _transform(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    start, stop, n, lines, lanes = settings[0], settings[1], settings[2], settings[3], settings[4]
    reads_rows, writes_rows, passes = settings[5], settings[6], settings[7]
    roots, table = (
        pointer_like(workspace, at(settings, 8 + 4 * passes)),
        pointer_like(arrays, workspace),
    )
    groups, half = lines // lanes, lanes // 2  # a vector holds half as many complex numbers
    for group in range(start, stop):
        matrix, own = group // groups * n * lines, group % groups
        for repeat in range(1 + (own == groups - 1 and lines > groups * lanes)):
            line = lines - lanes if repeat else own * lanes
            x = pointer_like(workspace, lanes_at(at(workspace, _TABLE)))
            y, rows, columns = at(x, n * lanes), matrix + n * line, matrix + line
            for block in range(0, n if reads_rows else 0, half):
                k = min(block, n - half)
                move_transposed(at(arrays[0], rows + k), n, at(x, k * lanes), half)
            for k in range(0 if reads_rows else n):
                move_apart(at(arrays[0], columns + k * lines), half, at(x, k * lanes), half)
            for number in range(passes):
                table[0], table[1], table[2] = x, y, roots
                call(settings[8 + 4 * number], table, at(settings, 9 + 4 * number), workspace)
                x, y = y, x
            points, scale = lanes_at(x), roots[n].real
            for k in range(n if scale != 1 else 0):
                points[k] = points[k] * scale
            for block in range(0, n if writes_rows else 0, half):
                k = min(block, n - half)
                move_transposed(at(x, k * lanes), half, at(arrays[1], rows + k), n)
            for k in range(0 if writes_rows else n):
                move_together(at(x, k * lanes), half, at(arrays[1], columns + k * lines), half)
    return 0


def _by_two(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    x, y, roots, m, step = (
        lanes_at(arrays[0]),
        lanes_at(arrays[1]),
        arrays[2],
        settings[0],
        settings[1],
    )
    for p in range(0, m, step):
        w = roots[p]
        for q in range(p, p + step):
            a, b = x[q], x[q + m]
            y[p + q], y[p + q + step] = a + b, (a - b) * w
    return 0


def _by_three(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    x, y, roots, m, step = (
        lanes_at(arrays[0]),
        lanes_at(arrays[1]),
        arrays[2],
        settings[0],
        settings[1],
    )
    turn = roots[m]
    for p in range(0, m, step):
        w1, w2 = roots[p], roots[2 * p]
        for q in range(p, p + step):
            a, b, c, o = x[q], x[q + m], x[q + 2 * m], 2 * p + q
            even, odd = a + (b + c) * turn.real, times_i(b - c) * turn.imag
            y[o], y[o + step], y[o + 2 * step] = a + (b + c), (even + odd) * w1, (even - odd) * w2
    return 0


def _by_four(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    x, y, roots, m, step = (
        lanes_at(arrays[0]),
        lanes_at(arrays[1]),
        arrays[2],
        settings[0],
        settings[1],
    )
    ahead = m if roots[m].imag > 0 else 3 * m  # the part that a quarter turn multiplies by i
    for p in range(0, m, step):
        w1, w2, w3 = roots[p], roots[2 * p], roots[3 * p]
        for q in range(p, p + step):
            a, b, c, d, o = x[q], x[q + ahead], x[q + 2 * m], x[q + 4 * m - ahead], 3 * p + q
            first, second, even, odd = a + c, b + d, a - c, times_i(b - d)
            y[o], y[o + 2 * step] = first + second, (first - second) * w2
            y[o + step], y[o + 3 * step] = (even + odd) * w1, (even - odd) * w3
    return 0


def _by_five(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    x, y, roots, m, step = (
        lanes_at(arrays[0]),
        lanes_at(arrays[1]),
        arrays[2],
        settings[0],
        settings[1],
    )
    one, two = roots[m], roots[2 * m]
    for p in range(0, m, step):
        for q in range(p, p + step):
            a, b, c, d, e = x[q], x[q + m], x[q + 2 * m], x[q + 3 * m], x[q + 4 * m]
            outer, inner, wide, narrow, o = b + e, c + d, b - e, c - d, 4 * p + q
            y[o] = a + outer + inner
            even = a + outer * one.real + inner * two.real
            odd = times_i(wide * one.imag + narrow * two.imag)
            y[o + step], y[o + 4 * step] = (even + odd) * roots[p], (even - odd) * roots[4 * p]
            even = a + outer * two.real + inner * one.real
            odd = times_i(wide * two.imag - narrow * one.imag)
            y[o + 2 * step] = (even + odd) * roots[2 * p]
            y[o + 3 * step] = (even - odd) * roots[3 * p]
    return 0


def _by_any(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    x, y, roots, m, step = (
        lanes_at(arrays[0]),
        lanes_at(arrays[1]),
        arrays[2],
        settings[0],
        settings[1],
    )
    radix = settings[2]
    for p in range(0, m, step):
        for q in range(p, p + step):
            for k in range(radix):
                total, turn = x[q], 0
                for j in range(1, radix):
                    turn += k - radix * (turn + k >= radix)
                    total = total + x[q + j * m] * roots[turn * m]
                y[(radix - 1) * p + q + k * step] = total * roots[k * p]
    return 0
