"""Python loops whose slices, temporaries and carried arrays change their length."""

import numpy as np
import pytest

from tests.comparison import assert_agrees
from tests.tracing.control.once import X, assert_as_python, assert_traced_once, cases

ONCE, OTHERS = [], []
once, other = cases(ONCE), cases(OTHERS)


@once
def a_tree(x):
    v = x
    for _ in range(len(x) - 1):
        v = np.maximum(v[1:] * 0.6 + v[:-1] * 0.4, x[: len(v) - 1] - 1)
    return v[0]


@once
def a_history(x):
    past = x[:2]
    for value in x:
        past = np.append(past * 0.9, np.tanh(value + past.mean()))
    return past @ past


@once
def a_trailing_block(x):
    a, total = np.outer(x, x[::-1]) / 50 + np.eye(len(x)), 0.0
    while len(a) > 1:
        total += np.log(a[0, 0])
        a = a[1:, 1:] - np.outer(a[1:, 0], a[0, 1:]) / a[0, 0]
    return total + a.sum()


@once
def written_as_it_shrinks(x):
    v = x.copy()
    for value in x[1:-2]:
        v[0] += value * v[-1]
        v = np.sin(v[1:] + v[0])
    return v


@once
def survivors(x):
    alive, total = x, 0.0
    for k in range(len(x)):
        alive = alive[np.abs(alive) > k / 200] * 0.99
        total += alive.sum()
    return total + len(alive)


@once
def named_views(x):
    y = x.copy()
    for k in range(len(y)):
        tail = y[k:]
        v = tail.copy()
        v[0] += 1
        tail -= v * (v @ tail) / (1 + v @ v) / 9
    return y @ x


@once
def new_arrays(x):
    total = 0.0
    for i in range(1, len(x)):
        weights = np.zeros(i)
        for j in range(i):
            weights[j] = x[j] * x[i - j]
        total += weights @ np.cos(np.arange(i)) + np.full((2, i), x[i]).sum() / len(weights)
    return total


@once
def passes_over_a_slice(x):
    total = 0.0
    for i in range(len(x)):
        for value in x[:i] * x[i]:
            total = 0.99 * total + value
    return total


@once
def missing_readings(x):
    mean, cover, total = np.zeros(3), np.eye(3), 0.0
    for y in x.reshape(-1, 3):
        seen, cover = y > -0.3, cover + 0.1
        if seen.any():
            spread = cover[np.ix_(seen, seen)] + np.eye(seen.sum())
            miss, gain = y[seen] - mean[seen], cover[:, seen] @ np.linalg.inv(spread)
            total += np.linalg.slogdet(spread)[1] + miss @ np.linalg.solve(spread, miss)
            mean, cover = mean + gain @ miss, cover - gain @ cover[seen]
    return total


@pytest.mark.parametrize("function", ONCE, ids=lambda f: f.__name__)
def test_traced_once(function):
    assert_traced_once(function)


@pytest.mark.slow
@pytest.mark.parametrize("function", ONCE, ids=lambda f: f.__name__)
def test_compiled(function):
    assert_traced_once(function, "cpu")


@other
def a_view_that_is_written_after_the_loop(x):
    v = x
    for _ in range(30):
        v = v[1:]
    v[0] = 7
    return v


@other
def a_view_that_is_written_in_the_loop(x):
    v = x
    for _ in range(30):
        v = v[1:]
        v[:2] += 1
    return v.sum()


@other
def a_view_that_outlives_the_loop(x):
    y = x.copy()
    for k in range(30):
        tail = y[k:]
        tail *= 0.9
    tail[0] = 7
    return y


@other
def lengths_that_trade_places(x):
    u, v = x[:3].copy(), x[:5].copy()
    first = u
    for value in x[:31]:
        u[0] += value
        u, v = v, u
    return first, u, v


@other
def doubling(x):
    v = x[:1]
    for k in range(40):
        v = np.concatenate([v, v * x[k]])[: 3 * k + 2]
    return v


@other
def an_operation_that_needs_the_shape(x):
    return sum(np.sort(x[:i])[i // 2] + np.fft.fft(x[:i]).real[-1] for i in range(1, 30))


@other
def a_transposed_carry(x):
    a = np.outer(x[:40], x[40:80])
    for _ in range(35):
        a = a[1:, :-1].T
    return a.ravel("K")


@pytest.mark.parametrize("function", OTHERS, ids=lambda f: f.__name__)
def test_what_a_carry_cannot_hold_is_still_right(function):
    assert_as_python(function, X)


@pytest.mark.parametrize("passes", [0, 2, 60, 120, 125])
def test_it_may_shrink_to_nothing(passes):
    def differences(x, passes):
        for _ in range(passes):
            x = (x[1:] - x[:-1]) / 2
        return x[0], len(x)

    assert_agrees(differences, lambda: [X, passes])
