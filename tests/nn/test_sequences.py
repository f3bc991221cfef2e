"""Attention and the loss of padded sequences, against loops over single queries and tokens."""

import functools

import numpy as np
import pytest
from scipy import special

import tracejit as tj
from tracejit import nn

RNG = np.random.default_rng(0)
Q, K, V = (RNG.normal(size=shape) for shape in [(2, 3, 4), (2, 5, 4), (2, 5, 2)])
# The first query sees nothing once the mask is causal, and the second never does.
SEEN = np.array([[0, 1, 1, 0, 1], [0, 0, 0, 0, 0], [1, 0, 1, 1, 1]], bool)
BIAS = np.where(SEEN, RNG.normal(size=SEEN.shape), -np.inf)
MASKS = {"none": None, "boolean": SEEN, "floats": BIAS, "padding": SEEN[0]}


def by_queries(mask, causal):
    bias = np.zeros(SEEN.shape)
    if mask is not None:
        bias += np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    result = np.zeros((2, 3, 2))
    for n, i in np.ndindex(2, 3):
        if keys := [j for j in range(i + 1 if causal else 5) if bias[i, j] > -np.inf]:
            result[n, i] = special.softmax(K[n, keys] @ Q[n, i] / 2 + bias[i, keys]) @ V[n, keys]
    return result


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("name", MASKS)
def test_attention_keeps_float32_and_gives_zeros_where_nothing_is_seen(name, causal):
    attend = tj.jit(nn.attention, backend="numpy")
    got = attend(*(x.astype(np.float32) for x in (Q, K, V)), MASKS[name], causal)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, by_queries(MASKS[name], causal), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", MASKS)
def test_second_derivatives_of_attention(name):
    tj.check_grads(lambda *given: nn.attention(*given, MASKS[name], True), (Q, K, V), order=2)


@pytest.mark.slow
def test_attention_on_variables_with_a_scale():
    q = tj.Variable(Q / 4)
    result = nn.attention(q, K, V, SEEN, scale=2.0)
    result.backward()
    np.testing.assert_allclose(result.data, by_queries(SEEN, False))
    assert q.grad.data[:, 0].all() and not q.grad.data[:, 1].any()


@pytest.mark.parametrize("backend", ["numpy", pytest.param("cpu", marks=pytest.mark.slow)])
def test_ignored_labels_add_nothing_and_do_not_count(backend):
    labels = np.array([[3, 0, -100], [1, -100, -100]])
    kept = labels >= 0
    padded = functools.partial(nn.cross_entropy, axis=-1, ignore_index=-100)
    loss = tj.value_and_grad(padded, backend=backend)
    value, gradient = loss(Q, labels)
    np.testing.assert_allclose(value, -special.log_softmax(Q[kept], 1)[range(3), [3, 0, 1]].mean())
    want = (special.softmax(Q, -1) - (labels[..., None] == range(4))) * kept[..., None] / 3
    np.testing.assert_allclose(gradient, want)
    np.testing.assert_equal(loss(np.where(kept[..., None], Q, -np.inf), labels), (value, gradient))
    np.testing.assert_equal(loss(Q, np.full((2, 3), -100)), (np.nan, np.zeros_like(Q)))
    with pytest.raises(IndexError, match="label -99"):
        loss(Q, np.where(kept, labels, -99))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: nn.attention(Q, V, V), ValueError, "q, k and v must be"),
        (lambda: nn.attention(Q, K, V, SEEN.astype(int)), TypeError, "mask must be boolean"),
        (lambda: nn.cross_entropy(Q, Q, ignore_index=0), ValueError, "not probabilities"),
        (lambda: nn.cross_entropy(Q, Q, axis=3), ValueError, "axis 3"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call()
