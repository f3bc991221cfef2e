"""Fourier transforms of several lines at once, one in each lane, by Stockham's algorithm.

A group of lines is moved to the workspace, where vector 2k holds the real parts of their points k,
and vector 2k + 1 the imaginary parts. The last group of a matrix may overlap the one before it.
"""

import numpy as np

from tracejit.ir import ArrayType
from tracejit.ops.fourier import Butterflies, radices, roots_of_unity
from tracejit.runtime.routines.lanes import (
    move_apart,
    move_together,
    move_transposed,
    splat,
    vectors_at,
)
from tracejit.runtime.routines.native import Pointer, address_of, at, pointer_like
from tracejit.runtime.routines.routine import Routine
from tracejit.runtime.routines.sharing import Part, in_parts, shares


def butterflies(operation: Butterflies, x: ArrayType) -> Routine:
    real, lanes = np.finfo(x.dtype).dtype, operation.lanes(x.dtype)
    n, lines = operation.length, operation.lines
    roots = roots_of_unity(n).conj() if operation.inverse else roots_of_unity(n)
    numbers = np.append(roots, operation.scale).astype(x.dtype).view(np.int64)
    flags = map(int, (operation.inverse, operation.reads_rows, operation.writes_rows))
    plan = n, lines, lanes, *flags, len(radices(n)), *radices(n), *numbers.tolist()
    workspace = 4 * n * lanes * real.itemsize + 64
    # A matrix goes to several threads only in whole groups, of which the last has its overlap.
    groups = lines // lanes
    parts = [
        Part(Routine(address_of(_transform, real), (start, stop, *plan), workspace), (0, 0))
        for start, stop in shares(x.size // (n * lines) * groups, 4 * x.size * len(radices(n)))
    ]
    return in_parts(parts)


def _transform(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    start, stop, n, lines, lanes = settings[0], settings[1], settings[2], settings[3], settings[4]
    inverse, reads_rows, writes_rows, passes = settings[5], settings[6], settings[7], settings[8]
    roots, groups = pointer_like(workspace, at(settings, 9 + passes)), lines // lanes
    for group in range(start, stop):
        matrix, own = group // groups * 2 * n * lines, group % groups
        for repeat in range(1 + (own == groups - 1 and lines > groups * lanes)):
            line = lines - lanes if repeat else own * lanes
            x = vectors_at(workspace)
            y, flat = at(x, 2 * n), pointer_like(workspace, x)
            if not reads_rows:
                for k in range(n):
                    source = at(arrays[0], matrix + 2 * (k * lines + line))
                    move_apart(source, lanes, at(flat, 2 * k * lanes), lanes)
            else:
                for block in range(0, 2 * n, lanes):
                    k = min(block, 2 * n - lanes)
                    source = at(arrays[0], matrix + 2 * n * line + k)
                    move_transposed(source, 2 * n, at(flat, k * lanes), lanes)

            step = 1  # between the points of one transform of this pass
            for number in range(passes):
                radix = settings[9 + number]
                xr, xi, yr, yi = x, at(x, 1), y, at(y, 1)
                gap, out = 2 * (n // radix), 2 * step
                second = 3 * gap if inverse else gap  # which turns a quarter the other way
                for p in range(0, n // radix, step):
                    if radix == 4:
                        w1r, w1i = splat(roots[2 * p]), splat(roots[2 * p + 1])
                        w2r, w2i = splat(roots[4 * p]), splat(roots[4 * p + 1])
                        w3r, w3i = splat(roots[6 * p]), splat(roots[6 * p + 1])
                        for q in range(0, out, 2):
                            a, o = 2 * p + q, 8 * p + q
                            b, c, d = a + second, a + 2 * gap, a + 4 * gap - second
                            sr, si, dr, di = (
                                xr[a] + xr[c],
                                xi[a] + xi[c],
                                xr[a] - xr[c],
                                xi[a] - xi[c],
                            )
                            tr, ti, er, ei = (
                                xr[b] + xr[d],
                                xi[b] + xi[d],
                                xr[b] - xr[d],
                                xi[b] - xi[d],
                            )
                            yr[o], yi[o] = sr + tr, si + ti
                            re, im, o = dr + ei, di - er, o + out
                            yr[o], yi[o] = re * w1r - im * w1i, re * w1i + im * w1r
                            re, im, o = sr - tr, si - ti, o + out
                            yr[o], yi[o] = re * w2r - im * w2i, re * w2i + im * w2r
                            re, im, o = dr - ei, di + er, o + out
                            yr[o], yi[o] = re * w3r - im * w3i, re * w3i + im * w3r
                        continue
                    for k in range(radix):
                        wr, wi = splat(roots[2 * k * p]), splat(roots[2 * k * p + 1])
                        for q in range(0, out, 2):
                            a, turn = 2 * p + q, 0
                            re, im = xr[a], xi[a]
                            for _ in range(1, radix):
                                a, turn = a + gap, turn + k * gap
                                turn -= 2 * n * (turn >= 2 * n)
                                ur, ui = splat(roots[turn]), splat(roots[turn + 1])
                                re, im = re + xr[a] * ur - xi[a] * ui, im + xr[a] * ui + xi[a] * ur
                            o = 2 * radix * p + k * out + q
                            yr[o], yi[o] = re * wr - im * wi, re * wi + im * wr
                x, y, step = y, x, step * radix

            if roots[2 * n] != 1:
                for k in range(2 * n):
                    x[k] = x[k] * splat(roots[2 * n])
            flat = pointer_like(workspace, x)
            if not writes_rows:
                for k in range(n):
                    target = at(arrays[1], matrix + 2 * (k * lines + line))
                    move_together(at(flat, 2 * k * lanes), lanes, target, lanes)
            else:
                for block in range(0, 2 * n, lanes):
                    k = min(block, 2 * n - lanes)
                    target = at(arrays[1], matrix + 2 * n * line + k)
                    move_transposed(at(flat, k * lanes), lanes, target, 2 * n)
    return 0
