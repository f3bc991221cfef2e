"""Calls on Variables give NumPy's values and `grad`'s gradients, and repeated ones compile once."""

import warnings
from collections import namedtuple

import numpy as np
import pytest
from scipy import special

import tracejit as tj
from tracejit import Parameter, Variable, nn
from tracejit.dispatch.cache import Cache
from tracejit.variable import computations

pytestmark = pytest.mark.usefixtures("opaque_airy_and_struve")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 3))

FAMILIES = {
    "operators": lambda x: [2 - x, X / x, -(abs(x) ** 1.3), 2**x, x % 1, X @ x.T, x * [1, 2, 3]],
    "numbers": lambda x: [x * np.float32(2), x ** np.int64(2), x + True, abs(x * 1j), x // 2],
    "methods": lambda x: [x.sum(0), x.reshape(2, -1).max(axis=1), x.astype(np.float32), x.mT],
    "ufuncs": lambda x: [special.erf(x), np.add.reduce(x), *np.modf(x), np.maximum(x, 0)],
    "functions": lambda x: [
        np.where(x > 0, x, 0.1 * x),
        np.concatenate([x, X], axis=1),
        np.einsum("ij,kj->ik", x, x),
        np.linalg.eigh(x.T @ x).eigenvalues,
        np.clip(x, -0.5, None),
        np.append(x, values=2 * x),
        np.linalg.norm(x, 2.0, axis=0),
        np.mean(x, dtype=np.float32),
        *np.split(x, np.shape(x)[0] // 2),
    ],
    "indexing": lambda x: [
        *(x[-1], x[1:3, ::-1], x[2, [0, 0]], x[..., None], x[[3, 3]], x[9:], x[()], x[::2]),
        *(x[np.int64(1), :2], x[np.argmax(x[:, 0])], x[np.argsort(x[:, 0])], x[[]], *x),
    ],
    "masks": lambda x: [x[x > 0], x[X[:, 0] > 0], x[np.nonzero(x < 0)]],
    "functions as arguments": lambda x: [np.apply_along_axis(lambda row: row * row[0], 1, x)],
}


@pytest.mark.parametrize("family", FAMILIES)
def test_values_and_gradients(family):
    program, x = FAMILIES[family], Variable(X)
    results, wanted = program(x), program(X)
    total = lambda results: sum(np.sum(np.sin(y)) for y in results)
    loss = total(results)
    loss.data  # noqa: B018  (computes all the results at once)
    for got, want in zip(results, wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got.data, want, rtol=1e-6)
    loss.backward()
    want = tj.grad(lambda x: total(program(x)), backend="numpy")(X)
    np.testing.assert_allclose(x.grad.data, want, rtol=1e-6)


def test_errors_are_raised_where_they_are_made(opaque_airy_and_struve):
    x = Variable(X)
    for key in (4, (0, 3), [0, 4], np.ones(3, bool)):
        with pytest.raises(IndexError):
            x[key]
    with pytest.raises(IndexError):
        x[np.argmax(x) + 4]
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.cholesky(-x.T @ x)
    with pytest.raises(IndexError, match="label 3"):
        nn.cross_entropy(x, np.arange(4))
    with pytest.raises(ValueError, match="broadcast"):
        x + np.ones(4)
    with pytest.raises(tj.TraceError, match=r"test_calls\.py"):
        special.airy(x)[0].sum().backward()
    with pytest.raises(TypeError, match="unsupported operand"):
        x - "text"


def test_a_mask_may_choose_a_different_number_each_time():
    for count in (1, 2, 1, 0):
        x = Variable(np.arange(3.0))
        chosen = x[x < count]
        (chosen + 1).backward()
        assert (chosen.shape, x.grad.data.sum()) == ((count,), count)


@pytest.fixture
def compilations(monkeypatch):
    """Grows with each step that is traced for a back end."""
    found, trace = [], Cache._trace

    def counted(self, *args, **kwargs):
        found.append(self)
        return trace(self, *args, **kwargs)

    monkeypatch.setattr(Cache, "_trace", counted)
    return found


def test_a_training_loop_compiles_once(compilations):
    w, data = Parameter(np.zeros(3)), Variable(RNG.normal(size=(60, 3)))
    want = np.zeros(3)
    for step in range(1, 20):
        rows, noise = slice(3 * step, 3 * step + 3), RNG.normal(size=3)
        loss = np.sum((data[rows] @ w - noise) ** 2) / step * 0.9**step
        w.zero_grad()
        data.zero_grad()
        loss.backward()
        w.data -= 0.1 * w.grad.data
        error = data.data[rows] @ want - noise
        assert loss.item() == pytest.approx(error @ error / step * 0.9**step)
        want -= 0.2 * error @ data.data[rows] / step * 0.9**step
    np.testing.assert_allclose(w.data, want)
    assert len(compilations) == 1


def test_a_state_that_is_carried_on_is_not_computed_again(compilations):
    state = Variable(np.ones(7))
    for step in range(1, 10):
        state = state * 2
        assert np.sum(state).item() == 7 * 2**step
    assert len(compilations) == 1


def test_a_long_history():
    x = y = Variable(np.ones(2))
    for step in range(1500):
        y = y * 1.001 + step
    y.backward()
    np.testing.assert_allclose(x.grad.data, 1.001**1500)
    np.testing.assert_allclose(y.data, np.polyval([1, *range(1500)], 1.001))


def test_histories_that_never_repeat_are_interpreted_with_one_warning(monkeypatch):
    monkeypatch.setattr(computations, "MANY_COMPUTATIONS", 2)
    with pytest.warns(tj.PerformanceWarning, match="keep changing") as caught:
        totals = [np.sum(Variable(np.ones(n)) * 3).item() for n in (11, 12, 13, 14, 14, 14, 14)]
    assert (totals, len(caught)) == ([33, 36, 39, 42, 42, 42, 42], 1)


Pair = namedtuple("Pair", "low high")


def test_a_custom_rule_is_used_and_never_stale(compilations):
    slope = np.ones(2)

    @tj.custom_vjp
    def spread(point, scale):
        return Pair(point["x"] * scale, point["x"] + slope)

    spread.defvjp(
        lambda point, scale: (spread(point, scale), None),
        lambda _, pair: ({"x": slope * pair.low + 100 * pair.high}, None),
    )
    for step in range(4):
        slope[:] = step
        x = Variable([1.0, 2.0])
        pair = spread({"x": x}, 3.0 + step)
        slope[:] = -1
        total = pair.low + pair.high
        total.backward()
        assert type(pair) is Pair
        assert x.grad.data.tolist() == [100 + step] * 2
        assert total.data.tolist() == [4 + 2 * step, 8 + 3 * step]
    assert len(compilations) == 1


def test_a_custom_function_may_branch_print_and_call_back(capsys):
    @tj.custom_vjp
    def odd(x):
        print("at", x)
        return x if x > 0 else -2 * x

    odd.defvjp(lambda x: (x * 1.0 if x > 0 else -2 * x, x), lambda x, g: (g * special.airy(x)[0],))
    with pytest.warns(tj.PerformanceWarning):
        for value, want in [(1.0, 1), (-1.0, 2), (3.0, 3)]:
            x = Variable(value)
            y = odd(x)
            y.backward()
            assert (y.item(), x.grad.item()) == (want, special.airy(value)[0])
    assert capsys.readouterr().out.count("at") >= 3


def test_a_nan_is_traced_to_the_line_of_its_operation(monkeypatch):
    monkeypatch.setenv("TRACEJIT_DEBUG_NANS", "1")
    x = Variable(np.zeros((1, 19)))  # a shape for which no step has been made with the setting off
    y = np.log(x + 1)
    z = np.log(y - 1)  # forward
    with pytest.raises(FloatingPointError, match=r"test_calls.py:\d+ made a NaN.*\n.*# forward"):
        np.sum(z).item()
    w = np.sqrt(x) - np.sqrt(x * 2)  # backward
    with pytest.raises(FloatingPointError, match=r"in its derivative.*\n.*# backward"):
        np.sum(w).backward()


def test_floating_point_errors_come_from_their_line(compilations):
    x = Variable([1e200, 0.0])
    with np.errstate(all="raise"):
        for fail in (np.log, np.linalg.norm, lambda x: 1 / x, lambda x: x.var(), lambda x: x**2):
            with pytest.raises(FloatingPointError):
                fail(x)
        loss = np.sum((x / 1e200).reshape(2, 1) ** 2)
        assert (loss.item(), compilations) == (1, [])
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="invalid"):
        np.sqrt(-x)
    loss.backward()
    np.testing.assert_allclose(x.grad.data, [2e-200, 0])
