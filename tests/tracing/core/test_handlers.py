"""An error that a mapped function or a loop body would catch is refused, and no other is."""

import contextlib

import numpy as np
import pytest
import scipy.special

import tracejit as tj
from tests.comparison import assert_same

pytestmark = pytest.mark.usefixtures("opaque_airy_and_struve")

TABLE = np.array([10.0, 20.0, 30.0])
GOOD, BAD = np.array([0, 2]), np.array([1, 7])


def catches(k):
    try:
        return TABLE[k]
    except IndexError:
        return -1.0


def suppresses(k):
    found = -1.0
    with contextlib.suppress(LookupError):
        found = TABLE[k]
    return found


def look_up(k):
    return TABLE[k]


def catches_in_a_caller(k):
    look_up(0 * k)
    try:
        return look_up(k)
    except Exception as error:
        raise ValueError("no such row") from error


def catches_another(k):
    try:
        return TABLE[k]
    except KeyError:
        return -1.0


def in_a_block(k):
    with np.errstate(all="ignore"):
        return TABLE[k]


def in_a_branch(k):
    found = TABLE[0]
    if k > 0:
        found = TABLE[k]
    return found


def outside_the_try(k):
    try:
        look_up(0 * k)
    except IndexError:
        return -1.0
    return look_up(k)


def by_rule(f, ks):
    function = tj.custom_jvp(lambda x: x * f(ks[1]))
    return function(1.0)


BODIES = [
    lambda f, ks: tj.vmap(f)(ks)[1],
    lambda f, ks: tj.scan(lambda _, k: (f(k), None), 0.0, ks)[0],
    lambda f, ks: tj.fori_loop(0, 2, lambda i, _: f(ks[i]), 0.0),
    lambda f, ks: tj.while_loop(lambda c: c < 0, lambda _: f(ks[1]) + 0.0, -1.0),
    lambda f, ks: tj.cond(ks[0] >= 0, lambda: f(ks[1]), lambda: 0.0),
    lambda f, ks: tj.grad(lambda s: s * tj.vmap(f)(ks)[1])(1.0),
    by_rule,
]


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("f", [catches, suppresses, catches_in_a_caller])
def test_an_error_for_an_inner_handler_is_refused(body, f):
    def guarded(ks):
        try:
            return body(f, ks)
        except IndexError:
            return 0.0

    for function in (lambda ks: body(f, ks), guarded):
        compiled = tj.jit(function, backend="numpy")
        assert compiled(GOOD) == 30
        with pytest.raises(tj.TraceError, match=r"test_handlers\.py:\d+ handles IndexError"):
            compiled(BAD)
        assert compiled(GOOD) == 30


@pytest.mark.parametrize("body", BODIES[:3])
@pytest.mark.parametrize("f", [catches_another, in_a_block, in_a_branch, outside_the_try])
def test_an_error_that_passes_them_is_raised(body, f):
    def guarded(ks):
        try:
            return body(f, ks)
        except IndexError:
            return np.float64(-2)

    with pytest.raises(IndexError):
        tj.jit(lambda ks: body(f, ks), backend="numpy")(BAD)
    compiled = tj.jit(guarded, backend="numpy")
    assert_same([compiled(GOOD), compiled(BAD)], [np.float64(30), np.float64(-2)])


@tj.custom_vjp
def called_back(x):
    if float(scipy.special.airy(x)[0]) < 0:
        raise ArithmeticError("negative")
    return x


@pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")
def test_an_error_of_a_callback_counts_too():
    def f(x):
        try:
            return called_back(x)
        except ArithmeticError:
            return 0.0

    compiled = tj.vmap(f, backend="numpy")
    assert_same(compiled(TABLE / 10), TABLE / 10)
    with pytest.raises(tj.TraceError, match="handles ArithmeticError"):
        compiled(-TABLE / 10)
