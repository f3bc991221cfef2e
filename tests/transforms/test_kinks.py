"""Smooth functions that are written in pieces, at the point where the pieces meet."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import linalg

import tracejit as tj
from tests.transforms.exact_points import (
    assert_right_or_nan,
    assert_smooth,
    derivatives,
    differences,
)

LABELS, SIGNS = np.array([0.0, 1.0]), np.array([-1.0, 2.0])
DESIGN = np.random.default_rng(0).normal(size=(80, 2))
COLUMNS = np.arange(24) % 2


def sigmoid(z, scale=1.0):
    e = np.exp(-np.abs(scale * z))
    return np.where(z >= 0, 1 / (1 + e), e / (1 + e))


def scalar_sigmoid(z):
    e = np.exp(-abs(z))
    if z < 0:
        return e / (1 + e)
    return 1 / (1 + e)


def huber(residual):
    r = abs(residual)
    return 0.5 * r * r if r < 1 else r - 0.5


def three_ways(z):
    if z > 0:
        return np.expm1(z)
    if z < 0:
        return z + z * z / 2
    return 0.0


def in_a_loop(function):
    def total(p):
        state = 0.0
        for k in COLUMNS:
            state = 0.9 * state + function(p[k])
        return state

    return total


def tail(z):
    return np.log1p(np.exp(-abs(z)))


def sparse_product(w):
    total = np.zeros(80)
    for k in COLUMNS[:4]:
        if w[k] != 0:
            total += w[k] * DESIGN[:, k]
    return np.mean((total - 1) ** 2)


def skipping(w):
    total = 1.0
    for k, row in zip(COLUMNS, DESIGN, strict=False):
        if not w[k]:
            continue
        total += w[k] * row[0] * total
    return total


def guarded_quotient(z):
    safe = np.where(z == 0, 1, z)
    return np.where(z == 0, 1, np.expm1(safe) / safe)


def box_cox(power):
    return np.log(3.0) if power == 0 else (3.0**power - 1) / power


SIZES = np.array([0.5, 1.5, 2.5])


def power_mean(x, power):
    if power == 0:
        return np.exp(np.mean(np.log(x)))
    return np.mean(x**power) ** (1 / power)


SMOOTH = {
    "sigmoid": sigmoid,
    "sigmoid of a product": lambda p: sigmoid(DESIGN[:3] @ p),
    "scaled sigmoid": lambda p: sigmoid(p, np.array([0.5, 3.0])),
    "sigmoid by a guard": lambda p: scalar_sigmoid(p[0] - p[1]),
    "sigmoid in a loop": in_a_loop(scalar_sigmoid),
    "sigmoid by extremes": lambda z: np.exp(np.minimum(z, 0)) / (1 + np.exp(-abs(z))),
    "entropy by clip": lambda z: np.clip(z, 0, None) - z * LABELS + tail(z),
    "entropy by maximum": lambda z: np.maximum(z, 0) - z * LABELS + tail(z),
    "entropy by a mask": lambda z: z * ((z >= 0) - LABELS) + tail(z),
    "entropy by margins": lambda z: np.maximum(-SIGNS * z, 0) + tail(SIGNS * z),
    "softplus in a loop": in_a_loop(lambda z: max(z, 0.0) + tail(z)),
    "softplus by one maximum": lambda z: (m := np.maximum(z, 0)) + np.log1p(np.exp(z - 2 * m)),
    "softplus by a step": lambda z: np.heaviside(z, 0) * z + tail(z),
    "sigmoid by the sign bit": lambda z: (
        np.where(np.signbit(z), np.exp(-abs(z)), 1) / (1 + np.exp(-abs(z)))
    ),
    "short cut by a norm": lambda w: np.exp(w[0]) if np.linalg.norm(w) > 0 else 1.0,
    "log cosh": lambda z: abs(z) + tail(2 * z),
    "huber in a loop": in_a_loop(huber),
    "huber by minimum": lambda z: (q := np.minimum(abs(z), 1)) ** 2 / 2 + abs(z) - q,
    "matern": lambda p: (1 + abs(p[0] - p[1])) * np.exp(-abs(p[1] - p[0])),
    "odd by sign": lambda z: 2 * np.sign(z) * np.tanh(abs(z)),
    "odd by copysign": lambda z: np.copysign(np.tanh(abs(z)), z),
    "two strict masks": lambda z: (z > 0) * np.sin(z) + (z < 0) * z,
    "three ways in a loop": in_a_loop(three_ways),
    "listed lengths": lambda p: np.array([np.linalg.norm(p - c) for c in (0.0, 1.0)]) ** 2,
    "nearest centre": lambda p: np.linalg.norm(p - [[0, 0], [1, 2]], axis=1).min() ** 2,
    "distance from itself": lambda p: np.cos(
        np.linalg.norm((p + SIGNS)[:, None, None] - (p + SIGNS)[:, None], axis=2)
    ).sum(),
    "short cut by where": lambda w: np.where(w != 0, np.expm1(w) * SIGNS, 0),
    "short cut by a mask": lambda w: (abs(w) > 0) * np.expm1(w),
    "short cut for a column": sparse_product,
    "short cut by continue": skipping,
}
QUOTIENTS = {
    "zero over zero": lambda z: np.where(z == 0, 1, np.sin(z) / z),
    "guarded zero over zero": guarded_quotient,
    "replaced nan": lambda z: np.nan_to_num(np.expm1(z) / z, nan=1.0),
    "box-cox in a loop": in_a_loop(box_cox),
    "equal rates": lambda k: np.where(
        k[0] == k[1], np.exp(k[1]), (np.exp(k[0]) - np.exp(k[1])) / (k[0] - k[1])
    ),
}
ALL = SMOOTH | QUOTIENTS


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ALL)
def test_both_modes_are_right(name, order):
    steps = (1e-4, 1e-3) if name in QUOTIENTS else (1e-6, 1e-4)  # those round more
    assert_smooth(lambda p: np.sum(ALL[name](p)), [0, 0], order, steps=steps)


@pytest.mark.parametrize("name", ["entropy by maximum", "huber in a loop", "zero over zero"])
def test_a_compiled_hessian_is_its_limit(name):
    hessian = tj.hessian(lambda p: np.sum(ALL[name](p)))
    np.testing.assert_allclose(hessian(np.zeros(2)), hessian(np.full(2, 1e-3)), atol=1e-4)


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (abs, 0),
        (lambda x: np.exp(-abs(x)) + abs(2 * x), 0),
        (lambda x: np.maximum(x, 0), 0.5),
        (lambda x: np.maximum(x, 0) + abs(x), 0.5),
        (lambda x: np.clip(x, 0, 1), 1),
        (lambda x: np.where(x > 0, x, 0), 0),
        (lambda x: abs(x) + np.mean(x > 0), 0),
        (lambda x: np.where(x != 0, np.sqrt(x), 0), 0),
        (lambda x: np.where(x == 0, 1, 1 / x), 0),
        (lambda x: np.where(x == x.max(), 0, x), 0),
        (lambda x: np.where((n := np.linalg.norm(x)) == 0, 0, x / n), 0),
    ],
)
def test_a_lone_kink_keeps_its_convention(function, slope):
    def total(x):
        return np.sum(function(x))

    @tj.jit(backend="numpy")
    def under_a_derivative(x):
        return tj.jvp(tj.grad(total), (x,), (x,))[0]

    for got in *derivatives(total, np.zeros(1), 1), under_a_derivative(np.zeros(1)):
        np.testing.assert_array_equal(got, [slope])


def leaving_out(w):
    total = w[1] + 1
    if w[0] != 0:
        total = total + 3 * w[0]
    return total**2


def unit_or_zero(w):
    length = np.linalg.norm(w)
    return np.sum(w if length == 0 else w / length)


@pytest.mark.parametrize("function", [leaving_out, lambda p: box_cox(p[0]) + p[1]])
def test_a_guard_that_takes_a_short_cut_is_merged(function):
    slope = tj.grad(function, backend="numpy")
    for point in np.ones(2), np.zeros(2), np.ones(2):
        np.testing.assert_allclose(slope(point), differences(function, point, 1e-4), 1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda c: np.polyval(np.trim_zeros(c, "f"), 2.0),
        lambda w: np.sum(DESIGN[:, np.flatnonzero(w)] @ w[np.flatnonzero(w)]),
        lambda w: np.sum(DESIGN[:, w != 0] @ w[w != 0]),
        lambda w: sum(x * y for x, y in zip(w, SIGNS, strict=True) if x),
    ],
)
def test_any_other_short_cut_is_right_or_refused(function):
    point = np.array([0.0, 1.0])
    with suppress(tj.TraceError):
        got = tj.grad(function, backend="numpy")(point)
        np.testing.assert_allclose(got, differences(function, point, 1e-4), 1e-6)


def test_a_guard_against_a_jump_stands():
    np.testing.assert_array_equal(tj.grad(unit_or_zero, backend="numpy")(np.zeros(2)), [1, 1])


INTERPOLATED = {
    "pareto likelihood": lambda p: (
        SIZES.sum() * (1 + p[1])
        if abs(p[0]) < 1e-8
        else np.sum((1 + 1 / p[0]) * np.log1p(p[0] * (1 + p[1]) * SIZES))
    ),
    "power mean": lambda p: power_mean(SIZES + p[1], p[0]),
    "difference of logarithms": lambda z: np.where(
        z == 0, np.log(2), np.log(np.expm1(2 * z) ** 2) / 2 - np.log(z**2) / 2
    ),
    "negative power": lambda z: np.where(z == 0, 1, np.expm1(z) * z**-1.0),
    "double zero": lambda z: np.where(z == 0, 0.5, (2 + z) * np.sinh(z / 2) ** 2 / z**2),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", INTERPOLATED)
def test_a_limit_that_no_single_quotient_gives(name):
    def total(p):
        return np.sum(INTERPOLATED[name](p))

    central = [(total(step) - total(-step)) / 2e-4 for step in 1e-4 * np.eye(2)]
    np.testing.assert_allclose(tj.grad(total, backend="numpy")(np.zeros(2)), central, atol=1e-6)


@pytest.mark.slow
def test_an_interpolated_limit_has_its_curvature():
    hessian = tj.hessian(INTERPOLATED["power mean"], backend="numpy")
    sides = [hessian(np.array([power, 0])) for power in (-2e-3, 2e-3)]
    np.testing.assert_allclose(hessian(np.zeros(2)), np.mean(sides, axis=0), atol=1e-5)


def test_no_limit_is_interpolated_across_a_pole_or_a_kink():
    steep = tj.grad(lambda z: np.where(z == 0, 1, 1 + z * np.log(z * z)), backend="numpy")
    bent = tj.grad(lambda z: np.where(z == 0, 1, 1 + z + abs(z) * z * (1 / z)), backend="numpy")
    assert steep(0.0) == 0 and not abs(bent(np.float64(0))) > 0


@pytest.mark.slow
def test_a_short_cut_between_two_paths_does_not_lose_its_slope():
    with pytest.raises(tj.TraceError, match="short cut"):
        matrix = np.array([[2, 0.3], [0.1, 1]])
        tj.grad(lambda p: linalg.fractional_matrix_power(matrix, p).sum(), backend="numpy")(1.0)


def turned(w):
    angle = np.linalg.norm(w)
    return np.where(angle == 0, 1.0, np.cos(angle) + w[0] * np.sin(angle) / angle)


@pytest.mark.parametrize(
    ("function", "order", "want"),
    [
        (lambda x: (1 + (r := np.linalg.norm(x))) * np.exp(-r), 2, -np.eye(2)),
        (lambda x: np.cosh(np.hypot(x[0], x[1])), 2, np.eye(2)),
        (lambda x: np.cos(abs(x[0] + 1j * x[1])), 2, -np.eye(2)),
        (lambda x: np.sum(np.where(x == 0, 0.5, (np.expm1(x) - x) / x**2)), 1, [1 / 6, 1 / 6]),
        (lambda x: np.where(x[0] == 0, np.e, (1 + x[0]) ** (1 / x[0])), 1, [-np.e / 2, 0]),
        (turned, 1, [1, 0]),
    ],
)
def test_a_limit_is_right_or_nan(function, order, want):
    assert_right_or_nan(function, [0, 0], order, want)


@pytest.mark.parametrize(
    "function",
    [
        lambda p: np.hypot(p[0], p[1]) * np.cos(np.arctan2(p[1], p[0])),
        lambda p: (abs(z := p[0] + 1j * p[1]) * np.exp(1j * np.angle(z))).real,
    ],
)
def test_polar_coordinates_give_no_plausible_slope_at_the_origin(function):
    assert_right_or_nan(function, [0, 0], 1, [1, 0])
    assert_smooth(function, [0.3, -0.4])
    assert_smooth(lambda p: function(p * [0, 0]) + p[0], [1, 1], 1)


def test_a_length_and_an_angle_that_are_only_added_stay_flat():
    slope = tj.grad(lambda p: np.hypot(*p) + np.arctan2(*p), backend="numpy")
    np.testing.assert_array_equal(slope(np.zeros(2)), 0)


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (lambda p: np.sum(np.sort(p)[1:] ** 2) + np.min(p) ** 2, [1, 1, 1]),
        (lambda p: np.sum(np.exp(-np.sort(-p)[1:])) + np.exp(p.max()), [2, 1, 2]),
        (lambda p: np.median(p) + np.max(p) + np.min(p), [1, 1, 1]),
        (lambda p: np.sort((m := p.reshape(2, 2)), 0)[0].sum() + m.max(0).sum(), [1, 2, 1, 2]),
        (lambda p: np.max(p) * np.min(p), [1, 1]),
        (lambda p: np.ptp(p) ** 2, [1, 1]),
        (lambda p: p.max() ** 2 + p.min() ** 2 + (p.sum() - p.max() - p.min()) ** 2, [1, 0, 1]),
        (lambda p: np.sum(np.sign(p) * np.maximum(abs(p) - np.array([0, 0.5]), 0)), [0, 1]),
        (lambda p: np.maximum(p @ p, 0) - np.minimum(0, -(p[0] ** 2)), [0, 0]),
    ],
)
def test_ties_that_the_whole_function_does_not_feel(function, point):
    assert_smooth(function, point)


def test_a_lone_length_has_no_curvature_at_zero():
    np.testing.assert_array_equal(tj.hessian(np.linalg.norm, backend="numpy")(np.zeros(2)), 0)


@pytest.mark.parametrize(
    "kink",
    [
        abs,
        lambda x: np.maximum(x, 0),
        lambda x: np.fmin(0, x),
        lambda x: np.clip(x, 0, 1),
        lambda x: np.copysign(2 * x, x),
    ],
)
@pytest.mark.parametrize("test", [np.greater, np.less])
def test_taking_a_side_changes_no_value(kink, test):
    def both(x):
        return np.where(test(x, 0), x, 1).sum(), kink(x)

    x = np.array([-np.inf, -2, -0.0, 0, 0.5, 1, 3, np.inf, np.nan])
    (_, got), _ = tj.value_and_grad(both, has_aux=True, backend="numpy")(x)
    np.testing.assert_array_equal(got, kink(x))


def test_loops_that_share_their_inputs_in_another_order():
    def loss(p):
        total, scaled = 0.0, np.array([p[k] * 2 for k in COLUMNS])
        for i in COLUMNS:
            rest = abs(p[i]) + 1
            while rest > 0.4:
                rest = rest / 2
                total += sum(scaled[k] for k in COLUMNS if scaled[k] > p[1])
        return total

    point = np.array([0.3, 0.2])
    np.testing.assert_allclose(
        tj.grad(loss, backend="numpy")(point), differences(loss, point, 1e-6), 1e-6
    )


def test_equality_with_a_held_maximum_is_no_short_cut():
    def top(x):
        return np.where(x == tj.stop_gradient(x.max()), x, 0.0).sum()

    assert tj.grad(top, backend="numpy")(np.array([0.0, -4.0])).tolist() == [1, 0]
