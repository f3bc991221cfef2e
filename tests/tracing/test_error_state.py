"""`np.errstate` and warnings that are errors act as they do on the plain function."""

import contextlib
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats

import tracejit as tj
from tests.comparison import assert_same
from tracejit.ops.traps import Trap
from tracejit.tracing.routing.error_state import caller_wants_errors

FINE = np.array([1.0, 2.0, 3.0])
AWKWARD = [0.0, -1.0, 1e308, 1e-308, -1000.0, np.inf, np.nan]


def jit(function):
    return tj.jit(function, backend="numpy")


def outcome(function, *args):
    try:
        return function(*args)
    except (FloatingPointError, Warning) as error:
        return type(error).__name__, str(error)


def assert_acts_alike(compiled, function, *args):
    found, expected = outcome(compiled, *args), outcome(function, *args)
    with np.errstate(all="ignore"):
        assert_same(found, expected)


@contextlib.contextmanager
def warnings_as_errors():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


def in_place(x):
    y = np.ones(3)
    y /= x
    narrow = np.zeros(3, np.float32)
    narrow[:] = x
    return y + narrow


FUNCTIONS = [
    lambda x: np.log(x),
    lambda x: 1 / x,
    lambda x: x[0] / x[1] + x[1] * x[2],
    lambda x: np.tanh(np.exp(x)),
    lambda x: (np.sqrt(x), 1.0)[1],
    lambda x: np.where(x > 0, np.log(x), 0),
    lambda x: np.log(x[x > 0]).sum(),
    lambda x: np.divide(1, x, out=np.zeros(3), where=x != 0),
    lambda x: x.sum() + np.cumsum(x)[-1],
    lambda x: np.prod(x),
    lambda x: x @ x,
    lambda x: x[:, None] @ x[None],
    lambda x: x**0.5 + x**2,
    lambda x: np.var(x),
    lambda x: np.linalg.norm(x),
    lambda x: np.logaddexp(0, x),
    lambda x: np.nanmax(x[1:]),
    lambda x: x.astype(np.float32),
    lambda x: np.clip(x, -9, 9).astype(int) // np.sign(np.nan_to_num(x)).astype(int),
    lambda x: np.int64(2**62) * (1 + 3 * (x[1] < 0)),
    lambda x: (x + 1j) * (x - 1j),
    lambda x: scipy.special.expit(x) + scipy.special.softmax(x),
    lambda x: scipy.stats.norm.pdf(x),
    in_place,
]


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("settings", [lambda: np.errstate(all="raise"), warnings_as_errors])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_callers_settings_apply_from_a_later_call_on(function, settings):
    compiled = jit(function)
    compiled(FINE)
    with settings():
        for value in (2.0, *AWKWARD):
            assert_acts_alike(compiled, function, np.array([1.0, value, value]))
    compiled(np.array([1.0, 0.0, -1e308]))
    assert compiled.cache_info().misses == 2


@pytest.mark.parametrize("kind", ["divide", "over", "under", "invalid"])
def test_each_kind_is_raised_alone(kind):
    def function(x):
        return np.sum(np.log(x) + np.exp(x))

    compiled = tj.jit(function)
    with np.errstate(all="ignore", **{kind: "raise"}):
        for value in AWKWARD:
            assert_acts_alike(compiled, function, np.array([1.0, value]))


def test_ordinary_numbers_stay_in_compiled_code(monkeypatch):
    def loss(w, x):
        z = np.maximum(x @ w, 0)
        return np.mean(np.logaddexp(0, z) - z * z) + np.log(w[w > 0]).sum()

    compiled, w, x = tj.grad(loss), np.array([1.0, -2.0, 0.0]), np.arange(-6.0, 6).reshape(4, 3)
    expected = tj.grad(loss, backend="numpy")(w, x)
    with np.errstate(all="raise"):
        compiled(w, x)
        with pytest.raises(FloatingPointError, match="overflow"):
            compiled(w * 1e300, -x * 1e300)
        monkeypatch.setattr(Trap, "evaluate", None)
        assert_same(compiled(w, x), expected)


MASKED = np.array([[0.5, -np.inf, -np.inf], [1.5, -2.0, -np.inf]])
HARMLESS = [
    lambda x: scipy.special.softmax(x, axis=1),
    lambda x: scipy.special.logsumexp(x, axis=0),
    lambda x: (x.sum(), np.mean(-x), np.cumsum(x), np.bincount([0, 1, 0], x[0])),
    lambda x: np.where(x > 0, x, np.nan).mean(0),
    lambda x: scipy.stats.lognorm.logpdf(x, 2.0).sum(),
    lambda x: scipy.stats.genpareto.logpdf(np.maximum(x, -3), 0.0),
]


@pytest.mark.parametrize("function", HARMLESS)
def test_harmless_infinities_need_no_second_look(function, monkeypatch):
    monkeypatch.setattr(Trap, "evaluate", None)
    with warnings_as_errors():
        assert_acts_alike(jit(function), function, MASKED)


@pytest.mark.parametrize("function", [np.sum, np.cumsum, lambda x: x.mean(0)])
@pytest.mark.parametrize("terms", [[np.inf, -np.inf, np.nan], [-1e308, -1e308, -np.inf]])
def test_an_error_in_a_sum_is_found_beside_an_infinity(function, terms):
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        jit(function)(np.array(terms))


def test_an_error_in_the_formula_that_scipy_drops_is_raised():
    function = lambda x: scipy.stats.laplace_asymmetric.sf(x, 2.0)
    with warnings_as_errors():
        assert_acts_alike(jit(function), function, np.array([-1000.0, 0.5]))


