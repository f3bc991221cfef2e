"""Products, convolutions and attention, compiled for machines with tiny caches."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same
from tests.schedule.guard_pages import beside_a_guard_page
from tests.schedule.test_random_graphs import machine
from tracejit.runtime.cpu import backend as cpu


def assert_compiles_right(monkeypatch, seed, function, *shapes):
    load, random = cpu.load_step, np.random.default_rng(seed)
    monkeypatch.setattr(cpu, "load_step", lambda *args: load(*args[:2], *machine(seed)))
    arrays = [beside_a_guard_page(random.normal(size=shape), seed % 2) for shape in shapes]
    step = tj.value_and_grad(lambda *x: np.sin(function(*x) / 9).sum(), tuple(range(len(shapes))))
    assert_same(tj.jit(step)(*arrays), tj.jit(step, backend="numpy")(*arrays), 1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_convolutions(monkeypatch, seed):
    pick = np.random.default_rng(seed).integers
    stride, padding, groups = int(pick(1, 3)), int(pick(3)), int(pick(1, 3))
    channels, size = int(pick(1, 12)), int(pick(2, 6))
    images = int(pick(1, 7)), channels * groups, int(pick(6, 12)), int(pick(6, 20))
    filters = groups * int(pick(16, 23)), channels, size, 3

    def layer(x, w):
        return tj.nn.conv2d(x, w, stride=stride, padding=padding, groups=groups)

    assert_compiles_right(monkeypatch, seed, layer, images, filters)


@pytest.mark.parametrize("seed", range(8))
def test_attention(monkeypatch, seed):
    def attend(q, k, v):
        weights = np.exp(q @ k.mT / 9)
        return weights / weights.sum(-1, keepdims=True) @ v

    heads, rows, columns = (2 + seed % 3, 5), 37 + seed, 29
    assert_compiles_right(monkeypatch, seed, attend, (*heads, rows, 6), *[(*heads, columns, 6)] * 2)


@pytest.mark.parametrize("seed", range(12))
def test_transposed_operands(monkeypatch, seed):
    m, n, k = map(int, np.random.default_rng(seed).integers(1, 90, 3))
    assert_compiles_right(monkeypatch, seed, lambda a, b: a.T @ b.T, (k, m), (n, k))


@pytest.mark.parametrize("shape", [(130, 100), (2, 101, 140)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_matrix_times_its_transpose(shape, dtype):
    x = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)
    both = lambda x: (x.mT @ x, x @ x.mT, (x + 1).mT @ (x + 1))
    compiled = tj.jit(both)
    np.testing.assert_equal(compiled(x), both(x))
    assert sum("call" in kernel for kernel in compiled.explain(x).kernels) == 3
