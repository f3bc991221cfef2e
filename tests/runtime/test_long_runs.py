"""Process pools, and what a process keeps after many calls and many shapes."""

import gc
import os
import subprocess
import sys
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest

import tracejit as tj
from tracejit.dispatch import cache
from tracejit.runtime.cpu import machine_code
from tracejit.runtime.cpu.backend import LoadedStep

# A script of its own, since a pool finds functions through `__main__`, as it does for users.
SCRIPT = """
import functools, multiprocessing, sys
import joblib, numpy as np, tracejit as tj

DATA = np.linspace(0, 1, 400_000)

@tj.grad_jit
def loss(w):
    return np.sum(np.sin(w * DATA))

class Model:
    @tj.grad_jit
    def loss(self, w):
        return loss(w)

if __name__ == "__main__":
    points = [0.5, 1.5, np.float64(2.5), np.array(3.5)]
    expected = [np.sum(DATA * np.cos(w * DATA)) for w in points]
    loss.grad(points[0])  # so that there is code, and a running thread pool, to inherit
    functions = [loss.grad, tj.grad(loss), Model().loss.grad]
    if sys.argv[1] == "joblib":
        functions.append(tj.grad(lambda w: loss(w)))
        with joblib.Parallel(2) as pool:
            results = [pool(joblib.delayed(f)(w) for w in points) for f in functions]
    else:
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            results = [pool.map(f, points) for f in functions]
    np.testing.assert_allclose(results, [expected] * len(functions), rtol=1e-10)
    print("agreed")
"""


@pytest.mark.parametrize("pool", ["fork", "spawn", "joblib"])
def test_a_pool_of_processes(pool, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    settings = {"PYTHONPATH": os.path.dirname(tj.__path__[0]), "TRACEJIT_NUM_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py", pool],
        env={**os.environ, **settings},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.stdout == "agreed\n", done.stderr


def test_warm_calls_keep_nothing_even_when_they_miss_or_raise():
    step, x = tj.value_and_grad(lambda p, k: p["x"][k] ** 2), np.ones(3)
    x = x.view(np.dtype(float, metadata={"own": True}))  # other tests' threads free shared dtypes

    def calls(count):
        for _ in range(count):
            step({"x": x}, 1)
            step({"x": x[:2]}, 1)
            with suppress(IndexError):
                step({"x": x}, 5)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(x), sys.getrefcount(x.dtype)

    calls(1)
    tracemalloc.start()
    try:
        before, after = calls(100), calls(2000)
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 2000 and after[1:] == before[1:]


def test_code_is_freed_with_its_variant_and_with_its_function(monkeypatch):
    def steps():
        gc.collect()
        return sum(type(item) is LoadedStep for item in gc.get_objects())

    monkeypatch.setattr(cache, "MAX_VARIANTS", 3)
    monkeypatch.setattr(machine_code, "_LIBRARIES_PER_LINKER", 2)
    before, f = steps(), tj.jit(lambda x: x + 1)
    for n in range(1, 9):
        f(np.ones((2,) * n))
    assert steps() == before + 3
    assert f(np.ones((2,) * 6)).sum() == 128 and f.cache_info().hits == 1  # from a retired linker
    del f
    assert steps() == before
