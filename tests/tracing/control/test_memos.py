"""A remembered result never drops out of a derivative, and other uses of state are left alone."""

import dataclasses
import functools
import math
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest

import tracejit as tj

pytestmark = pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")
grad = functools.partial(tj.grad, backend="numpy")
X = np.array([0.5, 2.0])
REFUSAL = r"test_memos.py:\d+ recognises a differentiated argument"


def energy(x):
    return np.sin(x).sum()


def last_point(is_same):
    state = SimpleNamespace(x=np.full(2, -7.0), value=0.0)

    def loss(x):
        if not is_same(x, state.x):
            state.x, state.value = x.copy(), energy(x)
        return state.value + x[0]

    return loss


def keyed(key, kind=dict):
    known = kind()

    def loss(x):
        if key(x) not in known:
            known[key(x)] = energy(x)
        return 2 * known[key(x)] / 2 + x[0]

    return loss


def by_scalars():
    a = b = first = second = None

    def loss(x):
        nonlocal a, b, first, second
        if x[0] != a:
            a, first = float(x[0]), math.sin(x[0])
        if b is None or not b - 1e-9 < x[1] < b + 1e-9:
            b, second = float(x[1]), math.sin(x[1])
        return first + second + x[0]

    return loss


def history():
    past, weight = [(None, float(k)) for k in range(30)], 1.0  # so many are inputs in a pack

    def loss(x):
        for point, value in past:
            if point is not None and np.allclose(x, point):
                return weight * value + x[0]
        past.append((x.copy(), float(energy(x))))
        return weight * past[-1][1] + x[0]

    return loss


def in_place():
    point, sines = np.zeros(2), np.zeros(2)

    def loss(x):
        if np.abs(x - point).max() > 1e-10:
            point[:], sines[:] = x, np.sin(x)
        return sines.sum() + x[0]

    return loss


def ring_buffer():
    points, values, count = np.zeros((3, 2)), np.zeros(3), np.zeros((), int)

    def loss(x):
        found = (points == x).all(axis=1)
        if not found.any():
            points[count % 3], values[count % 3] = x, energy(x)
            count[...] += 1
        return values[(points == x).all(axis=1).argmax()] + x[0]

    return loss


def without_a_branch():
    state = SimpleNamespace(x=np.zeros(2), value=np.float64(0))

    def loss(x):
        state.value = np.where(np.all(x == state.x), state.value, energy(x))[()]
        state.x = x.copy()
        return state.value + x[0]

    return loss


def by_element():
    point, sines = np.zeros(2), np.zeros(2)

    def loss(x):
        moved = x != point
        point[:], sines[moved] = x, np.sin(x[moved])
        return sines.sum() + x[0]

    return loss


def cached_property():
    class Model:
        x = None

        @functools.cached_property
        def value(self):
            return energy(self.x)

        def loss(self, x):
            if self.x is None or (x != self.x).any():
                self.x = x.copy()
                vars(self).pop("value", None)
            return self.value + x[0]

    return Model().loss


def record():
    @dataclasses.dataclass
    class Evaluation:
        x: np.ndarray
        value: float

    state = {"last": None}

    def loss(x):
        if state["last"] is None or not np.array_equal(state["last"].x, x):
            state["last"] = Evaluation(x.copy(), energy(x))
        return state["last"].value + x[0]

    return loss


def least_recently_used():
    cached = functools.lru_cache(lambda point: energy(np.array(point)))
    return lambda x: cached(tuple(x)) + x[0]


MEMOS = {
    "equal": lambda: last_point(np.array_equal),
    "allclose": lambda: last_point(np.allclose),
    "norm": lambda: last_point(lambda a, b: np.linalg.norm(a - b) < 1e-12),
    "coarse": lambda: last_point(lambda a, b: np.linalg.norm(a - b) < 0.05),
    "ratio": lambda: last_point(lambda a, b: np.all(abs(a / b - 1) < 1e-8)),
    "isclose": lambda: last_point(lambda a, b: all(map(math.isclose, a, b))),
    "lists": lambda: last_point(lambda a, b: a.tolist() == b.tolist()),
    "checksum": lambda: last_point(lambda a, b: a @ a == b @ b),
    "rounded": lambda: last_point(lambda a, b: np.array_equal(a.round(1), b.round(1))),
    "checkpoint": lambda: tj.checkpoint(last_point(np.allclose), backend="numpy"),
    "tuple": lambda: keyed(tuple),
    "ordered": lambda: keyed(tuple, OrderedDict),
    "hash": lambda: keyed(lambda x: hash(tuple(x))),
    "str": lambda: keyed(str),
    "format": lambda: keyed(lambda x: f"{x[0]:.1f} {x[1]:.1f}"),
    "round": lambda: keyed(lambda x: tuple(np.round(x, 2))),
    "int": lambda: keyed(lambda x: int(x.sum() * 1e6)),
    **{f.__name__: f for f in (by_scalars, history, in_place, ring_buffer, without_a_branch)},
    **{f.__name__: f for f in (by_element, cached_property, record, least_recently_used)},
}


