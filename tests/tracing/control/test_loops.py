"""A `for` is traced once, whatever it runs over and whatever state it keeps."""

import dataclasses
import itertools
import math
import traceback
import types

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same
from tests.tracing.control.once import N, X, assert_as_python, assert_traced_once, cases

ONCE, OTHERS = [], []
once, other = cases(ONCE), cases(OTHERS)


@once
def ranges(x):
    total = 0
    for k in range(len(x) - 1, 2, -2):
        total += x[k] * k
    for k in reversed(range(1, len(x), 2)):
        total = 0.9 * total + x[k]
    return total + k


@once
def wrappers(x):
    total = 0.0
    for k, (a, b) in enumerate(zip(x, reversed(x), strict=True), start=3):
        total += a * b / k
    for a, b in itertools.pairwise(x.reshape(-1, 2)):
        total += a @ b
    return total


@once
def products(x):
    table, total = x.reshape(-1, 2), 0.0
    for i, j in itertools.product(range(len(table)), range(2)):
        total = 0.99 * total + table[i, j]
    for index in np.ndindex(table.shape):
        total = 0.99 * total + table[index] ** 2
    for (i, j), value in np.ndenumerate(table):
        total += value * (i - j) / 100
    return total


@once
def exits(x):
    total = 0.0
    for value in x:
        if value < -1:
            continue
        while abs(value) > 0.3:
            value = value / 2
        total += value**2
        if total > 1e3:
            break
    else:
        total *= 2
    return total


@once
def an_early_return(x):
    for k in range(len(x)):
        if k > 70 and x[k] > 1:
            return x[k] ** 2
    return x[0]


@once
def swapped_arrays(x):
    u, v = x[:8].copy(), np.zeros(8)
    for value in x:
        for i in range(1, 7):
            v[i] = (u[i - 1] + u[i + 1]) / 2 + value
        u, v = v, u
    return np.sum(u**2) + v[3]


@once
def objects_and_helpers(x):
    class Filter:
        level, count = 0.0, 0

        def update(self, value):
            self.count += 1
            self.level += (value - self.level) / self.count

    own, state = Filter(), {"best": -math.inf, "layers": [x[:2], x[2:4]]}
    for value in x:
        own.update(value)
        state["best"] = max(state["best"], own.level)
        for k in range(2):
            state["layers"][k] = np.tanh(state["layers"][k - 1] + value)
    return own.level + state["best"] + np.sum(state["layers"]) + np.zeros(own.count).size


@dataclasses.dataclass(frozen=True)
class State:
    position: np.ndarray
    speeds: list


@once
def containers_that_are_made_anew(x):
    first = {"level": 0, "rate": x[0]}
    table, state, pair = first, State(x[:2], [0.0, 1.0]), ([x[1]], 0.5)
    for value in x:
        table = {name: 0.9 * item + value for name, item in table.items()}
        for _ in range(20):
            speeds = [0.99 * speed - state.position[0] / 50 for speed in state.speeds]
            state = State(state.position + 0.01 * speeds[1], speeds)
        pair = [np.sin(pair[0][0] + pair[1])], value
    return table["rate"] * first["rate"] + state.position[1] + pair[0][0] + (table is first)


@once
def a_long_list_that_is_made_anew(x):
    previous = [0.0] * 40
    for value in x:
        row = [value] * 40
        for j in range(1, 40):
            row[j] = 0.5 * (previous[j] + np.tanh(row[j - 1]))
        previous = row
    return row[-1] + previous[5]


@once
def bounds_from_data(x):
    starts, total = np.cumsum(np.arange(len(x)) % 3) // 2, 0.0
    for row in range(len(x) - 1):
        for k in range(starts[row], starts[row + 1]):
            total += x[k] * x[row]
    return total


@once
def a_variable_that_the_first_pass_makes(x):
    total, best = 0.0, None
    for k, value in enumerate(x):
        if k > 0:
            total += (value - previous) ** 2  # noqa: F821
        if best is None or value < best:
            best = value
        previous = value  # noqa: F841
    return total + best


