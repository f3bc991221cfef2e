"""Index arithmetic at the limits of 32 and 64 bits, and writes that overlap what they read."""

import numpy as np
import pytest

import tracejit as tj


def test_ranges_wrap_as_integer_arrays_do():
    def near_the_limit(zeros):
        k, highest = np.arange(-3000, 3000), 2**63 - 1
        results = k // highest, k % highest, k + highest - 100 > 5, k * 2**61 // 3
        return [zeros + x for x in results]

    zeros = np.zeros(6000, int)
    np.testing.assert_equal(tj.jit(near_the_limit)(zeros), near_the_limit(zeros))


def test_offsets_beyond_32_bits():
    def far_apart(x, k):
        return (
            x[:: 2**20].sum(),
            x[:: -(2**20) - 1].argmax(),
            x[k],
            x.reshape(-1, 2**22)[:, -1].max(),
        )

    x = np.zeros(2**32 + 2**22, np.uint8)  # pages that are never touched take no memory
    k = np.array([2**31, 2**32 + 2**20, -1] * 7)
    x[k] = 7
    np.testing.assert_equal(tj.jit(far_apart)(x, k), far_apart(x, k))


@pytest.mark.parametrize("n", [5, 300])
def test_a_write_reads_all_of_its_source_first(n):
    def shuffle(x):
        x[1:] += x[:-1]
        x[:, : n // 3] = x[::-1, 1 : n // 3 + 1]
        x[::2, ::2] -= x[::2, ::2].T
        x[0] = x[:, 0] * x[0, ::-1]
        x[np.arange(n) // 2, 1] = x[::-1, 1]
        x[: n // 3] = np.cumsum(x[1 : n // 3 + 1], 0)

    got, want = np.tile(np.random.default_rng(0).integers(9, size=(n, n)), (2, 1, 1))
    tj.jit(shuffle)(got), shuffle(want)
    np.testing.assert_array_equal(got, want)
