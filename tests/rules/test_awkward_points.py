"""Smooth losses whose parts have kinks or infinities, to second order and in both modes."""

import numpy as np
import pytest
from scipy import linalg, special, stats
from scipy.spatial import distance

import tracejit as tj

PLACES, LOGITS, MASK = np.eye(2), np.array([1.0, 2.0, -np.inf]), np.array([0, 0, -np.inf])
LOSSES = {
    "hypot": (lambda x: np.hypot(x[0], x[1]) ** 2, [0, 0]),
    "length times itself": (lambda x: (r := np.linalg.norm(x)) * r, [0, 0]),
    "absolute": (lambda x: np.sum(abs(x) ** 2), [0, 0]),
    "power spectrum": (lambda x: np.sum(abs(np.fft.fft(x)) ** 2), [1, 1]),
    "scaled norm": (lambda x: np.exp(-((np.linalg.norm(x) / 2) ** 2)), [0, 0]),
    "scipy norm": (lambda x: np.square(linalg.norm(x)), [0, 0]),
    "root of squares": (lambda x: np.sqrt(x @ x) ** 2, [0, 0]),
    "deviation": (lambda x: np.std(x) ** 2, [1, 1]),
    "weighted distance": (lambda x: np.sum(distance.cdist([x], PLACES, w=[1, 2]) ** 2), [1, 0]),
    "pairs": (lambda x: np.sum(distance.squareform(distance.pdist(x[:, None])) ** 2), [1, 1]),
    "cosine": (lambda x: distance.cosine(x, [0.1, 0.7, 1 / 7]), [0.3, 2.1, 3 / 7]),
    "order of a distance": (lambda p: distance.minkowski([1, 2], [3, 5], p[0]), [2]),
    "order of a norm": (lambda p: np.linalg.norm([1, 2], p[0]) * linalg.norm(p, p[1]), [1, 2]),
    "temperature": (lambda t: special.logsumexp(LOGITS / t[0]), [1]),
    "masked softmax": (lambda t: special.softmax(LOGITS * t[0])[0], [1]),
    "masked entropy": (lambda x: special.entr(special.softmax(x + MASK)).sum(), [1, 2, 3]),
    "empty class": (lambda x: stats.entropy(np.append(x, 0)), [1, 2]),
}


def differences(function, x, step=1e-4):
    steps = step * np.eye(len(x))
    return np.array([(function(x + h) - function(x - h)) / (2 * step) for h in steps])


@pytest.mark.parametrize("name", LOSSES)
def test_two_derivatives_in_both_modes(name):
    loss, x = LOSSES[name][0], np.array(LOSSES[name][1], float)

    def along_ones(x):
        slope = tj.grad(loss)
        forward = tj.jvp(loss, (x,), (np.ones_like(x),))[1], tj.hvp(loss)(x, np.ones_like(x))
        return *forward, slope(x), tj.grad(lambda y: slope(y).sum())(x)

    slopes = differences(loss, x)
    curvature = differences(lambda y: differences(loss, y), x).sum(0)
    found = tj.jit(along_ones, backend="numpy")(x)
    for got, expected in zip(found, [slopes.sum(), curvature, slopes, curvature], strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-6)


def test_masses_at_the_ends_of_their_parameters():
    def masses(p):
        return stats.poisson.pmf(1, p[0]) + stats.binom.pmf([1, 2999], 3000, p[1:]).sum()

    np.testing.assert_allclose(
        tj.grad(masses, backend="numpy")(np.array([0.0, 0, 1])), [1, 3000, -3000]
    )


def test_a_defective_eigenvalue_has_no_derivative_but_its_neighbour_has():
    a = np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 3]])
    found = tj.jacobian(lambda a: np.linalg.eigvals(a).real, backend="numpy")(a)
    assert np.isnan(found[:2]).any(axis=(1, 2)).all()
    np.testing.assert_allclose(found[2], np.diag([0, 0, 1]), atol=1e-12)