def is_right_or_refused(slope, x):
    try:
        np.testing.assert_allclose(slope(x), np.cos(x) + np.eye(2)[0])
    except tj.TraceError as error:
        assert "test_memos.py" in str(error) and "recognises a differentiated" in str(error)
        return False
    return True


@pytest.mark.parametrize("make", MEMOS.values(), ids=MEMOS)
def test_a_memo_is_never_silent(make):
    loss = make()
    slope, value = grad(loss), tj.jit(loss, backend="numpy")
    loss(X)
    is_right_or_refused(slope, X)
    for k, fill in enumerate([slope, value, loss, slope], 2):  # by then, branches are merged
        assert is_right_or_refused(slope, k * X + 0.5)
        fill(k * X)
        is_right_or_refused(slope, k * X)
        np.testing.assert_allclose(value(k * X), energy(k * X) + k * X[0])


@pytest.mark.parametrize(
    "derive",
    [
        tj.grad,
        tj.hessian,
        lambda f: lambda x: tj.jvp(f, (x,), (x,)),
        lambda f: lambda x: tj.vjp(f, x),
        lambda f: tj.jit(lambda x: x - tj.grad(f)(x)),
    ],
)
def test_each_transform_refuses_and_changes_nothing(derive):
    loss = last_point(np.allclose)
    before = loss(X)
    with pytest.raises(tj.TraceError, match=f"{REFUSAL}.*state.value"):
        derive(loss)(X)
    assert loss(X) == before


def test_a_memo_that_the_same_call_has_filled():
    def step(x):
        loss = last_point(np.array_equal)
        return loss(x), tj.grad(loss)(x)

    with pytest.raises(tj.TraceError, match=REFUSAL):
        tj.jit(step)(X)


def test_a_table_that_other_code_has_filled():
    known = {tuple(X): energy(X)}
    slope = grad(lambda x: (known.get(tuple(x)) or energy(x)) + x[0])
    assert is_right_or_refused(slope, 2 * X) and not is_right_or_refused(slope, X)


def test_one_of_many_merged_memos():
    cells = [SimpleNamespace(x=-1.0, square=0.0) for _ in range(5)]

    def loss(x):
        for item, cell in zip(x, cells, strict=True):
            if item != cell.x:
                cell.x, cell.square = item, item**2
        return sum(cell.square for cell in cells)

    slope, x = grad(loss), np.arange(5.0)
    for k in range(3):
        np.testing.assert_array_equal(slope(x + k), 2 * (x + k))
    with pytest.raises(tj.TraceError, match=REFUSAL):
        slope(x + np.array([3, 3, 3, 3, 2]))


def test_a_key_out_of_a_loop_that_would_not_end_next_door():
    known = {}

    def loss(a):
        z = square_root(SimpleNamespace(z=1.0), a)
        if z not in known:
            known[z] = z + a
        return known[z]

    loss(4.0)
    with pytest.raises(tj.TraceError, match=REFUSAL):
        grad(loss)(4.0)
    state = SimpleNamespace(z=1.0, limit=9.0)
    assert grad(lambda a: a if str(square_root(state, a) > state.limit) else -a)(1e-6) == 1


def test_a_result_for_an_int():
    known = {3: 9}
    with pytest.raises(tj.TraceError, match=REFUSAL):
        grad(lambda x: known[x] if x in known else known.setdefault(x, x * x))(3)


def test_a_memo_by_id():
    loss = keyed(id)
    loss(X)
    assert not is_right_or_refused(grad(loss), X)


def test_a_memo_that_is_an_argument():
    def loss(x, point, value):
        return value if np.array_equal(x, point) else energy(x)

    with pytest.raises(tj.TraceError, match=REFUSAL):
        grad(loss)(X, X.copy(), energy(X))
    with pytest.raises(tj.TraceError, match="stored result"):
        tj.vmap(tj.grad(loss), backend="numpy")(X[None], X[None].copy(), energy(X)[None])


def square_root(state, a):
    z = state.z
    while abs(z * z - a) > 1e-12:
        z = (z + a / z) / 2
    state.z = z
    return z


