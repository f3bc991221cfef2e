"""Activations and losses against mpmath to second order, at 0 and far into their tails."""

import mpmath as mp
import numpy as np
import pytest

import tracejit as tj
from tests.exact import JETS, exact_jets, flattened
from tracejit import nn
from tracejit.onnx.operators import activations

LINE = [(x,) for size in (0, 1e-6, 0.5, 2.5, 8, 20, 60, 1e4, 1e10) for x in {size, -size}]
SMOOTH_SIDES = [point for point in LINE if point[0]]
LOGITS = [(0, 0, 0), (1, 1, -2), (20, 0, -3), (60, 1, 2), (0, -np.inf, -30), (1e4, 0, 1e4 - 9)]


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


def log_share(*logits):
    return -mp.log1p(sum(mp.exp(x - logits[0]) for x in logits[1:]))


def unit(*vector):
    return vector[0] / mp.sqrt(sum(x * x for x in vector))


CASES = {
    "gelu": (nn.gelu, lambda x: x * mp.ncdf(x), LINE),
    "gelu by tanh": (
        lambda x: nn.gelu(x, True),
        lambda x: x * sigmoid(mp.sqrt(8 / mp.pi) * (x + 0.044715 * x**3)),
        LINE,
    ),
    "swish": (activations.swish, lambda x: x * sigmoid(x), LINE),
    "softplus": (activations.softplus, softplus, LINE),
    "mish": (activations.mish, lambda x: x * mp.tanh(softplus(x)), LINE),
    "softsign": (activations.softsign, lambda x: x / (1 + abs(x)), SMOOTH_SIDES),
    "elu": (activations.elu, lambda x: x if x > 0 else mp.expm1(x), SMOOTH_SIDES),
    "celu": (activations.celu, lambda x: x if x > 0 else mp.expm1(x), SMOOTH_SIDES),
    "softmax": (nn.softmax, lambda *x: mp.exp(log_share(*x)), LOGITS),
    "log_softmax": (nn.log_softmax, log_share, LOGITS),
    "cross_entropy": (lambda x: nn.cross_entropy(x, 0), lambda *x: -log_share(*x), LOGITS),
    "soft labels": (
        lambda x: nn.cross_entropy(x, np.array([1, 0, 0], x.dtype)),
        lambda *x: -log_share(*x),
        LOGITS,
    ),
    "l2_normalize": (nn.l2_normalize, unit, [(0, 3), (3, 4), (-2e-9, 1e-9), (1e9, 2e9)]),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", CASES)
def test_to_second_order(name):
    function, exact, points = CASES[name]
    points = np.array(points, np.float32)
    with mp.workdps(200):
        jets = [
            exact_jets(lambda *x: [exact(*x)], list(map(mp.mpf, p)), range(len(p)), "1e-40")[0]
            for p in points.tolist()
        ]
    want = np.array([flattened(jet) for jet in jets])
    for dtype, mode, tolerance in ((np.float32, "reverse", 1e-4), (np.float64, "forward", 1e-9)):
        jet = JETS[mode](lambda p: np.ravel(function(p))[0])
        got = tj.jit(tj.vmap(jet), backend="numpy")(points.astype(dtype))
        got = np.hstack([part.reshape(len(points), -1) for part in got])
        np.testing.assert_allclose(got, want, tolerance, 1e-36)
