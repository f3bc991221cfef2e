"""Slices and temporaries whose length depends on the index of a loop that is traced once."""

import functools
import itertools

import numpy as np
import pytest
from scipy import special

import tracejit as tj
from tests.comparison import assert_agrees, assert_same

N = 6
RANDOM = np.random.default_rng(0)
X, A = RANDOM.uniform(0.5, 2, N), RANDOM.uniform(0.5, 2, (N, N))
STARTS, PLACES = np.array([0, 2, 2, 3, 7, 8, 11]), np.array([3, 0, -1, 2, 2, 5, 1, -6, 4, 0, 3])


def weigh(v):
    """A number that depends on the shape of `v`, and on the place of each element."""
    total = np.sum(np.sin(v))
    for axis in range(v.ndim):
        total = total + np.sum(np.cos(np.cumsum(v, axis) * (axis + 0.5))) + v.shape[axis]
    return total


def looped(body, passes=N):
    """The function of `x` and `a` that runs `body` in a compiled loop, and its plain twin."""

    def step(i, carry):
        total, x, a = carry
        x, a = x.copy(), a.copy()
        found = body(x, a, i)
        return total * 0.9 + (0.0 if found is None else weigh(np.asarray(found))), x, a

    def finish(total, x, a):
        return total + weigh(x) + weigh(a)

    def traced(x, a):
        return finish(*tj.fori_loop(0, passes, step, (np.float64(0), x, a)))

    def plain(x, a):
        return finish(*functools.reduce(lambda c, i: step(i, c), range(passes), (0.0, x, a)))

    return traced, plain


def assign(x, key, new):
    x[key] = new


def add_to(x, key, new):
    x[key] += new


def scale_a_view(x, a, i):
    view = a[i:, :i].T[::-1]
    view *= x[i:]
    view[1:, 0] = x[0]


def see_a_later_write(x, a, i):
    view = x[: i + 1]
    x[0] = a[i, i]
    return view


def write_into_a_temporary(x, a, i):
    t = x[: i + 1] * 2
    t[0] += a[i, 0]
    t[-1] *= 3
    t[1:] -= t[:-1]
    t /= 1 + x[0]
    return t


def eliminate(x, a, k):
    a[k, k] += 10
    a[k + 1 :, k] /= a[k, k]
    a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


def reflect(x, a, k):
    v = a[k:, k].copy()
    v[0] += 2 * np.linalg.norm(v)
    v /= np.linalg.norm(v)
    a[k:, k:] -= 2 * np.outer(v, v @ a[k:, k:])


def group(i):
    starts = np.asarray(STARTS)
    return np.asarray(PLACES)[starts[i] : starts[i + 1]]


