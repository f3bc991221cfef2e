"""Refusals, and the user's own exceptions."""

import concurrent.futures
import os
import time
import traceback

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.special
import scipy.stats

import tracejit as tj
from tests.comparison import assert_same

pytestmark = pytest.mark.usefixtures("opaque_airy_and_struve")

X = np.array([1.0, -2.0, 3.0])
STREAM = iter(range(10))
MATRIX = np.eye(3).view(np.matrix)


def jit(function):
    return tj.jit(function, backend="numpy")


def test_a_refusal_has_the_line_the_cause_a_remedy_and_only_the_users_frames():
    def tail(alpha):
        return scipy.ndimage.rank_filter(alpha, 1, 3)

    with pytest.raises(tj.TraceError) as caught:
        tj.grad(lambda params: np.sum(tail(params * 2)))(X)
    first, quoted, remedy = str(caught.value).splitlines()
    assert first.startswith(f"{__file__}:{tail.__code__.co_firstlineno + 1} passes a traced value")
    assert "scipy.ndimage.rank_filter" in first and quoted.strip().startswith("return scipy")
    assert "`params`" in remedy and "custom_vjp" in remedy
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert [frame.name for frame in frames[-2:]] == ["<lambda>", "tail"]
    assert not any(os.path.join("tracejit", "tracing") in frame.filename for frame in frames)


def swallowing(x):
    try:
        return x * time.perf_counter()
    except BaseException:
        return x


def pooled(x):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return list(pool.map(np.sum, [x]))


@pytest.mark.parametrize(
    ("f", "text"),
    [
        (swallowing, "perf_counter"),
        (lambda x: x * time.time(), "time.time"),
        (lambda x: x * len(open(__file__).read()), "open"),  # noqa: SIM115
        (lambda x: x * np.loadtxt(["1"]), "loadtxt"),
        (lambda x: x * next(STREAM), "iterator"),
        (lambda x: np.random.poisson(x**2), "distribution"),
        (lambda x: x * MATRIX, "matrix"),
        (lambda x: lambda: x, "function"),
        (lambda x: (v for v in x), "generator"),
        (pooled, "ThreadPoolExecutor"),
    ],
)
def test_what_cannot_be_repeated_is_refused(f, text):
    with pytest.raises(tj.TraceError, match=text):
        jit(f)(X)


@pytest.mark.parametrize("x", [MATRIX, X.astype(np.float16)])
def test_unsupported_arguments_are_refused_on_warm_calls_too(x):
    g = jit(lambda v: v * v)
    g(np.asarray(x, float))
    with pytest.raises(tj.TraceError, match=r"test_errors.py:\d+ passes as `v`(.|\n)*Convert"):
        g(x)
    assert_same(g(X), X * X)


def test_a_handler_catches_errors_that_depend_on_the_data():
    def f(x, i, scale):
        try:
            return x[i] * (1 / scale)
        except IndexError:
            return np.sum(x)
        except ZeroDivisionError:
            return -x[0]

    for first in (0, 7):
        g = tj.value_and_grad(f, backend="numpy")
        for i, scale in [(first, 2.0), (1, 2.0), (5, 2.0), (1, 0.0), (2, 4.0)]:
            assert g(X, i, scale)[0] == f(X, i, scale)
    assert_same(g(X, 9, 1.0)[1], np.ones(3))


class Diverged(Exception):
    pass


def test_effects_before_an_exception_land_and_it_carries_real_values():
    log = []

    def f(x, i):
        log.append(x[0])
        if x[0] > 5:
            raise Diverged("too large", x[0])
        log.append(x[i])

    g = jit(f)
    g(X, 1)
    with pytest.raises(Diverged) as caught:
        g(X * 10, 1)
    with pytest.raises(IndexError):
        g(X * 2, 3)
    assert log == [1, -2, 10, 2] and type(caught.value.args[1]) is np.float64


def test_a_failed_check_comes_before_a_later_exception():
    def f(x, i):
        if x[i] == x[i]:
            raise Diverged

    with pytest.raises(IndexError):
        jit(f)(X, 3)


def test_the_path_through_a_handler_is_compiled_too():
    def f(x):
        try:
            return np.linalg.cholesky(np.diag(x)).sum()
        except np.linalg.LinAlgError:
            return np.inf

    g = jit(f)
    for x in [X**2, X, X * 2, X**4, X * 3]:
        assert_same(g(x), f(x))
    assert g.cache_info().misses == 2


@pytest.mark.parametrize(
    "round_trip",
    [
        lambda x: float(str(x)),
        lambda x: np.float64(f"{x:.17g}"),
        lambda x: np.array([repr(x)], float)[0],
        lambda x: eval(f"2 * {x}"),
    ],
)
def test_a_number_read_back_from_text_does_not_lose_its_derivative_silently(round_trip):
    with pytest.raises(tj.TraceError, match=r"string.*derivative"):
        tj.grad(lambda x: round_trip(x) * x, backend="numpy")(1.5)


