"""Slices and temporaries whose length depends on the index of a loop that is traced once."""

import itertools

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_agrees, assert_same
from tests.tracing.array.changing_lengths import BODIES, add_to, assign, cases, group, looped

N = 6
RANDOM = np.random.default_rng(0)
X, A = RANDOM.uniform(0.5, 2, N), RANDOM.uniform(0.5, 2, (N, N))


def slope_along(function, directions):
    up, down = (function(X + h * directions[0], A + h * directions[1]) for h in (1e-6, -1e-6))
    return (up - down) / 2e-6


@pytest.mark.parametrize("body", cases(BODIES))
def test_values_and_gradients_are_those_of_the_plain_loop(body):
    traced, plain = looped(body)
    value, slopes = tj.jit(tj.value_and_grad(traced, (0, 1)), backend="numpy")(X, A)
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
        lambda x, a, i: np.linalg.inv(a[:i, i:]),
        lambda x, a, i: np.linalg.inv(0 * a[:i, :i]),
        lambda x, a, i: np.linalg.solve(a[:i, :i], x[i:]),
        lambda x, a, i: x[a[i] > 1] + x[a[i] > 1.5][::-1],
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
        lambda x, a, i: np.linalg.eigvalsh(a[:i, :i]),
        lambda x, a, i: a[:i, :i].ravel(),
        lambda x, a, i: np.roll(x[:i], 1),
    ],
)
def test_what_needs_the_shape_is_refused(body):
    with pytest.raises(tj.TraceError, match="step to step"):
        tj.jit(looped(body)[0], backend="numpy")(X, A)
