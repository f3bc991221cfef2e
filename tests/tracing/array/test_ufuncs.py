"""NumPy 2's promotion, and the keywords of ufuncs."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_agrees

DTYPES = [bool, np.int8, np.uint8, np.int64, np.uint64, np.float32, np.float64, np.complex64]
NUMBERS = [True, 2, -1, 300, 0.5, 1j, np.float64(0.5), np.int16(3)]
OPERATORS = {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: y - x,
    "divide": lambda x, y: x / y,
    "floor_divide": lambda x, y: x // y,
    "power": lambda x, y: x**y,
    "less": lambda x, y: (x < y, y == x),
    "where": lambda x, y: np.where(x, x, y),
    "clip": lambda x, y: np.clip(x, 1, y),
    "in place": lambda x, y: x.__imul__(y),
}


def sample(dtype):
    return np.array([3, 1, -2]).astype(dtype)


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_promotion(name, dtype):
    function = OPERATORS[name]
    cases = [(function, [y]) for y in (*NUMBERS, *map(sample, DTYPES))]
    cases += [(with_fixed(function, y), []) for y in NUMBERS]
    for code, others in cases:
        try:
            assert_agrees(code, lambda others=others: [sample(dtype), *others], 1e-6)
        except (Exception, pytest.fail.Exception) as error:
            error.add_note(str(others or code.__defaults__))
            raise


def with_fixed(function, y):
    return lambda x, y=y: function(x, y)


def test_signed_and_unsigned_compare_exactly():
    signed, unsigned = np.array([-1, 2**62 + 1, 5]), np.array([2**64 - 1, 2**62, 5], np.uint64)
    compare = lambda a, b: (a < b, a == b, b >= a, b > -1, a < 2**63, b == 2**64 - 1, b < 2**70)
    assert_agrees(compare, lambda: [signed, unsigned])


def test_half_powers_differ_for_arrays_and_scalars_as_in_numpy():
    roots = lambda x: (x**0.5, np.signbit(x[1] ** 0.5), x[0] ** 0.5)
    assert_agrees(roots, lambda: [np.array([-np.inf, -0.0, 4.0])])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.add(x, 1, out=np.empty(2)),
        lambda x: np.add(x, 1, out=np.empty(3, int)),
        lambda x: np.add(x, 0.5, out=np.empty(3, int), casting="unsafe"),
        lambda x: np.add(x, x, dtype=np.float32),
        lambda x: np.add(x, x, dtype=int),
        lambda x: np.divmod(x, 2, np.empty(3), x),
        lambda x: np.divide(1, x, out=np.zeros(3), where=x > 1),
        lambda x: np.add(x, 1, where=x, out=x),
        lambda x: np.add(x, 1, unknown=1),
        lambda x: np.add(x),
        lambda x: x + np.ones(2),
        lambda x: x & x,
        lambda x: np.sum(x, out=np.zeros(())),
    ],
)
def test_keywords_and_their_errors(function):
    assert_agrees(function, lambda: [np.arange(3.0)])


@pytest.mark.parametrize("dtype", [np.float16, np.longdouble, object, str, "datetime64[s]"])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(tj.TraceError, match="dtype"):
        tj.jit(lambda x: x.astype(dtype))(np.ones(2))


def test_a_float16_loop_is_refused():
    with pytest.raises(tj.TraceError, match="float16"):
        tj.jit(lambda x: np.sqrt(x))(np.ones(2, np.int8))
