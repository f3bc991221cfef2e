"""Checks that a function's loops are traced once, and that it gives what plain Python does."""

import copy
import warnings

import numpy as np

import tracejit as tj
from tests.comparison import assert_same
from tests.transforms.samples import all_nodes
from tracejit.tracing.core.hints import Hints
from tracejit.tracing.recording import Call, dry_trace

N = 120
X = np.random.default_rng(0).normal(size=N)


def size_of_trace(function, *args):
    call = Call(function, lambda f, *given: f(*given), copy.deepcopy(args), {})
    return len(list(all_nodes(dry_trace(call, Hints()).graph)))


def assert_as_python(function, *args, backend="numpy"):
    mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
    assert_same(tj.jit(function, backend=backend)(*mine), function(*theirs))
    assert_same(mine, theirs)


def assert_slope(function, x, *args, backend="numpy"):
    direction = np.random.default_rng(1).normal(size=x.shape)
    gradient = tj.grad(function, backend=backend)(x.copy(), *args)
    ahead, behind = (function(x + h * direction, *args) for h in (1e-6, -1e-6))
    found, expected = np.vdot(gradient, direction), (ahead - behind) / 2e-6
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def assert_traced_once(function, backend="numpy"):
    """`function` takes a vector, whose length decides the number of passes."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", tj.PerformanceWarning)
        sizes = [size_of_trace(function, np.resize(X, n)) for n in (N, N + 24)]
        assert sizes[1] <= sizes[0] + 4, "the trace grows with the passes"
        assert_as_python(function, X, backend=backend)
        if isinstance(function(X.copy()), np.float64):
            assert_slope(function, X, backend=backend)


def cases(table):
    def register(function):
        table.append(function)
        return function

    return register
