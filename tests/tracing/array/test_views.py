"""Views share memory, and copies do not, exactly where NumPy's do."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_agrees

STEPS = {
    "first": lambda x: x[0, ...] if x.ndim else x,
    "reversed": lambda x: x[::-1] if x.ndim else x,
    "every other": lambda x: x[..., ::2] if x.ndim else x,
    "rest": lambda x: x[1:] if x.ndim and len(x) > 1 else x,
    "new axis": lambda x: x[..., None] if x.ndim < 4 else x,
    "transposed": lambda x: x.T,
    "rotated": lambda x: np.moveaxis(x, 0, -1) if x.ndim else x,
    "squeezed": lambda x: x.squeeze(),
    "flat": lambda x: x.reshape(-1),
    "halved": lambda x: x.reshape(2 - x.size % 2, -1),
    "paired": lambda x: x.reshape(-1, 2 - x.size % 2, order="F"),
    "ravelled": lambda x: x.ravel(),
    "in memory order": lambda x: x.ravel("K"),
    "contiguous": lambda x: np.ascontiguousarray(x),
    "computed": lambda x: np.asarray(x + 1),
    "mixed": lambda x: np.asarray(x + np.ones(x.shape)),
    "copied": lambda x: np.copy(x),
    "converted": lambda x: x.astype(float, copy=False),
    "summed": lambda x: x.sum(1) if x.ndim > 1 else x,
    "gathered": lambda x: x[:, [0, -1]] if x.ndim > 1 else x,
    "joined": lambda x: np.concatenate([x, x]) if x.ndim else x,
    "diagonal": lambda x: np.einsum("ii->i", x[:2, :2]) if x.shape[:3] == (2, 2) else x,
}


@pytest.mark.parametrize("seed", range(4))
def test_a_write_shows_in_the_arrays_that_share_its_memory(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        names = tuple(map(str, rng.choice(list(STEPS), 5)))

        def chain(x, names=names):
            arrays = [x]
            for name in names:
                arrays.append(STEPS[name](arrays[-1]))
            for k, array in enumerate(arrays):
                array *= 2
                array[(0,) * array.ndim] = -k
            return [array.copy() for array in arrays]

        try:
            assert_agrees(chain, lambda: [np.arange(24.0).reshape(2, 3, 4)])
        except AssertionError as error:
            error.add_note(str(names))
            raise


def test_an_overlapping_write_reads_its_source_first():
    def shifts(x):
        x[1:] = x[:-1]
        x[:, 1:] += x[:, :-1]
        x += x.T
        np.multiply(x[::-1], x, out=x)

    assert_agrees(shifts, lambda: [np.arange(9.0).reshape(3, 3)])


def test_a_view_at_a_run_time_index_writes_through():
    def update(x, i, j):
        row = x[i]
        row[1:] += 1
        row[j] = -1
        x.T[j, ::-2] *= 3
        x[1:][i][None][0, j] = 7
        return row.copy()

    compiled = tj.jit(update, backend="numpy")
    for i, j in [(0, 1), (-1, -4), (1, 3), (2, 0), (0, 4)]:
        arguments = lambda i=i, j=j: [np.arange(12.0).reshape(3, 4), i, j]
        assert_agrees(update, arguments, compiled=compiled)
    assert compiled.cache_info().currsize == 1


def test_the_parts_of_a_complex_array_are_views():
    def parts(z):
        real = z.real
        z.imag = 5
        z.imag[1] = real[0]
        z *= 2
        return real.copy()

    assert_agrees(parts, lambda: [np.arange(3) * (1 + 2j)])


@pytest.mark.parametrize("view", [np.diagonal, lambda x: np.broadcast_to(x, (2, 3, 3))])
def test_a_read_only_view_follows_its_base_and_rejects_writes(view):
    def follows(x):
        seen = view(x)
        x += 1
        return seen + 0

    def assigns(x):
        view(x)[1:][0] = 1

    def adds(x):
        np.add(view(x), 1, out=view(x))

    for function in (follows, assigns, adds):
        assert_agrees(function, lambda: [np.eye(3)])


def test_a_long_chain_of_views_needs_no_recursion():
    def chain(x):
        view = x
        for _ in range(700):
            view = view.reshape(-1)[::-1]
        view[0] = 5
        x[1] = 3
        return view + 0

    assert_agrees(chain, lambda: [np.zeros(4)])
