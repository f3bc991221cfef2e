"""Writes whose result depends on the order of NumPy's own loop."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_agrees


def by_mask(x, mask, source):
    x[mask] = source


def by_flat(x, mask, source):
    x.flat[np.flatnonzero(mask)[::-1]] = source


def by_put(x, mask, source):
    np.put(x, np.flatnonzero(mask), source)


def by_diagonal(x, mask, source):
    np.fill_diagonal(x.reshape(3, 3), source)


def by_joining(x, mask, source):
    np.concatenate([x[len(source) :], source], out=x)


@pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")
@pytest.mark.parametrize(
    "write", [by_mask, by_flat, by_put, by_diagonal, by_joining, np.place, np.putmask]
)
def test_an_overlapping_source_gives_numpys_answer_or_is_refused(write):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(30):
        mask, start, step = rng.permutation(9) < 3, int(rng.integers(5)), int(rng.integers(1, 3))
        order = int(rng.choice([1, -1]))

        def function(x, mask, start=start, step=step, order=order):
            write(x, mask, x[::order][start::step][:3])

        try:
            assert_agrees(function, lambda mask=mask: [np.arange(9.0), mask])
        except tj.TraceError as error:
            assert "overlap" in str(error)
            refused += 1
    assert refused <= (0 if write in (by_put, by_joining, np.putmask) else 20)


def test_only_a_read_of_a_changed_element_is_refused():
    compiled = tj.jit(lambda x, mask: by_mask(x, mask, x[2:5]))
    early, late = np.isin(np.arange(7), [0, 2, 3]), np.isin(np.arange(7), [3, 5, 6])
    x = np.arange(7.0)
    compiled(x, early)
    assert x.tolist() == [2, 1, 3, 4, 4, 5, 6]
    compiled(np.full(7, np.nan), late)
    with pytest.raises(tj.TraceError, match=r"(?s)test_overlaps\.py.*copy"):
        compiled(np.arange(7.0), late)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_factors_for_one_place_are_multiplied_in_order(backend):
    def function(x, places, factors):
        np.multiply.at(x, places, factors)

    arguments = lambda: [np.array([0, 1e-300]), np.array([0, 1, 0, 1]), np.full(4, 1e200)]
    assert_agrees(function, arguments, 0, backend)