def test_no_tracer_leaves_inside_an_exception_or_its_cause():
    def fail(x):
        raise ValueError({"twice": [2 * x]}) from KeyError(x[0])

    with pytest.raises(ValueError, match="twice") as caught:
        tj.jit(fail, backend="numpy")(np.ones(2))
    assert type(caught.value.args[0]["twice"][0]) is np.ndarray
    assert type(caught.value.__cause__.args[0]) is np.float64


@pytest.mark.parametrize("strides", [(8, 8), (0, 8)])
def test_a_write_into_an_array_that_overlaps_itself_is_refused(strides):
    def write(a):
        a[0, 1] = 5
        return a.sum()

    compiled, memory = tj.jit(write, backend="numpy"), np.zeros(4)
    assert compiled(np.zeros((6, 5))[::-2, ::3]) == 5
    with pytest.raises(tj.TraceError, match="share memory"):
        compiled(np.lib.stride_tricks.as_strided(memory, (3, 2), strides))
    assert not memory.any()


def look_up(x, i):
    return x[i]


def in_a_helper(x, i):
    return 2 * look_up(x, i)


def in_a_loop(x, i):
    return tj.fori_loop(0, 2, lambda _, total: total + look_up(x, i), 0.0)


def after_an_effect(x, i):
    print(end="")
    return in_a_loop(x, i)


def users_own(x, i):
    if i > 2:
        raise IndexError
    return x[0]


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize(
    ("f", "names"),
    [
        (in_a_helper, ["in_a_helper", "look_up"]),
        (in_a_loop, ["in_a_loop", "<lambda>", "look_up"]),
        (after_an_effect, ["after_an_effect", "in_a_loop", "<lambda>", "look_up"]),
        (users_own, ["users_own"]),
    ],
)
def test_a_traceback_has_the_users_frames(f, names, is_warm):
    g = tj.grad(f, backend="cpu" if f is in_a_helper else "numpy")
    if is_warm:
        g(X, 0)
    with pytest.raises(IndexError) as caught:
        g(X, 3)
    frames = traceback.extract_tb(caught.value.__traceback__)[1:]
    assert [frame.name for frame in frames if frame.filename == __file__] == names
    assert frames[-1].line in ("return x[i]", "raise IndexError")
    assert len(frames) <= len(names) + 2 and not vars(caught.value)


def test_a_refusal_at_run_time_names_the_line_and_the_call():
    def root(a):
        return scipy.linalg.sqrtm(a)

    g = jit(tj.vmap(root))
    g(np.eye(2)[None])
    with pytest.raises(tj.TraceError) as caught:
        g(-np.eye(2)[None])
    first, quoted, _ = str(caught.value).splitlines()
    assert first.startswith(f"{__file__}:{root.__code__.co_firstlineno + 1} ")
    assert "scipy.linalg.sqrtm" in first and quoted.strip() == "return scipy.linalg.sqrtm(a)"


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(x, colour=1),
        lambda x: np.add(x, x, colour=1),
        lambda x: x.reshape(3, colour=1),
        lambda x: np.where(x > 0, x, 1, 2),
        lambda x: np.concatenate(x[0]),
        lambda x: scipy.linalg.inv(),
        lambda x: x(),
        lambda x: len(x[0]),
        lambda x: {x: 1},
        lambda x: "a" + x[0],
    ],
)
def test_a_call_that_is_wrong_gets_the_plain_functions_error(f):
    with pytest.raises(TypeError) as expected:
        f(X)
    with pytest.raises(TypeError) as found:
        jit(f)(X)
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize(
    ("f", "text"),
    [
        (lambda x: np.matmul(x, x, subok=True), "numpy.matmul the keyword `subok`"),
        (lambda x: np.maximum.reduceat(x, [0], axis=None), r"numpy.maximum.reduceat\(float64\[3\]"),
        (lambda x: memoryview(x), "needs a real one"),
    ],
)
def test_a_call_that_only_tracejit_cannot_make_is_refused(f, text):
    f(X)
    with pytest.raises(tj.TraceError, match=rf"test_errors.py:\d+ .*{text}") as caught:
        jit(f)(X)
    assert "Tracer" not in str(caught.value)


def test_no_handler_swallows_a_refusal_at_run_time():
    def root(a):
        try:
            return tj.vmap(lambda a: scipy.linalg.sqrtm(a))(a)
        except Exception:
            return -a

    with pytest.raises(tj.TraceError, match="sqrtm"):
        jit(root)(-np.eye(2)[None])
