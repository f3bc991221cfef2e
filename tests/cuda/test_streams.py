"""Streams, waits and graphs as a caller sees them, so these mean the same on a real device."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same
from tests.cuda.simulator.stand_in import ON_A_GPU
from tests.cuda.targets import small_target
from tests.cuda.transfers import download, upload
from tracejit.runtime import cuda

PASSES = 20_000_000 if ON_A_GPU else 3  # enough to outlast the host's part of a call
RNG = np.random.default_rng(0)


def lasting(x):
    return tj.fori_loop(0, PASSES, lambda _, y: np.cos(y), x)


def diffuse(u, rate):
    def step(_, fields):
        now, before = fields
        return now + rate * (np.roll(now, 1, 0) + np.roll(now, -1, 1) - 2 * before) / 3, now

    return tj.fori_loop(0, 5, step, (u, np.tanh(u)))[0] * rate


def test_a_call_returns_while_the_device_still_works(cupy):
    step = tj.jit(lasting)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.asarray(np.array(0.5))
        expected = step(x).get()
        result = step(x)
        assert not stream.done
        assert result.get() == expected and stream.done


def test_a_check_of_indices_is_read_without_waiting_for_the_work(cupy):
    step = tj.jit(lambda x, places: x[places] * lasting(x[0]))
    places = np.arange(1 << 16, dtype=np.int32) % 5
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, good = upload(cupy, (np.arange(1, 6, dtype=np.float32), places))
        step(x, good).get()
        result = step(x, good)
        assert not stream.done
        assert_same(result.get(), result.get()[0] * x.get()[places])
        good[-1] = 5
        with pytest.raises(IndexError, match="index 5 is out of bounds"):
            step(x, good)


def test_a_call_follows_the_work_that_is_queued_on_its_stream(cupy):
    slow, double = tj.jit(lasting), tj.jit(lambda x: 2 * x)
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.asarray(np.array(0.5))
        double(x)
        result = slow(x)
        assert double(result).get() == 2 * result.get()


@pytest.mark.slow
def test_replayed_calls_see_new_contents_addresses_and_numbers(cupy):
    step, plain = tj.jit(diffuse), tj.jit(diffuse, backend="numpy")
    u, kept = cupy.asarray(np.zeros((160, 160), np.float32)), []
    for rate in (0.0, 0.0, 0.0, -0.0, 0.25, 0.25, 0.25, 0.25):
        u[...] = cupy.asarray(RNG.uniform(1, 2, u.shape).astype(np.float32))
        result, expected = step(u, rate), plain(u.get(), rate)
        assert_same(result.get(), expected)
        assert (np.signbit(result.get()) == np.signbit(expected)).all()
        kept += [result] * (len(kept) < 2 and rate > 0)  # the next result is then elsewhere
        del result


def chain(x):
    for _ in range(3):
        x = np.cumsum(np.cos(x), axis=0).T
    return x


def test_a_call_with_the_same_addresses_is_one_graph(cupy, gpu, monkeypatch):
    monkeypatch.setattr(cuda, "_current_target", lambda: small_target(1))
    step, x = tj.jit(chain), cupy.asarray(RNG.normal(size=(12, 12)))
    for _ in range(4):
        x[0] = RNG.normal()
        gpu.replays, gpu.launches = 0, []
        assert_same(download(cupy, step(x)), chain(x.get()))
    assert gpu.replays == 1 and len(gpu.launches) >= 3
    assert {stream for *_, stream in gpu.launches} == {gpu.stream}
