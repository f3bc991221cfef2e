"""Joining, splitting, repeating, padding and editing arrays, and making grids."""

import numpy as np

from tests.table.row import complexes, integers, positive, real, row

PAD_MODES = [
    "constant",
    "edge",
    "reflect",
    "symmetric",
    "wrap",
    "linear_ramp",
    "maximum",
    "mean",
    "median",
    "minimum",
]


def joined(function):
    return row(
        function, lambda x, y: (function([x, y]), function((x[0], y[1]))), real(2, 3), real(2, 3)
    )


def writes_through_parts(x):
    first, second = np.split(x, 2)
    first += second
    np.atleast_2d(x)[0, 3] = 0
    return x


ROWS = [
    *[
        row(f, lambda x, f=f: (f(x), f(x.sum(), x.T)), real(2, 3))
        for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)
    ],
    *map(joined, (np.hstack, np.vstack, np.dstack, np.column_stack)),
    row(np.block, lambda x, y: np.block([[x, y], [y.T, 1]]), real(3, 3), real(3, 1)),
    row(np.append, lambda x, y: (np.append(x, 1), np.append(x, y, 0)), real(2, 3), real(1, 3)),
    row(
        np.insert,
        lambda x, y: (np.insert(x, 0, 1.5), np.insert(x, [2, 0], y, 1)),
        real(2, 3),
        real(2),
    ),
    row(
        np.delete,
        lambda x: (np.delete(x, 1), np.delete(x, [0, -1], 1), np.delete(x, np.s_[::2], 0)),
        real(3, 4),
    ),
    row(np.resize, real(2, 3), (4, 4)),
    row(np.trim_zeros, lambda x: np.trim_zeros(x * [0, 1, 0, 1, 0]), real(5), skip="vmap"),
    row(np.asarray_chkfinite, real(3)),
    row(np.fliplr, real(2, 3)),
    row(np.flipud, real(2, 3)),
    row(np.rot90, lambda x: [np.rot90(x, k) for k in range(4)], real(2, 3)),
    row(np.rollaxis, real(2, 3, 4), 2, 1),
    row(np.split, writes_through_parts, real(4)),
    row(np.array_split, lambda x: (np.array_split(x, 3), np.array_split(x, [1, 9], 1)), real(5, 2)),
    row(np.hsplit, real(2, 4), 2),
    row(np.vsplit, real(3, 2), [1]),
    row(np.dsplit, real(2, 1, 4), 2),
    row(np.unstack, real(2, 3), axis=1),
    row(np.broadcast_arrays, real(2, 1), integers(3)),
    row(np.tile, lambda x: (np.tile(x, 2), np.tile(x, (2, 1, 2))), real(2, 3)),
    row(np.repeat, lambda x: (np.repeat(x, 2), np.repeat(x, [2, 0, 1], -1)), real(2, 3)),
    row(np.ndarray.repeat, lambda x, n: x.repeat(n, 0), real(4, 2), integers(4), skip="vmap"),
    row(np.fromiter, lambda x: np.fromiter((t * t for t in x), float), real(3)),
    row(np.ndenumerate, lambda x: [sum(k) * t for k, t in np.ndenumerate(x)], real(2, 2)),
    row(
        type(np.r_).__getitem__,
        lambda x: (
            np.r_[0, x, x[0], 1:3],
            np.r_[x, 0.5],
            np.c_[x, 2 * x],
            np.r_["0,2", x, x],
            np.r_[0 : x[1] : 3j],
        ),
        real(3),
    ),
    row(np.pad, lambda x: [np.pad(x, ((1, 2), (0, 5)), mode) for mode in PAD_MODES], real(3, 4)),
    row(
        np.pad,
        lambda x, c: (np.pad(x, 1, constant_values=c), np.pad(x, 2, "reflect", reflect_type="odd")),
        complexes(2, 3),
        real(2),
    ),
    row(
        np.linspace,
        lambda a, b: (
            np.linspace(a[0], b, 4),
            np.linspace(a, b, 3, False, True, axis=1),
            np.linspace(a, 1, 1),
        ),
        real(2),
        real(),
    ),
    row(np.logspace, real(), real(2), 4, base=2.0),
    row(
        np.geomspace,
        lambda a, b: (np.geomspace(a, b, 4), np.geomspace(-a, -3, 3, False)),
        positive(),
        positive(2),
    ),
    row(
        np.meshgrid,
        lambda x, y: (np.meshgrid(x, y), np.meshgrid(x, y, indexing="ij", sparse=True)),
        real(2),
        real(3),
    ),
    row(
        type(np.mgrid).__getitem__,
        lambda a: (np.mgrid[0:a:3j, 1:3], np.ogrid[:2, :3], np.mgrid[0:1:0.25]),
        real(),
    ),
    row(
        np.indices,
        lambda x: (np.indices(x.shape) * x, np.indices(x.shape, sparse=True)),
        real(2, 3),
    ),
    row(np.fromfunction, lambda a: np.fromfunction(lambda i, j: a * i + j, (2, 3)), real()),
    row(np.ix_, lambda x, k: x[np.ix_(k, [0, 2])], real(5, 3), integers(2)),
    row(
        np.unravel_index,
        lambda k: (np.unravel_index(k, (2, 3)), np.unravel_index(k, (3, 2), "F")),
        integers(4),
    ),
    row(
        np.ravel_multi_index,
        lambda k: np.ravel_multi_index((k, k + 1), (5, 3), ("raise", "wrap"), "F"),
        integers(4),
    ),
]
