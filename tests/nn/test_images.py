"""Convolution, pooling and columns against loops in plain NumPy, and finite differences."""

import numpy as np
import pytest

import tracejit as tj
from tracejit import nn


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def patches(x, size, stride, padding, dilation=(1, 1), fill=0.0):
    """(N, C, OH, OW, KH, KW), a window at a time."""
    x = np.pad(x, [(0, 0), (0, 0), *[(p, p) for p in padding]], constant_values=fill)
    kh, kw = (d * (k - 1) + 1 for k, d in zip(size, dilation, strict=True))
    rows = [
        [
            x[:, :, i : i + kh : dilation[0], j : j + kw : dilation[1]]
            for j in range(0, x.shape[3] - kw + 1, stride[1])
        ]
        for i in range(0, x.shape[2] - kh + 1, stride[0])
    ]
    return np.array(rows).transpose(2, 3, 0, 1, 4, 5)


def in_layout(function, layout):
    """`function` in that layout, taking and giving NCHW."""
    if layout == "NCHW":
        return function
    return lambda x, *rest: function(x.transpose(0, 2, 3, 1), *rest, "NHWC").transpose(0, 3, 1, 2)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("size", "stride", "padding", "dilation", "groups"),
    [
        ((3, 2), (1, 1), (0, 0), (1, 1), 1),
        ((3, 3), (2, 1), (1, 2), (1, 2), 2),
        ((2, 2), (2, 2), (0, 0), (1, 1), 4),
        ((1, 1), (1, 3), (2, 0), (1, 1), 1),
    ],
)
def test_convolution_is_a_sum_over_each_window(size, stride, padding, dilation, groups, layout):
    x, w = normal(2, 4, 7, 6), normal(8, 4 // groups, *size)
    parts = np.split(patches(x, size, stride, padding, dilation), groups, axis=1)
    pairs = zip(parts, np.split(w, groups), strict=True)
    want = np.concatenate([np.einsum("nchwij,ocij->nohw", p, k) for p, k in pairs], axis=1)
    conv = lambda x, w: in_layout(nn.conv2d, layout)(x, w, stride, padding, dilation, groups)
    np.testing.assert_allclose(conv(x, w), want, atol=1e-12)
    # It is linear in each argument, so a gradient against that argument gives the sum back.
    weights = normal(*want.shape)
    for argument, gradient in zip(
        (x, w), tj.grad(lambda x, w: np.sum(conv(x, w) * weights), (0, 1))(x, w), strict=True
    ):
        np.testing.assert_allclose(np.vdot(argument, gradient), np.vdot(want, weights))


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    "window", [((2, 2), (2, 2), (0, 0)), ((3, 2), (2, 1), (1, 1)), ((2, 3), (3, 1), (0, 0))]
)
def test_pools_reduce_each_window(window, layout):
    x = normal(2, 3, 7, 6) - 5
    largest = in_layout(nn.max_pool2d, layout)(x, *window)
    np.testing.assert_array_equal(largest, patches(x, *window, fill=-np.inf).max((4, 5)))
    mean = in_layout(nn.avg_pool2d, layout)(x, *window)
    np.testing.assert_allclose(mean, patches(x, *window).mean((4, 5)))


def pool_gradient(pool, x, *args, **kwargs):
    return tj.grad(lambda x: np.sum(pool(x, *args, **kwargs)))(x).ravel().tolist()


def test_the_largest_element_alone_gets_the_gradient_and_a_mean_shares_it():
    x = np.array([1.0, 3, 2, 4]).reshape(1, 2, 2, 1)
    assert pool_gradient(nn.max_pool2d, x, 2, layout="NHWC") == [0, 0, 0, 1]
    assert pool_gradient(nn.avg_pool2d, x, 2, layout="NHWC") == [0.25] * 4


def test_overlapping_windows_accumulate():
    x = np.pad([[1.0]], 1)[None, None]
    assert pool_gradient(nn.max_pool2d, x, 2, 1) == [0, 0, 0, 0, 4, 0, 0, 0, 0]
    assert pool_gradient(nn.avg_pool2d, x, 2, 1) == [k / 4 for k in (1, 2, 1, 2, 4, 2, 1, 2, 1)]