def test_a_warm_start_that_takes_no_step():
    state = SimpleNamespace(z=np.float64(1))
    slope = grad(lambda a: square_root(state, a))
    for a in (2.0, 3.0):
        np.testing.assert_allclose(slope(a), 0.5 / a**0.5)
        with pytest.raises(tj.TraceError, match=REFUSAL):
            slope(a)

    def minimum(a):  # its slope in z is zero, so it needs none through z
        z = square_root(state, a)
        return z**3 / 3 - a * z

    for a in (2.0, 2.0, 3.0, 3.0):
        np.testing.assert_allclose(grad(minimum)(a), -(a**0.5))


def best_so_far(state, x):
    loss = x @ x
    if loss < state.best:
        state.best, state.x = loss, x.copy()
    return loss


def best_is_returned(state, x):
    if (loss := x @ x + 0.25) < state.best - 1e-3:
        state.best = loss
    return state.best + x[0]


def monitor(state, x):
    loss = state.scale * energy(x)
    if np.allclose(x, state.x) or loss == state.best:
        state.stalls += 1
    else:
        state.x, state.best = x.copy(), loss
    return loss


def proximal(state, x):
    loss = energy(x) + np.sum((x - state.x) ** 2)
    if np.array_equal(x, state.x):
        state.stalls += 1
    state.x = x.copy()
    return loss


def floor(state, x):
    length = np.sqrt(x @ x)
    state.x = x.copy()
    return energy(x) + (state.tiny if length == 0 else length**2)


def trust_region(state, x):
    if np.linalg.norm(x - state.x) > 0.25:
        state.x, state.best, state.slope = x.copy(), energy(x), np.cos(x)
        return state.best
    return state.best + state.slope @ (x - state.x)


def constant_by_request(state, x):
    if not np.array_equal(x, state.x):
        state.x, state.scale = x.copy(), 2.0 + 0 * x[0]
    return energy(x) * tj.stop_gradient(state.scale)


@pytest.mark.parametrize(
    "loss",
    [best_so_far, best_is_returned, monitor, proximal, floor, trust_region, constant_by_request],
    ids=lambda f: f.__name__,
)
def test_other_uses_of_state_keep_their_gradient(loss):
    state = SimpleNamespace(best=np.inf, x=-X, slope=X, scale=2.0, tiny=1e-30, stalls=0)
    slope = tj.value_and_grad(lambda x: loss(state, x), backend="numpy")
    for x in (3 * X, 3 * X, X, X, X + 0.01, 2 * X, 0 * X, 0 * X):
        steps = 1e-5 * np.eye(2)
        sides = [[loss(SimpleNamespace(**vars(state)), x + s * h) for h in steps] for s in (1, -1)]
        plain = SimpleNamespace(**vars(state))
        expected, (value, gradient) = loss(plain, x), slope(x)
        np.testing.assert_allclose(value, expected)
        np.testing.assert_allclose(gradient, np.subtract(*sides) / 2e-5, atol=1e-6)
        np.testing.assert_equal(vars(state), vars(plain))


def test_a_custom_rule_may_keep_a_memo():
    inner = last_point(np.array_equal)
    loss = tj.custom_vjp(lambda x: inner(x))
    loss.defvjp(lambda x: (inner(x), x), lambda x, g: (g * (np.cos(x) + np.eye(2)[0]),))
    slope = tj.grad(lambda x: loss(x))
    assert all(is_right_or_refused(slope, x) for x in (0 * X, X, X))


def penalised(loss, point):
    return lambda x: 1e9 if np.any(x < point) else loss(x)


def boxed(loss, point):
    def inside(x):
        if x[0] < point[0]:
            return np.inf
        if x[1] > point[1]:
            return 1e6 + x @ x
        return loss(x)

    return inside


def constrained(loss, point):
    def checked(x):
        if abs(x.sum() - point.sum()) > 1e-12:
            raise ValueError("the sum is fixed")
        return loss(x)

    return checked


@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize("memo", ["equal", "tuple"])
@pytest.mark.parametrize("restrict", [penalised, boxed, constrained])
def test_a_memo_at_the_edge_of_the_domain(restrict, memo, is_merged):
    inner = MEMOS[memo]()

    def after_a_loop(x):
        for k in range(20):
            if x[0] > 100 + k:
                x = x / 2
        return checked(x)

    checked = restrict(inner, X)
    checked(X)
    with pytest.raises(tj.TraceError, match=REFUSAL):
        grad(after_a_loop if is_merged else checked)(X)


def by_step(state, x, step):
    if step != state.step:
        state.step, state.value = step, energy(x)
    return state.value


def part_by_step(state, x, step):
    if step != state.step:
        state.step, state.sines = step, np.sin(x)
    return state.sines.sum() + x[0] - x[0]


def by_flag(state, x, step):
    if state.is_dirty:
        state.is_dirty, state.value = False, float(energy(x))
    return state.value


def table_of_steps(state, x, step):
    if step not in state.table:
        state.table[step] = energy(x)
    return state.table[step]


