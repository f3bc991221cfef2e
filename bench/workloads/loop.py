"""Losses made of many steps, each of which needs the one before."""

import numpy as np

from bench.dialect import Dialect
from bench.workloads.catalogue import Problem, workload
from bench.workloads.data import Data
from bench.workloads.formulas import log_normaliser


@workload("loop")
def predator_prey_fit(xp: Dialect, data: Data) -> Problem:
    """The Lotka-Volterra equations by fourth-order Runge-Kutta steps, against a census."""
    dt = 0.01

    def loss(rates, initial, census):
        def slope(animals):
            prey, predators = animals[0], animals[1]
            hunts = prey * predators
            changes = [rates[0] * prey - rates[1] * hunts, rates[3] * hunts - rates[2] * predators]
            return xp.stack(changes)

        def advance(animals, counted):
            first = slope(animals)
            second = slope(animals + dt / 2 * first)
            third = slope(animals + dt / 2 * second)
            fourth = slope(animals + dt * third)
            animals = animals + dt / 6 * (first + 2 * second + 2 * third + fourth)
            return animals, xp.sum((animals - counted) ** 2)

        _, errors = xp.scan(advance, initial, census)
        return xp.mean(errors)

    census = data.normal(data.extent(1000), 2, mean=2)
    return loss, (np.array([1.5, 1.0, 3.0, 1.0]), np.ones(2), census)


@workload("loop")
def garch(xp: Dialect, data: Data) -> Problem:
    """The likelihood of a GARCH(1,1) model of volatility: a recurrence on one number."""

    def loss(coefficients, returns):
        def advance(variance, today):
            deviance = xp.log(variance) + today**2 / variance
            tomorrow = coefficients[0] + coefficients[1] * today**2 + coefficients[2] * variance
            return tomorrow, deviance

        _, deviances = xp.scan(advance, xp.mean(returns**2), returns)
        return 0.5 * xp.sum(deviances)

    return loss, (np.array([0.1, 0.1, 0.8]), data.normal(data.extent(2000)))


@workload("loop")
def wave_inversion(xp: Dialect, data: Data) -> Problem:
    """Leapfrog steps of a wave on a periodic grid, recorded along one edge."""

    def loss(velocity, initial, recordings):
        def advance(fields, recorded):
            now, earlier = fields
            vertical = xp.roll(now, 1, 0) + xp.roll(now, -1, 0)
            laplacian = vertical + xp.roll(now, 1, 1) + xp.roll(now, -1, 1) - 4 * now
            later = 2 * now - earlier + 0.1 * velocity**2 * laplacian
            return (later, now), xp.sum((later[0] - recorded) ** 2)

        _, errors = xp.scan(advance, (initial, initial), recordings)
        return xp.sum(errors)

    velocity = data.normal(128, 128, mean=1, spread=0.05)
    return loss, (velocity, data.normal(128, 128), data.normal(data.extent(200), 128))


@workload("loop", np.float32)
def lstm(xp: Dialect, data: Data) -> Problem:
    """A recurrent layer of 64 cells over a batch of 16 sequences."""
    cells = 64

    def loss(layer, initial, sequence):
        def advance(state, token):
            output, memory = state
            drive = token @ layer["input"] + output @ layer["recurrent"] + layer["bias"]
            gates = 1 / (1 + xp.exp(-drive[:, : 3 * cells]))
            keep, write, show = (gates[:, n * cells : (n + 1) * cells] for n in range(3))
            memory = keep * memory + write * xp.tanh(drive[:, 3 * cells :])
            output = show * xp.tanh(memory)
            return (output, memory), xp.mean(output**2)

        _, energies = xp.scan(advance, (initial, initial), sequence)
        return xp.mean(energies)

    layer = {
        "input": data.normal(32, 4 * cells, spread=0.2),
        "recurrent": data.normal(cells, 4 * cells, spread=0.1),
        "bias": data.normal(4 * cells),
    }
    return loss, (layer, data.normal(16, cells, spread=0.1), data.normal(data.extent(100), 16, 32))


@workload("loop", role="ragged")
def hidden_markov(xp: Dialect, data: Data) -> Problem:
    """The scaled forward algorithm for 13 states with Gaussian emissions."""

    def loss(model, prior, readings):
        scores, levels = model
        transition = xp.exp(scores - log_normaliser(xp, scores))

        def advance(belief, reading):
            joint = (belief @ transition) * xp.exp(-0.5 * (reading - levels) ** 2)
            evidence = xp.sum(joint)
            return joint / evidence, xp.log(evidence)

        _, log_evidence = xp.scan(advance, prior, readings)
        return -xp.sum(log_evidence)

    model = data.normal(13, 13), data.normal(13)
    return loss, (model, np.full(13, 1 / 13), data.normal(data.extent(1531)))


@workload("loop", role="held_out")
def pendulum_control(xp: Dialect, data: Data) -> Problem:
    """Torques at every step for a ring of 37 coupled, damped pendulums."""
    dt = 0.02

    def loss(torques, initial):
        def advance(state, torque):
            angle, spin = state
            twist = xp.roll(angle, 1, 0) + xp.roll(angle, -1, 0) - 2 * angle
            spin = spin + dt * (torque + 3 * twist - 9.8 * xp.sin(angle) - 0.3 * spin)
            angle = angle + dt * spin
            return (angle, spin), xp.sum(1 - xp.cos(angle) + 0.01 * torque**2)

        _, costs = xp.scan(advance, initial, torques)
        return xp.mean(costs)

    return loss, (data.normal(data.extent(613), 37), (data.normal(37, spread=0.5), data.normal(37)))
