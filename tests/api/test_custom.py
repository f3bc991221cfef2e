"""`custom_vjp`, `custom_jvp` and `checkpoint`, alone and under the other transforms."""

import functools
import time
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import tracejit as tj

pytestmark = pytest.mark.usefixtures("opaque_airy_and_struve")

X = np.array([0.3, 1.2, 2.0])
NUMPY = {"backend": "numpy"}
quietly = pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")


@functools.partial(tj.custom_vjp, nondiff_argnums=(0,))
def clipped(limit, x):
    return x


clipped.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (np.clip(g, -limit, limit),))


@tj.custom_jvp
def sine(x, scale=1.0):
    """Its own derivative is hidden, so only the rule can give one."""
    return tj.stop_gradient(scale * np.sin(x))


@sine.defjvp
def _(primals, tangents):
    (x, scale), (dx, dscale) = primals, tangents
    return sine(x, scale), sine(x + np.pi / 2, scale) * dx + sine(x) * dscale


@tj.custom_vjp
def airy(x):
    return special.airy(x)[0]


@tj.custom_vjp
def airy_slope(x):
    return special.airy(x)[1]


airy.defvjp(lambda x: (airy(x), x), lambda x, g: (g * airy_slope(x),))
airy_slope.defvjp(lambda x: (airy_slope(x), x), lambda x, g: (g * x * airy(x),))


def test_a_rule_holds_under_vmap_scan_and_jacobian():
    def loss(x):
        return np.sum(clipped(1.0, x) ** 2)

    def derivatives(x):
        scanned = lambda x: tj.scan(lambda total, v: (total + loss(v), None), 0.0, x)[0]
        mapped = lambda x: np.sum(tj.vmap(loss)(x))
        whole = tj.jacobian(lambda x: clipped(1.0, x) ** 2)(x)
        return [tj.grad(f)(x) for f in (loss, scanned, mapped)] + [np.diagonal(whole)]

    assert_allclose(tj.jit(derivatives)(X), [[0.6, 1, 1]] * 4)
    assert clipped(1.0, X) is X


def test_custom_jvp_to_third_order_in_both_modes():
    tj.check_grads(lambda x, scale: sine(x, scale=scale), (X, 2.0), order=2)
    third = tj.grad(tj.grad(tj.grad(sine)), **NUMPY)
    assert_allclose(third(0.4), -np.cos(0.4))
    with pytest.raises(TypeError, match="order 3"):
        tj.grad(third, **NUMPY)(0.4)


def test_defjvps_and_a_rule_that_closes_over_its_function():
    f = tj.custom_jvp(lambda x, y, z: np.exp(x) * y + z)
    f.defjvps(lambda t, out, x, y, z: 5 * t, None, lambda t, out, x, y, z: f(x, y, z) * t)
    assert_allclose(tj.grad(f, (0, 1, 2), **NUMPY)(0.0, 2.0, 1.0), (5, 0, 3))


@quietly
def test_untraceable_code_is_called_back_under_every_transform():
    tj.check_grads(airy, (X,), order=2)
    slopes = tj.vmap(tj.grad(airy))
    for x in (X, -X):
        assert_allclose(slopes(x), special.airy(x)[1])
    assert slopes.cache_info().misses == 1


@quietly
def test_a_refusal_that_is_caught_or_disguised_still_leads_to_a_callback():
    @tj.custom_vjp
    def cautious(x):
        try:
            return special.airy(x)[0]
        except Exception:
            return 0 * x

    root = tj.custom_vjp(lambda a: optimize.bisect(lambda x: x**3 - a, 0, 100))
    both = tj.jit(lambda x: (cautious(x), root(x)), **NUMPY)
    assert_allclose(both(8.0), (special.airy(8.0)[0], 2))


def test_a_callback_runs_once_a_call_and_warns_once():
    calls = []

    @tj.custom_vjp
    def opaque(x):
        calls.append(float(x[0]))
        return np.array([special.airy(v)[0] for v in x.tolist()])

    def backward(x, g):
        return (g * special.airy(x)[1],)

    opaque.defvjp(lambda x: (opaque(x), x), backward)
    step = tj.value_and_grad(lambda x: np.sum(opaque(x)))
    with pytest.warns(tj.PerformanceWarning, match="runs in Python"):
        step(X)
    calls.clear()
    with warnings.catch_warnings():
        warnings.simplefilter("error", tj.PerformanceWarning)
        value, gradient = step(2 * X)
        assert_allclose(value, special.airy(2 * X)[0].sum())
        assert_allclose(gradient, special.airy(2 * X)[1])
        assert calls == [0.6]
        assert_allclose(tj.jvp(opaque, (X,), (X,))[1], X * special.airy(X)[1])


@quietly
def test_a_callback_that_raises_or_changes_shape_is_an_error():
    @tj.custom_vjp
    def moody(x):
        if time.time() and special.airy(x[0])[0] > 0.4:
            raise ArithmeticError("too low")
        return x[x > 1]

    compiled = tj.jit(lambda x: np.sum(moody(x)))
    assert compiled(X) == 3.2
    with pytest.raises(ArithmeticError, match="too low"):
        compiled(X - 1)
    with pytest.raises(TypeError, match=r"float64\[3\]"):
        compiled(X + 1)


def test_a_changed_rule_shows_in_the_next_call():
    f, gain = tj.custom_vjp(lambda x: x), np.array(2.0)
    f.defvjp(lambda x: (x, None), lambda _, g: (gain * g,))
    slope = tj.grad(f, **NUMPY)
    assert slope(1.0) == 2
    gain[...] = 3
    assert slope(1.0) == 3
    f.defvjp(lambda x: (x, None), lambda _, g: (None,))
    assert slope(1.0) == 0


@pytest.mark.parametrize(
    ("forward", "backward", "message"),
    [
        (lambda x: x, lambda _, g: (g,), "pair"),
        (lambda x: (x[1:], None), lambda _, g: (g,), r"float64\[2\]"),
        (lambda x: (x, None), lambda _, g: g, "tuple of 1"),
        (lambda x: (x, None), lambda _, g: (g.sum(),), "cotangent.0"),
        (None, None, "no rule"),
    ],
)
def test_a_rule_that_does_not_fit_is_an_error(forward, backward, message):
    f = tj.custom_vjp(lambda x: x)
    f.defvjp(forward, backward)
    with pytest.raises((TypeError, ValueError), match=message):
        tj.grad(lambda x: np.sum(f(x)), **NUMPY)(X)


def test_a_rule_cannot_hide_a_derivative_in_what_it_closes_over():
    def loss(a):
        f = tj.custom_vjp(lambda x: a * x)
        f.defvjp(lambda x: (a * x, None), lambda _, g: (a * g,))
        return f(a)

    with pytest.raises(TypeError, match="closes over"):
        tj.grad(loss, **NUMPY)(2.0)


def test_a_write_to_an_argument_is_not_lost_in_silence():
    @tj.custom_vjp
    def doubled(x):
        x *= 2
        return x

    with pytest.raises(TypeError, match="writes to an argument"):
        tj.jit(doubled, **NUMPY)(X.copy())


def test_checkpoint_changes_no_derivative():
    @tj.checkpoint
    def layer(x, w, flip):
        y = np.tanh(x * w)
        y[0] = y[1] ** 2
        return -y if flip else y

    tj.check_grads(lambda x, w: tj.vmap(lambda v: layer(layer(x, v, True), v, False))(w), (X, X), 2)
