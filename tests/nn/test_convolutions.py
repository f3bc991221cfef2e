"""One-dimensional and transposed convolutions, against loops over the taps."""

import numpy as np
import pytest

import tracejit as tj
from tracejit import nn

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(2, 4, 5, 7)), RNG.normal(size=(4, 2, 3, 2))


def test_conv1d():
    x, w = X[:, :, 0], W[..., 0]
    padded, want = np.pad(x, [(0, 0), (0, 0), (1, 1)]), np.zeros((2, 4, 3))
    for out, channel, tap in np.ndindex(w.shape):
        want[:, out] += (
            w[out, channel, tap] * padded[:, out // 2 * 2 + channel, 2 * tap :: 2][:, :3]
        )
    np.testing.assert_allclose(nn.conv1d(x, w, stride=2, padding=1, dilation=2, groups=2), want)
    last = tj.jit(lambda x: nn.conv1d(x, w, 2, 1, 2, 2, "NLC"), backend="numpy")(x.mT)
    np.testing.assert_allclose(last.mT, want)


def by_taps(stride, padding, extra, groups, dilation):
    rows, columns = (stride * (n - 1) + dilation * (k - 1) + 1 for n, k in [(5, 3), (7, 2)])
    full = np.zeros((2, 2 * groups, rows + extra, columns + extra))
    for channel, out, i, j in np.ndindex(W.shape):
        plane = full[:, channel // (4 // groups) * 2 + out]
        places = plane[:, i * dilation :: stride, j * dilation :: stride]
        places[:, :5, :7] += W[channel, out, i, j] * X[:, channel]
    return full[..., padding : rows + extra - padding, padding : columns + extra - padding]


@pytest.mark.parametrize("options", [(1, 0, 0, 1, 1), (2, 1, 1, 2, 1), (2, 0, 2, 4, 3)], ids=str)
def test_conv_transpose2d(options):
    def both(x):
        last = nn.conv_transpose2d(np.moveaxis(x, 1, 3), W, *options, layout="NHWC")
        return nn.conv_transpose2d(x, W, *options), np.moveaxis(last, 3, 1)

    for got in tj.jit(both, backend="numpy")(X):
        np.testing.assert_allclose(got, by_taps(*options), atol=1e-12)


@pytest.mark.slow
def test_compiled_values_and_second_derivatives():
    up = lambda x, w: nn.conv_transpose2d(x, w, 2, 1, 1, 2)
    np.testing.assert_allclose(up(X, W), by_taps(2, 1, 1, 2, 1), atol=1e-12)
    both = lambda x, w: (np.sin(up(x, w)), np.sin(nn.conv1d(x[:, :, 0], w[..., 0], 2, groups=2)))
    tj.check_grads(both, (X, W), order=2)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: nn.conv1d(X, W[..., 0]), "three axes NCL"),
        (lambda: nn.conv1d(X[0], W), r"\(out, in / groups, k\)"),
        (lambda: nn.conv_transpose2d(X, W[:2]), "takes 2 channels"),
        (lambda: nn.conv_transpose2d(X, W, groups=3), "do not split"),
        (lambda: nn.conv_transpose2d(X, W, 2, output_padding=2), "below the stride"),
        (lambda: nn.conv_transpose2d(X, W, padding=4), "nothing is left"),
    ],
)
def test_bad_arguments_are_named(call, text):
    with pytest.raises(ValueError, match=text):
        call()
