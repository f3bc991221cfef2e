"""NumPy's memory order decides what `ravel("K")` gives, and whether a reshape shares memory."""

import numpy as np
import pytest

from tests.comparison import assert_agrees


def block():
    return np.random.default_rng(0).permutation(81).reshape(3, 3, 3, 3).astype(float)


LAYOUTS = {
    "c": block,
    "fortran": lambda: np.asfortranarray(block()),
    "permuted": lambda: block().transpose(1, 0, 3, 2),
    "reversed": lambda: block()[::-1, :, ::-1].T,
    "broadcast": lambda: np.broadcast_to(block()[0], (3, 3, 3, 3)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x[0],
        lambda x: np.array(x),
        lambda x: x.astype(np.float32, order="A"),
        lambda x: np.sort(x, 1),
        lambda x: np.argsort(x, 1, stable=True),
        lambda x: np.roll(x, 1, 0),
        lambda x: np.fft.rfft(x, axis=1),
        lambda x: np.gradient(x, axis=2),
        lambda x: x.std(1),
        lambda x: x.cumsum(0),
        lambda x: x @ x,
        lambda x: np.einsum("abij,abjk->kbia", x, x),
        lambda x: x[:, [2, 0]],
        lambda x: x[0, 0, 0][x.astype(int) % 3],
        lambda x: np.isin(x, [1, 2]),
        lambda x: np.stack(x, 1),
        lambda x: x[x[:, 0, 0, 0] >= 0] * 2,
        lambda x: x[:, x[0, :, 0, 0] >= 0],
        lambda x: np.nonzero(x)[1],
        lambda x: np.nanstd(x, 1),
        lambda x: np.quantile(x, [0.2, 0.6], axis=2),
        lambda x: np.select([x > 9], [x], 1),
        lambda x: np.add.reduceat(x, [0, 2], 1),
        lambda x: np.dot(x[0, 0], 2.0),
        lambda x: np.einsum("abij,abjk->kbia", x, x, optimize=True),
        lambda x: np.vectorize(abs)(x[0]),
    ],
)
def test_a_new_array_lies_as_numpys_does(function, layout):
    def observed(x):
        y = function(x)
        in_memory_order = y.flatten("K")
        y.reshape(-1)[0] = 0
        return in_memory_order, y, y.flags.c_contiguous, y.flags.f_contiguous

    assert_agrees(observed, lambda: [LAYOUTS[layout]()])


def test_a_column_of_a_selection_is_not_contiguous():
    def function(x):
        rows = x[x[:, 0] > 2]
        rows[:, 1].ravel()[:] = -1
        rows[:, 1:].ravel()[:] = -2
        rows.ravel()[0] = -3
        return rows

    assert_agrees(function, lambda: [np.arange(12.0).reshape(4, 3)])


def packed_field():
    records = np.zeros((3, 4), [("height", "f8"), ("count", "i4")])
    return records["height"]


@pytest.mark.parametrize("make", [packed_field, lambda: np.zeros((3, 4), ">f8")])
@pytest.mark.parametrize(
    "alias", [np.ravel, lambda x: x.reshape(-1), np.asarray, lambda x: np.asarray(x, float)]
)
def test_an_unusual_argument_is_copied_where_numpy_copies_it(alias, make):
    def function(x):
        alias(x)[0] = 1
        return x.strides

    assert_agrees(function, lambda: [make()])
