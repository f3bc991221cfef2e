"""Loops over lists of arrays of unequal lengths."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_agrees, assert_same


def data(seed=0, shortest=1, count=70):
    random = np.random.default_rng(seed)
    lengths = [shortest, *random.integers(shortest, 20, count - 1)]
    xs, ys = ([random.normal(size=(n, *rest)) for n in lengths] for rest in ((3,), ()))
    return random.normal(size=3), xs, ys


def choices(w, xs, ys):
    total = 0.0
    for x in xs:
        score = x @ w
        total += np.log(np.sum(np.exp(score))) - score[0]
    return total


def zipped(w, xs, ys):
    return sum(np.mean((x @ w - y) ** 2) for x, y in zip(xs, ys, strict=True))


def paired(w, xs, ys):
    pairs, terms = list(zip(xs, ys, strict=True)), []
    for k, (x, y) in enumerate(pairs):
        terms.append(np.max(x @ w + y) * len(y) / (1 + k))
    return np.sum(terms)


def by_index(w, xs, ys):
    total = 0.0
    for k in range(len(xs)):
        total += np.sum(np.tanh(xs[k] @ w) * ys[k]) + ys[-1 - k][-1]
    return total


def nested(w, xs, ys):
    total = 0.0
    for y in ys:
        level = 0.0
        for value in y:
            level = np.tanh(w[0] * level + w[1] * value)
        total += level
    return total


def assert_slope(function, arguments, compiled):
    (w, *rest), step = arguments, 1e-6 * np.array([1.0, -2.0, 0.5])
    value, slope = compiled(*arguments)
    assert_same(value, function(*arguments))
    assert_same(slope @ step, (function(w + step, *rest) - function(w - step, *rest)) / 2, 1e-5)


@pytest.mark.parametrize("function", [choices, zipped, paired, by_index, nested])
def test_the_body_is_traced_once(function):
    compiled = tj.value_and_grad(function, backend="numpy")
    assert_slope(function, data(), compiled)
    assert compiled.explain(*data()).graph.count("\n") < 400


@pytest.mark.slow
@pytest.mark.parametrize("function", [choices, zipped, nested])
def test_compiled_for_other_groups(function):
    compiled = tj.value_and_grad(function)
    for seed in (0, 1, 2, 3, 4, 1):
        assert_slope(function, data(seed, count=70 + seed % 2), compiled)


def writes_the_item(w, xs, ys):
    for y in ys:
        y *= w[0]


def writes_another(w, xs, ys):
    total = 0.0
    for y in ys:
        ys[-1][0] += 1
        total += y.sum()
    return total


def keeps_a_row(w, xs, ys):
    for x in xs:
        row = x[0]
    xs[-1][0] = 7.0
    return row + 0


def returns_a_row(w, xs, ys):
    best = xs[0][0]
    for x in xs:
        best = x[0] if x[0] @ w > best @ w else best
    return best


def returns_them(w, xs, ys):
    return [y for y in ys if y[0] > -100]


def compares(w, xs, ys):
    return sum(y.sum() for y in ys if y is not ys[5])


def needs_shapes(w, xs, ys):
    return sum(np.linalg.norm(np.fft.rfft(y)) for y in ys)


@pytest.mark.parametrize(
    "function", [writes_the_item, writes_another, keeps_a_row, compares, needs_shapes]
)
def test_what_needs_the_arrays_themselves(function):
    assert_agrees(function, data)


def test_results_share_memory_with_their_groups():
    w, xs, ys = data()
    assert np.shares_memory(
        tj.jit(returns_a_row, backend="numpy")(w, xs, ys), returns_a_row(w, xs, ys)
    )
    assert tj.jit(returns_them, backend="numpy")(w, xs, ys)[9] is ys[9]


def test_an_empty_group_adds_nothing_or_raises():
    assert_agrees(choices, lambda: data(shortest=0))
    assert_agrees(nested, lambda: data(shortest=0))


def test_captured_groups_are_read_on_each_call():
    w, xs, ys = data()
    compiled = tj.jit(lambda w: zipped(w, xs, ys), backend="numpy")
    for _ in range(3):
        assert_same(compiled(w), zipped(w, xs, ys))
        xs[3] += 1
        xs[:2], ys[:2] = xs[1::-1], ys[1::-1]


def test_derivatives_reach_the_groups():
    w, xs, ys = data()
    slopes = tj.grad(zipped, 2, backend="numpy")(w, xs, ys)
    assert_same(slopes, [2 * (y - x @ w) / len(y) for x, y in zip(xs, ys, strict=True)])
