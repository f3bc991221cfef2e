"""Branches and loops on traced tests give NumPy's answers, and most compile once."""

import math
import warnings

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same

MERGED, GUARDED = [], []


def merged(f):
    MERGED.append(f)
    return f


def guarded(f):
    GUARDED.append(f)
    return f


@merged
def arms_assign_and_write(x):
    total, counts, path = 0.0, np.zeros(2), np.zeros(100)
    for k, v in enumerate(x):
        if v > 0.5:
            gain = v * v
            total += gain
            counts[0] += v
        elif 0 < v <= 0.5 and not total > 3:
            path[k] = np.sqrt(v)
        else:
            counts[1] -= v
            path[k] = counts[0]
    return total + counts @ counts + path.sum()


@merged
def expressions(x):
    total = 0
    for a, b in zip(x, x[::-1], strict=True):
        state = (a, b) if a > b or b < -1 else (b * 2, 1.0)
        total += max(a, 0) + min(a, b, 0.3) + state[0] * state[1]
    return total


@merged
def errors_count_only_where_taken(x):
    total = 0.0
    for v in x:
        index = int(v * 20)
        if v > 0:
            total += math.log(v)
        if 0 <= index < len(x):
            total += x[index]
    return total


def _huber(r):
    if abs(r) < 0.5:
        return 0.5 * r * r
    if r > 0:
        return r - 0.25
    return -r


@merged
def early_returns_and_continue(x):
    total = 0.0
    for v in x:
        if v < -1:
            continue
        total += _huber(v)
    return total


@merged
def costly_arms(x):
    state = np.linspace(0, 1, 100)
    for v in x:
        if v > 0:
            energy = state @ state
            state = state * np.cos(v) + energy / 100
        else:
            state = np.tanh(state + v)
    return state.sum()


@merged
def newton(x):
    root, step = np.ones_like(x), np.ones_like(x)
    count = 0
    while np.max(np.abs(step)) > 1e-13:
        step = (root**2 - np.exp(3 * x)) / (2 * root)
        root -= step
        count += 1
    return root.sum() + 0 * count


@merged
def break_on_convergence(x):
    y = 0
    for k in range(500):
        new = 0.5 * y + np.exp(x[0]) + x[k % 2] * 0
        if abs(new - y) < 1e-13:
            break
        y = new
    else:
        raise RuntimeError("no convergence")
    return new


@merged
def loops_within_loops(x):
    total = 0.0
    for v in x:
        while True:
            v = v * 0.5
            if abs(v) < 0.1:
                break
        total += v
    return total


class _Vehicle:
    limit = 0.4

    def __call__(self, x):
        speed = 0.0
        for push in x:
            speed += push
            if speed > self.limit:
                speed = self.limit + 0.1 * speed
        return speed


MERGED.append(_Vehicle())


class _Tank:
    level = 0.0

    def fill(self, inflow):
        self.level += inflow
        if self.level > 1:
            self.level = 1 + 0.1 * self.level
        return self.level


_TANK = _Tank()


@merged
def containers_and_objects(x):
    tank, seen, state = _Tank(), [], {"up": 0.0, "down": [1.0]}
    tank.level = _TANK.level = 0.0
    for v in x:
        if v > 0:
            seen.append(tank.fill(v))
            state["up"] += v
        else:
            seen.append(_TANK.fill(-v))
            state["down"][0] *= v
    return np.sum(np.array(seen) ** 2) + state["up"] * state["down"][0]


def _root(square, limit=100):
    root = 1.0
    for count in range(1000):
        step = (root * root - square) / (2 * root)
        root -= step
        if abs(step) < 1e-13:
            return root
        if count > limit:
            raise ArithmeticError("no convergence")
    raise AssertionError


@merged
def returns_and_raises_in_a_loop(x):
    return sum(_root(np.exp(3 * v)) for v in x[:3])


@guarded
def appends(x):
    kept = [x[0]]
    for v in x:
        if v > 0:
            kept.append(v)
    return sum(kept) * len(kept)


