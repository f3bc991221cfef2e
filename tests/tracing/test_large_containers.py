"""Large lists and dicts give plain Python's answers, and are read only as far as they are used."""

import math

import numpy as np
import pytest

import tracejit as tj

COUNT = 3000


def floats(seed=0):
    return np.random.default_rng(seed).normal(size=COUNT).tolist()


def total_in_a_loop(w, data):
    total = 0.0
    for value in data:
        total += (value - w) ** 2
    return total


def indexed_in_a_loop(w, data):
    total = 0.0
    for k in range(1, len(data)):
        total = 0.5 * total + math.sin(w * data[k]) * data[k - 1]
    return total


def zipped(w, data):
    return sum(w * a * k for k, a in zip(range(len(data)), data, strict=True))


@pytest.mark.parametrize(
    "function",
    [
        lambda w, data: np.mean((np.array(data) - w) ** 2),
        lambda w, data: np.sum(np.asarray(data, np.float32)[::2], dtype=float) * w / len(data),
        lambda w, data: np.sum(np.sin(data) * w) + np.dot(data, data) + data[7] * data[-2],
        lambda w, data: np.sum(np.full(len(data), w) - data),
        lambda w, data: w * sum(data) + max(data),
        total_in_a_loop,
        indexed_in_a_loop,
        zipped,
    ],
)
def test_a_long_list_of_floats_is_one_input(function):
    compiled = tj.value_and_grad(function, backend="numpy")
    for seed in range(2):
        value, slope = compiled(0.7, floats(seed))
        up, down = (function(0.7 + h, floats(seed)) for h in (1e-6, -1e-6))
        np.testing.assert_allclose(value, function(0.7, floats(seed)), 1e-7)
        np.testing.assert_allclose(slope, (up - down) / 2e-6, 1e-4)
        if function in (total_in_a_loop, indexed_in_a_loop, zipped):
            break  # slow to interpret
    graph = compiled.explain(0.7, floats()).graph
    assert "[16384]" not in graph and graph.count("\n") < 150


def test_other_numbers_lengths_and_rows_are_noticed():
    compiled = tj.jit(lambda data: (np.array(data), len(data)), backend="numpy")
    rows = [[1.0, 2]] * 300
    for data in (
        [0.5] * 300,
        [0.5] * 301,
        [1] * 300,
        [True] * 300,
        [1] * 299 + [0.5],
        [2**63] * 300,
        [0.5] * 299 + [1j],
        rows,
        list(map(tuple, rows)),
        [[1, 2]] * 300,
    ):
        got, length = compiled(data)
        np.testing.assert_array_equal(got, np.array(data), strict=True)
        assert length == len(data) and type(length) is int
    assert compiled.explain(rows).graph.count("\n") < 10
    with pytest.raises(ValueError):
        compiled([*rows[1:], [1.0]])


def test_a_number_that_does_not_fit_raises():
    narrow = tj.jit(lambda data: np.array(data, np.int8), backend="numpy")
    np.testing.assert_array_equal(narrow([3] * 300), np.full(300, 3, np.int8), strict=True)
    with pytest.raises(OverflowError):
        narrow([3] * 299 + [300])


def written(data, other):
    before = np.array(data)
    before[0] = 9
    data[1] = other[0] + data[2]
    data.append(4.0)
    return before, np.array(data), np.array(other), len(data)


def written_in_a_loop(data, other):
    for k in range(1, len(data)):
        data[k] = 0.5 * data[k - 1] + other[k]
    return (np.array(data),)


@pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")
@pytest.mark.parametrize("function", [written, written_in_a_loop])
def test_writes_reach_the_list_and_its_other_names(function):
    compiled = tj.jit(function, backend="numpy")
    for is_shared in (False, True):
        ours, theirs, other = floats()[:260], floats()[:260], floats(1)[:260]
        got = compiled(ours, ours if is_shared else other)
        np.testing.assert_equal(got, function(theirs, theirs if is_shared else other))
        assert ours == theirs


def test_a_row_that_is_changed_under_another_name():
    def change(rows, row):
        row[0] = 5.0
        return np.array(rows)[:2]

    compiled = tj.jit(change, backend="numpy")
    for is_shared in (False, True):
        rows = [[1.0, 2.0] for _ in range(260)]
        assert compiled(rows, rows[1] if is_shared else [0.0, 0.0])[1, 0] == 1 + 4 * is_shared


def test_the_length_and_truth_of_a_dict_read_no_entry():
    words = dict.fromkeys(range(1000), 0.0)

    def scaled(x):
        return x * len(words) + words[3] if words else -x

    compiled = tj.jit(scaled, backend="numpy")
    for change in (lambda: None, lambda: words.update({4: "other"}), words.popitem, words.clear):
        change()
        assert compiled(2.0) == scaled(2.0)
    assert compiled.cache_info().misses == 3


def test_the_length_of_a_dict_that_the_call_changes():
    words = dict.fromkeys(range(1000), 0)

    @tj.jit(backend="numpy")
    def grown(x):
        words[3] = words["new"] = len(words)
        return x * len(words)

    assert [grown(1), grown(1)] == [1001, 1001] and words["new"] == 1001


def test_a_few_items_of_a_captured_list_leave_the_rest_unread():
    arrays = [np.full(2, float(k)) for k in range(1000)]

    def used(x):
        arrays[5][0] += 1
        return x * arrays[5] + arrays[900]

    compiled = tj.jit(used, backend="numpy")
    np.testing.assert_array_equal(compiled(2.0), [912, 910])
    arrays[0], arrays[900] = "other", np.zeros(2)
    np.testing.assert_array_equal(compiled(2.0), [14, 10])
    assert compiled.cache_info().misses == 1
    del arrays[900:]
    with pytest.raises(IndexError):
        compiled(2.0)
    assert arrays[5][0] == 8


def test_a_long_dict_among_the_arguments_is_read_by_key():
    def looked_up(x, prices):
        prices["seen"] = prices.get("seen", 0) + 1
        return x * prices["k7"]

    prices = {f"k{k}": float(k) for k in range(300)} | {"seen": 0}
    compiled = tj.jit(looked_up, backend="numpy")
    assert compiled(2.0, prices) == 14
    prices |= {"k7": 1.5, "k8": "other"}
    assert compiled(2.0, prices) == 3 and prices["seen"] == 2 and compiled.cache_info().misses == 1


def test_long_containers_can_be_differentiated():
    def loss(prices, weights):
        return sum(x * x for x in prices.values()) + np.sum(np.array(weights) ** 3)

    prices, weights = {f"k{k}": float(k) for k in range(260)}, floats()[:260]
    by_price, by_weight = tj.grad(loss, (0, 1), backend="numpy")(prices, weights)
    assert type(by_price) is dict and by_price == {key: 2 * x for key, x in prices.items()}
    assert type(by_weight) is list
    np.testing.assert_allclose(by_weight, 3 * np.square(weights))
