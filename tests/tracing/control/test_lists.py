"""Lists that loops grow or index, and comprehensions, against plain Python."""

import collections
import dataclasses
import heapq
import math
import types

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same
from tests.tracing.control.once import (
    N,
    X,
    assert_as_python,
    assert_traced_once,
    cases,
    size_of_trace,
)

ONCE, OTHERS = [], []
once, other = cases(ONCE), cases(OTHERS)
Point = collections.namedtuple("Point", "t x")


@once
def grown_and_summed(x):
    terms = []
    for k, value in enumerate(x):
        terms.append(value**2 / (1 + k))
    return np.sum(terms) + sum(terms) + max(terms) - min(terms) + np.mean(terms) + len(terms)


@once
def reads_its_last_items(x):
    path = [0.5, 1]
    for value in x:
        path.append(0.5 * path[-1] - 0.2 * path[-2] + np.tanh(value))
    return np.sum(np.array(path) ** 2) + path[0] + path[7] + path[-1]


@once
def arrays_by_index(x):
    path = [x[:3]]
    for k in range(len(x)):
        path += [np.tanh(path[k] + x[k])]
    joined = np.stack(path, axis=1), np.concatenate(path), np.vstack(path), np.column_stack(path)
    return sum(np.sum(np.cumsum(part.ravel()) ** 2) for part in (*joined, np.hstack(path))) / 1e6


@once
def only_after_the_first_pass(x):
    found = []
    for k in range(len(x)):
        found.append(x[k] + (np.sin(found[-1]) if k else 0))
    return found[-1]


@once
def on_some_passes(x):
    kept = []
    for value in x:
        if value > 0:
            kept.append(value * (kept[-1] if len(kept) > 0 else 1.0) if kept else value)
    return np.sum(np.array(kept))


@once
def on_both_paths(x):
    signs = []
    for value in x:
        if value > 0:
            signs.append(value)
        else:
            signs.append(0)
    return np.dot(signs, x)


