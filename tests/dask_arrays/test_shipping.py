"""What travels between the caller and a cluster, and Dask's query-planning mode."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from distributed import Client

import tracejit as tj
from tracejit.dask import shipping

X = np.random.default_rng(0).normal(size=(40, 3))


@pytest.fixture
def client():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    options = {"processes": False, "protocol": "tcp", "n_workers": 2, "threads_per_worker": 1}
    with Client(**local, **options, scheduler_kwargs={"dashboard": False}) as client:
        yield client


@pytest.fixture
def scattered(client, monkeypatch):
    """The size of each large parcel, and the number of workers that it went to."""
    log, scatter = [], client.scatter

    def logged(parcels, **options):
        futures = scatter(parcels, **options)
        holders = client.who_has(futures)
        sizes = [
            (len(x) // 10**6, len(holders[f.key])) for x, f in zip(parcels, futures, strict=True)
        ]
        log.extend(size for size in sizes if size[0])
        return futures

    monkeypatch.setattr(client, "scatter", logged)
    return log


def embedded(table, frozen, ids):
    return np.sum(table[ids] ** 2 * frozen[ids])


@pytest.mark.slow
def test_large_values_go_once_to_each_worker_and_again_only_when_they_change(scattered):
    table, frozen = np.ones(1_500_000), np.full(500_000, 3.0)
    ids, summed = da.arange(20, chunks=2), tj.dask.value_and_grad(embedded, backend="numpy")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Sending large graph")
        for w in (1, 2, 2):
            table[:] = w
            value, gradient = summed(table, frozen, ids)
            assert (value, gradient[:20].tolist()) == (60 * w**2, [6 * w] * 20)
    assert sorted(scattered) == [(4, 2), (12, 2), (12, 2)]


@pytest.mark.slow
def test_plain_arrays_with_a_part_for_each_row_are_scattered_in_parts(scattered):
    y = np.arange(1_500_000.0)
    summed = tj.dask.value_and_grad(lambda w, x, y: np.sum(w * x * y), backend="numpy")
    for _ in range(2):
        assert summed(1.0, da.ones(len(y), chunks=500_000), y) == (y.sum(), y.sum())
    assert scattered == [(4, 1)] * 3


@pytest.mark.slow
def test_futures_stand_for_their_values(client):
    def loss(w, x, data):
        return np.sum(x @ (w * data["scale"])) * data["rest"][0]

    summed, x = tj.dask.value_and_grad(loss, backend="numpy"), da.from_array(X, (10, 3))
    for k in (1.0, 2.0):
        data = {
            "scale": client.scatter(np.full(3, k)),
            "rest": client.submit(list, (3.0,)),
        }
        for _ in range(2):
            gradient = summed(client.scatter(np.ones(3), hash=False), x, data)[1]
            np.testing.assert_allclose(gradient, 3 * k * X.sum(0))

    def writes(w, x, scale):
        scale *= 2
        return np.sum(w * x)

    with pytest.raises(ValueError, match="read-only"):
        tj.dask.value_and_grad(writes)(1.0, x, data["scale"])
    with pytest.raises(ZeroDivisionError):
        summed(np.ones(3), x, client.submit(divmod, 1, 0))


@pytest.mark.slow
def test_the_caller_receives_one_sum_from_a_tree_of_tasks(client, monkeypatch):
    received, gather = [], client.gather
    monkeypatch.setattr(
        client, "gather", lambda *a, **k: received.append(gather(*a, **k)) or received[-1]
    )
    summed = tj.dask.value_and_grad(lambda w, x: np.sum(np.sin(x @ w)), backend="numpy")
    gradient = summed(np.zeros(3), da.from_array(X, (2, 3)))[1]
    np.testing.assert_allclose(gradient, X.sum(0))
    assert sum(map(np.size, tj.tree.leaves(received))) == 1 + 3
    tasks = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.transition_log))
    assert len({row[0] for row in tasks if str(row[0]).startswith("_combine")}) == 3 + 1


@pytest.mark.slow
def test_parcels_that_are_lost_with_their_worker_are_sent_again(client, monkeypatch):
    monkeypatch.setattr(shipping, "_MOST_IN_GRAPH", 0)
    scatter, lost = client.scatter, []

    def scatter_and_lose(parcels, **options):
        futures = scatter(parcels, **{**options, "broadcast": False})
        if not lost:
            lost.extend(client.who_has(futures)[futures[0].key])
            client.sync(client.cluster.scheduler.remove_worker, lost[0], stimulus_id="test")
        return futures

    monkeypatch.setattr(client, "scatter", scatter_and_lose)
    summed = tj.dask.value_and_grad(lambda w, x: np.sum(np.sin(x @ w)), backend="numpy")
    for _ in range(2):
        np.testing.assert_allclose(summed(np.zeros(3), da.from_array(X, (10, 3)))[1], X.sum(0))
    assert lost


@pytest.mark.slow
def test_query_planning():
    """Dask reads the setting once, on import, so the tests run again in a process of their own."""
    here = Path(__file__)
    chosen = "-m", "slow or not slow", "-k", "uneven or trees or draws or effects or futures"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *chosen, here, here.with_name("test_gradient.py")],
        env={**os.environ, "DASK_ARRAY__QUERY_PLANNING": "True"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
