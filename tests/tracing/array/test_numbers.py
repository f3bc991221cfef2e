"""Python numbers as run-time values: Python's results, types and errors."""

import cmath
import itertools
import math
import operator

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")

NUMBERS = [True, 0, -7, 3, 0.0, -0.0, -2.5, 0.5, 1e200, math.inf, -math.inf, math.nan]
BINARY = "add sub mul truediv floordiv mod pow lshift rshift and_ xor lt ge eq"


def agrees_on(function, cases):
    compiled = tj.jit(function, backend="numpy")
    for case in cases:
        try:
            assert_agrees(function, lambda c=case: c, 1e-14, compiled=compiled)
        except (Exception, pytest.fail.Exception) as error:
            error.add_note(str(case))
            raise


@pytest.mark.parametrize("name", BINARY.split())
def test_operators(name):
    function = getattr(operator, name)
    cases = itertools.product(NUMBERS, repeat=2)
    agrees_on(lambda x, y: function(x, y), [*cases, (1 + 2j, 2), (1.5, 2j), (0j, -1), (1j, 0)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (-x, +x, abs(x), x**2, x.real, x.imag, x.conjugate()),
        lambda x: x**0.5,
        lambda x: x**-1,
        lambda x: (2 / x, divmod(7, x)),
        lambda x: (float(x), complex(x), bool(x), x < 10**30),
        lambda x: (int(x), round(x), math.floor(x), math.ceil(x)),
        lambda x: round(x, 1),
        lambda x: math.log(x, 2),
        lambda x: math.pow(x, -1.5),
        lambda x: math.fmod(3, x),
        lambda x: math.exp(x * 1000),
        *[math.sqrt, math.sin, math.acos, math.atanh, math.log1p, math.cosh],
        *[math.gamma, math.lgamma, cmath.sqrt, cmath.log, cmath.sin, cmath.atanh, cmath.polar],
        lambda x: cmath.exp(x * 1000),
    ],
)
def test_functions_of_one_number(function):
    agrees_on(lambda x: function(x), [(x,) for x in NUMBERS if x != 1e200])


@pytest.mark.parametrize("function", [lambda n: n * n, lambda n: n**3, lambda n: n << 40])
def test_an_int_raises_rather_than_wraps(function):
    compiled = tj.jit(function, backend="numpy")
    assert compiled(1000) == function(1000)
    with pytest.raises(OverflowError, match="64 bits"):
        compiled(2**40)


@pytest.mark.parametrize(
    "grow",
    [
        lambda n: n * n,
        lambda n: int(n * 1e9),
        lambda n: tj.fori_loop(0, 2, lambda _, total: total + n * n, 0),
    ],
)
def test_no_handler_swallows_an_overflow_that_python_would_not_have(grow):
    def guarded(n):
        try:
            return grow(n)
        except Exception:
            return -1

    compiled = tj.jit(guarded, backend="numpy")
    for _ in range(2):
        with pytest.raises(OverflowError, match="64 bits"):
            compiled(2**40)
        assert compiled(1000) == guarded(1000)


def test_arithmetic_with_a_constant_beyond_64_bits_is_exact():
    def mixed(n):
        return (n + 2**70) % 1009, n * 10**20 // 3, -n & (2**64 - 1), 2**70 >> n, n < 2**70

    compiled = tj.jit(mixed, backend="numpy")
    assert [repr(compiled(n)) for n in (3, 5)] == [repr(mixed(n)) for n in (3, 5)]


def test_an_int_that_outgrows_a_merged_loop_is_left_to_python():
    def series(x):
        k, factorial, term, total = 0, 1, 1.0, 1.0
        while abs(term) > 1e-30:
            k += 1
            factorial *= k
            term = x[0] ** k / factorial
            total += term
        return total

    compiled = tj.jit(series, backend="numpy")
    for x in (0.5, 1e-6, 1.5, 0.5):
        assert compiled(np.array([x])) == pytest.approx(math.exp(x))


def test_a_handler_gets_the_overflow_of_an_infinite_float():
    def whole(x):
        try:
            return int(x) + math.floor(x)
        except OverflowError:
            return -1

    compiled = tj.jit(whole, backend="numpy")
    assert [compiled(x) for x in (2.5, math.inf, 3.5)] == [4, -1, 6]


def test_numbers_stay_weak_through_arithmetic():
    scale = lambda x, a, n: (x * (a / n + math.sqrt(a)), x * float(x[0]), x * np.sqrt(a))
    assert_agrees(scale, lambda: [np.ones(2, np.float32), 2.0, 3])


def test_an_int_can_size_and_index_python_objects():
    agrees_on(
        lambda n: (np.array([1.0] * n), (4, 5, 6)[n], {1: 2, 2: 3}[n], sum(range(n))), [(1,), (2,)]
    )


@pytest.mark.parametrize("square", [lambda r: r**2, lambda r: r * r, lambda r: math.pow(r, 2)])
@pytest.mark.parametrize("length", [math.hypot, np.hypot])
def test_a_squared_length_curves_at_zero(length, square):
    hessian = tj.hessian(lambda x: square(length(x[0], x[1])), backend="numpy")(np.zeros(2))
    np.testing.assert_allclose(hessian, 2 * np.eye(2))


def test_numpys_bool_cannot_be_rounded():
    with pytest.raises(TypeError, match="__round__"):
        tj.jit(lambda x: round(x > 0))(np.float64(1))
