"""Random keys of every kind, read and assigned, against NumPy."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_agrees


def random_item(rng):
    def end():
        return None if rng.random() < 0.4 else int(rng.integers(-5, 5))

    choices = [
        lambda: int(rng.integers(-4, 4)),
        lambda: slice(end(), end(), [None, 1, 2, -1, -2][rng.integers(5)]),
        lambda: slice(None),
        lambda: None,
        lambda: ...,
        lambda: rng.integers(-3, 3, 2),
        lambda: rng.integers(-3, 3, (3, 1)).astype(np.int8),
        lambda: np.array(rng.integers(-3, 3)),
        lambda: np.int64(rng.integers(-3, 3)),
        lambda: [0, -1],
        lambda: rng.random(3) < 0.6,
        lambda: rng.random((3, 3)) < 0.3,
        lambda: bool(rng.random() < 0.7),
    ]
    return choices[rng.integers(len(choices))]()


@pytest.mark.parametrize("seed", range(4))
def test_random_keys(seed):
    rng = np.random.default_rng(seed)
    for _ in range(80):
        items = [random_item(rng) for _ in range(rng.integers(5))]
        fixed = tuple(None if isinstance(item, np.ndarray | np.generic) else item for item in items)
        traced = {k: item for k, item in enumerate(items) if fixed[k] is not item}

        def read_and_write(x, traced, fixed=fixed):
            key = tuple(traced.get(k, item) for k, item in enumerate(fixed))
            before, y = x[key].copy(), x.copy()
            x[key] = np.arange(before.size).reshape(before.shape) - before
            y[key] = -1
            y[key] *= 2
            return before, y

        try:
            assert_agrees(read_and_write, lambda t=traced: [np.arange(81.0).reshape(3, 3, 3, 3), t])
        except (Exception, pytest.fail.Exception) as error:
            error.add_note(str(items))
            raise


@pytest.mark.parametrize(
    "key", [1.0, "a", [0.5], np.ones(2), (0, 0, 0), (..., ...), slice(0, 2, 0), [], slice(1.5)]
)
def test_odd_keys_behave_as_in_numpy(key):
    assert_agrees(lambda x: x[key] + 0, lambda: [np.ones((2, 3))])


@pytest.mark.parametrize("new", [np.ones(2), np.ones((1, 1, 3)), [1, 2, 3], 2.7, 300, np.nan, 1j])
@pytest.mark.parametrize("key", [0, (0, 1), [0, 1], np.array([True, False])])
def test_assignment_converts_and_broadcasts_as_in_numpy(key, new):
    def assign(x, new):
        x[key] = new

    assert_agrees(assign, lambda: [np.ones((2, 3), np.int8), new])


def test_a_key_can_be_built_ahead():
    read = lambda x, i: (x[np.s_[i, 1:]], x[np.index_exp[i] + np.s_[0,]])
    assert_agrees(read, lambda: [np.eye(3), np.array([2, 0])])


def test_a_changing_shift_does_not_recompile():
    roll = lambda x, shift: np.roll(x, shift, 1)
    compiled = tj.jit(roll, backend="numpy")
    for shift in (0, 2, -9):
        assert_agrees(roll, lambda s=shift: [np.arange(8.0).reshape(2, 4), s], compiled=compiled)
    assert compiled.cache_info().misses == 1


def test_an_index_error_names_the_index():
    with pytest.raises(IndexError, match="index -7 is out of bounds for axis 1 with size 3"):
        tj.jit(lambda x, i: x[:, i], backend="numpy")(np.ones((2, 3)), np.array([0, -7]))


@pytest.mark.parametrize("use", [lambda x, i: x[i], np.delete, lambda x, i: np.insert(x, i, 1.0)])
def test_a_huge_unsigned_index_does_not_count_from_the_end(use):
    with pytest.raises(IndexError):
        tj.jit(lambda x, i: use(x, i), backend="numpy")(np.ones(3), np.uint64(2**64 - 1))
