"""Losses whose time goes on transforms, sorts, small matrices, stencils and indexed sums."""

import numpy as np

from bench.dialect import Dialect
from bench.workloads.catalogue import Problem, workload
from bench.workloads.data import Data


@workload("wide")
def hologram(xp: Dialect, data: Data) -> Problem:
    """A phase plate whose far fields, under several lights, should match given intensities."""

    def loss(plate, lights, wanted):
        field = xp.fft.fft2(lights * xp.exp(1j * plate)) / plate.size**0.5
        return xp.mean((field.real**2 + field.imag**2 - wanted) ** 2)

    shape = data.extent(12), 128, 192
    return loss, (data.normal(*shape[1:]), data.normal(*shape), data.normal(*shape, mean=1))


@workload("wide")
def deconvolution(xp: Dialect, data: Data) -> Problem:
    """Many long records, each convolved with one unknown filter."""

    def loss(taps, sent, heard):
        n = sent.shape[1]
        return xp.mean((xp.fft.irfft(xp.fft.rfft(sent) * xp.fft.rfft(taps, n)) - heard) ** 2)

    shape = data.extent(60), 4800
    return loss, (data.normal(100, spread=0.1), data.normal(*shape), data.normal(*shape))


@workload("wide")
def quantile_matching(xp: Dialect, data: Data) -> Problem:
    """The distance between the sorted values of two sets of samples, row by row."""

    def loss(mixing, sources, seen):
        return xp.mean((xp.sort(mixing @ sources) - xp.sort(seen)) ** 2)

    rows = data.extent(48)
    return loss, (data.normal(rows, 6), data.normal(6, 3000), data.normal(rows, 3000))


@workload("wide")
def soft_body(xp: Dialect, data: Data) -> Problem:
    """The energy of stretching and of changed volume, over the cells of a mesh."""

    def loss(points, cells, undo):
        edges = points[cells[:, 1:]] - points[cells[:, :1]]
        stretch = undo @ edges
        return xp.mean(xp.sum(stretch**2, axis=(1, 2)) + 2 * (xp.linalg.det(stretch) - 1) ** 2)

    count = data.extent(12_000)
    cells = (np.arange(4 * count)[:, None] // 4 + [0, 1, 23, 530]) % count
    return loss, (data.normal(count, 3), cells, data.normal(4 * count, 3, 3, spread=0.3))


@workload("wide")
def group_covariances(xp: Dialect, data: Data) -> Problem:
    """A normal likelihood in which each group has a 6 by 6 covariance of its own."""

    def loss(loadings, readings, floor):
        root = xp.linalg.cholesky(loadings @ xp.swapaxes(loadings, 1, 2) + floor)
        whitened = xp.linalg.solve(root, readings)
        return xp.mean(whitened**2) + xp.mean(xp.log(xp.einsum("nii->ni", root)))

    groups = data.extent(8000)
    return loss, (data.normal(groups, 6, 6, spread=0.3), data.normal(groups, 6, 2), np.eye(6))


@workload("wide")
def poisson_residual(xp: Dialect, data: Data) -> Problem:
    """The squared residual of a five-point stencil on an image."""

    def loss(u, source):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return xp.mean((around - 4 * u[1:-1, 1:-1] - source) ** 2)

    rows = data.extent(1000)
    return loss, (data.normal(rows + 2, 1202), data.normal(rows, 1200))


@workload("wide")
def standardised_columns(xp: Dialect, data: Data) -> Problem:
    """A fit of features after each column is given zero mean and unit variance."""

    def loss(features, wanted):
        centred = features - xp.mean(features, axis=0)
        return xp.mean((centred / xp.sqrt(xp.mean(centred**2, axis=0)) - wanted) ** 2)

    shape = data.extent(8000), 200
    return loss, (data.normal(*shape), data.normal(*shape))


@workload("wide")
def power_series(xp: Dialect, data: Data) -> Problem:
    """Least squares for the coefficients of a long power series."""

    def loss(coefficients, x, y):
        return xp.mean((x[:, None] ** xp.arange(90) @ coefficients - y) ** 2)

    rows = data.extent(20_000)
    return loss, (data.normal(90), np.tanh(data.normal(rows)), data.normal(rows))


@workload("wide")
def matrix_factors(xp: Dialect, data: Data) -> Problem:
    """Two large factors of a matrix: nothing but products."""

    def loss(factors, wanted):
        return xp.mean((factors[0] @ factors[1] - wanted) ** 2)

    rows = data.extent(900)
    return loss, ((data.normal(rows, 1030), data.normal(1030, 1100)), data.normal(rows, 1100))


@workload("wide", role="ragged")
def resampling(xp: Dialect, data: Data) -> Problem:
    """Signals that are read between their samples, at places that are fitted too."""

    def loss(unknowns, wanted):
        signal, shifts = unknowns
        places = xp.clip(xp.arange(len(shifts)) * 0.37 + shifts, 0, len(signal) - 1.001)
        below = xp.floor(places).astype(int)
        part = (places - below)[:, None]
        return xp.mean(((1 - part) * signal[below] + part * signal[below + 1] - wanted) ** 2)

    count = data.extent(200_003)
    return loss, ((data.normal(count // 3 + 2, 3), data.normal(count)), data.normal(count, 3))


@workload("wide", role="held_out")
def spectrogram_fit(xp: Dialect, data: Data) -> Problem:
    """A waveform whose overlapping, tapered frames should have given log spectra."""

    def loss(wave, starts, taper, wanted):
        spectra = xp.fft.rfft(wave[starts[:, None] + xp.arange(len(taper))] * taper)
        return xp.mean((xp.log(1 + spectra.real**2 + spectra.imag**2) - wanted) ** 2)

    frames = data.extent(701)
    starts = 160 * np.arange(frames)
    return loss, (data.normal(starts[-1] + 400), starts, np.hanning(400), data.normal(frames, 201))
