"""Layers, optimisers, Variables and files on CuPy's arrays."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same
from tests.cuda.simulator import memory
from tests.cuda.transfers import download, upload
from tracejit import nn

RNG = np.random.default_rng(0)
IMAGES, LABELS = RNG.normal(size=(3, 2, 6, 5)), np.array([0, 2, 1])
PARAMS = [RNG.normal(size=(4, 1, 3, 3)) / 3, RNG.normal(size=(24, 24, 3)) / 24]


@pytest.fixture(autouse=True)
def more_of_cupys_methods(monkeypatch):
    """What CuPy's arrays have, and the back end alone never needs."""

    def dispatch(self, function, types, args, kwargs):
        return memory.on_device(function)(*args, **kwargs)

    monkeypatch.setattr(memory.ndarray, "__array_function__", dispatch, raising=False)
    for name in ("astype", "ravel", "view", "__eq__"):
        monkeypatch.setattr(memory.ndarray, name, memory._forwarded(name), raising=False)


def loss(params, images, labels):
    maps = nn.conv2d(images, params[0], padding=1, groups=2)
    maps = nn.col2im(nn.gelu(nn.im2col(maps, 2)), maps.shape, 2)
    left = nn.l2_normalize(nn.max_pool2d(nn.relu(maps), 3, (2, 3), 1).reshape(3, -1))
    right = nn.layer_norm(nn.avg_pool2d(maps, 2).reshape(3, -1))
    logits = nn.bilinear(left, nn.softmax(right) + nn.log_softmax(right), params[1])
    return nn.cross_entropy(logits, labels)


def test_a_training_step_with_every_layer(cupy):
    optimizer = tj.optim.adam(0.1, eps=0.1)

    @tj.jit
    def step(params, state, images, labels):
        return optimizer.update(params, tj.grad(loss)(params, images, labels), state)

    params, *batch = upload(cupy, (PARAMS, IMAGES, LABELS))
    got = download(cupy, step(params, optimizer.init(params), *batch))
    assert_same(got, step(PARAMS, optimizer.init(PARAMS), IMAGES, LABELS))


def test_a_layer_by_itself(cupy):
    assert_same(nn.max_pool2d(cupy.asarray(IMAGES), 2).get(), nn.max_pool2d(IMAGES, 2))


def test_a_variable_moves_there_and_back(cupy, tmp_path):
    w = tj.Parameter([8.0, 16.0])
    assert w.to_cuda() is w
    for _ in range(2):
        w.zero_grad()
        np.sum(w**2 * cupy.asarray([1.0, 1.0])).backward()
        assert type(w.grad.data) is type(w.data) is cupy.ndarray
        with tj.no_grad():
            w -= 0.25 * w.grad
    with pytest.raises(TypeError, match="mixes NumPy and CuPy"):
        w + np.ones(2)
    tj.save(w, tmp_path / "w")
    assert tj.load(tmp_path / "w").data.tolist() == w.to_cpu().data.tolist() == [2, 4]
    assert w.grad.data.tolist() == [8, 16]


@pytest.mark.parametrize("start", [[0.5, 2.0], [0.5 + 1j, 2.0 - 3j]])
def test_gradients_flow_back_over_a_move(cupy, start):
    def derivatives(there, back):
        x = tj.Variable(start)
        middle = there(x * x)
        np.sum(abs(back(middle * middle) + x) ** 2).backward()
        first = x.grad
        x.zero_grad()
        abs(first).backward()
        return first.data, x.grad.data

    moved = derivatives(tj.Variable.to_cuda, tj.Variable.to_cpu)
    np.testing.assert_allclose(moved, derivatives(lambda v: v, lambda v: v))


def test_a_moved_result_can_be_trained(cupy):
    w = (tj.Variable([4.0, 8.0]) * 2).to_cuda()
    for _ in range(2):
        w.zero_grad()
        np.sum(w * w).to_cpu().backward()
        with tj.no_grad():
            w -= 0.25 * w.grad
    assert w.to_cpu().data.tolist() == [2, 4]
