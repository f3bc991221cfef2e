"""Networks of a size that people train on a CPU."""

from itertools import pairwise

import numpy as np

from bench.dialect import Dialect
from bench.workloads.catalogue import Problem, workload
from bench.workloads.data import Data
from bench.workloads.formulas import label_loss


@workload("model", np.float32)
def transformer(xp: Dialect, data: Data) -> Problem:
    """A causal language model of three blocks, with four heads and tied embeddings."""
    length, width, words = 96, 256, 1500

    def loss(network, tokens, following):
        table, *blocks = network
        state = table[tokens]
        for *projections, merge, widen, narrow in blocks:
            normal = xp.normalise_rows(state)
            heads = [
                xp.swapaxes((normal @ w).reshape(-1, length, 4, 64), 1, 2) for w in projections
            ]
            state = state + xp.swapaxes(xp.attend(*heads), 1, 2).reshape(state.shape) @ merge
            state = state + xp.swish(xp.normalise_rows(state) @ widen) @ narrow
        return label_loss(xp, xp.normalise_rows(state).reshape(-1, width) @ table.T, following)

    shapes = [*[(width, width)] * 4, (width, 3 * width), (3 * width, width)]
    blocks = [[data.normal(*shape, spread=0.04) for shape in shapes] for _ in range(3)]
    count = data.extent(8) * length
    tokens, following = data.indices(count, words).reshape(-1, length), data.indices(count, words)
    return loss, ([data.normal(words, width, spread=0.04), *blocks], tokens, following)


@workload("model", np.float32)
def normalised_convnet(xp: Dialect, data: Data) -> Problem:
    """Four layers of 3 by 3 convolution, each with batch normalisation."""

    def loss(layers, images, wanted):
        for filters in layers:
            images = xp.swish(xp.normalise_channels(xp.correlate_channels(images, filters)))
        return xp.mean((images[:, :10, ::2, ::2] - wanted) ** 2)

    layers = [data.normal(new, old, 3, 3, spread=0.1) for old, new in pairwise([3, 48, 48, 96, 96])]
    count = data.extent(12)
    return loss, (layers, data.normal(count, 3, 36, 36), data.normal(count, 10, 14, 14))


@workload("model", np.float32, "ragged")
def mixer(xp: Dialect, data: Data) -> Problem:
    """Residual blocks that mix patches and channels in turn."""

    def loss(blocks, state, wanted):
        for across, widen, narrow in blocks:
            state = state + xp.swish(across @ xp.normalise_rows(state))
            state = state + xp.swish(xp.normalise_rows(state) @ widen) @ narrow
        return xp.mean((xp.mean(state, axis=1) - wanted) ** 2)

    shapes, count = [(49, 49), (180, 500), (500, 180)], data.extent(27)
    blocks = [[data.normal(*shape, spread=0.05) for shape in shapes] for _ in range(3)]
    return loss, (blocks, data.normal(count, 49, 180), data.normal(count, 180))


@workload("model", np.float32, "held_out")
def denoiser(xp: Dialect, data: Data) -> Problem:
    """A few large images, through layers of several sizes with a skip around them."""

    def loss(layers, noisy, clean):
        state = noisy
        for filters in layers[:-1]:
            state = xp.swish(xp.correlate_channels(state, filters))
        restored = noisy[:, :, 4:-4, 4:-4] + xp.correlate_channels(state, layers[-1])
        return xp.mean((restored - clean) ** 2)

    shapes = [(40, 3, 5, 5), (56, 40, 3, 3), (24, 56, 1, 1), (3, 24, 3, 3)]
    layers, count = [data.normal(*shape, spread=0.07) for shape in shapes], data.extent(9)
    return loss, (layers, data.normal(count, 3, 61, 75), data.normal(count, 3, 53, 67))
