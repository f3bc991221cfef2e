"""Loops that must unroll: a long one is reported, and a hopeless one refused before the limit."""

import warnings

import numpy as np
import pytest

import tracejit as tj
from tracejit.tracing.control.loops import unrolled
from tracejit.tracing.core import limits

X = np.array([0.5, 1.0, 1.5])
MANY = 10**9


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(unrolled, "_STRETCH", 16)
    monkeypatch.setattr(unrolled, "_LONG", 500)
    monkeypatch.setattr(limits, "MAX_TRACED", 4000)


def forever(x, n):
    while True:  # culprit
        x = x + 1


def never_counts(x, n):
    k, end = 0, 10
    while k < end:  # culprit
        x = np.sin(x)


def with_names(x, n):
    for k in range(n):  # culprit
        x = x + len(str(k))
    return x


def in_a_callee(x, n):
    for _ in range(2):
        with_names(x, MANY)


@pytest.mark.parametrize("f", [forever, never_counts, with_names, in_a_callee])
def test_a_hopeless_loop_is_named(f):
    with pytest.raises(tj.TraceError, match=r"has a loop .*\n.*# culprit\n"):
        tj.jit(f, backend="numpy")(X, MANY)


def test_a_long_one_gives_one_warning_with_its_line_and_reason():
    compiled = tj.jit(with_names, backend="numpy")
    with warnings.catch_warnings(record=True) as log:
        warnings.simplefilter("always")
        for n in (600, 600, 601):
            np.testing.assert_equal(compiled(X, n), with_names(X, n))
    (warning,) = log
    assert warning.category is tj.PerformanceWarning
    assert f":{with_names.__code__.co_firstlineno + 1}" in str(warning.message)
    assert "needs a value in Python" in str(warning.message)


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
