import gc
import inspect
import sys
import threading
import warnings
import weakref

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same
from tracejit.dispatch import cache, recompiling
from tracejit.runtime import threads

X = np.array([1.0, -2.0, 3.0])


def jit(function, **options):
    return tj.jit(function, backend="numpy", **options)


@tj.grad_jit(backend="numpy")
def cubes(x, scale=1.0):
    """The sum of cubes."""
    return scale * np.sum(x**3)


def squares(x):
    return np.sum(x**2)


def test_a_compiled_function_looks_like_its_original():
    assert (cubes.__name__, cubes.grad.__doc__) == ("cubes", "The sum of cubes.")
    assert str(inspect.signature(cubes.grad)) == "(x, scale=1.0)"


@pytest.mark.parametrize("option", [{"static_argnums": 1}, {"static_argnames": "y"}])
def test_a_static_parameter_must_exist(option):
    with pytest.raises(ValueError, match="no parameter"):
        jit(squares, **option)


def test_the_signature_is_structure_layout_and_type_but_not_numbers():
    f = lambda x, k: x * k
    g = jit(f)
    calls = [(X, 2.0), (X + 1, 3.0), (X, 2), (X, 5), (X, True), (X[::2], 2.0), (X, 2**70), (X, 4.0)]
    for args in calls:
        assert_same(g(*args), f(*args))
    assert g.cache_info()[:2] == (3, 5)
    g.cache_clear()
    assert g.cache_info() == (0, 0, cache.MAX_VARIANTS, 0)


@pytest.mark.parametrize("option", [{"static_argnums": 1}, {"static_argnames": "k"}])
def test_static_values_are_told_apart_strictly(option):
    g = jit(lambda x, k: (repr(k), x), **option)
    values = [1, 1.0, True, 0.0, -0.0, (1,), (1.0,)]
    assert [g(X, k)[0] for k in values] == [repr(k) for k in values]
    assert g(X, k=7)[0] == "7"
    with pytest.raises(TypeError, match="hashable"):
        g(X, X)


def test_a_warm_call_runs_only_generated_code():
    g, names = tj.jit(lambda p, t: p["w"] * t), []
    g({"w": X}, 1.0)
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        g({"w": X}, 2.0)
    finally:
        sys.setprofile(None)
    assert names == ["call", "run"]


def test_no_argument_is_kept_alive():
    class Holder:
        pass

    g, holder, x = jit(lambda h, f: f(h.x)), Holder(), X.copy()
    holder.x = x
    g(holder, lambda v, x=x: v + x)
    references = weakref.ref(holder), weakref.ref(x)
    del holder, x
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_the_cache_is_bounded_and_many_shapes_give_one_warning(monkeypatch):
    monkeypatch.setattr(cache, "MAX_VARIANTS", 4)
    g = jit(lambda x: x + 1)
    with pytest.warns(tj.PerformanceWarning, match="shape") as caught:
        for rank in range(recompiling.MANY_SIGNATURES + 5):
            g(np.zeros((1,) * rank))
    assert len(caught) == 1 and g.cache_info().currsize == 4


def test_paths_that_keep_changing_are_interpreted_until_one_repeats():
    def f(x, n):
        return np.sum(x[0] * np.ones(n))

    g = jit(f)
    with pytest.warns(tj.PerformanceWarning, match=r"test_compiled.py:\d+(.|\n)*np.ones") as caught:
        assert [g(X, n) for n in range(20)] == list(range(20))
    assert len(caught) == 1 and g.cache_info().currsize == recompiling.MAX_PATHS
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [g(X, 50) for _ in range(recompiling.REPEATS + 2)] == [50] * (
            recompiling.REPEATS + 2
        )
    assert g.cache_info().hits == 2


def test_threads_share_one_compilation():
    g, gate, results = jit(squares), threading.Barrier(4), {}

    def work(k):
        gate.wait()
        results[k] = g(X * k)

    workers = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert results == {k: 14 * k * k for k in range(4)} and g.cache_info().misses == 1


def test_live_functions_pick_up_a_new_thread_count(monkeypatch):
    monkeypatch.setattr(threads, "_chosen", 1)
    g = jit(squares)
    g(X)
    tj.set_num_threads(1)
    assert g.cache_info().currsize == 1
    tj.set_num_threads(2)
    assert g(X) == 14 and g.cache_info().misses == 2
    with pytest.raises(ValueError, match="positive"):
        tj.set_num_threads(0)


def test_explain_reports_and_has_no_effect():
    rng, log = np.random.default_rng(0), []

    def f(params):
        log.append(rng.normal())
        return np.sum(np.exp(params["w"])) if params["w"][0] > 0 else 0.0

    report = tj.value_and_grad(f).explain({"w": X})
    assert "params.w" in report.graph and report.graph in str(report)
    assert report.kernels and report.source and report.scratch_bytes >= 0
    assert any("test_compiled.py" in note for note in report.notes)
    assert report.kernels[0].splitlines()[0] in report._repr_html_()
    assert "->" in str(report) and "->" not in report._repr_html_()  # escaped
    assert not log and rng.normal() == np.random.default_rng(0).normal()
