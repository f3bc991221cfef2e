"""The layers of neural networks, as functions of arrays, traced values or Variables."""

from tracejit.nn.features import (
    bilinear,
    cross_entropy,
    gelu,
    l2_normalize,
    layer_norm,
    log_softmax,
    relu,
    softmax,
)
from tracejit.nn.images import avg_pool2d, col2im, conv2d, im2col, max_pool2d

__all__ = [
    "avg_pool2d",
    "bilinear",
    "col2im",
    "conv2d",
    "cross_entropy",
    "gelu",
    "im2col",
    "l2_normalize",
    "layer_norm",
    "log_softmax",
    "max_pool2d",
    "relu",
    "softmax",
]
