"""Distances, filters, interpolation and sparse products."""

import numpy as np
from scipy import integrate, interpolate, ndimage, optimize, signal, sparse, spatial
from scipy.spatial import distance

from tests.table.row import complexes, definite, positive, real, row, unit

METRICS = "braycurtis canberra chebyshev cityblock correlation cosine euclidean hamming sqeuclidean"
MODES = ("full", "same", "valid")
EDGES = ("reflect", "constant", "nearest", "mirror", "wrap")
KNOTS = np.array([-1.5, -0.7, 0.1, 0.5, 1.4])
DENSE = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, 3, 4, 5]])
MATRICES = [
    sparse.csr_array(DENSE),
    sparse.csc_matrix(DENSE),
    sparse.coo_array(DENSE),
    sparse.dia_array(DENSE),
]
SPLINE = interpolate.CubicSpline(KNOTS, np.sin(KNOTS))
TABLES = [
    interpolate.interp1d(KNOTS, KNOTS**2, kind, fill_value="extrapolate")
    for kind in ("linear", "cubic", "previous")
]
SECTIONS = signal.butter(3, 0.3, output="sos")


def all_metrics(x, y):
    names = [*METRICS.split(), "seuclidean", "mahalanobis"]
    return [distance.cdist(x, y, name) for name in names], distance.cdist(
        x, y, "minkowski", p=3, w=[1, 2, 3]
    )


def in_all_modes(function, *samples, **options):
    def code(x, y):
        return [function(*pair, mode, **options) for pair in ((x, y), (y, x)) for mode in MODES]

    return row(function, code, *samples, skip="empty")


def with_all_edges(function, kernel, **options):
    return row(
        function,
        lambda x, w: [function(x, w, mode=mode, cval=0.5, **options) for mode in EDGES],
        real(3, 4),
        kernel,
        skip="scalar empty ints",
    )


def filters(b, a, x, state):
    a = np.r_[2, a]
    return signal.lfilter(b, a, x), signal.lfilter(b, 2.0, x, 0), signal.lfilter(b, a, x, zi=state)


def splines(h, y, t):
    x, ends = h.cumsum() - 4, ("not-a-knot", "natural", ((1, y[0]), (2, y[1])))
    found = [interpolate.CubicSpline(x, y, bc_type=end) for end in ends]
    short = [interpolate.CubicSpline(x[:n], y[:n])(t) for n in (2, 3)]
    return (
        [s(t) for s in found],
        short,
        found[0](t, 1),
        found[0].derivative(2)(t),
        found[0].integrate(-1, t[0]),
    )


def tables(y, t):
    kinds = ("linear", "cubic", "nearest", "previous", "next")
    return [
        interpolate.interp1d(KNOTS[::-1], y, kind, bounds_error=False, fill_value=(0, 1))(t)
        for kind in kinds
    ]