def test_settings_that_raise_nothing_share_the_code():
    compiled = jit(np.log)
    compiled(FINE)
    with np.errstate(all="ignore"), warnings_as_errors():
        compiled(FINE)
    with warnings.catch_warnings():
        warnings.simplefilter("error", DeprecationWarning)
        compiled(FINE)
    assert compiled.cache_info().misses == 1


def in_a_block(x):
    try:
        with np.errstate(all="raise"):
            return np.log(x)
    except FloatingPointError:
        return 0 * x


@np.errstate(divide="raise", invalid="ignore")
def decorated(x):
    return np.log(x)


def filtered(x):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "divide")
        try:
            return np.log(x)
        except RuntimeWarning:
            return -x


def recorded(x):
    with warnings.catch_warnings(record=True) as log:
        warnings.simplefilter("always")
        y = np.log(x)
    return y, len(log)


def silenced(x):
    with np.errstate(all="raise"):
        with np.errstate(divide="ignore", invalid="ignore"):
            y = np.log(x)
        return y + 1


@pytest.mark.parametrize("function", [in_a_block, decorated, filtered, recorded, silenced])
def test_the_functions_own_settings_apply(function):
    compiled = jit(function)
    for value in (2.0, 0.0, -1.0, np.nan, 3.0):
        assert_acts_alike(compiled, function, np.array([1.0, value]))


def test_effects_before_the_error_happen_and_later_ones_do_not():
    log = []

    def function(x):
        log.append("before")
        y = 1 / x
        log.append("after")
        return y

    compiled = jit(function)
    with np.errstate(divide="raise"):
        compiled(FINE)
        with pytest.raises(FloatingPointError):
            compiled(FINE - 1)
    assert log == ["before", "after", "before"]


@pytest.mark.parametrize("transform", [tj.jit, tj.grad])
def test_a_handler_is_called_once_for_each_error(transform):
    def function(x):
        return np.sum(np.log(x) + np.sqrt(x - 1))

    compiled, calls = transform(function, backend="numpy"), []
    for x in (FINE, FINE - 1, FINE, FINE - 1):
        with np.errstate(all="call", call=lambda *args: calls.append(args)):
            function(x)
            expected = calls.copy()
            calls.clear()
            compiled(x)
        assert calls == expected
        calls.clear()


def test_a_derivative_raises_only_where_the_function_does():
    @tj.custom_jvp
    def root(x):
        return np.sqrt(x)

    root.defjvps(lambda t, y, x: t / (2 * y))
    for function in (lambda x: np.sqrt(x), root):
        gradient = tj.grad(function, backend="numpy")
        with np.errstate(all="raise"):
            assert gradient(np.float64(0)) == np.inf
            with pytest.raises(FloatingPointError, match="invalid value encountered in sqrt"):
                gradient(np.float64(-1))


def looped(x):
    total = 0.0
    for k in range(40):
        if x[k % 3] > -1:
            total = total + np.log(x[k % 3]) * k
    return total


@pytest.mark.parametrize(
    "function",
    [
        looped,
        lambda x: tj.vmap(lambda v: np.log(v) * FINE)(x),
        lambda x: tj.scan(lambda c, v: (c + np.log(v), c), 0.0, x)[0],
        lambda x: tj.cond(x[0] < 0, lambda: x, lambda: np.log(x)),
    ],
)
def test_loops_and_branches_raise_only_for_work_that_is_done(function):
    compiled = jit(function)
    with np.errstate(divide="raise"):
        assert_same(compiled(FINE), jit(function)(FINE))
        with pytest.raises(FloatingPointError, match="divide by zero encountered in log"):
            compiled(FINE - 1)
        if function is looped:
            assert_same(compiled(FINE - 2.5 * (FINE < 2)), looped(FINE - 2.5 * (FINE < 2)))


def test_the_functions_own_warning_reaches_its_handler_when_it_is_an_error():
    def function(x):
        try:
            warnings.warn("careful", stacklevel=1)
        except UserWarning:
            return -x
        return x

    compiled = jit(function)
    with pytest.warns(UserWarning, match="careful"):
        assert_same(compiled(FINE), FINE)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert_same(compiled(FINE), -FINE)


@pytest.mark.parametrize(
    ("category", "function"),
    [
        (scipy.linalg.LinAlgWarning, lambda a: scipy.linalg.solve(a, np.ones(2))),
        (Warning, lambda a: scipy.linalg.inv(a)),
        (np.exceptions.ComplexWarning, lambda a: (a + 1j).astype(float)),
    ],
)
def test_a_librarys_own_warning_is_raised_when_it_is_an_error(category, function):
    compiled = jit(function)
    with warnings.catch_warnings():
        warnings.simplefilter("error", category)
        for corner in (3.0, 1 + 2.0**-51):
            assert_acts_alike(compiled, function, np.array([[1, 1], [1, corner]]))


def test_a_filter_that_the_function_sets_outside_any_block_applies():
    def function(x):
        warnings.simplefilter("error")
        return np.log(x)

    compiled = jit(function)
    for x in (FINE, -FINE):
        with warnings.catch_warnings():
            found = outcome(compiled, x)
        with warnings.catch_warnings():
            assert_same(found, outcome(function, x))


@pytest.mark.parametrize("settings", [lambda: np.errstate(over="raise"), warnings_as_errors])
def test_the_quick_question_follows_the_settings(settings):
    assert not caller_wants_errors()
    with settings():
        assert caller_wants_errors()
    assert not caller_wants_errors()


def test_scipys_own_error_state_is_refused_where_it_would_raise():
    def under(mode):
        def function(x):
            with scipy.special.errstate(all=mode):
                return scipy.special.gammaln(x)

        return jit(function)

    assert_same(under("ignore")(FINE), scipy.special.gammaln(FINE))
    with pytest.raises(tj.TraceError, match="raise its errors"):
        under("raise")(FINE)