def test_the_first_of_equal_maxima_wins_and_padding_never_does():
    image = lambda *row: np.array(row).reshape(1, 1, 2, 2)
    assert pool_gradient(nn.max_pool2d, image(1.0, 4, 4, 4), 2) == [0, 1, 0, 0]
    assert pool_gradient(nn.max_pool2d, image(*[-np.inf] * 4), 2, 2, 1) == [1, 1, 1, 1]
    assert np.isnan(nn.max_pool2d(image(1.0, np.nan, np.inf, 4), 2))
    assert nn.max_pool2d(image(-1, -2, -3, -4), 3, 2, 1).item() == -1


def test_columns_hold_the_windows_and_col2im_is_their_adjoint():
    x, window = normal(2, 3, 6, 5), ((3, 2), (2, 1), (1, 0))
    columns = nn.im2col(x, *window)
    want = patches(x, *window).transpose(0, 2, 3, 1, 4, 5).reshape(2, 12, 18)
    np.testing.assert_array_equal(columns, want)
    other = normal(*columns.shape)
    images = nn.col2im(other, x.shape, *window)
    np.testing.assert_allclose(np.vdot(columns, other), np.vdot(x, images))
    np.testing.assert_allclose(tj.grad(lambda x: np.vdot(nn.im2col(x, *window), other))(x), images)


def test_second_derivatives_in_both_modes():
    def network(x, w):
        y = np.tanh(nn.conv2d(x, w, stride=(1, 2), padding=1, groups=2))
        columns = np.sin(nn.im2col(nn.max_pool2d(y, 2, 1), 2))
        return nn.avg_pool2d(nn.col2im(columns, (1, 4, 4, 2), 2), 2) ** 2

    # No window of this data is near a tie, where a finite difference would cross the kink.
    tj.check_grads(network, (normal(1, 2, 5, 6), normal(4, 1, 3, 3) / 4), order=2)


def test_a_batch_of_batches_and_an_empty_batch():
    x, w = normal(3, 2, 1, 4, 4).astype(np.float32), normal(2, 1, 3, 3).astype(np.float32)
    stage = lambda x: nn.max_pool2d(nn.conv2d(x, w, padding=1), 2)
    got = tj.vmap(stage)(x)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, [stage(images) for images in x], rtol=1e-5)
    assert stage(x[0, :0]).shape == (0, 2, 2, 2)


def test_the_column_matrix_never_exists():
    x, w = np.zeros((32, 16, 32, 32), np.float32), np.zeros((16, 16, 5, 5), np.float32)
    step = tj.grad(lambda x, w: np.sum(nn.conv2d(x, w, padding=2) ** 2), (0, 1))
    assert step.explain(x, w).scratch_bytes < 25 * x.nbytes / 4


IMAGES, FILTERS = np.ones((1, 4, 5, 5)), np.ones((6, 4, 3, 3))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: nn.conv2d(IMAGES[0], FILTERS), ValueError, "four axes"),
        (lambda: nn.conv2d(IMAGES, FILTERS[0]), ValueError, "w must be"),
        (lambda: nn.conv2d(IMAGES, FILTERS, groups=2), ValueError, "takes 8 channels"),
        (lambda: nn.conv2d(IMAGES, FILTERS, groups=4), ValueError, "into 4 groups"),
        (lambda: nn.conv2d(IMAGES, FILTERS, dilation=3), ValueError, "spans 7"),
        (lambda: nn.conv2d(IMAGES, FILTERS, stride=0), ValueError, "stride must be at least 1"),
        (lambda: nn.conv2d(IMAGES, FILTERS, padding="same"), TypeError, "padding must be an"),
        (lambda: nn.conv2d(IMAGES, FILTERS, layout="CHWN"), ValueError, "layout must be"),
        (lambda: nn.max_pool2d(IMAGES, 2.0), TypeError, "size must be an integer"),
        (lambda: nn.max_pool2d(IMAGES, 2, padding=2), ValueError, "more than half"),
        (lambda: nn.col2im(np.ones((1, 9, 9)), IMAGES.shape, 3), ValueError, r"\(1, 9, 36\)"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call()
