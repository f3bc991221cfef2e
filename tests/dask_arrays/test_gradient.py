"""Calls on Dask arrays against the one-machine result: in threads, then on worker processes."""

import os
import pickle
import random
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

import tracejit as tj
from tracejit.dask import workers

rng = np.random.default_rng(0)
X, Y, W = rng.normal(size=(1000, 4)), rng.integers(0, 2, 1000), rng.normal(size=4)
ROWS = (300, 7, 0, 300, 93, 50, 50, 50, 50, 50, 50)


def logistic(w, x, y):
    z = x @ w
    return np.sum(np.logaddexp(0, z) - y * z)


def assert_is_the_whole_sum(got, w):
    value, gradient = got
    np.testing.assert_allclose(value, logistic(w, X, Y), rtol=1e-12)
    np.testing.assert_allclose(gradient, X.T @ (1 / (1 + np.exp(-X @ w)) - Y), rtol=1e-10)
    assert type(value) is np.float64 and type(gradient) is np.ndarray and gradient.flags.writeable


def test_chunks_that_are_uneven_empty_or_cut_differently():
    x, y = da.from_array(X, (ROWS, 3)), da.from_array(Y, 128)
    summed = tj.dask.value_and_grad(logistic)
    assert_is_the_whole_sum(summed(W, x, y=y), W)
    assert_is_the_whole_sum(pickle.loads(pickle.dumps(summed))(2 * W, x, y), 2 * W)
    np.testing.assert_equal(summed(W, x[:0], y[:0]), (0, np.zeros(4)))


def test_trees_argnums_and_captured_values():
    def loss(data, p):
        return scale * logistic(p["w"] * p["gain"], data["x"], data["y"])

    summed, p = tj.dask.value_and_grad(loss, argnums=1), {"w": W, "gain": 0.5}
    for scale in (1.0, 3.0):  # noqa: B007 (the loss reads it)
        value, gradient = summed({"x": da.from_array(X, 500), "y": da.from_array(Y)}, p)
        expected = tj.value_and_grad(loss, 1)({"x": X, "y": Y}, p)
        np.testing.assert_allclose(value, expected[0])
        np.testing.assert_allclose(np.hstack([*gradient.values()]), np.r_[*expected[1].values()])


def test_bad_arguments():
    summed, x, y = tj.dask.value_and_grad(logistic), da.from_array(X, 500), da.from_array(Y)
    for error, message, args in [
        (TypeError, "no argument is a Dask array", (W, X, Y)),
        (TypeError, "argument 0 is differentiated", (da.from_array(W), x, y)),
        (TypeError, "not a Dask Delayed", (W, x, dask.delayed(Y))),
        (ValueError, "same number of rows", (W, x, y[1:])),
        (ValueError, "declares a chunk", (W, x, y.map_blocks(np.sqrt, dtype=int))),
        (TypeError, "MaskedArray", (W, da.ma.masked_less(x, 0), y)),
        (ValueError, "unknown size", (W, x, y[y > 0])),
    ]:
        with pytest.raises(error, match=message):
            summed(*args)


def test_the_data_cannot_be_written():
    def loss(w, x):
        x *= 2
        return np.sum(x @ w)

    with pytest.raises(ValueError, match="read-only"):
        tj.dask.value_and_grad(loss)(W, da.ones((10, 4)))


def test_a_class_and_a_function_from_a_notebook_compile_once():
    @dataclass
    class Model:
        w: np.ndarray

    def loss(model, x, link):
        return np.sum(link(x @ model.w))

    summed, link = tj.dask.value_and_grad(loss, backend="numpy"), lambda z: 2 * z
    before = workers._load.cache_info().misses
    with dask.config.set(scheduler="synchronous"):
        gradients = [summed(Model(k * W), da.from_array(X, 500), link)[1] for k in range(3)]
    assert type(gradients[2]) is Model
    np.testing.assert_allclose(gradients[2].w, 2 * X.sum(0))
    assert summed._compiled.cache_info().misses == workers._load.cache_info().misses - before == 1


def test_draws_are_those_of_one_machine():
    def make_loss():
        legacy, python = np.random.RandomState(1), random.Random(2)

        def loss(w, y, rng):
            seeded = np.random.default_rng(3).normal(size=len(y))
            return w * np.sum(y * (seeded + rng.random(len(y)))) + legacy.normal() + python.random()

        return loss

    plain, summed = make_loss(), tj.dask.value_and_grad(make_loss(), backend="numpy")
    first, second = np.random.default_rng(4), np.random.default_rng(4)
    for _ in range(2):
        assert summed(2.0, da.from_array(Y, 300), first)[0] == pytest.approx(plain(2.0, Y, second))