@once
def in_a_nest(x):
    gaps = []
    for i in range(len(x) // 4):
        for j in range(i):
            gaps.append((x[i] - x[j]) ** 2)
    return np.mean(gaps)


@once
def a_table_of_numbers(x):
    best = [0] * (len(x) + 1)
    for i in range(len(x)):
        best[i + 1] = max(best[i], best[i - 1] + x[i])
    return best[-1]


@once
def filled_in(x):
    found = [None] * len(x)
    for i in reversed(range(len(x))):
        found[i] = x[i] * x[: i + 1].size
    return np.std(found)


@once
def tuples(x):
    points, position = [], 0.0
    for k, value in enumerate(x):
        position = 0.9 * position + value
        points.append(Point(k * 0.1, position))
    total = np.sum(np.array(points) ** 2)
    for t, position in points:
        total += t * position
    return total + points[-1].x


@once
def short_lists(x):
    table = [[0.0, 1.0]]
    for value in x:
        table.append([table[-1][1], np.sin(table[-1][0] + value)])
    return np.sum(np.array(table) ** 2)


@once
def a_matrix(x):
    points = x[::3]
    return np.sum(np.array([[np.exp(-((a - b) ** 2)) for a in points] for b in points]) @ points)


@dataclasses.dataclass
class Log:
    values: list = dataclasses.field(default_factory=list)


@once
def in_a_field(x):
    log = Log()
    for value in x:
        log.values.append(value**2)
    return np.mean(log.values)


@once
def in_an_attribute(x):
    model = types.SimpleNamespace(history=[], level=0.0)
    for value in x:
        model.level += 0.1 * (value - model.level)
        model.history.append(model.level)
    return np.sum((x - model.history) ** 2)


@once
def sliced_and_joined(x):
    values = [np.sin(value) for value in x]
    values.append(x[0])
    values.reverse()
    both = values[1::2] + [x[1]] + values[::-3]  # noqa: RUF005
    return sum(a * b for a, b in zip(both[1:], both, strict=False))


@once
def until_a_break(x):
    found, level = [], 0.0
    for k in range(10**9):
        level += abs(x[k % len(x)])
        found.append(level)
        if level > 3 * len(x):
            break
    return np.mean(found)


@once
def by_a_while(x):
    times, t = [], x[0] ** 2
    while t < 3 * len(x):
        t = t + 0.5 + x[len(times) % len(x)] ** 2 / 10
        times.append(t)
    return sum(times)


@once
def as_a_stack(x):
    stack, total = [], 0.0
    for value in x:
        while len(stack) > 0 and stack[-1] < value:
            total += stack.pop() * value
        stack.append(value)
    return total


@once
def returned(x):
    numbers, arrays, pairs = [1], [x[:2]], []
    for k, value in enumerate(x):
        numbers.append(numbers[-1] + value)
        arrays.append(arrays[-1] * value)
        pairs.append((k, float(value), value > 0))
    return numbers, arrays, pairs


@once
def comprehensions(x):
    n = len(x) // 4
    rows = np.array([np.sin(x[:4] * i) for i in range(n)])
    pairs = sum(x[i] * x[j] for i in range(n) for j in range(i) if (i + j) % 3)
    return rows.sum() + pairs + sum([v**2 for v in x], 1.0) + max(abs(v) for v in x if v < 1)


@once
def comprehensions_in_a_loop(x):
    y = np.zeros(len(x) // 4)
    for i in range(len(y)):
        y[i] = x[i] - 0.1 * sum(y[j] / (i - j) for j in range(i))
        y[i] += 0.1 * np.sum([x[j] * y[j] for j in range(20)]) / (1 + i)
    return y @ y


@once
def builtins_on_an_array(x):
    return sum(x**2) + max(x) + min(x)


ONCE.append(lambda x: sum(np.exp(-(v**2)) * k for k, v in enumerate(x)))


@pytest.mark.parametrize("function", ONCE, ids=lambda f: f.__name__)
def test_traced_once(function):
    assert_traced_once(function)


@pytest.mark.parametrize("function", [reads_its_last_items, arrays_by_index, as_a_stack])
def test_compiled(function):
    assert_traced_once(function, backend="cpu")


@other
def one_array_many_times(x):
    state, path = x[:2].copy(), []
    for value in x:
        state += value
        path.append(state)
    return np.array(path)


@other
def written_in_the_next_pass(x):
    state, path = x[:2].copy(), []
    for value in x:
        state *= 0.5
        state = state + value
        path.append(state)
    return np.array(path)


@other
def written_after_the_loop(x):
    state, path = x[:2], []
    for value in x:
        state = state + value
        path.append(state)
    state[0] = 7.0
    path[3][1] = 8.0
    return np.array(path)


@other
def views_of_what_is_written(x):
    state, path = x[:4].copy(), []
    for value in x:
        path.append(state[:2])
        state[0] = value
    return np.array(path)


@other
def an_inner_list_that_changes(x):
    first, second = [], []
    for value in x:
        row = [value, 0.0]
        first.append(row)
        row[1] = 1.0
    for value in x:
        second.append([value, 0.0])
    second[5][1] = 2.0
    return np.array(first), np.array(second)


@other
def a_matrix_that_is_indexed(x):
    table = [[a * b for a in x[:20]] for b in x[:20]]
    table[2][3] = 0.0
    return table


@other
def of_several_shapes(x):
    return np.concatenate([x[:k] for k in range(60)])


@other
def of_objects(x):
    return sum(point.x for point in [types.SimpleNamespace(x=value) for value in x])


@other
def as_a_heap(x):
    found = [value * 2 for value in x[:50]]
    heapq.heapify(found)
    for value in x[:5]:
        heapq.heappush(found, value)
    return found[0], len(found), sorted(found)[3]


@other
def grown_while_it_is_read(x):
    found = [+value for value in x]
    for k, value in enumerate(found):
        if k < 50:
            found.append(value * 2)
    return np.array(found)


@other
def with_two_names(x):
    first = second = []
    for value in x:
        first.append(value)
        second.append(len(first))
    return first is second, first[-1], isinstance(first, list), type(first) is list


@other
def a_memo_with_holes(x):
    memo = [None] * len(x)
    for k in range(0, len(x), 2):
        memo[k] = x[k]
    return memo, memo[3] is None


@other
def closures(x):
    functions = [lambda: x[k] for k in range(len(x))]  # noqa: B023
    return functions[0]()


@other
def plain_numbers(x):
    tenths = [0.1 * k for k in range(N)]
    return x[[k * k % N for k in range(N)]] * sum(0.1 for _ in range(N)), math.fsum(tenths), tenths


@other
def another_sum(x):
    sum = np.fromiter
    return sum((value * 2 for value in x), float)


@pytest.mark.parametrize("function", OTHERS, ids=lambda f: f.__name__)
def test_what_rows_cannot_hold_is_still_right(function):
    assert_as_python(function, X)


def test_a_captured_list_grows_on_each_call():
    def make():
        history = ["start"]

        def f(x):
            history.append(0)
            for value in x:
                if value > 0:
                    history.append(value * len(history))
            history.append(1.5)
            return len(history)

        return f, history

    (plain, expected), (function, found) = make(), make()
    assert size_of_trace(function, X) < N
    compiled = tj.jit(function, backend="numpy")
    for x in (X, -X, X):
        assert compiled(x) == plain(x)
    assert_same(found, expected)


def test_an_index_past_the_end():
    def f(x, last):
        found = []
        for k, value in enumerate(x):
            found.append(value + (found[k - 1 + (k == last)] if k else 0))
        return found[-1]

    compiled = tj.jit(f, backend="numpy")
    assert_same(compiled(X, -1), f(X, -1))
    with pytest.raises(IndexError, match="list index out of range"):
        compiled(X, 100)


def test_a_later_call_that_needs_more_room():
    compiled = tj.jit(by_a_while, backend="numpy")
    for x in (X[:60] * 10, X[:60] / 10, X[:60] * 10):
        assert_same(compiled(x), by_a_while(x))