@merged
def changes_state_in_a_helper(x):
    count = 0

    def bump(v):
        nonlocal count
        count += 1
        return v

    total = 0.0
    for v in x:
        total += bump(v) if v > 0 else -v
    return total * count


@guarded
def advances_an_iterator(x):
    weights, total = iter(range(100)), 0.0
    for v in x:
        if v > 0:
            total += next(weights) * v
    return total + x[0]


@guarded
def writes_through_a_chosen_array(x):
    a, b = np.zeros(2), np.ones(2)
    for v in x:
        target = a if v > 0 else b
        target += v
    return a[0] * b[1]


@guarded
def arms_disagree(x):
    total = 0.0
    for v in x:
        if v > 0:
            part, name = x[:2], "a"
        else:
            part, name = x[:3], "bc"
        total += part.sum() * len(name)
    return total


def _halvings(v):
    return v if abs(v) < 0.2 else _halvings(v / 2) * 1.5


@guarded
def recursion(x):
    return sum(_halvings(v) for v in x)


@merged
def indexes_a_list_in_a_while(x, rates=(0.5, 0.25) * 25):
    k, v = 0, np.exp(x[0]) * 100
    while v > 1:
        v, k = v * rates[k] * [x[1] ** 0, np.cos(x[2])][k % 2], k + 1
    return v


@guarded
def indexes_a_list_of_functions_in_a_while(x):
    k, v = 0, np.exp(x[0]) * 100
    while v > 2:
        v, k = [np.sqrt, np.log][k % 2](v), k + 1
    return v


def check(f, calls):
    rng, g = np.random.default_rng(0), tj.value_and_grad(f, backend="numpy")
    for _ in range(calls):
        x, direction = rng.normal(size=(2, 7))
        value, gradient = g(x)
        assert_same(value, np.float64(f(x)))
        slope = (f(x + 1e-6 * direction) - f(x - 1e-6 * direction)) / 2e-6
        np.testing.assert_allclose(gradient @ direction, slope, rtol=1e-5, atol=1e-6)
    return g, x


@pytest.mark.parametrize("f", MERGED)
def test_merged(f):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        g, x = check(f, 10)
    assert g.cache_info().misses == 1, g.explain(x).notes


@pytest.mark.parametrize("f", GUARDED)
def test_what_cannot_merge_is_guarded_and_explained(f):
    g, x = check(f, 5)
    assert any("not merged" in note for note in g.explain(x).notes)


@pytest.mark.parametrize("f", [arms_assign_and_write, costly_arms, newton])
def test_compiled_code_agrees(f):
    x = np.random.default_rng(1).normal(size=7)
    assert_same(tj.value_and_grad(f)(x), tj.value_and_grad(f, backend="numpy")(x))


def test_an_error_in_the_arm_that_is_taken_is_raised():
    def f(x):
        return sum(math.log(v + 1) if v < 0 else v for v in x)

    g = tj.jit(f, backend="numpy")
    assert g(np.arange(5.0)) == 10
    with pytest.raises(ValueError, match=r"domain|expected"):
        g(np.arange(5.0) - 3)


def test_a_raise_in_a_merged_loop_is_reached():
    g = tj.jit(lambda square: _root(square, 8), backend="numpy")
    assert_same(g(np.float64(9)), np.float64(3))
    with pytest.raises(ArithmeticError, match="no convergence"):
        g(np.float64(1e20))
    assert_same(g(np.float64(16)), np.float64(4))


def test_a_python_number_stays_weak_beside_float32():
    def f(x, y):
        total = 0.5
        for v in x:
            if v > 0:
                total = v
        return y * total

    g, y = tj.jit(f, backend="numpy"), np.float32([1, 2])
    for x in (-np.ones(5), np.ones(5)):
        assert_same(g(x, y), f(x, y))