@once
def float32_totals(x):
    x, y, positive = x.astype(np.float32), np.zeros(len(x), np.float32), 0.0
    for i in range(len(x)):
        total = 0
        for j in range(i % 3):
            total += x[i - j]
        y[i] = total
        if x[i] > 1:
            positive += x[i]
    return y, positive


@once
def a_test_behind_the_loop(x):
    total = 0.0
    for value in x:
        if value > 100:
            raise ValueError("too large")
        total += math.exp(value) ** 0.5
    if not np.isfinite(total):
        raise ValueError("diverged")
    return np.float64(total)


@pytest.mark.parametrize("function", ONCE, ids=lambda f: f.__name__)
def test_traced_once(function):
    assert_traced_once(function)


@other
def a_swap_that_another_name_sees(x):
    u, v = x[:4].copy(), np.zeros(4)
    first = u
    for value in x[:61]:
        v[:] = u + value
        u, v = v, u
    return first, u, v


@other
def a_container_that_is_changed_and_made_anew(x):
    first = state = [0.0, 1.0]
    for value in x:
        state[0] += value
        state = [state[1], state[0]]
    return first, state


@other
def an_old_container_that_is_kept_or_compared(x):
    first = state = before = [0.0]
    for value in x:
        before, state = state, [state[0] + value]
    again = first
    for value in x:
        again = [again[0] + value + (again is first)]
    return before, state, again


@other
def no_pass_to_make_it_anew(x):
    first = state = [0.0]
    for k in range(int(x[0] > 100) * 50):
        state = [state[0] + x[k]]
    for k in range(N):
        x[k] += 1
    state[0] = 2.0
    return first


@other
def a_write_to_what_it_runs_over(x):
    for k, value in enumerate(x):
        x[(k + 1) % N] += value / 2


@other
def an_int_that_outgrows_64_bits(x):
    count = 1
    for _ in range(N):
        count *= 3
    return x[0] * (count % 7)


@other
def keys_from_the_index(x):
    found = types.SimpleNamespace()
    for k in range(N):
        setattr(found, f"x{k % 3}", x[k])
    return vars(found)


@pytest.mark.parametrize("function", OTHERS, ids=lambda f: f.__name__)
def test_what_a_carry_cannot_hold_is_still_right(function):
    assert_as_python(function, X)


def oscillator(p, steps):
    x, v = 1.0, 0.0
    for _ in range(steps):
        v -= 1e-3 * p * x
        x += 1e-3 * v
    return x


def test_a_new_number_of_steps_is_not_traced_again(monkeypatch):
    compiled = tj.value_and_grad(oscillator)
    compiled(2.0, 1000)
    monkeypatch.setattr("tracejit.tracing.recording._record_until_settled", None)
    for steps in (20_000, 3, 0):
        value, slope = compiled(2.0, steps)
        assert value == pytest.approx(oscillator(2.0, steps))
        ahead, behind = oscillator(2.0 + 1e-6, steps), oscillator(2.0 - 1e-6, steps)
        assert slope == pytest.approx((ahead - behind) / 2e-6, abs=1e-6)


def test_an_error_on_a_late_pass_has_its_line_and_keeps_earlier_writes():
    def f(x, y):
        for k in range(1_000_000):
            y[k] = 2 * x[k]  # culprit

    x, y = np.ones(900_000), np.zeros(1_000_000)
    with pytest.raises(IndexError, match="index 900000 is out of bounds") as caught:
        tj.jit(f)(x, y)
    assert traceback.extract_tb(caught.tb)[-1].line.endswith("# culprit")
    assert y.sum() == 1_800_000


def test_a_handler_in_the_body_runs_on_its_pass_only():
    def f(x, divisors):
        total = 0.0
        for k in range(len(x)):
            try:
                total += float(x[k]) / float(divisors[k])
            except ZeroDivisionError:
                total = -total
        return total

    compiled = tj.jit(f, backend="numpy")
    for divisors in (np.ones(N), np.arange(N) % 50.0):
        assert_same(compiled(X, divisors), f(X, divisors))
