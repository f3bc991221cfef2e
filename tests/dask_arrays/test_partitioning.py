"""Losses of many forms give one machine's answer, and only those that mix rows gather any."""

import random
import warnings

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import linalg, optimize, special

import tracejit as tj
from tracejit.dask import partitioning, tables

rng = np.random.default_rng(0)
X, Y, W = rng.normal(size=(12, 3)), rng.integers(0, 3, 12), rng.normal(size=3)
CHUNKS = da.from_array(X, ((5, 1, 0, 3, 3), 2)), da.from_array(Y, 5)
WEIGHTS = rng.random(12)


def recurrence(w, x, y):
    state, total = np.zeros(x.shape), 0.0
    for _ in range(12):
        state = np.tanh(state * w + x * w[y][:, None] + np.arange(len(x))[:, None] / 9)
        total += np.sum(state**2)
    return total


def checked_steps(w, x, y):
    def step(state, k):
        return np.sin(state + w[(y + k) % 3]), state.mean()

    state, means = tj.scan(step, x[:, 0], np.arange(4))
    return np.sum(state) + np.sum(means**2)


def counted_steps(w, x, y):
    step = lambda carry: (carry[0] + w[0] ** 2 + 1, np.cos(carry[1] * w))
    return np.sum(tj.while_loop(lambda carry: carry[0] < 4, step, (np.float64(0), x))[1])


def branching(w, x, y):
    if np.any(y < 0):
        raise ValueError("a negative label")
    total = np.sum(x @ w)
    return total**2 if total > 0 else np.mean(np.cos(x @ w))


def written(w, x, y):
    table = np.zeros((len(x), 3))
    table[np.arange(len(x)), y] = x @ w
    table[:, 0] += x[:, 1]
    table[[3, 7]] = w
    return np.sum(table**2)


def centred_steps(w, x, y):
    return np.sum(tj.scan(lambda z, _: (np.sin(z - z.mean()), ()), x @ w, np.arange(3))[0])


def row_by_row(w, x, y):
    return sum(np.sin(row @ w) * label for row, label in zip(x, y, strict=True))


def each_row_converges(w, x, y):
    def square_root(c):
        return tj.while_loop(lambda z: abs(z * z - c) > 1e-9, lambda z: (z + c / z) / 2, c)

    return np.sum(tj.vmap(square_root)(np.exp(x @ w)))


def a_root_for_each_row(w, x, y):
    root = lambda c: optimize.brentq(lambda z: z**3 + z - c, -9, 9)
    return np.sum(tj.vmap(root)(x @ w) * y)


