"""`map_coordinates` and its kin, at every order and in every mode."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import tracejit as tj
from tests.rules.scipy.object_checks import assert_slopes, assert_traces, assert_values, cases

RNG = np.random.default_rng(0)
IMAGE = RNG.normal(size=(5, 6))
P = RNG.uniform(-1, 1, 6)
MODES = ["constant", "grid-constant", "nearest", "mirror", "reflect", "wrap", "grid-wrap"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("order", "mode"), [(n, mode) for k, mode in enumerate(MODES) for n in (0, 1, 2 + k % 4)]
)
def test_a_line_far_beyond_its_ends(order, mode):
    def function(line, x):
        return [
            ndimage.map_coordinates(line[:n], x, None, order, mode, 0.7, prefilter)
            for n, prefilter in [(6, True), (6, False), (2, True), (1, True)]
        ]

    assert_values(function, P, np.arange(-30, 30, 0.25)[None])


@pytest.mark.slow
@cases(
    points=lambda p: ndimage.map_coordinates(IMAGE * p, 2 + 3 * p.reshape(2, 3), cval=p[0]),
    volume=lambda p: ndimage.map_coordinates(IMAGE[..., None] * p, 2 + p.reshape(3, 2), order=2),
    complex=lambda p: ndimage.shift(IMAGE + 1j * p, p[:2], mode="grid-constant", cval=p[2]),
    shift=lambda p: ndimage.shift(IMAGE * p, p[0], order=1, mode="nearest"),
    zoom=lambda p: ndimage.zoom(IMAGE * p, (1.5, 0.7)),
    zoom_grid=lambda p: ndimage.zoom(IMAGE * p, 2, mode="reflect", grid_mode=True),
    rotate=lambda p: ndimage.rotate(IMAGE[..., None] * p[:2], 40 * p[0]),
    affine=lambda p: ndimage.affine_transform(IMAGE, np.eye(2, 3) + p.reshape(2, 3) / 5),
    diagonal=lambda p: ndimage.affine_transform(IMAGE, 1 + p[:2] / 3, p[2:4], (3, 4), order=5),
    coefficients=lambda p: ndimage.spline_filter(IMAGE * p, 4, mode="grid-wrap"),
)
def test_values_and_slopes(function):
    assert_traces(function, P)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
def test_other_dtypes(dtype):
    image = RNG.integers(0, 256, (5, 6)).astype(dtype)
    assert_values(lambda x, by: ndimage.shift(x, by), image, P[:2])
    assert_values(lambda x, angle: ndimage.rotate(x, angle), image, 90.0)
    assert_values(lambda x, out: ndimage.zoom(x, 2, out), image, np.zeros((10, 12)))


@pytest.mark.slow
def test_compiled_to_second_order_on_the_grid():
    assert_slopes(lambda p: ndimage.shift(IMAGE, p, mode="mirror"), np.zeros(2), 2, backend=None)


@pytest.mark.parametrize("mode", ["constant", "nearest", "mirror"])
def test_a_coordinate_of_nan(mode):
    assert_values(lambda x: ndimage.map_coordinates(P, x, None, 1, mode, 3.0), [[np.nan, 1.5]])


def test_the_last_pixel_has_the_slope_inside():
    slope = tj.grad(lambda x: ndimage.map_coordinates(P, x, order=1).sum(), backend="numpy")
    assert_allclose(slope(np.array([[0.0, 5.0]])), [np.diff(P)[[0, -1]]])
