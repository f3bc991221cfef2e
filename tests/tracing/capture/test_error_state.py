"""`np.errstate` that asks for errors never lets an infinity or a NaN through in their place."""

import numpy as np
import pytest

import tracejit as tj


def in_a_block(x):
    try:
        with np.errstate(all="raise"):
            return np.log(x)
    except FloatingPointError:
        return 0 * x


@np.errstate(divide="raise", invalid="raise")
def decorated(x):
    return np.log(x)


@pytest.mark.parametrize("function", [in_a_block, decorated])
def test_only_the_calls_that_would_raise_are_refused(function):
    compiled, harmless = tj.jit(function), np.array([1.0, np.inf, np.nan])
    for bad in (0.0, -1.0):
        np.testing.assert_array_equal(compiled(harmless), function(harmless))
        with pytest.raises(tj.TraceError, match=r"test_error_state\.py:\d+ .*np\.errstate"):
            compiled(np.array([1.0, bad, 2.0]))


def test_errors_that_are_not_asked_for_pass():
    def function(x):
        with np.errstate(divide="ignore", invalid="raise"):
            return np.log(x)

    assert tj.jit(function, backend="numpy")(np.float64(0)) == -np.inf
