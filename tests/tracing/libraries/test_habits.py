"""Habits of real code: Numba helpers, subclasses of arrays, `seterr` and messages in waiting."""

import copy

import numba
import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same

X = np.linspace(0.5, 2, 6)
STIFFNESS = 2.0


@numba.njit(parallel=True)
def springs(x, rest):
    terms = np.empty(len(x) - 1, numba.float64)
    for i in numba.prange(len(x) - 1):
        terms[i] = stretch(x[i + 1] - x[i], rest)
    return terms.sum()


@numba.njit
def stretch(length, rest):
    return STIFFNESS * (length - rest) ** 2


@numba.vectorize
def ramp(x, knee):
    if x > knee:
        return x * x
    return -x


def test_numba_helpers_are_traced_through_their_source():
    value, slope = tj.value_and_grad(lambda rest: springs(X, rest), backend="numpy")(0.1)
    assert np.allclose([value, slope], [10 * 0.2**2, -20 * 0.2])
    assert_same(tj.grad(lambda x: ramp(x, 1.0).sum())(X), np.where(X > 1, 2 * X, -1))


@pytest.mark.slow
def test_a_helper_whose_code_differs_from_its_source_is_refused():
    rate = 2.0
    scaled = numba.njit(lambda x: rate * x)
    whole = numba.njit(["int64(float64)", "int64(float32)"])(lambda x: x)
    assert_same(tj.jit(lambda x: scaled(x))(X), scaled(X))
    rate = 3.0
    for helper, x in ((scaled, X), (whole, 0.5)):
        with pytest.raises(tj.TraceError, match="another result than Numba's"):
            tj.jit(lambda x, helper=helper: helper(x))(x)


@pytest.mark.slow
def test_a_generalised_ufunc_is_traced_through_its_source():
    @numba.guvectorize(["(f8[:], f8, f8[:], f8[:], f8[:])"], "(n),(),()->(n),()")
    def smooth(x, rate, start, levels, total):
        level = start[0]
        for i in range(len(x)):
            level = rate * level + x[i]
            levels[i] = level
        total[0] = level

    def use(x, rate):
        levels, total = np.empty((2, 3)), np.empty(2)
        smooth(x, rate, 1, levels, total)
        return levels, total, *smooth(x[0], rate, 2.0), *smooth(x[0], rate[0], 0.0)

    compiled = tj.jit(use, backend="numpy")
    for scale in (1, 2):
        given = scale * X.reshape(2, 3), X[:2]
        assert_same(compiled(*given), use(*given))
    slope = tj.grad(lambda rate: smooth(X[:3], rate, 0.0)[1], backend="numpy")(0.5)
    assert slope == pytest.approx(X[0] + X[1])


@pytest.mark.slow
def test_declared_types_convert_on_every_call():
    half = numba.njit("f8(i8)")(lambda n: n / 2)
    thirds = numba.vectorize(["i8(f8)"])(lambda x: 3 * x)

    def use(x):
        return half(x[0]) + half(n=x[1]) + half(3.5) + thirds(x) + thirds(2)

    compiled = tj.jit(use, backend="numpy")
    for x in (0 * X, 3.3 * X):
        assert_same(compiled(x), use(x))


def test_a_method_of_a_compiled_ufunc_is_refused():
    with pytest.raises(tj.TraceError, match="method of a ufunc"):
        tj.jit(lambda x: ramp.outer(x, x))(X)


def test_a_draw_from_numbas_stream_is_refused():
    noisy = numba.njit(lambda x: x + np.random.normal())
    with pytest.raises(tj.TraceError, match="Numba's own random stream"):
        tj.jit(lambda x: noisy(x))(X)


class Measured(np.ndarray):
    def __new__(cls, values, unit=1.0):
        made = np.asarray(values).view(cls)
        made.unit = unit
        return made

    def __array_finalize__(self, source):
        self.unit = getattr(source, "unit", 1.0)

    @property
    def value(self):
        return np.asarray(self) * self.unit


class Plain(Measured):
    pass


class Preferred(Measured):
    __array_priority__ = 20