@pytest.mark.parametrize(
    ("start", "term", "end"),
    [
        (0, np.int8(3), lambda t: (t + 100) * 2),
        (0, np.float32(3), lambda t: t + 0.1),
        (0, np.float64(3), lambda t: np.int8([1, 2]) + t),
        (0, np.int64(3), lambda t: np.int8([1, 2]) + t),
        (2**60 + 1, 0.5, lambda t: t % 2 == 1),
    ],
)
def test_a_python_number_is_not_widened_where_that_shows(start, term, end):
    def f(x):
        total = start
        for v in x:
            if v > 0:
                total += term
        return end(total)

    g = tj.jit(f, backend="numpy")
    assert_same(g(-np.ones(5)), f(-np.ones(5)))


@pytest.mark.parametrize("end", [lambda total, n: total / n, lambda total, n: 1 / total])
def test_a_widened_number_keeps_pythons_error(end):
    def f(x):
        total = count = 0
        for v in x:
            if v > 0:
                total, count = total + v, count + 1
        return end(total, count)

    g, x = tj.value_and_grad(f, backend="numpy"), np.arange(1.0, 6)
    assert_same(g(x)[0], f(x))
    with pytest.raises(ZeroDivisionError):
        g(-x)
    assert_same(g(x - 2)[0], f(x - 2))
    assert g.cache_info().currsize == 1


def test_a_chained_comparison_reads_its_middle_once():
    def f(x):
        read = []
        return sum(v if 0 < (read.append(v) or v) < 1 else 0.5 * v for v in x) + len(read)

    assert check(f, 3)[0].cache_info().misses == 1


def test_an_exit_counts_only_in_the_arm_that_is_taken():
    def stop():
        raise SystemExit(3)

    g = tj.jit(lambda x: sum(stop() if v > 9 else v for v in x), backend="numpy")
    assert g(np.ones(5)) == 5
    with pytest.raises(SystemExit):
        g(np.arange(5.0) * 3)


def test_a_merged_array_keeps_its_layout():
    def f(x, count):
        y, k = x.T * 1, 0
        while k < count:
            y, k = y * 2, k + 1
        y.reshape(-1)[0] = 0
        return y

    g, x = tj.jit(f, backend="numpy"), np.arange(1.0, 7).reshape(2, 3)
    for count in (5, 0, 9):
        assert_same(g(x, count), f(x, count))
    assert g.cache_info().misses == 1


def test_a_lone_branch_keeps_the_type_of_each_arm():
    f = lambda x: max(x[0], 0)
    g = tj.jit(f, backend="numpy")
    for x in (np.ones(1), -np.ones(1)):
        assert_same(g(x), f(x))


def test_code_with_no_source_or_changed_source_falls_back_to_guards(tmp_path):
    text = "def f(x):\n t = 0.0\n for v in x:\n  if v > 0:\n   t += v\n return t"
    path = tmp_path / "model.py"
    path.write_text(text.replace("+=", "-="))
    for file in ("<stdin>", str(path)):
        namespace = {}
        exec(compile(text, file, "exec"), namespace)
        g, rng = tj.jit(namespace["f"], backend="numpy"), np.random.default_rng(0)
        with pytest.warns(tj.PerformanceWarning, match=":4 needs a traced value"):
            for x in rng.normal(size=(12, 8)):
                assert g(x) == namespace["f"](x)


def test_python_branches_work_under_vmap_and_in_a_scan():
    def step(level, inflow):
        while level > 1:
            level = level - 1
        return level + _huber(inflow), max(level, 0)

    x = np.random.default_rng(2).normal(size=6)
    assert_same(tj.vmap(_huber, backend="numpy")(x), np.array([_huber(v) for v in x]))
    level, levels = np.float64(3.5), []
    for v in x:
        level, seen = step(level, v)
        levels.append(seen)
    scanned = tj.jit(lambda x: tj.scan(step, np.float64(3.5), x), backend="numpy")
    assert_same(scanned(x), (level, np.array(levels)))
    sums = tj.vmap(lambda v: np.ones(2 if v > 0 else 3).sum(), backend="numpy")(x)
    assert_same(sums, np.where(x > 0, 2.0, 3.0))
    with pytest.raises(tj.TraceError, match="row to row"):
        tj.vmap(lambda v: np.ones(2 if v > 0 else 3), backend="numpy")(x)
