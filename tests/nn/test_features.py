"""Activations, normalisations, losses and the bilinear layer against their formulas."""

import numpy as np
import pytest
from scipy import special

import tracejit as tj
from tracejit import nn

RNG = np.random.default_rng(0)
X, LABELS, GAIN = RNG.normal(size=(4, 5)), np.array([0, 4, 2, 2]), RNG.normal(size=5)
CHANCES = RNG.dirichlet(np.ones(5), 4)

FORMULAS = {
    "relu": (nn.relu, lambda x: np.maximum(x, 0)),
    "gelu": (nn.gelu, lambda x: x * special.ndtr(x)),
    "approximate gelu": (
        lambda x: nn.gelu(x, approximate=True),
        lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    ),
    "softmax": (lambda x: nn.softmax(x, axis=0), lambda x: special.softmax(x, 0)),
    "log_softmax": (nn.log_softmax, lambda x: special.log_softmax(x, -1)),
    "cross_entropy": (
        lambda x: nn.cross_entropy(x, LABELS),
        lambda x: -special.log_softmax(x, 1)[range(4), LABELS].mean(),
    ),
    "cross_entropy of one example": (
        lambda x: nn.cross_entropy(x[0], 3),
        lambda x: -special.log_softmax(x[0])[3],
    ),
    "cross_entropy of a sequence": (
        lambda x: nn.cross_entropy(x.T[None], LABELS[None]),
        lambda x: -special.log_softmax(x, 1)[range(4), LABELS].mean(),
    ),
    "cross_entropy of probabilities": (
        lambda x: nn.cross_entropy(x, CHANCES.astype(x.dtype)),
        lambda x: -np.sum(CHANCES * special.log_softmax(x, 1)) / 4,
    ),
    "layer_norm": (
        lambda x: nn.layer_norm(x, GAIN.astype(x.dtype), 2.0, eps=0.1),
        lambda x: (x - x.mean(1)[:, None]) / np.sqrt(x.var(1) + 0.1)[:, None] * GAIN + 2,
    ),
    "rms_norm": (
        lambda x: nn.rms_norm(x, GAIN.astype(x.dtype)),
        lambda x: x / np.sqrt(np.mean(x**2, 1))[:, None] * GAIN,
    ),
    "l2_normalize": (lambda x: nn.l2_normalize(x, 0), lambda x: x / np.linalg.norm(x, axis=0)),
}


def all_layers(x):
    return [layer(x) for layer, _ in FORMULAS.values()]


@pytest.mark.parametrize("name", FORMULAS)
def test_values_on_plain_arrays(name):
    layer, formula = FORMULAS[name]
    np.testing.assert_allclose(layer(X), formula(X), rtol=1e-12)


def test_traced_float32_stays_float32():
    results = tj.jit(all_layers)(X.astype(np.float32))
    for got, (_, formula) in zip(results, FORMULAS.values(), strict=True):
        assert got.dtype == np.float32
        np.testing.assert_allclose(got, formula(X), atol=1e-5)


def test_second_derivatives_in_both_modes():
    tj.check_grads(all_layers, (X,), order=2)


def test_variables_get_the_same_values_and_gradients():
    total = lambda x: sum(np.sum(np.sin(y)) for y in all_layers(x))
    x = tj.Variable(X)
    result = total(x)
    result.backward()
    value, gradient = tj.value_and_grad(total)(X)
    np.testing.assert_allclose(result.data, value)
    np.testing.assert_allclose(x.grad.data, gradient)


def test_awkward_points():
    row = np.array([[1000.0, -np.inf, 0.0]])
    assert nn.softmax(row).tolist() == [[1, 0, 0]]
    value, gradient = tj.value_and_grad(nn.cross_entropy)(row, np.array([2]))
    assert (value, gradient.tolist()) == (1000, [[1, 0, -1]])
    value, gradient = tj.value_and_grad(nn.cross_entropy)(row, np.array([[0.0, 0, 1]]))
    assert (value, gradient.tolist()) == (1000, [[1, 0, -1]])
    assert tj.grad(nn.relu)(0.0) == 0
    assert np.isnan(nn.relu(np.nan))
    value, gradient = tj.value_and_grad(lambda x: nn.l2_normalize(x, eps=0.5).sum())(np.zeros(2))
    assert (value, gradient.tolist()) == (0, [2, 2])


@pytest.mark.parametrize("count", [3, 6], ids=["alone", "with linear terms"])
def test_bilinear_and_its_derivatives_match_einsum(count):
    shapes = [(4, 3), (4, 2, 3), (3, 6, 2), (3, 2), (6, 2), (2,)]
    given = tuple(RNG.normal(size=shape) for shape in shapes[:count])
    steps = tuple(RNG.normal(size=shape) for shape in shapes[:count])
    weights = RNG.normal(size=(4, 2))

    def formulas(a, b, w, va=None, vb=None, bias=None):
        """The value, and the gradients of its weighted sum."""
        b, einsum = b.reshape(4, 6), np.einsum
        y, da = einsum("ij,ik,jkl->il", a, b, w), einsum("il,ik,jkl->ij", weights, b, w)
        db, dw = einsum("il,ij,jkl->ik", weights, a, w), einsum("il,ij,ik->jkl", weights, a, b)
        if va is None:
            return y, [da, db, dw]
        linear = [a.T @ weights, b.T @ weights, weights.sum(0)]
        return y + a @ va + b @ vb + bias, [da + weights @ va.T, db + weights @ vb.T, dw, *linear]

    loss = lambda given: np.sum(nn.bilinear(*given) * weights)
    value, gradients = formulas(*given)
    np.testing.assert_allclose(nn.bilinear(*given), value)
    # The gradients are quadratic, so a central difference of any width is exact.
    up, down = (
        formulas(*(x + sign * step for x, step in zip(given, steps, strict=True)))[1]
        for sign in (1, -1)
    )
    curvatures = [(high - low) / 2 for high, low in zip(up, down, strict=True)]
    found = [*tj.grad(loss)(given), *tj.hvp(loss)(given, steps)]
    for got, want in zip(found, gradients + curvatures, strict=True):
        np.testing.assert_allclose(got.ravel(), want.ravel(), atol=1e-12)


def test_bilinear_builds_no_tensor_of_four_indices():
    given = [np.zeros(shape, np.float32) for shape in [(512, 64), (512, 48), (64, 48, 32)]]
    report = tj.grad(lambda given: np.sum(nn.bilinear(*given) ** 2)).explain(given)
    assert report.scratch_bytes < 4 * 512 * 64 * 48 * 32 / 8


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: nn.cross_entropy(X, LABELS + 1), IndexError, "label 5 is out of range for 5"),
        (lambda: nn.cross_entropy(X, LABELS - 1), IndexError, "label -1"),
        (lambda: nn.cross_entropy(X, LABELS * 1.0), TypeError, "labels must be integers"),
        (lambda: nn.cross_entropy(X, LABELS[:, None]), ValueError, r"labels of shape \(4,\)"),
        (lambda: nn.gelu(X, "none"), ValueError, "True or False"),
        (lambda: nn.relu(X * 1j), TypeError, "real numbers"),
        (lambda: nn.bilinear(X, X[:1], np.ones((5, 5, 2))), ValueError, "first axis"),
        (lambda: nn.bilinear(X, X, np.ones((2, 5, 5))), ValueError, r"\(5, 5, outputs\)"),
        (lambda: nn.bilinear(X, X, np.ones((5, 5, 4)), GAIN), ValueError, "va must have shape"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call()