SPLIT = {
    "each row converges": each_row_converges,
    "a root for each row": a_root_for_each_row,
    "mean and prior": lambda w, x, y: np.mean((x @ w - y) ** 2) + w @ w + 1,
    "length": lambda w, x, y: len(y) * np.log(w @ w) + np.sum(x * w) / x.size,
    "norm": lambda w, x, y: np.linalg.norm(x @ w - y),
    "extremes": lambda w, x, y: np.max(x @ w) * np.min(x * w) + np.argmax(x @ w) * w[0],
    "product": lambda w, x, y: np.prod(x[:, 0]) * w[0] + np.all(y < 3) + np.any(y > 5),
    "centring": lambda w, x, y: np.sum(((x - x.mean(0)) / x.std(0) @ w) ** 3) + np.var(x @ w),
    "logsumexp": lambda w, x, y: special.logsumexp(x @ w) + special.logsumexp(x * w, 1).sum(),
    "positions": lambda w, x, y: np.sum((x @ w) * np.linspace(0, 1, len(y)) * WEIGHTS),
    "labels": lambda w, x, y: np.sum(np.exp(x * w)[np.arange(len(y)), y]) + np.sum(w[y] ** 2),
    "along an axis": lambda w, x, y: np.take_along_axis(np.sin(x * w), y[:, None], 1).sum(),
    "cross entropy": lambda w, x, y: tj.nn.cross_entropy(x * w, y),
    "groups": lambda w, x, y: np.sum((np.bincount(y, x @ w, 3) + w) ** 2),
    "masks": lambda w, x, y: np.mean((x @ w)[y > 0] ** 2),
    "some rows": lambda w, x, y: np.sum(np.sin(x * w)[[0, 6, 6, -1]]) + np.sum((y > 0)[[1, 9]]),
    "shapes": lambda w, x, y: np.sum(np.sin((x * w).ravel()).reshape(-1, 3).T[::-1] * x.T),
    "intercept": lambda w, x, y: np.sum((np.c_[np.ones(len(x)), x[:, 1:]] @ w) ** 2),
    "within rows": lambda w, x, y: np.sum(
        np.sort(x * w) * np.cumsum(x, 1) * abs(np.fft.fft(x * w))
    ),
    "gram": lambda w, x, y: np.linalg.slogdet(x.T @ (x * np.exp(x @ w)[:, None]))[1],
    "solve": lambda w, x, y: np.sum(linalg.solve_triangular(np.diag(w) + 2, x.T) ** 2),
    "stacks": lambda w, x, y: np.linalg.det(x[:, None] * x[..., None] + np.diag(w)).sum(),
    "vmap": lambda w, x, y: tj.vmap(lambda row: np.sin(row @ w))(x).sum(),
    "cond": lambda w, x, y: tj.cond(w[0] > 0, lambda: np.sum(x @ w) + 1, lambda: w @ w),
    "scan": lambda w, x, y: tj.scan(lambda t, row: (t - np.sin(row @ w), ()), w @ w, x)[0],
    "row by row": row_by_row,
    "no rows": lambda w, x, y: w @ w,
    **{f.__name__: f for f in (recurrence, checked_steps, counted_steps, branching, written)},
}
MIXING = {
    "cumsum": lambda w, x, y: np.sum(np.sin(np.cumsum(x @ w)) * y),
    "diff": lambda w, x, y: np.sum(np.diff(x @ w) ** 2),
    "first row": lambda w, x, y: x[0] @ w + np.sum((x @ w)[::2]),
    "reversed": lambda w, x, y: (x @ w)[::-1] @ y,
    "state": lambda w, x, y: tj.scan(lambda t, row: (t + np.sin(t + row @ w), ()), 0.0, x)[0],
    "median": lambda w, x, y: np.median(x @ w),
    "pairs": lambda w, x, y: np.sum(np.exp(-(((x * w) @ x.T) ** 2))),
    "columns first": lambda w, x, y: (x * w).T.ravel() @ np.arange(36.0),
    "centred steps": centred_steps,
}


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def check(loss, backend="numpy"):
    summed = tj.dask.value_and_grad(loss, backend=backend)
    whole = tj.grad(loss, backend="numpy")
    for w in W, -W:
        value, gradient = summed(w, *CHUNKS)
        np.testing.assert_allclose(value, loss(w, X, Y), rtol=1e-11)
        np.testing.assert_allclose(gradient, whole(w, X, Y), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("name", SPLIT)
def test_no_rows_are_gathered(name, monkeypatch):
    monkeypatch.setattr(tables, "MOST_GATHERED_BYTES", 0)
    check(SPLIT[name])


@pytest.mark.parametrize("name", [pytest.param(x, marks=pytest.mark.slow) for x in SPLIT])
def test_compiled(name):
    check(SPLIT[name], backend=None)


@pytest.mark.parametrize("name", MIXING)
def test_a_loss_that_mixes_rows_gathers_them_or_is_refused(name, monkeypatch):
    with pytest.warns(tj.PerformanceWarning, match=r"test_partitioning.py:\d+ mixes rows") as found:
        check(MIXING[name])
    assert len(found) == 1
    monkeypatch.setattr(tables, "MOST_GATHERED_BYTES", 0)
    with pytest.raises(tj.TraceError, match=r"test_partitioning.py:\d+ mixes rows"):
        check(MIXING[name])


EXPRESSIONS = [
    *("a + b", "a * b", "a @ b", "np.where(a > b, a, 0.5)", "np.multiply.outer(a, b)", "a.T"),
    *("a.sum(0)", "a.mean(-1)", "a.max(0, keepdims=True)", "a.ravel()", "a.reshape(-1, 2)"),
    *("a.reshape(b.shape)", "a[1:]", "a[..., ::-1]", "a[y]", "a[..., y]", "a[[1, 1]]", "a[None]"),
    *("a[np.arange(len(a)), y]", "np.concatenate([a, b], -1)", "np.stack([a, b])", "np.sort(a)"),
    *("np.cumsum(a, -1)", "a * np.arange(a.size).reshape(a.shape)", "np.repeat(a, 2, 0)"),
    *("np.bincount(y, a, 3)", "np.ones_like(a)", "np.diagonal(a)", "np.triu(a)"),
    "tj.scan(lambda c, r: (np.sin(c + r * b), c.sum()), a, np.arange(3.0))[0]",
    "tj.scan(lambda c, r: (c + np.sin(r * a).sum(0), c), a[0] * 0, w)[1]",
    "tj.scan(lambda c, r: (np.sin(c * r), c), b, a)[1]",
    "tj.scan(lambda c, r: (c + np.sin(r * b), r), np.ones_like(a[0] * b), a)[0]",
    "tj.scan(lambda c, r: (c + r, c), a[0] * 0, a)[1]",
    "tj.cond(w[0] > 0, lambda: np.ones_like(a), lambda: a * b)",
]


@pytest.mark.parametrize("seed", range(15))
def test_random_losses(seed):
    """With as many rows as columns, or twice as many, an axis is easily taken for another."""
    choose, rows = random.Random(seed).choice, (3, 6)[seed % 2]
    x, y, lines = X[:rows], Y[:rows], ["v0, v1, v2 = x * w, x @ w, w"]

    def build(lines):
        total = " + ".join(f"np.sin(v{k} + {k}).sum()" for k in range(len(lines) + 2))
        source = "\n    ".join(["def loss(w, x, y):", *lines, f"return {total}"])
        exec(source, names := {"np": np, "tj": tj})
        return names["loss"]

    while len(lines) < 7:
        a, b = (choose(range(len(lines) + 2)) for _ in "ab")
        line = f"v{len(lines) + 2} = (lambda a, b: {choose(EXPRESSIONS)})(v{a}, v{b})"
        try:
            wanted = tj.value_and_grad(build([*lines, line]), backend="numpy")(W, x, y)
        except (ValueError, IndexError, TypeError):
            continue
        lines.append(line)
    summed = tj.dask.value_and_grad(build(lines), backend="numpy")
    with warnings.catch_warnings(action="ignore", category=tj.PerformanceWarning):
        got = summed(W, da.from_array(x, ((1, rows - 1), 3)), da.from_array(y))
    np.testing.assert_allclose(np.hstack(got), np.hstack(wanted), atol=1e-9, err_msg=str(lines))


def test_a_mean_with_a_prior_takes_one_pass(monkeypatch):
    passes, run = [], partitioning.run_on_chunks
    monkeypatch.setattr(partitioning, "run_on_chunks", lambda *x: passes.append(x) or run(*x))
    tj.dask.value_and_grad(SPLIT["mean and prior"], backend="numpy")(W, *CHUNKS)
    ((task, _, _, sent),) = passes
    assert all(x.size <= W.size for x in sent) and task.sent == [None] * len(sent)


def test_errors_that_depend_on_the_rows():
    x, y = CHUNKS
    with pytest.raises(ValueError, match="a negative label"):
        tj.dask.value_and_grad(branching, backend="numpy")(W, x, y - 1)
    for loss in SPLIT["labels"], recurrence:
        with pytest.raises(IndexError, match="index 3 is out of bounds"):
            tj.dask.value_and_grad(loss, backend="numpy")(W, x, y + 1)


def test_one_row():
    loss, (x, y) = MIXING["cumsum"], CHUNKS
    got = tj.dask.value_and_grad(loss, backend="numpy")(W, x[1:2], y[1:2])
    np.testing.assert_equal(got, tj.value_and_grad(loss, backend="numpy")(W, X[1:2], Y[1:2]))