BODIES = {
    "head": lambda x, a, i: x[:i],
    "tail": lambda x, a, i: x[i:],
    "row": lambda x, a, i: a[i, i + 1 :],
    "corner": lambda x, a, i: a[i + 1 :, i:],
    "window": lambda x, a, i: x[np.maximum(0, i - 2) : i],
    "reversed": lambda x, a, i: x[:i][::-1] * x[1 : i + 1][:i],
    "convolution": lambda x, a, i: x[i::-1] @ a[0, : i + 1],
    "steps": lambda x, a, i: a[i::2, :i:3],
    "of a slice": lambda x, a, i: x[i:][1:-1],
    "ends": lambda x, a, i: x[i:][0] * x[: i + 1][-1] + a[i:, i:][-1, 0],
    "scalars": lambda x, a, i: np.exp(-x[0] * (x[i] - x[:i])) / a[0, 0],
    "logarithm": lambda x, a, i: np.log(x[:i]) / np.sqrt(a[i, :i]) ** x[1],
    "equal at run time": lambda x, a, i: x[:i] * x[N - i :],
    "one broadcasts": lambda x, a, i: x[: 1 + (i % 2) * (i - 1)] * a[0, :i],
    "against a fixed length": lambda x, a, i: x[: 1 + 2 * (i % 2)] * a[0, :3],
    "column and row": lambda x, a, i: x[:i, None] - x[None, i:] * a[:i, i:],
    "fixed rows": lambda x, a, i: a[:, :i] * x[:, None] + x[:i],
    "sizes": lambda x, a, i: len(x[i:]) * x[0] + a[:i, 1:].size + np.shape(a[:, :i])[1],
    "extremes": lambda x, a, i: x[i:].max() * a[i:, : i + 1].min(0),
    "places": lambda x, a, i: x[i + np.argmax(x[i:])] * a[i:, :i].argmin(axis=0),
    "moments": lambda x, a, i: x[i:].mean() + a[:i, i:].var(axis=1) + a[i:].std(ddof=0.5),
    "product": lambda x, a, i: np.prod(x[:i]) + np.cumprod(x[i:]),
    "truth": lambda x, a, i: x[0] * (x[:i] > 1).any() + x[1] * np.all(x[i:] > 0.6),
    "logsumexp": lambda x, a, i: special.logsumexp(a[i:, : i + 1], axis=0),
    "softmax": lambda x, a, i: special.softmax(x[i:]),
    "norm": lambda x, a, i: np.linalg.norm(x[i:]) + np.linalg.norm(a[i:, i:], 1),
    "dot": lambda x, a, i: np.dot(a[i, :i], x[:i]),
    "matrix and vector": lambda x, a, i: a[i:, :i] @ x[:i] + x @ a[:, i:],
    "matrices": lambda x, a, i: a[i:, :i] @ a[:i, 1:] @ a[i:, 1:].T,
    "einsum": lambda x, a, i: np.einsum("ij,j,k->ki", a[i:, :i], x[:i], x[i:]),
    "where": lambda x, a, i: np.where(x[:i] > 1, a[0, :i], x[0]).clip(0.7, 1.5),
    "diff": lambda x, a, i: np.diff(a[i:, :i], axis=0),
    "join": lambda x, a, i: np.concatenate([x[:i], [1.5], a[0, i:], x[:2]]),
    "append": lambda x, a, i: np.append(x[:i], a[i, i]),
    "stack": lambda x, a, i: np.vstack([a[:i, i:], np.stack([x[i:], x[i:] ** 2])]),
    "reshape": lambda x, a, i: x[:i].reshape(-1, 1) * np.flip(x[i:]),
    "indices": lambda x, a, i: x[group(i)] * a[group(i), i],
    "rows by indices": lambda x, a, i: a[:i, group(i)],
    "fixed indices": lambda x, a, i: a[i:, :i][[0, -1]],
    "selection": lambda x, a, i: np.sum(x[:i][a[0, :i] > 1]) + a[:i][x[:i] > 1].sum(),
    "like": lambda x, a, i: np.ones_like(x[:i]) + x[:i].astype(np.float32).astype(int),
    "complex": lambda x, a, i: abs(np.prod(x[:i] + 1j) * np.exp(1j * x[i:])).sum(),
    "assign": lambda x, a, i: assign(a, np.s_[i, :i], x[:i]),
    "fill": lambda x, a, i: assign(a, np.s_[:i, i:], x[i]),
    "assign rows": lambda x, a, i: assign(a, np.s_[i:, :i], x[:i] * 2),
    "shift": lambda x, a, i: assign(x, np.s_[1 : i + 1], x[:i]),
    "add": lambda x, a, i: add_to(x, np.s_[i:], a[i:, i]),
    "assign by indices": lambda x, a, i: assign(x, group(i), a[i][group(i)]),
    "add at": lambda x, a, i: np.add.at(x, group(i), a[i][group(i)]),
    "assign by a mask": lambda x, a, i: assign(x[:i], x[:i] > 1, a[0, 0] / 3),
    "view": scale_a_view,
    "later write": see_a_later_write,
    "temporary": write_into_a_temporary,
    "elimination": eliminate,
    "reflection": reflect,
}
QUICK = ["scalars", "one broadcasts", "matrices", "indices", "temporary", "elimination"]


def cases(names=QUICK):
    slow = pytest.mark.slow
    return [
        pytest.param(body, id=name, marks=() if name in names else slow)
        for name, body in BODIES.items()
    ]


def slope_along(function, directions):
    up, down = (function(X + h * directions[0], A + h * directions[1]) for h in (1e-6, -1e-6))
    return (up - down) / 2e-6


@pytest.mark.parametrize("body", cases(BODIES))
def test_values_and_gradients_are_those_of_the_plain_loop(body):
    check_gradient(body, "numpy")


@pytest.mark.parametrize("body", cases())
def test_compiled_values_and_gradients_are_too(body):
    check_gradient(body, "cpu")


