"""The optimisers against their formulas, alone and inside a compiled training step."""

import copy
import math
import pickle

import numpy as np
import pytest

import tracejit as tj
from tracejit import optim

TARGET = np.array([1.0, -2.0, 3.0])


def loss(params):
    return np.sum((params["w"] - TARGET.astype(params["w"].dtype)) ** 2) + params["b"][0] ** 4


def slopes(x):
    return np.array([*2 * (x[:3] - TARGET), 4 * x[3] ** 3])


def start(dtype=np.float64):
    return {"w": np.zeros(3, dtype), "b": [np.ones((), dtype)]}


def flat(params):
    return np.append(params["w"], params["b"])


def by_momentum(x, momentum):
    velocity = 0
    for _ in range(20):
        velocity = momentum * velocity + slopes(x)
        x = x - 0.05 * velocity
    return x


def by_adam(x):
    mean = square = 0
    for step in range(1, 21):
        mean, square = 0.8 * mean + 0.2 * slopes(x), 0.99 * square + 0.01 * slopes(x) ** 2
        x = x - 0.05 * mean / (1 - 0.8**step) / (np.sqrt(square / (1 - 0.99**step)) + 0.01)
    return x


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("optimizer", "formula"),
    [
        (optim.sgd(0.05), lambda x: by_momentum(x, 0)),
        (optim.sgd(0.05, momentum=0.9), lambda x: by_momentum(x, 0.9)),
        (optim.adam(0.05, b1=0.8, b2=0.99, eps=0.01), by_adam),
    ],
)
def test_a_training_step_follows_the_formula_and_compiles_once(optimizer, formula, dtype):
    step = tj.jit(lambda params, state: optimizer.update(params, tj.grad(loss)(params), state))
    params = start(dtype)
    state = optimizer.init(params)
    for _ in range(20):
        params, state = step(params, state)
    np.testing.assert_allclose(flat(params), formula(flat(start())), atol=50 * np.finfo(dtype).eps)
    assert (flat(params).dtype, state["step"], step.cache_info().misses) == (dtype, 20, 1)


def test_an_update_by_itself_changes_no_argument():
    optimizer, params = optim.adam(0.05), start()
    state, gradient = optimizer.init(params), tj.grad(loss)(params)
    updated, _ = optimizer.update(params, dict(reversed(gradient.items())), state)
    np.testing.assert_allclose(flat(updated), [0.05, -0.05, 0.05, 0.95])
    assert (flat(params).tolist(), state["step"]) == ([0, 0, 0, 1], 0)
    assert not flat(state["mean"]).any()


def test_the_learning_rate_may_change_or_be_traced():
    optimizer, x = optim.sgd(1.0), np.ones(2)
    captured = tj.jit(lambda x: optimizer.update(x, x, optimizer.init(x))[0])
    passed = tj.jit(lambda x, rate: optim.sgd(rate).update(x, x, {"step": 0})[0])
    for rate in (0.5, 0.25, 0.125, 0.75):
        optimizer.learning_rate = rate
        assert captured(x).tolist() == passed(x, rate).tolist() == [1 - rate] * 2
    assert (captured.cache_info().misses, passed.cache_info().misses) == (2, 1)


def test_a_whole_run_as_one_loop():
    optimizer = optim.adam(0.05, 0.8, 0.99, 0.01)
    step = lambda _, carry: optimizer.update(carry[0], tj.grad(loss)(carry[0]), carry[1])
    params, _ = tj.fori_loop(0, 20, step, (start(), optimizer.init(start())))
    np.testing.assert_allclose(flat(params), by_adam(flat(start())))


def test_parameters_come_back_as_new_parameters():
    optimizer, w = optim.sgd(0.25, 0.9), tj.Parameter([1.0, 2.0], "w")
    np.sum(w**2).backward()
    (new,), _ = optimizer.update([w], [w.grad], optimizer.init([w]))
    assert (type(new), new.name, new.grad, new.data.tolist()) == (tj.Parameter, "w", None, [0.5, 1])
    assert w.data.tolist() == [1, 2]


def test_tied_parameters_stay_tied():
    optimizer, w = optim.adam(0.25), tj.Parameter([1.0, 2.0])
    np.sum(w**2).backward()
    (first, second), _ = optimizer.update([w, w], [w.grad, w.grad], optimizer.init([w, w]))
    assert first is second


def test_a_used_optimiser_can_be_copied_saved_and_passed_to_a_step(tmp_path):
    optimizer, x = optim.adam(np.array(0.5), eps=0), np.ones(2)
    state = optimizer.init(x)
    optimizer.update(x, x, state)
    tj.save(optimizer, tmp_path / "optimizer")
    twins = copy.copy(optimizer), pickle.loads(pickle.dumps(optimizer))
    optimizer.learning_rate = 0.25
    step = tj.jit(lambda optimizer: (optimizer, optimizer.update(x, x, state)[0]), backend="numpy")
    for twin in (*twins, tj.load(tmp_path / "optimizer")):
        returned, updated = step(twin)
        np.testing.assert_allclose(updated, 0.5)
        returned.learning_rate /= 2
        assert repr(returned) == repr(optimizer)


