"""Each limit gives its line and a remedy, and lets what is just inside it pass."""

import itertools
import random

import numpy as np
import pytest

import tracejit as tj
from tracejit.tracing.core import limits

X = np.array([0.5, 1.0, 1.5])


def test_an_endless_trace_is_stopped_even_through_a_handler(monkeypatch):
    def f(x):
        for _ in itertools.count():
            x = x + 1

    def in_a_body(x):
        try:
            return tj.fori_loop(0, 2, lambda _, x: f(x), x)
        except Exception:
            return x

    monkeypatch.setattr(limits, "MAX_TRACED", 1000)
    for function in (f, in_a_body):
        with pytest.raises(tj.TraceError, match=r"1,000 operations.\n +x = x \+ 1\n.*scan"):
            tj.jit(function)(X)


def test_only_operations_that_stay_unrolled_count_towards_compiling(monkeypatch):
    def f(x, shifts):
        for shift in iter(shifts):
            x = np.sin(x) if shift else np.roll(x, 1)
        return x.sum()

    monkeypatch.setattr(limits, "MAX_COMPILED", 100)
    gradient, irregular = tj.grad(f, static_argnums=1), random.Random(0).choices([0, 1], k=300)
    assert np.all(gradient(X, (1,) * 300) > 0)
    with pytest.raises(tj.TraceError, match=r"limit for compiling is 100.\n +x = np.sin.*\n.*scan"):
        gradient(X, tuple(irregular))


def nest(x, levels):
    return tj.fori_loop(0, 1, lambda _, x: nest(x, levels - 1), x) if levels else np.sin(x)


def test_nesting():
    gradient = tj.grad(lambda x, levels: nest(x, levels).sum(), static_argnums=1)
    with pytest.raises(tj.TraceError, match=r"test_limits.py:\d+ nests .* 40 levels"):
        gradient(X, limits.MAX_NESTING)
    np.testing.assert_allclose(gradient(X, limits.MAX_NESTING - 1), np.cos(X))


def test_a_recursion_through_cond_is_refused():
    def halve(x):
        return tj.cond(x < 1, lambda: x, lambda: halve(x / 2))

    with pytest.raises(tj.TraceError, match="while_loop"):
        tj.jit(halve)(5.0)


def test_an_argument_too_deep_for_python_gets_a_remedy():
    tree = X
    for _ in range(2000):
        tree = [tree]
    with pytest.raises(RecursionError) as caught:
        tj.jit(lambda tree: tree)(tree)
    assert "flatten the argument" in caught.value.__notes__[0]