def check_gradient(body, backend):
    traced, plain = looped(body)
    value, slopes = tj.jit(tj.value_and_grad(traced, (0, 1)), backend=backend)(X, A)
    assert_same(value, plain(X, A))
    directions = np.cos(np.arange(N)), np.sin(np.arange(N * N).reshape(N, N))
    found = sum(map(np.vdot, slopes, directions))
    assert found == pytest.approx(slope_along(plain, directions), rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("body", cases(["logarithm", "temporary"]))
def test_forward_mode_second_order_and_batches(body):
    traced, plain = looped(body)
    directions = np.cos(np.arange(N)), np.sin(np.arange(N * N).reshape(N, N))

    def along(x, a):
        return sum(map(np.vdot, tj.grad(traced, (0, 1))(x, a), directions))

    def everything(x, a):
        rows = tj.vmap(traced)(np.stack([x, x[::-1]]), np.stack([a, a.T]))
        curvature = sum(map(np.vdot, tj.grad(along, (0, 1))(x, a), directions))
        return rows, tj.jvp(traced, (x, a), directions)[1], curvature

    rows, slope, curvature = tj.jit(everything, backend="numpy")(X, A)
    assert_same(rows, np.array([plain(X, A), plain(X[::-1], A.T)]))
    assert slope == pytest.approx(slope_along(plain, directions), rel=1e-5, abs=1e-6)
    expected = slope_along(tj.jit(along, backend="numpy"), directions)
    assert curvature == pytest.approx(expected, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_ends_are_clamped_as_python_clamps_them(step):
    ends = [-(2**63), -9, -6, -2, -1, 0, 1, 5, 6, 9, 2**63 - 1]
    starts, stops = np.array(list(itertools.product(ends, ends))).T

    def parts(x, start, stop):
        keys = [(start, stop), (start, None), (None, stop), (-3, stop), (start, -2), (1, stop)]
        found = [x[slice(*key, step)] for key in keys]
        found += [x[:stop][slice(*key, step)] for key in [(2, None), (-3, -1), (4, 1), (-2, 3)]]
        return np.array([np.sum(np.cumsum(part) ** 2) for part in found])

    compiled = tj.jit(lambda x, *ends: tj.vmap(lambda i, j: parts(x, i, j))(*ends), backend="numpy")
    expected = [parts(X, int(start), int(stop)) for start, stop in zip(starts, stops, strict=True)]
    assert_same(compiled(X, starts, stops), np.array(expected))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_what_lies_beyond_the_length_reaches_nothing(backend):
    def total(p, x, places):
        def step(i, total):
            terms = np.log(x[:i] * p) + p[0] / x[places[:i]]
            return total + terms @ x[:i] + np.max(np.sqrt(x[: i + 1] * p))

        return tj.fori_loop(0, 4, step, np.float64(0))

    clean = np.array([1.0, 2.0, 3.0, 4.0]), np.array([2, 0, 1, 0])
    spoilt = np.array([1, 2, 3, 4, np.nan, np.inf, 0, -1]), np.array([2, 0, 1, 99, -99, 2**62])
    compiled = tj.jit(tj.value_and_grad(total, (0, 1)), backend=backend)
    value, (to_p, to_x) = compiled(np.array([2.0]), *spoilt)
    assert_same((value, (to_p, to_x[:4])), compiled(np.array([2.0]), *clean))
    assert not to_x[4:].any()


@pytest.mark.parametrize(
    "body",
    [
        lambda x, a, i: x[:i] + x[i:],
        lambda x, a, i: x[:i] * x[:3],
        lambda x, a, i: x[:i] @ x[: i + 1],
        lambda x, a, i: a[:, :i] @ x[:1],
        lambda x, a, i: x[:i][-1],
        lambda x, a, i: x[i:][2],
        lambda x, a, i: x[i:][[0, 1]],
        lambda x, a, i: x[:3][group(i)],
        lambda x, a, i: x[:i][x > 1].sum(),
        lambda x, a, i: x[:i].max(),
        lambda x, a, i: a[:i].argmin(axis=0),
        lambda x, a, i: assign(x, np.s_[:i], a[0, i:]),
        lambda x, a, i: add_to(x, np.s_[:1], a[0, : i + 1]),
        lambda x, a, i: np.concatenate([a[:, :i], a[:, i:]]),
    ],
)
def test_errors_are_numpys(body):
    traced, plain = looped(body)
    with pytest.raises((ValueError, IndexError)):
        plain(X, A)
    assert_agrees(plain, lambda: [X, A], compiled=tj.jit(traced, backend="numpy"))


def test_an_error_names_the_real_lengths():
    traced, _ = looped(lambda x, a, i: x[: i + 2] + a[:, i:])
    with pytest.raises(ValueError, match=r"shapes \(2,\) \(6,6\)"):
        tj.jit(traced, backend="numpy")(X, A)
    traced, _ = looped(lambda x, a, i: x[i:][3])
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 with size 3"):
        tj.jit(traced, backend="numpy")(X, A)


@pytest.mark.parametrize(
    "body",
    [
        lambda x, a, i: np.sort(x[:i]),
        lambda x, a, i: np.linalg.inv(a[:i, :i]),
        lambda x, a, i: a[:i, :i].ravel(),
        lambda x, a, i: np.roll(x[:i], 1),
    ],
)
def test_what_needs_the_shape_is_refused(body):
    with pytest.raises(tj.TraceError, match="step to step"):
        tj.jit(looped(body)[0], backend="numpy")(X, A)