def test_a_setting_that_would_be_ignored_is_an_error():
    optimizer = optim.sgd(0.5)

    def decay(x):
        optimizer.learning_rate *= 0.9
        return x

    with pytest.raises(tj.TraceError, match="would not last"):
        tj.jit(decay)(1.0)
    with pytest.raises(AttributeError, match="lr"):
        optimizer.lr = 0.1
    with pytest.raises(ValueError, match="at least 0"):
        optimizer.learning_rate = np.nan


ONES = {"w": np.ones(2)}


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: optim.sgd(-1), ValueError, "learning_rate must be at least 0"),
        (lambda: optim.sgd("fast"), TypeError, "learning_rate must be a real number"),
        (lambda: optim.adam(0.1, b2=1), ValueError, "b2 must be .* below 1"),
        (lambda: optim.adam(0.1).init({"n": np.arange(2)}), TypeError, "`params.n` has dtype"),
        (lambda: optim.adam(0.1).update(ONES, ONES, {"step": 0}), ValueError, "mean_square"),
        (lambda: optim.sgd(0.1).update(ONES, {"v": 1.0}, {"step": 0}), TypeError, "structure"),
        (lambda: optim.sgd(0.1).update(ONES, {"w": 1.0}, {"step": 0}), ValueError, "has shape"),
        (lambda: optim.sgd(0.1).update(1.0, 1j, {"step": 0}), TypeError, "gradient is complex"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call()


def by_hand(step):
    if step < 5:
        return 0.01 * (step + 1)
    return 0.05 * 0.5 ** (step // 10) * math.cos(step / 20)


SCHEDULES = {
    "a function with a branch": (by_hand, [by_hand(k) for k in range(20)]),
    "warm-up, then cosine": (
        optim.warmup(optim.cosine_decay(0.05, 10, final=0.01), 4),
        [0, 0.0125, 0.025, 0.0375, *0.03 + 0.02 * np.cos(np.linspace(0, np.pi, 11)), *[0.01] * 5],
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_adamw_follows_a_schedule_without_compiling_for_each_step(name):
    schedule, rates = SCHEDULES[name]
    optimizer = optim.adamw(schedule, 0.8, 0.99, weight_decay=0.3)

    @tj.jit
    def step(params, state):
        gradient = optim.clip_by_global_norm(tj.grad(loss)(params), 7.5)
        return optimizer.update(params, gradient, state)

    params, x, mean, square = start(np.float32), flat(start()), 0, 0
    state = optimizer.init(params)
    for k, rate in enumerate(rates, 1):
        params, state = step(params, state)
        slope = slopes(x) * min(1, 7.5 / np.linalg.norm(slopes(x)))
        mean, square = 0.8 * mean + 0.2 * slope, 0.99 * square + 0.01 * slope**2
        x = x - rate * (0.3 * x + mean / (1 - 0.8**k) / np.sqrt(square / (1 - 0.99**k)))
    np.testing.assert_allclose(flat(params), x, atol=1e-5)
    assert flat(params).dtype == np.float32
    assert step.cache_info().misses <= (2 if schedule is by_hand else 1)


def test_schedules_take_arrays_of_steps_and_are_saved_with_their_optimiser(tmp_path):
    schedule, rates = SCHEDULES["warm-up, then cosine"]
    tj.save(optim.adamw(schedule), tmp_path / "optimizer")
    for twin in (tj.load(tmp_path / "optimizer").learning_rate, copy.deepcopy(schedule)):
        np.testing.assert_allclose(twin(np.arange(20)), rates)
    assert (optim.warmup(0.5, 0)(0), optim.cosine_decay(0.5, 0)(0)) == (0.5, 0)
    with pytest.raises(TypeError, match="one real number"):
        optim.sgd(lambda step: None).update(1.0, 1.0, {"step": 0})


def test_a_change_to_a_schedule_is_seen():
    schedule = optim.warmup(1.0, 2)
    optimizer = optim.sgd(schedule)
    for steps in (2, 4, 8):
        schedule.steps = steps
        assert optimizer.update(1.0, 1.0, {"step": 1})[0] == 1 - 1 / steps


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: tj.jit(f, backend="numpy")])
def test_clipping_at_awkward_norms(wrap):
    clip = wrap(optim.clip_by_global_norm)
    for size, limit, want in [(1e30, 5, 1), (1, 9.0, 1), (0, 0, 0), (1, 0, 0), (2, np.inf, 2)]:
        real, imaginary = clip([np.float32([3 * size]), np.complex64([4j * size])], limit)
        assert (real.dtype, imaginary.dtype) == (np.float32, np.complex64)
        np.testing.assert_allclose([real, imaginary], [[3 * want], [4j * want]], rtol=1e-6)
    assert np.isnan(clip([np.nan, 1.0], 1.0)).all()
    with pytest.raises(ValueError, match="at least 0"):
        clip(1.0, -1.0)


def test_clipping_has_derivatives_and_takes_variables():
    both = lambda x: [optim.clip_by_global_norm(y, 1.0) for y in (x, x / 10, 0 * x)]
    tj.check_grads(both, (TARGET,), order=2)
    (clipped,) = optim.clip_by_global_norm([tj.Variable([3.0, 4.0])], 1.0)
    np.testing.assert_allclose(clipped.data, [0.6, 0.8])
