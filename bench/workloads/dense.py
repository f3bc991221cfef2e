"""Losses whose time goes on matrix products and factorisations."""

import numpy as np

from bench.dialect import Dialect
from bench.workloads.catalogue import Problem, workload
from bench.workloads.data import Data
from bench.workloads.formulas import label_loss, rectify, squared_distances, unit_rows


@workload("dense", np.float32)
def mlp(xp: Dialect, data: Data) -> Problem:
    """A classifier of 28 by 28 images with two hidden layers of 512."""

    def loss(layers, activations, labels):
        *hidden, (readout, offset) = layers
        for weights, bias in hidden:
            activations = rectify(xp, activations @ weights + bias)
        return label_loss(xp, activations @ readout + offset, labels)

    rows = data.extent(256)
    return loss, (data.layers(784, 512, 512, 10), data.normal(rows, 784), data.indices(rows, 10))


@workload("dense", np.float32)
def digits_convnet(xp: Dialect, data: Data) -> Problem:
    """Two stages of 5 by 5 convolution and pooling, then a linear classifier."""

    def loss(network, images, labels):
        *stages, (readout, offset) = network
        for filters, bias in stages:
            responses = xp.correlate_channels(images, filters) + bias[:, None, None]
            images = xp.pool_pairs(rectify(xp, responses))
        return label_loss(xp, images.reshape(-1, 256) @ readout + offset, labels)

    network = [
        (data.normal(8, 1, 5, 5, spread=0.2), data.normal(8)),
        (data.normal(16, 8, 5, 5, spread=0.2 / 8**0.5), data.normal(16)),
        *data.layers(256, 10),
    ]
    rows = data.extent(64)
    return loss, (network, data.normal(rows, 1, 28, 28), data.indices(rows, 10))


@workload("dense", np.float32)
def bilinear(xp: Dialect, data: Data) -> Problem:
    """A bilinear layer on two normalised embeddings, with gradients for all six inputs."""

    def loss(inputs):
        left, right = unit_rows(xp, inputs["left"]), unit_rows(xp, inputs["right"])
        crossed = xp.einsum("ni,nj,ijo->no", left, right, inputs["core"])
        output = crossed + left @ inputs["left_map"] + right @ inputs["right_map"] + inputs["bias"]
        return xp.mean(xp.tanh(output) ** 2)

    rows = data.extent(512)
    inputs = {
        "left": data.normal(rows, 64),
        "right": data.normal(rows, 48),
        "core": data.normal(64, 48, 32),
        "left_map": data.normal(64, 32),
        "right_map": data.normal(48, 32),
        "bias": data.normal(32),
    }
    return loss, (inputs,)


@workload("dense", np.float32)
def attention(xp: Dialect, data: Data) -> Problem:
    """Scaled dot-product attention: 4 sequences, 8 heads, 256 tokens, 32 features."""
    features = 32

    def loss(projections):
        queries, keys, values = projections
        affinity = queries @ xp.swapaxes(keys, -1, -2) / features**0.5
        unscaled = xp.exp(affinity - xp.max(affinity, axis=-1, keepdims=True))
        shares = unscaled / xp.sum(unscaled, axis=-1, keepdims=True)
        return xp.mean((shares @ values) ** 2)

    shape = 4, 8, data.extent(256, power=2), features
    return loss, ((data.normal(*shape), data.normal(*shape), data.normal(*shape)),)


@workload("dense")
def gaussian_process(xp: Dialect, data: Data) -> Problem:
    """The evidence of a squared-exponential kernel, through its Cholesky factor."""

    def loss(logs, sites, readings, identity):
        log_signal, log_noise, log_lengths = logs[0], logs[1], logs[2:]
        scaled = sites * xp.exp(-log_lengths)
        kernel = xp.exp(log_signal - 0.5 * squared_distances(xp, scaled, scaled))
        root = xp.linalg.cholesky(kernel + xp.exp(log_noise) * identity)
        return 0.5 * xp.sum(xp.solve_lower(root, readings) ** 2) + xp.sum(xp.log(xp.diag(root)))

    rows = data.extent(500, power=3)
    observed = data.normal(rows, 4), data.normal(rows, 1)
    return loss, (data.normal(6, spread=0.1), *observed, np.eye(rows))


@workload("dense", np.float32, role="ragged")
def contrastive_pairs(xp: Dialect, data: Data) -> Problem:
    """Two linear encoders, trained so that each picture and its caption pick out each other."""

    def loss(encoders, pictures, captions, partners):
        seen, read = unit_rows(xp, pictures @ encoders[0]), unit_rows(xp, captions @ encoders[1])
        similarity = 10 * seen @ read.T
        return label_loss(xp, similarity, partners) + label_loss(xp, similarity.T, partners)

    rows = data.extent(771, power=2)
    encoders = data.normal(301, 97, spread=0.1), data.normal(203, 97, spread=0.1)
    return loss, (encoders, data.normal(rows, 301), data.normal(rows, 203), np.arange(rows))


@workload("dense", role="held_out")
def physics_informed(xp: Dialect, data: Data) -> Problem:
    """A tall, narrow network that carries its own derivative, fitted to a differential equation."""

    def loss(layers, times):
        *hidden, (readout, offset) = layers
        value, rate = times, xp.ones_like(times)
        for weights, bias in hidden:
            value = xp.tanh(value @ weights + bias)
            rate = (1 - value**2) * (rate @ weights)
        return xp.mean((rate @ readout + value @ readout + offset - xp.sin(times)) ** 2)

    return loss, (data.layers(1, 50, 50, 50, 1), data.normal(data.extent(5003), 1))
