"""Hopeless loops are refused long before the limit, and loops that only look like them are not."""

import numpy as np
import pytest

import tracejit as tj
from tracejit.tracing.core import limits, state

X = np.array([0.5, 1.0, 1.5])
MANY = 10**9


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(state, "LOOK_EVERY", 16)
    monkeypatch.setattr(limits, "MAX_TRACED", 2000)


def forever(x, n):
    while True:  # culprit
        x = x + 1


def never_counts(x, n):
    k, end = 0, 10
    while k < end:  # culprit
        x = np.sin(x)


def traced_bound(x, n):
    for _ in range(1, n - len(X)):  # culprit
        for _inner in range(5):
            x = x + 1


def global_bound(x):
    for _ in range(int(MANY / 2)):  # culprit
        x = x + 1 if x[0] > 0 else x


def in_a_callee(x, n):
    for _ in range(2):
        global_bound(x)


@pytest.mark.parametrize("f", [forever, never_counts, traced_bound, in_a_callee])
def test_a_hopeless_loop_is_named(f):
    with pytest.raises(tj.TraceError, match=r"has a loop .*\n.*# culprit\n.*scan"):
        tj.jit(f, backend="numpy")(X, MANY)


def left_early(x):
    for k in range(MANY):
        x = x + 1
        if k == 200:
            break
    while True:
        x, k = x + 1, k - 1
        if not k:
            return x


def ended_by_an_exception(x):
    numbers = iter([1.0] * 200)
    try:
        while True:
            x = x + next(numbers)
    except StopIteration:
        return x


def ended_by_a_callee(x):
    k = 0

    def count():
        nonlocal k
        k += 1

    while k < 200:
        x = x + 1
        count()
    return x


def one_costly_pass(x):
    for k in range(400):
        for _ in range(300 if k == 0 else 1):
            x = x + 1
    return x


def after_the_loop(x):
    k = 0
    while k:
        pass
    else:
        for _ in range(200):
            x = x + 1
    return x


@pytest.mark.parametrize(
    "f", [left_early, ended_by_an_exception, ended_by_a_callee, one_costly_pass, after_the_loop]
)
def test_a_loop_that_ends_in_time_is_traced(f):
    np.testing.assert_equal(tj.jit(f, backend="numpy")(X), f(X))
