"""Sums that derivative code takes term by term stay accurate in single precision."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import tracejit as tj
from tests.transforms.samples import all_nodes, gradient, traced
from tracejit.transforms.pipeline import finish, prepare

TERMS = np.full(200_000, 0.1, np.float32)  # added one by one, these come out 0.2% off
PLACES = np.zeros(len(TERMS), int)
ZERO = np.float32(0)


def in_a_scan(add, terms, start=ZERO, **options):
    return tj.scan(lambda total, term: (add(total, term), None), start, terms, **options)[0]


def in_a_branch(x, terms, places):
    return in_a_scan(lambda s, v: tj.cond(v > 0, lambda: s + x[0] * v, lambda: s), terms)


def in_short_loops(x, terms, places):
    def add_all(depth):
        return lambda s, v: in_a_scan(add_all(depth - 1), v, s) if depth else s + x[0] * v

    return add_all(3)(ZERO, terms.reshape(50, 50, 80))


LOSSES = {
    "index": lambda x, terms, places: np.sum(x[places] * terms),
    "complex": lambda x, terms, places: np.sum(((x + 0j)[places] * terms).real),
    "running": lambda x, terms, places: np.cumsum(np.pad(x, (0, len(terms) - 3))) @ terms,
    "scan": lambda x, terms, places: in_a_scan(lambda s, v: s + x[0] * v, terms),
    "while": lambda x, terms, places: tj.fori_loop(
        places[0], len(terms), lambda k, s: s + x[places[k]] * terms[k], ZERO
    ),
    "branch": in_a_branch,
    "nested": in_short_loops,
}


@pytest.mark.parametrize("name", LOSSES)
def test_many_terms_meet_in_one_element(name):
    found = tj.grad(LOSSES[name])(np.ones(3, np.float32), TERMS, PLACES)
    assert found.dtype == np.float32
    assert_allclose(found[0], TERMS.sum(dtype=float), rtol=2e-6)


@pytest.mark.parametrize("backend", ["cpu", "numpy"])
@pytest.mark.parametrize("shape", [(20_000,), (20_000, 8)])
def test_many_terms_meet_in_one_row_of_a_large_table(shape, backend):
    places = np.random.default_rng(0).choice([0, 7, -1], (40, 50), p=[0.9, 0.09, 0.01])
    slope = tj.grad(lambda table, k: np.sum(table[k] * TERMS[0]), backend=backend)
    expected = np.zeros(shape)
    np.add.at(expected, places, float(TERMS[0]))
    assert_allclose(slope(np.ones(shape, np.float32), places), expected, rtol=2e-7)


def test_a_table_of_long_rows_stays_narrow():
    table = np.ones((5000, 16), np.float32)
    graph = traced(lambda x, k: np.sum(np.sin(x[k])), table, np.zeros(500, int))
    nodes = all_nodes(finish(gradient(prepare(graph)[0])))
    assert max(v.size for node in nodes for v in node.outputs if v.dtype == float) == 500 * 16


@pytest.mark.parametrize("loss", [lambda x, a: np.sum(a @ x), lambda x, a: np.sum(a * x)])
def test_the_interpreter_sums_along_a_first_axis_accurately(loss):
    found = tj.grad(loss, backend="numpy")(np.ones(2, np.float32), np.stack([TERMS, TERMS], 1))
    assert_allclose(found, TERMS.sum(dtype=float), rtol=2e-6)


def test_the_users_own_additions_keep_their_rounding():
    def totals(terms, places):
        total = np.zeros(3, np.float32)
        np.add.at(total, places, terms)
        return total[0], in_a_scan(lambda s, v: s + v, terms)

    terms = TERMS[:2000]
    found = tj.jit(totals, backend="numpy")(terms, PLACES[:2000])
    assert_array_equal(found, np.cumsum(terms)[-1])


@pytest.mark.parametrize(
    ("read", "is_wide"),
    [
        (lambda x, k: x[k], True),
        (lambda x, k: x[k[:200]], False),
        (lambda x, k: x[np.arange(600), k], False),
        (lambda x, k: sliding_window_view(x, (3, 3)), False),
        (lambda x, k: np.sort(x, axis=1), False),
        (lambda x, k: x[np.arange(600) * 0], True),
        (lambda x, k: x[np.arange(300)[:, None] + np.arange(300)], True),
        (lambda x, k: x[np.arange(600) - np.arange(600)], True),
    ],
)
def test_a_total_is_widened_only_where_many_terms_can_meet(read, is_wide):
    x = np.ones((600, 600), np.float32)
    graph = traced(lambda x, k: np.sum(np.sin(read(x, k))), x, np.zeros(600, int))
    graph = finish(gradient(prepare(graph)[0]))
    assert any(v.dtype == float for node in all_nodes(graph) for v in node.outputs) == is_wide