def by_time(state, x, step):
    if x[0] > state.time:
        state.time, state.value = x[0], energy(x)
    return state.value


def widely(state, x, step):
    if np.abs(x - state.x).max() > 0.4:
        state.x, state.value = x.copy(), energy(x)
    return state.value


@pytest.mark.parametrize(
    ("loss", "steps", "offset"),
    [
        *[(f, n, 0) for f in (by_step, by_flag, table_of_steps, by_time) for n in (1, 4)],
        (part_by_step, 1, 0),
        (by_step, 2, 0.1),
        (widely, 1, 0.1),
        (widely, 4, 0.1),
    ],
)
def test_a_memo_that_no_nudge_reveals(loss, steps, offset):
    state = SimpleNamespace(step=-1, time=-1.0, x=-X, value=0.0, sines=0 * X, table={})
    slope = grad(lambda x, step: loss(state, x, step))
    for step in range(steps):
        state.is_dirty = True
        np.testing.assert_allclose(slope(X + step, step), np.cos(X + step))
    with pytest.raises(tj.TraceError, match=r"test_memos.py:\d+ .*stored result"):
        slope(X + step + offset, step)


def test_a_memo_by_step_whose_branch_is_merged():
    state = SimpleNamespace(step=-1, value=np.float64(0))

    def loss(x, step):
        for k in range(20):
            if x[0] > 100 + k:
                x = x / 2
        return by_step(state, x, step)

    slope = grad(loss)
    for step in range(3):
        np.testing.assert_allclose(slope(X + step, step), np.cos(X + step))
    with pytest.raises(tj.TraceError, match=r"`state\.value`"):
        slope(X + 2, 2)


def mask(state, x):
    if np.abs(x - state.x).max() > 1e-4:
        state.x, state.slope = x.copy(), (x > 0.5001) * 1.0
    return state.slope @ x**2, 2 * state.slope * x


def shift(state, x):
    if not np.allclose(x, state.x):
        state.x, state.scale = x.copy(), x.max()
    return state.scale + np.log(np.exp(x - state.scale).sum()), np.exp(x) / np.exp(x).sum()


def first_shift(state, x):
    if state.first is None:
        state.first = x.max()
    return state.first + np.log(np.exp(x - state.first).sum()), np.exp(x) / np.exp(x).sum()


def anchor(state, x):
    if state.first is None:
        state.first = x.copy()
    return energy(x) + np.sum((x - state.first) ** 2), np.cos(x) + 2 * (x - state.first)


def relative_to_the_first(state, x):
    value = energy(x)
    if state.first is None:
        state.first = value
        return value / state.first, 0 * x
    return value / state.first, np.cos(x) / state.first


def average(state, x):
    value, state.is_due = x @ x, not state.is_due
    if state.is_due:
        state.mean = 0.9 * state.mean + 0.1 * value
    return value / state.mean, 2 * x / state.mean * (1 - 0.1 * state.is_due * value / state.mean)


def least(state, x):
    if (value := x @ x) < state.best:
        state.best = value
        return state.best, 2 * x
    return state.best, 0 * x


def damage(state, x):
    if x[0] > state.peak:
        state.peak, state.scale = x[0], np.exp(-x[0])
        return state.scale * x[0], np.array([state.scale * (1 - x[0]), 0])
    return state.scale * x[0], np.array([state.scale, 0])


@pytest.mark.parametrize(
    "loss", [mask, shift, first_shift, anchor, relative_to_the_first, average, least, damage]
)
def test_state_that_is_kept_but_stands_in_for_nothing(loss):
    state = SimpleNamespace(x=-X, slope=0 * X, scale=0.0, first=None, best=np.inf, peak=0.0)
    state.mean, state.is_due = 1.0, False
    slope = grad(lambda x: loss(state, x), has_aux=True)
    for x in (X, X, 2 * X, 2 * X, X / 2, X / 2, X):
        np.testing.assert_allclose(*slope(x), atol=1e-14)


def test_a_stored_place_is_named_without_the_wrappers_around_it():
    loss = last_point(np.array_equal)
    loss(X)
    with pytest.raises(tj.TraceError, match=r"`state\.value`"):
        tj.jit(tj.grad(loss))(X)


def test_a_running_mean_that_starts_from_the_first_batch():
    state = SimpleNamespace(mean=None)

    def loss(x, is_training):
        mean = x.mean() if is_training else state.mean
        if is_training:
            state.mean = mean if state.mean is None else 0.9 * state.mean + 0.1 * mean
        return np.sum((x - mean) ** 3)

    slope = grad(loss)
    slope(X, True), slope(2 * X, True)
    np.testing.assert_allclose(slope(X, False), 3 * (X - state.mean) ** 2)