@pytest.mark.parametrize(
    "use",
    [
        lambda m, x: (m * x).value,
        lambda m, x: (x - m[::-1]).unit,
        lambda m, x: np.exp(m).reshape(2, 3).T,
        lambda m, x: np.concatenate([m, x]),
        lambda m, x: np.split(m, 2)[1],
        lambda m, x: divmod(m, 0.7)[1],
        lambda m, x: np.linalg.inv(m[:4].reshape(2, 2) ** 2),
        lambda m, x: np.add(m, Preferred(x, 5.0)),
        lambda m, x: m + Plain(x, 5.0),
        lambda m, x: copy.deepcopy(m),
        lambda m, x: m.view(np.ndarray) + x.view(np.ndarray) + m.view(type=np.ndarray),
        lambda m, x: (y := m * x, setattr(np.asarray(y), "shape", (2, 3)))[0] + 1,
        lambda m, x: (y := m * x, setattr(y, "shape", (2, 3)), setattr(y, "real", y + 1))[0] + 1,
        lambda m, x: np.array([m, x]) @ m,
        lambda m, x: Measured(x * x, x[0])[1:],
        lambda m, x: (isinstance(m, np.ndarray), isinstance(np.asarray(m), Measured), len(m)),
        lambda m, x: (x.__iadd__(m), m.__imul__(2), m.__setitem__(0, x[1]))[1] is m,
    ],
)
def test_a_subclass_that_adds_attributes(use):
    compiled = tj.jit(use, backend="numpy")
    for unit in (2.0, 3.0):
        (m, x), (n, y) = ((Measured(X * unit, unit), X.copy()) for _ in range(2))
        found, expected = compiled(m, x), use(n, y)
        assert type(found) is type(expected)
        assert getattr(found, "unit", 0) == getattr(expected, "unit", 0)
        for pair in ((found, expected), (m, n), (x, y)):
            np.testing.assert_allclose(*pair)


def test_a_subclass_with_its_own_arithmetic_is_refused():
    class Odd(np.ndarray):
        def __mul__(self, other):
            return self + other

    odd = X.view(Odd)
    with pytest.raises(tj.TraceError, match="operators differ"):
        tj.jit(lambda x: odd * x)(X)


def test_the_class_of_an_array_is_numpys():
    def classes(x, a):
        return x.__class__ is np.ndarray, type(x) is np.ndarray, a.__class__ is float

    assert tj.jit(classes, backend="numpy")(X, 1.0) == (True, True, True)


def test_an_array_that_is_made_and_shaped_in_place():
    def table(x):
        cells = np.ndarray(6)
        cells[:] = x
        tail = cells[4:]
        cells.shape = 2, -1
        cells[1] *= 2
        tail += 1
        return cells, tail

    assert_same(tj.jit(table)(X), table(X))
    with pytest.raises(tj.TraceError, match="sets the shape"):
        tj.jit(lambda x: setattr(x, "shape", (2, 3)))(X)


def test_seterr_acts_until_it_is_undone_and_outlasts_the_call():
    def logarithm(x, is_undone):
        before = np.seterr(divide="raise")
        result = np.log(x)
        if is_undone:
            np.seterr(**before)
        return result / 0 if is_undone else result

    compiled = tj.jit(logarithm, backend="numpy")
    with np.errstate(divide="ignore"):
        with pytest.raises(FloatingPointError):
            compiled(0 * X, True)
        compiled(X, False)
        assert np.geterr()["divide"] == "raise"
    for mode in ("ignore", "print"):
        with np.errstate(divide=mode, invalid="ignore"):
            assert np.isinf(compiled(X + 1, True)).all() and np.geterr()["divide"] == mode


def require(holds, message):
    if not holds:
        raise ValueError(message)


def test_a_message_that_is_not_shown_needs_no_guard():
    def loss(x):
        x = x.copy()
        message = f"{x} has the least value {x.min():.2f}"
        require(x.max() < 9, "the largest is %.1f" % x.max())  # noqa: UP031
        x += 1
        require(x.min() > 0, message=message)
        return x @ x

    compiled = tj.grad(loss, backend="numpy")
    for scale in (1, 2, 3):
        assert_same(compiled(scale * X), 2 * (scale * X + 1))
    assert compiled.cache_info().misses == 1
    for x in (-X, 5 * X, -2 * X):
        with pytest.raises(ValueError) as plain:
            loss(x)
        with pytest.raises(ValueError) as traced:
            compiled(x)
        assert str(traced.value) == str(plain.value)
