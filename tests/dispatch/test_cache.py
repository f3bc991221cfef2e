"""First calls that are interrupted, forked or made side by side, and what is freed when."""

import gc
import os
import signal
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tracejit as tj
from tracejit.dispatch import recompiling
from tracejit.runtime import backends
from tracejit.tracing.core.state import Trace

X = np.array([1.0, -2.0, 3.0])


def test_a_dropped_function_frees_what_it_captured_at_once():
    table = np.ones(3)
    loss, reference = tj.grad_jit(lambda x, table=table: x @ table), weakref.ref(table)
    for _ in range(2):
        loss.grad(X)
    del loss, table
    assert reference() is None


def test_first_calls_run_side_by_side(monkeypatch):
    gate, load = threading.Barrier(3, timeout=30), backends.load

    def load_a_step_that_waits(*args):
        run = load(*args)
        return lambda *inputs: (gate.wait(), run(*inputs))[1]

    monkeypatch.setattr(backends, "load", load_a_step_that_waits)
    g = tj.jit(lambda x: x.sum(), backend="numpy")
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(g, [X, 2 * X, 3 * X])) == [2, 4, 6]
    assert g.cache_info().misses == 1


def test_interrupted_compilations_do_not_count_as_churn(monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    rng = np.random.default_rng(0)
    g = tj.jit(lambda x: x + rng.normal(), backend="numpy")
    with monkeypatch.context() as patch:
        patch.setattr(backends, "load", interrupt)
        for _ in range(recompiling.MAX_PATHS + recompiling.REPEATS):
            with pytest.raises(KeyboardInterrupt):
                g(X)
    assert g(0 * X)[0] == np.random.default_rng(0).normal()
    assert g.cache_info().currsize == 1 and gc.isenabled()


def test_a_fork_while_another_thread_imports_in_a_trace(monkeypatch, tmp_path):
    (tmp_path / "slow_import.py").write_text(
        "import sys, time\nsys.importing.set()\ntime.sleep(0.2)\nSCALE = 2.0\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "importing", threading.Event(), raising=False)

    @tj.jit(backend="numpy")
    def f(x):
        import slow_import

        return x * slow_import.SCALE

    with ThreadPoolExecutor(1) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python's, about fork with threads
        result = pool.submit(f, X)
        assert sys.importing.wait(30)
        if not (child := os.fork()):
            try:
                signal.alarm(30)
                os._exit(0 if gc.isenabled() and f(X)[0] == 2 else 1)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0 and result.result()[0] == 2


def test_raising_in_a_merged_loop_adds_no_variant():
    def halvings(x):
        count = 0
        while x > 1:
            x, count = x / 2, count + 1
            if count > 5:
                raise ArithmeticError("too large")
        return count

    g = tj.jit(halvings, backend="numpy")
    assert g(np.float64(20)) == 5
    for _ in range(3):
        with pytest.raises(ArithmeticError):
            g(np.float64(1e9))
    assert g.cache_info().currsize == 1 and g(np.float64(3)) == 2


def test_a_gradient_first_asked_for_by_untraced_code_in_a_trace_is_a_real_one():
    loss = tj.grad_jit(lambda x: np.sum(x * x), backend="numpy")
    Trace().run(lambda: loss.grad)
    np.testing.assert_equal(loss.grad(X), 2 * X)


def test_effects_before_an_exit_happen():
    log = []

    def f(x):
        log.append(x + 1)
        raise SystemExit(3)

    with pytest.raises(SystemExit):
        tj.jit(f, backend="numpy")(X)
    np.testing.assert_equal(log, [X + 1])
