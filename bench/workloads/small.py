"""Losses with so little arithmetic that the cost of making a call dominates."""

import numpy as np

from bench.dialect import Dialect
from bench.workloads.catalogue import Problem, workload
from bench.workloads.data import Data


@workload("small")
def eight_schools(xp: Dialect, data: Data) -> Problem:
    """The non-centred hierarchical model that samplers are tested on."""

    def loss(position, effects, errors):
        centre, log_spread, offsets = position[0], position[1], position[2:]
        spread = xp.exp(log_spread)
        hyperprior = 0.5 * (centre / 5) ** 2 + xp.log1p((spread / 5) ** 2) - log_spread
        residuals = (effects - centre - spread * offsets) / errors
        return hyperprior + 0.5 * xp.sum(offsets**2) + 0.5 * xp.sum(residuals**2)

    schools = data.extent(8)
    observed = data.normal(schools, spread=10), data.normal(schools, mean=10)
    return loss, (data.normal(schools + 2), *observed)


@workload("small", np.float32)
def fit_a_line(xp: Dialect, data: Data) -> Problem:
    """Least squares on one minibatch, with the parameters in a dict."""

    def loss(line, features, targets):
        predictions = features @ line["slope"] + line["intercept"]
        return xp.mean((predictions - targets) ** 2)

    rows = data.extent(20)
    line = {"slope": data.normal(13, 1), "intercept": data.normal(1)}
    return loss, (line, data.normal(rows, 13), data.normal(rows, 1))


@workload("small", np.float32)
def small_mlp(xp: Dialect, data: Data) -> Problem:
    """Regression by a network with two hidden layers of 32."""

    def loss(layers, activations, targets):
        *hidden, (readout, offset) = layers
        for weights, bias in hidden:
            activations = xp.tanh(activations @ weights + bias)
        return xp.mean((activations @ readout + offset - targets) ** 2)

    rows = data.extent(32)
    return loss, (data.layers(4, 32, 32, 1), data.normal(rows, 4), data.normal(rows, 1))


@workload("small", role="ragged")
def dose_response(xp: Dialect, data: Data) -> Problem:
    """A four-parameter Hill curve with Student-t errors."""

    def loss(curve, log_doses, responses):
        floor, ceiling, midpoint, steepness, log_noise = (curve[i] for i in range(5))
        expected = floor + (ceiling - floor) / (1 + xp.exp(steepness * (midpoint - log_doses)))
        scaled = (responses - expected) * xp.exp(-log_noise)
        return xp.sum(log_noise + 2.5 * xp.log1p(scaled**2 / 4))

    wells = data.extent(23)
    return loss, (np.array([0.1, 1.2, 0.3, 1.5, -1.0]), data.normal(wells), data.normal(wells))


@workload("small", role="held_out")
def league_ratings(xp: Dialect, data: Data) -> Problem:
    """Poisson goals from each team's attack and defence, looked up by index."""

    def loss(ratings, scorers, opponents, goals):
        attack, defence = ratings
        log_rates = attack[scorers] - defence[opponents]
        shrinkage = xp.sum(attack**2) + xp.sum(defence**2) + xp.sum(attack) ** 2
        return xp.sum(xp.exp(log_rates) - goals * log_rates) + shrinkage

    games = data.extent(47)
    ratings = data.normal(11, spread=0.3), data.normal(11, spread=0.3)
    return loss, (ratings, data.indices(games, 11), data.indices(games, 11), data.counts(games, 4))
