"""What is repeated in a large graph is compiled once, and a small write copies nothing."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")


def test_repeated_subexpressions_share_a_backward_pass():
    def branching(x, depth=9):
        return np.sin(x) if not depth else branching(x, depth - 1) * np.cos(branching(x, depth - 1))

    def shared(x):
        x = np.sin(x)
        for _ in range(9):
            x = x * np.cos(x)
        return x

    slope = tj.grad(branching, backend="numpy")
    np.testing.assert_allclose(slope(0.3), (shared(0.3 + 1e-6) - shared(0.3 - 1e-6)) / 2e-6, 1e-6)
    assert slope.explain(0.3).graph.count("\n") < 150


def parameters(seed, sizes=(1, 2, 3, 5)):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=sizes[k]) for k in np.arange(160) ** 2 % 37 % len(sizes)]


def penalty(p, scale):
    return sum(np.sum(np.abs(w) ** 1.5) * (1 + k) for k, w in enumerate(p)) * scale + p[3][0]


def clipped_update(p, scale):
    norm = np.sqrt(sum(np.sum(w * w) for w in p))
    return [w - scale * np.tanh(w) / norm for w in p], np.concatenate([np.exp(w) for w in p])


@pytest.mark.parametrize(
    ("transform", "function", "sizes"),
    [
        pytest.param(tj.value_and_grad, penalty, (1, 2, 3, 5), marks=pytest.mark.slow),
        (tj.jit, clipped_update, (1, 2, 3, 5)),
        pytest.param(tj.value_and_grad, penalty, (1, 2), marks=pytest.mark.slow),
        pytest.param(tj.value_and_grad, penalty, (9,), marks=pytest.mark.slow),
        pytest.param(tj.jit, clipped_update, ((2, 3), (1, 3)), marks=pytest.mark.slow),
    ],
)
def test_many_small_arrays_are_computed_as_stacks(transform, function, sizes):
    compiled, plain = transform(function), transform(function, backend="numpy")
    for seed in range(2):
        assert_same(
            compiled(parameters(seed, sizes), 0.3), plain(parameters(seed, sizes), 0.3), 1e-13
        )
    assert compiled.cache_info().misses == 1
    assert sum(x.count("\n") for x in compiled.explain(parameters(0, sizes), 0.3).kernels) < 40


@pytest.mark.slow
def test_stacked_arrays_keep_their_guards_their_order_and_their_zeros():
    def roots(p):
        total = 1e16
        for w in p:
            total = total + np.sum(np.sqrt(w)[1:])
        return total

    compiled, p = tj.value_and_grad(roots), [np.abs(w) for w in parameters(0, (2, 3))]
    for change in (p[7], p[7].astype(np.float32), np.array([0.0, 1.0]), np.ones(4)):
        p[7] = change
        value, gradient = compiled(p)
        assert value == roots(p) and all(g.base is None for g in gradient)
        assert_same(gradient, tj.grad(roots, backend="numpy")(p), 1e-6)


WRITES = {
    "one": lambda x, i, j: x.__setitem__((i, j), 7.0),
    "row": lambda x, i, j: x.__setitem__(i, x[j] + 1),
    "column": lambda x, i, j: x.__setitem__((slice(None), j), 3.0),
    "added": lambda x, i, j: np.add.at(x, (j, i), 2.0),
    "strided": lambda x, i, j: x.__setitem__((slice(9, 1, -3), slice(0, 9, 2)), x[2:5, 1:6] * 2),
}


@pytest.mark.parametrize("seed", range(6))
def test_a_few_writes_to_a_large_argument_copy_none_of_it(seed):
    rng = np.random.default_rng(seed)
    names = rng.choice(list(WRITES), 3).tolist()

    def change(x, i, j):
        for name in names:
            WRITES[name](x, i, j)
            i, j = j, i
        return x[i, j] + x[8:2:-2, 1:7] + x[np.array([i, j, -1]), :6], x[:, j].copy()

    compiled = tj.jit(change, backend="cpu" if seed == 0 else "numpy")
    ours = rng.normal(size=(500, 500))
    theirs = ours.copy()
    for i, j in (3, 3), (6, 2), (-1, 499), (4, 6):
        np.testing.assert_equal(compiled(ours, i, j), change(theirs, i, j))
        np.testing.assert_array_equal(ours, theirs)
    assert compiled.explain(ours, 1, 2).scratch_bytes < ours.nbytes / 2


def test_equal_kernels_are_printed_once():
    def stacked(layers, x):
        for w in layers:
            x = np.tanh(x @ w)
            x = x - x.mean(axis=0)
        return np.sum(x**2)

    rng = np.random.default_rng(0)
    layers, x = list(rng.normal(size=(7, 40, 40)) / 6), rng.normal(size=(600, 40))
    compiled = tj.value_and_grad(stacked)
    few, many = (compiled.explain(layers[:n], x) for n in (4, 7))
    assert len(many.kernels) > len(few.kernels)
    assert many.source.count("define internal") == few.source.count("define internal")
    assert_same(compiled(layers, x), tj.value_and_grad(stacked, backend="numpy")(layers, x), 1e-9)