class Settings:
    gain = 1.0


OFFSET = 0.0


def importable(w, y):
    return Settings.gain * np.sum(w * y + OFFSET)


@pytest.mark.parametrize(
    "scheduler", ["threads", pytest.param("processes", marks=pytest.mark.slow)]
)
def test_a_changed_global_or_class_attribute_is_seen(scheduler, monkeypatch):
    summed = tj.dask.value_and_grad(importable, backend="numpy")
    with dask.config.set(scheduler=scheduler, num_workers=1):
        for gain in (2.0, 3.0):
            monkeypatch.setattr(Settings, "gain", gain)
            monkeypatch.setattr(sys.modules[__name__], "OFFSET", gain)
            assert summed(1.0, da.ones(6, chunks=2)) == (6 * gain * (1 + gain), 6 * gain)


def test_effects_happen_once_and_here(capsys):
    class Data:
        __slots__ = ("calls", "y")

    def loss(w, data, log, out):
        value = np.mean(w * data.y) + np.sum(log.more["y"])
        data.calls += 1
        log.more["last"] = out[0] = value
        print(value)
        return value

    data, out = Data(), np.zeros(1)
    data.y, data.calls = da.ones(6, chunks=2), 0
    log, summed = SimpleNamespace(more={"y": data.y}), tj.dask.value_and_grad(loss, backend="numpy")
    for w in (1.0, 2.0):
        summed(w, data, log, out)
    assert (data.calls, log.more["last"], out[0]) == (2, 8, 8)
    assert capsys.readouterr().out.split() == ["7.0", "8.0"]
    assert log.more["y"] is data.y and isinstance(data.y, da.Array)


def test_new_data_of_the_same_shape_needs_no_new_trace():
    summed = tj.dask.value_and_grad(lambda w, y: np.mean(w * y), backend="numpy")
    for k in range(1, 4):
        assert summed(1.0, da.full(6, k, chunks=k)) == (k, k)
    assert summed._compiled.cache_info().misses == 1


@pytest.fixture
def client():
    # The scheduler opens an HTTP port even with no dashboard, so that is held to loopback too.
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=2, scheduler_kwargs={"dashboard": False}, **local
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.slow
def test_on_worker_processes_one_of_which_is_killed(client, tmp_path):
    reads, armed = tmp_path / "reads", tmp_path / "armed"

    def read(block):
        with reads.open("a") as file:
            file.write(".")
        return block

    def loss(w, x, y):
        z = x @ w
        return np.sum(np.logaddexp(0, z) - y * z)

    class Saboteur(WorkerPlugin):
        """The first worker to start on a chunk dies, with its share of the data."""

        def transition(self, key, start, finish, **_):
            if finish == "executing" and str(key).startswith("_evaluate"):
                with suppress(FileNotFoundError):
                    armed.unlink()
                    os.kill(os.getpid(), signal.SIGKILL)

    def compilations():
        from tracejit.dask.workers import _load

        return _load.cache_info().misses

    x = da.from_array(X, (ROWS, 4)).map_blocks(read, meta=X[:0])
    y, summed = da.from_array(Y, 128), tj.dask.value_and_grad(loss)
    for k in range(6):
        assert_is_the_whole_sum(summed(k * W, x, y), k * W)
    assert len(reads.read_text()) == np.count_nonzero(ROWS)
    counts = client.run(compilations).values()
    assert sum(counts) >= len({*ROWS} - {0}) >= max(counts)

    before, pids = summed(W, x, y), set(client.run(os.getpid).values())
    client.register_plugin(Saboteur())
    armed.touch()
    np.testing.assert_equal(summed(W, x, y), before)
    assert not armed.exists() and pids - set(client.run(os.getpid).values())
    assert_is_the_whole_sum(summed(-W, x, y), -W)
    client.wait_for_workers(2, timeout=120)


@pytest.mark.slow
def test_a_call_works_again_after_a_failed_read_or_a_restart(client, tmp_path):
    def read(block):
        (tmp_path / "disk").read_text()
        return block

    x, y = da.from_array(X, 500).map_blocks(read, meta=X[:0]), da.from_array(Y)
    summed = tj.dask.value_and_grad(lambda w, x, y: np.sum(x @ w + y), backend="numpy")
    with pytest.raises(FileNotFoundError):
        summed(W, x, y)
    (tmp_path / "disk").touch()
    np.testing.assert_allclose(summed(W, x, y)[1], X.sum(0))
    client.restart()
    np.testing.assert_allclose(summed(W, x, y)[1], X.sum(0))
