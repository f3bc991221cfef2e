"""The last, partial vector of a row touches its own elements only."""

import numpy as np
import pytest

import tracejit as tj
from tests.schedule.guard_pages import beside_a_guard_page


@pytest.mark.parametrize("length", [9, 17, 23, 33])
def test_conversions_at_the_end_of_a_row(length):
    def converted(arrays):
        return [x.astype(dtype) for x in arrays for dtype in "?bhiq"]

    def overwrite(rows, arrays):
        for row, x in zip(rows, converted(arrays), strict=True):
            row[:, :length] = x

    x = np.arange(5 * length).reshape(5, length) * 1001 - 7
    arrays = [beside_a_guard_page(x.astype(dtype), at_the_end=True) for dtype in "biq"]
    got, want = ([np.ones((5, 80), y.dtype) for y in converted(arrays)] for _ in range(2))
    tj.jit(overwrite)(got, arrays), overwrite(want, arrays)
    np.testing.assert_equal(got, want)
