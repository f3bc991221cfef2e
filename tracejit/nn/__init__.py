"""The layers of neural networks, as functions of arrays, traced values or Variables."""

from tracejit.nn.features import (
    bilinear,
    cross_entropy,
    gelu,
    l2_normalize,
    layer_norm,
    log_softmax,
    relu,
    rms_norm,
    softmax,
)
from tracejit.nn.images import (
    avg_pool2d,
    col2im,
    conv1d,
    conv2d,
    conv_transpose2d,
    im2col,
    max_pool2d,
)
from tracejit.nn.sequences import attention
from tracejit.nn.stateful import batch_norm, dropout

__all__ = [
    "attention",
    "avg_pool2d",
    "batch_norm",
    "bilinear",
    "col2im",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "gelu",
    "im2col",
    "l2_normalize",
    "layer_norm",
    "log_softmax",
    "max_pool2d",
    "relu",
    "rms_norm",
    "softmax",
]