ROWS = [
    row(distance.cdist, all_metrics, real(4, 3), real(2, 3), skip="nan empty"),
    row(distance.cdist, lambda x: distance.cdist(x, x), real(4, 2)),
    row(
        distance.pdist,
        lambda x: (distance.pdist(x), distance.pdist(x, lambda u, v: u @ v)),
        real(4, 2),
    ),
    row(
        distance.squareform,
        lambda d: (distance.squareform(d), distance.squareform(2 * distance.squareform(d))),
        real(6),
        skip="scalar",
    ),
    row(spatial.distance_matrix, real(3, 2), real(4, 2), skip="float32"),
    *[
        row(getattr(distance, name), real(4), real(4), skip="empty ints float32 nan scalar")
        for name in METRICS.split()
    ],
    row(distance.minkowski, real(4), real(4), 3, skip="empty scalar"),
    row(distance.seuclidean, real(3), real(3), positive(3), skip="empty float32"),
    row(distance.mahalanobis, real(3), real(3), definite(3), skip="empty"),
    in_all_modes(signal.convolve, real(4, 5), real(2, 3)),
    in_all_modes(signal.correlate, complexes(6), complexes(4)),
    in_all_modes(signal.fftconvolve, real(7), real(4)),
    row(signal.upfirdn, real(5), real(2, 6), up=3, down=2, skip="empty nan"),
    row(signal.oaconvolve, real(2, 6), real(1, 3), axes=1, skip="empty nan"),
    in_all_modes(signal.convolve2d, real(4, 5), real(2, 3), fillvalue=1),
    in_all_modes(signal.correlate2d, real(4, 4), real(2, 3), boundary="symm"),
    row(signal.lfilter, filters, real(3), unit(2), real(2, 6), real(2, 2), skip="empty"),
    row(
        signal.sosfiltfilt,
        lambda x: signal.sosfiltfilt(SECTIONS, x, padlen=2),
        real(6),
        skip="empty",
    ),
    row(signal.detrend, real(2, 5), skip="empty"),
    row(signal.resample, lambda x: [signal.resample(x, n) for n in (3, 8)], real(6), skip="empty"),
    row(
        signal.freqs,
        lambda b, a: signal.freqs(b, a, [0.5, 2])[1],
        real(2),
        positive(3),
        skip="empty",
    ),
    row(
        signal.savgol_filter,
        lambda x: [
            signal.savgol_filter(x, 5, 2),
            signal.savgol_filter(x.T, 4, 2, deriv=1, delta=0.5, axis=0),
            signal.savgol_filter(x, 3, 1, mode="mirror"),
        ],
        real(2, 7),
        skip="empty",
    ),
    row(integrate.cumulative_simpson, real(2, 5), skip="empty"),
    row(optimize.rosen, real(4), skip="empty"),
    row(signal.sosfilt, lambda x: signal.sosfilt(SECTIONS, x), real(6), skip="empty"),
    row(
        signal.filtfilt,
        lambda b, x: signal.filtfilt(b, [1, -0.5], x),
        real(2),
        real(9),
        skip="vmap",
    ),
    row(signal.hilbert, real(2, 6)),
    with_all_edges(ndimage.convolve, real(2, 3)),
    with_all_edges(ndimage.correlate, real(3, 3), origin=(1, 0)),
    with_all_edges(ndimage.convolve1d, real(4), axis=0),
    with_all_edges(ndimage.correlate1d, real(3), origin=-1),
    row(ndimage.gaussian_filter, real(4, 5), unit(), skip="vmap ints"),
    row(ndimage.gaussian_filter1d, real(6), 1.5, order=1, skip="ints"),
    *[
        row(f, real(3, 4), 0.8, skip="ints")
        for f in (ndimage.gaussian_laplace, ndimage.gaussian_gradient_magnitude)
    ],
    *[
        row(f, real(3, 4), 3, skip="nan")
        for f in (ndimage.uniform_filter, ndimage.uniform_filter1d)
    ],
    *[row(f, real(3, 4), mode="wrap") for f in (ndimage.laplace, ndimage.sobel, ndimage.prewitt)],
    row(interpolate.CubicSpline, splines, positive(5), real(5, 2), real(3), skip="scalar"),
    row(
        interpolate.PchipInterpolator,
        lambda y, t: interpolate.PchipInterpolator(KNOTS, y, 1, False)(t),
        real(3, 5),
        real(2, 4),
        skip="scalar",
    ),
    row(
        interpolate.CubicHermiteSpline,
        lambda y, d, t: interpolate.CubicHermiteSpline(KNOTS, y, d)(t),
        real(5),
        real(5),
        real(4),
        skip="scalar",
    ),
    row(interpolate.PPoly.__call__, lambda t: (SPLINE(t), SPLINE(t, 2)), real(4)),
    # SciPy's releases round the float64 result of float32 heights in different ways.
    row(interpolate.interp1d, tables, real(2, 5), real(7), skip="scalar nan float32"),
    row(
        interpolate.interp1d.__call__, lambda t: [table(t) for table in TABLES], real(7), skip="nan"
    ),
    row(
        sparse.csr_array.__matmul__,
        lambda x: [(A @ x, A.dot(x[:, 0])) for A in MATRICES],
        real(4, 2),
        skip="scalar",
    ),
    row(
        sparse.csr_array.__rmatmul__,
        lambda x: [(x @ A, A.T @ x[0]) for A in MATRICES],
        real(2, 3),
        skip="scalar",
    ),
]
