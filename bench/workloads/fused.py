"""Losses whose time goes on passes over memory and on exp, log and tanh."""

import numpy as np

from bench.dialect import Dialect
from bench.workloads.catalogue import Problem, workload
from bench.workloads.data import Data
from bench.workloads.formulas import label_loss, log_normaliser, squared_distances


@workload("fused")
def rosenbrock(xp: Dialect, data: Data) -> Problem:
    """The banana valley in a million dimensions."""

    def loss(point):
        here, following = point[:-1], point[1:]
        return xp.sum(100 * (following - here**2) ** 2 + (1 - here) ** 2)

    return loss, (data.normal(data.extent(1_000_000)),)


@workload("fused")
def logistic_regression(xp: Dialect, data: Data) -> Problem:
    """A tall table of features, which value and gradient need read only once."""

    def loss(weights, features, outcomes):
        log_odds = features @ weights
        surprise = xp.logaddexp(0.0, log_odds) - outcomes * log_odds
        return xp.mean(surprise) + 1e-3 * xp.sum(weights**2)

    rows = data.extent(200_000)
    return loss, (data.normal(32, spread=0.2), data.normal(rows, 32), data.counts(rows, 2))


@workload("fused", np.float32)
def softmax_cross_entropy(xp: Dialect, data: Data) -> Problem:
    """The last layer of a classifier with a thousand classes."""

    def loss(scores, labels):
        return label_loss(xp, scores, labels)

    rows = data.extent(4096)
    return loss, (data.normal(rows, 1000), data.indices(rows, 1000))


@workload("fused", np.float32)
def layer_norm_gelu(xp: Dialect, data: Data) -> Problem:
    """A transformer's normalisation and activation, with gradients for the input too."""

    def loss(inputs, upstream):
        tokens, gain, shift = inputs
        deviation = tokens - xp.mean(tokens, axis=1, keepdims=True)
        variance = xp.mean(deviation**2, axis=1, keepdims=True)
        normal = deviation / xp.sqrt(variance + 1e-5) * gain + shift
        gate = 1 + xp.tanh(0.7978845608 * (normal + 0.044715 * normal**3))
        return xp.mean(upstream * 0.5 * normal * gate)

    rows = data.extent(4096)
    inputs = data.normal(rows, 768), data.normal(768), data.normal(768)
    return loss, (inputs, data.normal(rows, 768, mean=1))


@workload("fused")
def lennard_jones(xp: Dialect, data: Data) -> Problem:
    """The energy of all pairs of atoms in a shaken cubic lattice."""

    def loss(positions):
        atom = xp.arange(positions.shape[0])
        diagonal = xp.equal(atom[:, None], atom[None, :])
        separation = xp.where(diagonal, 1.0, squared_distances(xp, positions, positions))
        attraction = xp.where(diagonal, 0.0, 1 / separation**3)
        return 2 * xp.sum(attraction**2 - attraction)

    atoms = data.extent(1000, power=2)
    side = int(np.ceil(np.cbrt(atoms - 0.5)))
    sites = np.column_stack(np.unravel_index(np.arange(atoms), (side, side, side)))
    return loss, (data.normal(atoms, 3, spread=0.05) + 1.2 * np.ascontiguousarray(sites),)


@workload("fused")
def gaussian_mixture(xp: Dialect, data: Data) -> Problem:
    """Sixteen axis-aligned components in eight dimensions."""

    def loss(mixture, points):
        scores, centres, log_widths = mixture
        log_heights = scores - log_normaliser(xp, scores) - xp.sum(log_widths, axis=1)
        standard = (points[:, None, :] - centres) * xp.exp(-log_widths)
        log_densities = log_heights - 0.5 * xp.sum(standard**2, axis=2)
        return -xp.sum(log_normaliser(xp, log_densities))

    mixture = data.normal(16), data.normal(16, 8), data.normal(16, 8, spread=0.1)
    return loss, (mixture, data.normal(data.extent(20_000), 8))


@workload("fused")
def hierarchical_poisson(xp: Dialect, data: Data) -> Problem:
    """A line for each of a thousand sites, so that the gradient is a scatter."""

    def loss(lines, sites, exposure, events):
        level, trend = lines["level"], lines["trend"]
        log_means = level[sites] + trend[sites] * exposure
        return xp.sum(xp.exp(log_means) - events * log_means) + 0.5 * xp.sum(level**2 + trend**2)

    rows = data.extent(500_000)
    lines = {name: data.normal(1000, spread=0.3) for name in ("level", "trend")}
    return loss, (lines, data.indices(rows, 1000), data.normal(rows), data.counts(rows, 5))


@workload("fused", np.float32, role="ragged")
def total_variation(xp: Dialect, data: Data) -> Problem:
    """Denoising of a colour picture: a stencil on two axes, with a trailing axis of three."""

    def loss(picture, noisy):
        corner = picture[:-1, :-1]
        change = (picture[1:, :-1] - corner) ** 2 + (picture[:-1, 1:] - corner) ** 2
        edges = xp.sqrt(xp.sum(change, axis=2) + 1e-3)
        return xp.mean((picture - noisy) ** 2) + 0.2 * xp.mean(edges)

    shape = data.extent(613), 811, 3
    return loss, (data.normal(*shape), data.normal(*shape))


@workload("fused", role="ragged")
def spectral_lines(xp: Dialect, data: Data) -> Problem:
    """A sum of damped sinusoids fitted to a long signal."""

    def loss(lines, times, signal):
        amplitude, frequency, phase, damping = lines
        envelope = amplitude * xp.exp(-(damping**2) * times[:, None])
        model = xp.sum(envelope * xp.cos(frequency * times[:, None] + phase), axis=1)
        return xp.mean((model - signal) ** 2)

    samples = data.extent(30_011)
    lines = data.normal(21), data.normal(21, spread=20), data.normal(21), data.normal(21)
    return loss, (lines, np.linspace(0, 5, samples), data.normal(samples))


@workload("fused", np.float32, role="held_out")
def recommender(xp: Dialect, data: Data) -> Problem:
    """Matrix factorisation on observed ratings: rows are gathered and their gradients scattered."""

    def loss(factors, viewers, films, ratings):
        taste, genre = factors
        predicted = xp.sum(taste[viewers] * genre[films], axis=1)
        return xp.mean((predicted - ratings) ** 2) + 0.1 * (xp.mean(taste**2) + xp.mean(genre**2))

    seen = data.extent(100_003)
    factors = data.normal(943, 19, spread=0.4), data.normal(1682, 19, spread=0.4)
    return loss, (factors, data.indices(seen, 943), data.indices(seen, 1682), data.counts(seen, 5))


@workload("fused", role="held_out")
def soft_chamfer(xp: Dialect, data: Data) -> Problem:
    """A distance between point clouds that reduces one pair matrix along both of its axes."""

    def loss(cloud, scan):
        closeness = xp.exp(-squared_distances(xp, cloud, scan))
        to_scan = xp.log(xp.sum(closeness, axis=1) + 1e-9)
        to_cloud = xp.log(xp.sum(closeness, axis=0) + 1e-9)
        return -xp.mean(to_scan) - xp.mean(to_cloud)

    return loss, (data.normal(data.extent(1153), 3), data.normal(907, 3))
