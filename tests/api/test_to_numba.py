"""Steps called from Numba code, against the same functions called from Python."""

import gc
import pickle
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numba.core.errors import NumbaWarning, TypingError

import tracejit as tj

rng = np.random.default_rng(0)
X, Y, W = rng.normal(size=(50, 3)), rng.integers(0, 2, 50), rng.normal(size=3)
Pair = namedtuple("Pair", "first second")


@tj.grad_jit
def loss(w, x, y, rate):
    z = x @ w
    return np.mean(np.logaddexp(0, z) - y * z) + rate * w @ w


@pytest.fixture(scope="module")
def step():
    return loss.value_and_grad.to_numba(W, X, Y, 0.5)


def test_a_numba_loop_descends_as_a_python_one_does(step):
    def descend(gradient, w, x, y):
        for k in range(20):
            value, slope = gradient(w, x, y, 1 / (k + 2))
            w = w - 0.3 * slope
        return value, w

    got = numba.njit(descend, nogil=True)(step, W, X, Y)
    np.testing.assert_equal(got, descend(loss.value_and_grad, W, X, Y))


def test_strided_arrays_and_integers_for_floats_are_converted(step):
    got = step(np.repeat(W, 2)[::2], np.asfortranarray(X), Y, 2)
    np.testing.assert_equal(got, loss.value_and_grad(W, X, Y, 2.0))


def test_a_wrong_shape_or_dtype_raises(step):
    with pytest.raises(ValueError, match=r"`x` must have the shape \(50, 3\)"):
        step(W, X[:49], Y, 0.5)
    with pytest.raises(ValueError, match="`w` must have the shape"):
        step(X, X, Y, 0.5)
    with pytest.raises(TypingError, match="`w` must be an aligned array of float64"):
        step(W.astype(np.float32), X, Y, 0.5)
    with pytest.raises(TypingError, match="`rate` must be a number"):
        step(W, X, Y, 1j)


def test_tuples_dtypes_and_static_arguments_are_kept():
    def f(pair, scale, flag, mode, zero_d):
        a, b = pair.first * scale, pair.second
        return Pair(a, (b, a.sum() > 0, None)), 1j * zero_d if flag else 0, len(mode), pair.first

    x = np.float32([1, 2])
    native = tj.jit(f, static_argnums=2).to_numba(Pair(x, x), 2.0, True, "abc", np.array(1.0))
    args = Pair(x + 1, -x), 3.0, True, "abc", np.array(4.0)
    got = native(*args)
    np.testing.assert_equal(got, f(*args))
    assert type(got[0]) is Pair and got[0].first.dtype == np.float32
    with pytest.raises(ValueError, match="`flag` must be True"):
        native(*args[:2], False, *args[3:])


def test_the_step_has_the_functions_name_and_minds_the_sign_of_a_static_zero():
    def divide(x, k):
        return x / k

    native = tj.jit(divide, static_argnums=1).to_numba(np.ones(1), 0.0)
    assert native.__name__ == "divide" and native(np.ones(1), 0.0) == np.inf
    with pytest.raises(ValueError, match="`k` must be 0"):
        native(np.ones(1), -0.0)


def test_branches_merge_and_checks_and_guards_raise():
    def f(x, k, n):
        scale = 2.0 if x[0] > 0 else 3.0
        return scale * x[k] + np.ones(n).sum()

    native = tj.jit(f).to_numba(np.ones(3), 1, 2)
    caller = numba.njit(lambda x, k, n: native(x, k, n))
    assert caller(-np.arange(3.0), 2, 2) == -4
    with pytest.raises(IndexError, match="7"):
        caller(np.ones(3), 7, 2)
    with pytest.raises(ValueError, match=r"test_to_numba.py:\d+ needs a traced value"):
        caller(np.ones(3), 1, 5)
    assert caller(np.ones(3), 0, 2) == 4


def test_a_log_density_may_return_early_outside_its_support():
    def log_density(x, scale):
        if scale <= 0:
            return -np.inf
        return -np.sum(x**2) / scale

    native = tj.value_and_grad(log_density).to_numba(np.ones(2), 1.0)
    np.testing.assert_equal(native(np.ones(2), -1.0), (-np.inf, [0, 0]))
    np.testing.assert_equal(native(np.ones(2), 2.0), (-1, [-1, -1]))


def test_a_method_reads_its_arrays_in_place_and_gets_scratch_for_each_thread():
    class Model:
        def __init__(self):
            self.matrix = np.asfortranarray(rng.normal(size=(90, 90)) + 30 * np.eye(90))

        @tj.grad_jit
        def energy(self, v):
            return np.sum(np.linalg.solve(self.matrix + np.diag(v), v) ** 2)

    model, v = Model(), rng.normal(size=90)
    assert model.energy.grad.explain(v).scratch_bytes > 2**16
    native = model.energy.grad.to_numba(v)
    gc.collect()
    model.matrix[0] *= 2
    with ThreadPoolExecutor(3) as pool:
        got = list(pool.map(native, [k * v for k in range(12)]))
    np.testing.assert_allclose(got, [model.energy.grad(k * v) for k in range(12)], atol=1e-14)


def writes(x):
    x[0] = 1


@pytest.mark.parametrize(
    "f", [writes, lambda x: print(x), lambda x: x + rng.normal(), lambda x: x + np.random.rand()]
)
def test_effects_are_refused(f, capsys):
    x = np.zeros(2)
    with pytest.raises(tj.TraceError, match="no effects"):
        tj.jit(f).to_numba(x)
    assert not x.any() and not capsys.readouterr().out


def test_what_numba_cannot_hold_is_refused():
    with pytest.raises(TypeError, match="`p` is a dict"):
        tj.jit(lambda p: p["w"]).to_numba({"w": W})
    with pytest.raises(TypeError, match="`p` is a MaskedArray"):
        tj.jit(lambda p: p).to_numba(np.ma.array(W))
    with pytest.raises(TypeError, match="cannot return a dict"):
        tj.jit(lambda w: {"w": w}).to_numba(W)


def test_addresses_never_reach_another_process(step, monkeypatch, tmp_path):
    with pytest.raises(TypeError, match="each process"):
        pickle.dumps(step)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setitem(globals(), "STEP", step)
    with pytest.warns(NumbaWarning, match="Cannot cache"):
        numba.njit(calls_step, cache=True)(W, X, Y)


STEP = None


def calls_step(w, x, y):
    return STEP(w, x, y, 0.5)
