"""An operation on Python ints is exact up to the last one that fits 64 bits, and raises past it."""

import operator

import numpy as np
import pytest

import tracejit as tj

LOWEST, HIGHEST = -(2**63), 2**63 - 1
EDGES = [LOWEST, LOWEST + 1, LOWEST // 3, LOWEST // 3 + 1, -(2**32), -3, -1, 0, 1, 3, 2**31, 2**32]
EDGES += [HIGHEST // 3, HIGHEST // 3 + 1, HIGHEST - 3, HIGHEST - 1, HIGHEST]
OPERATORS = [operator.add, operator.sub, operator.mul, operator.floordiv]


def assert_as_python(function, samples, backend):
    compiled = tj.jit(lambda x: function(*[int(k) for k in x]), backend=backend)
    for sample in samples:
        try:
            expected = function(*sample)
        except ZeroDivisionError:
            continue
        if LOWEST <= expected <= HIGHEST:
            assert compiled(np.array(sample)) == expected
        else:
            with pytest.raises(OverflowError):
                compiled(np.array(sample))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("function", OPERATORS)
def test_two_run_time_ints(function, backend):
    assert_as_python(function, [(x, y) for x in EDGES for y in EDGES], backend)


@pytest.mark.parametrize("function", OPERATORS)
def test_with_a_constant(function):
    samples = [(x,) for x in EDGES]
    for known in (LOWEST, -3, -1, 0, 1, 3, HIGHEST):
        assert_as_python(lambda x, known=known: function(x, known), samples, "numpy")
        assert_as_python(lambda x, known=known: function(known, x), samples, "numpy")


@pytest.mark.parametrize("function", [operator.neg, abs])
def test_one_operand(function):
    assert_as_python(function, [(x,) for x in EDGES], "numpy")
