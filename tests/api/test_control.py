"""`scan`, `fori_loop`, `while_loop` and `cond`, against the Python that they stand for."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tracejit as tj
from tests.comparison import assert_same

X = np.linspace(0.2, 1.4, 7)


def interpreted(function):
    return tj.jit(function, backend="numpy")


def test_scan_takes_and_gives_trees():
    def step(state, row):
        level = 0.5 * state["level"] + row[0] * row[1]
        return {"count": state["count"] + 1, "level": level}, (level.sum(), None)

    pairs, state, sums = np.arange(14.0).reshape(7, 2), {"level": np.ones(2), "count": 0}, []
    found = tj.scan(step, state, (X, pairs), reverse=True)
    for row in reversed(list(zip(X, pairs, strict=True))):
        state, (total, _) = step(state, row)
        sums.insert(0, total)
    assert_same(found, ({"level": state["level"], "count": np.int64(7)}, (np.array(sums), None)))


def test_a_python_number_takes_on_the_dtype_of_the_carry():
    last, path = interpreted(lambda x: tj.scan(lambda c, v: (c + v, c), 0, x))(np.float32([1, 2]))
    assert_same((last, path), (np.float32(3), np.float32([0, 1])))


def test_scan_of_no_steps_and_by_length():
    def f(x):
        double = lambda c, _: (2 * c, c)
        return tj.scan(double, x, length=0), tj.scan(double, x, length=3)[0]

    assert_same(interpreted(f)(X), ((X, np.zeros((0, 7))), 8 * X))


def test_a_fresh_lambda_outside_jit_sees_its_new_closure():
    for gain in (2.0, 3.0):
        assert tj.fori_loop(0, 2, lambda i, v, gain=gain: v * gain + i, 1.0) == gain * gain + 1


def test_a_step_writes_into_its_own_copy_of_the_carry():
    def f(x):
        def body(i, y):
            y[i] += y[i - 1]
            return y

        return tj.fori_loop(1, len(x), body, x), x

    assert_same(interpreted(f)(X), (np.cumsum(X), X))


def test_bounds_that_vary_do_not_recompile():
    power = tj.value_and_grad(lambda x, n: tj.fori_loop(0, n, lambda i, v: v * x, 1.0))
    for n in (0, 1, 5, 64, 65, 700, 20_000):
        assert_allclose(power(1.0001, n), (1.0001**n, n * 1.0001 ** (n - 1)), rtol=1e-9)
    assert power.cache_info().misses == 1


def test_while_loop_is_differentiable_both_ways():
    def root(a):
        return tj.while_loop(lambda x: abs(x * x - a) > 1e-14, lambda x: (x + a / x) / 2, a)

    def derivatives(a):
        return root(a), tj.jvp(root, (a,), (1.0,))[1], tj.grad(root)(a), tj.hessian(root)(a)

    assert_allclose(interpreted(derivatives)(9.0), (3, 1 / 6, 1 / 6, -1 / 108))


def test_only_the_arm_that_is_taken_raises():
    def f(x, i):
        return tj.cond(i < 9, lambda v: v[i] * math.log(v[0]), lambda v: 0, x)

    compiled = tj.value_and_grad(f)
    assert_same(compiled(-X, 9), (np.float64(0), np.zeros(7)))
    assert_allclose(compiled(X, 2)[0], X[2] * math.log(X[0]))
    with pytest.raises(IndexError):
        compiled(X, 8)
    with pytest.raises(ValueError, match=r"math domain|positive input"):
        compiled(-X, 2)


@pytest.mark.parametrize("length", [3, 36, 37])
def test_a_checkpointed_scan_has_the_same_derivatives(length):
    def loss(w, checkpoint):
        step = lambda u, x: (np.sin(u * w + x), np.sum(u * u))
        last, path = tj.scan(step, w, np.arange(length) / 9, checkpoint=checkpoint)
        return np.sum(last) + path @ np.arange(length)

    both = interpreted(lambda w: [tj.value_and_grad(loss)(w, flag) for flag in (False, True)])
    assert_same(*both(X), 1e-12)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tj.scan(lambda c, x: ({"u": c["u"] + X}, x), {"u": 0.0}, X), TypeError, "carry.u"),
        (lambda: tj.scan(lambda c, x: (c + x, x), np.float32(0), X), TypeError, "float32.*float64"),
        (lambda: tj.scan(lambda c, x: ((c, c), x), 0.0, X), TypeError, "structure"),
        (lambda: tj.scan(lambda c, x: c, 0.0, X), TypeError, "pair"),
        (lambda: tj.scan(lambda c, x: (c, c), 0.0, (X, X[1:])), ValueError, "`xs.1` gives 6"),
        (lambda: tj.scan(lambda c, x: (c, c), 0.0), ValueError, "length"),
        (lambda: tj.fori_loop(0, 2.5, lambda i, v: v, X), TypeError, "integers"),
        (lambda: tj.while_loop(lambda v: v < 3, lambda v: v + 1, X), TypeError, "truth value"),
        (lambda: tj.cond(True, lambda: (X, X), lambda: (X, X[1:])), TypeError, "result.1"),
        (lambda: tj.cond(True, lambda: X, lambda: None), TypeError, "arms give"),
    ],
)
def test_errors_name_the_leaf_and_the_line(call, error, message):
    for function in (call, interpreted(call)):
        with pytest.raises(error, match=message) as caught:
            function()
        assert f"test_control.py:{call.__code__.co_firstlineno}" in str(caught.value)


def test_a_step_with_an_effect_is_refused():
    seen = []
    with pytest.raises(tj.TraceError, match="any number of times"):
        tj.scan(lambda c, x: (c, seen.append(x)), 0.0, X)
    assert not seen


def _in_an_arm(v, w):
    return tj.cond(v > 0, lambda: np.sqrt(v * X) @ w, lambda: v)


def _in_a_scan_in_an_arm(v, w):
    step = lambda total, _: (total + np.sqrt(v * X) @ w, None)
    return tj.cond(v > 0, lambda: tj.scan(step, v, length=2)[0], lambda: v)


def _in_a_loop(v, w):
    return tj.while_loop(lambda u: u > 0, lambda u: u - np.sqrt(u * X) @ w, v)


@pytest.mark.parametrize("f", [_in_an_arm, _in_a_scan_in_an_arm, _in_a_loop])
def test_a_product_that_a_row_skips_under_vmap_leaves_the_gradient_finite(f):
    rows = np.array([40.0, -1.0, 0.5])
    together = tj.grad(lambda w: tj.vmap(f, (0, None))(rows, w).sum(), backend="numpy")(X)
    apart = sum(tj.grad(f, 1, backend="numpy")(v, X) for v in rows)
    assert np.isfinite(apart).all()
    assert_allclose(together, apart)


def test_a_python_int_from_one_arm_does_not_wrap_to_the_others_dtype():
    choose = tj.jit(lambda flag: tj.cond(flag, lambda: 300, lambda: np.int8(1)), backend="numpy")
    assert choose(np.False_) == 1
    with pytest.raises(OverflowError):
        choose(np.True_)
