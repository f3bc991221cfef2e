"""Derivatives of the incomplete gamma and beta functions in their shapes, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import tracejit as tj


def derivative(function, order):
    for k, times in enumerate(order):
        for _ in range(times):
            function = slope(function, k)
    return function


def slope(function, k):
    return lambda *x: tj.grad(lambda y: function(*x[:k], y, *x[k + 1 :]).sum())(x[k])


def gamma_tail(a, x, centre):
    if x < centre[0]:
        return mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(
            1, a + 1, x, maxterms=10**6
        )
    return -mp.gammainc(a, x, regularized=True)


def beta_tail(a, b, x, centre):
    if centre[2] < centre[0] / (centre[0] + centre[1]):
        return mp.betainc(a, b, 0, x, regularized=True)
    return -mp.betainc(b, a, 0, 1 - x, regularized=True)


def student_tail(df, t, centre):
    if abs(centre[1]) < 1:
        series = mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df)
        return t * series / (mp.sqrt(df) * mp.beta(df / 2, 0.5))
    return -mp.sign(t) * mp.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True) / 2


GAMMA = [(a, x) for a in (1e-6, 0.5, 1.0, 3.0, 30.0) for x in (1e-8, 0.7, 2.1, 25.0, 300.0)]
GAMMA += [(a, a + z * a**0.5) for a in (1e3, 1e5) for z in (-20, -0.7, 3)]
BETA = [(a, b, x) for a in (1e-4, 1.0, 3.5) for b in (0.5, 2.0, 40.0) for x in (1e-9, 0.3, 0.999)]
BETA += [(300.0, 700.0, 0.31), (3.0, 1e6, 4e-6)]
STUDENT = [(df, t) for df in (0.5, 1.0, 4.0, 300.0) for t in (-30.0, -0.3, 0.0, 1e-9, 2.0)]
CASES = [
    *[(special.gammainc, gamma_tail, GAMMA, x) for x in [(1, 0), (2, 0), (3, 0), (1, 1), (2, 1)]],
    *[
        (special.betainc, beta_tail, BETA, x)
        for x in [(1, 0, 0), (0, 1, 0), (1, 1, 0), (0, 2, 0), (2, 1, 0), (1, 0, 1), (1, 1, 1)]
    ],
    *[(special.stdtr, student_tail, STUDENT, x) for x in [(1, 0), (2, 0), (1, 1), (1, 2)]],
]


@pytest.mark.slow
@pytest.mark.parametrize(("function", "tail", "points", "order"), CASES)
def test_derivatives_in_the_shapes_keep_their_digits(function, tail, points, order):
    with mp.workdps(25):
        exact = [float(mp.diff(lambda *x, at=at: tail(*x, at), at, order)) for at in points]
        rounding = [1e-15 * abs(float(tail(*map(mp.mpf, at), at))) + 1e-300 for at in points]
    for backend in ("numpy", "cpu") if sum(order) < 3 else ("numpy",):
        found = tj.jit(derivative(function, order), backend=backend)(*np.array(points).T.copy())
        assert np.all(abs(found - exact) <= 2e-9 * np.abs(exact) + rounding)


def test_the_ends_of_the_support_do_not_move():
    def ends(a):
        x, p = np.array([0, np.inf]), np.array([0.0, 1.0])
        tails = special.gammaincc(a, x) + special.betainc(a, a, p) + special.stdtr(a, -x)
        return (tails + special.betaincinv(a, 2, p)).sum() + special.gammaincinv(a, 0.0)

    assert [tj.grad(ends, backend="numpy")(a) for a in (0.5, 1.0, 2.5)] == [0, 0, 0]


@pytest.mark.parametrize(("family", "x"), [(stats.gamma, 1.3), (stats.t, 1.3), (stats.t, 0.0)])
def test_a_cdf_has_mixed_derivatives(family, x):
    cdf, at = lambda p: family.cdf(p[0], p[1]), np.array([x, 2.5])
    assert tj.grad(cdf, backend="numpy")(at)[0] == pytest.approx(family.pdf(*at))
    found = tj.hessian(cdf, backend="numpy")(at)
    expected = (family.pdf(x, 2.5 + 1e-5) - family.pdf(x, 2.5 - 1e-5)) / 2e-5
    np.testing.assert_allclose([found[0, 1], found[1, 0]], expected, rtol=1e-7)


def test_a_fourth_derivative_in_a_shape_is_refused():
    with pytest.raises(tj.TraceError, match="gammainc with respect to `a` beyond order 3"):
        tj.jit(derivative(special.gammainc, (4, 0)), backend="numpy")(np.ones(1), np.ones(1))
