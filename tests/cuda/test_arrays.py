"""Compiled functions on CuPy's arrays: what goes in, what comes out, and bad input."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.special

import tracejit as tj
from tests.comparison import assert_same
from tests.cuda.transfers import download, upload

X = np.linspace(-1, 2, 12).reshape(3, 4)


def weighted(x, w):
    return np.sum(np.tanh(x) * w)


def test_results_follow_the_arrays(cupy):
    step = tj.value_and_grad(weighted)
    expected = weighted(X, X), X / np.cosh(X) ** 2
    for _ in range(2):
        results = step(*upload(cupy, (X, X)))
        assert [type(result) for result in results] == [cupy.ndarray] * 2
        assert_same(download(cupy, results), expected)
        assert_same(step(X, X), expected)
    assert step.cache_info()[:2] == (2, 2)


@pytest.mark.parametrize("backend", ["cpu", "cuda", "numpy"])
def test_a_named_back_end_takes_either_kind_and_gives_the_same_kind(cupy, backend):
    step = tj.grad(weighted, backend=backend)
    assert_same(step(X.T, X.T), (X / np.cosh(X) ** 2).T)
    on_device = step(cupy.asarray(X).T, cupy.asarray(X).T)
    assert_same(on_device.get(), (X / np.cosh(X) ** 2).T)


def test_code_written_for_cupy_traces_like_numpy_code(cupy):
    from cupy import exp
    from cupyx.scipy.special import erf

    cp, table = cupy, np.arange(4.0)

    def loss(x):
        xp, total = cp.get_array_module(x), cp.zeros(4, cp.float32)
        assert isinstance(x, cp.ndarray) and xp == cp
        total[1:] = 1
        shifted = cp.asarray(table)
        shifted += cp.pi
        return xp.sum(exp(x) * total + erf(x) * shifted) + cp.linalg.norm(x)

    step = tj.jit(loss)
    for _ in range(2):
        terms = np.exp(X) * [0, 1, 1, 1] + scipy.special.erf(X) * (table + np.pi)
        assert_same(download(cupy, step(cp.asarray(X))), terms.sum() + np.linalg.norm(X))
        table *= 2
    assert table.tolist() == [0, 4, 8, 12] and step.cache_info().misses == 1
    assert tj.jit(lambda scale: cp.arange(3) * scale)(2.0).get().tolist() == [0, 2, 4]
    assert tj.jit(lambda x: (isinstance(x, cp.ndarray), cp.get_array_module(x) == np))(X) == (0, 1)


def test_captured_arrays_writes_and_draws_are_fresh_on_each_call(cupy):
    captured, rng, twin = cupy.asarray(X), np.random.default_rng(0), np.random.default_rng(0)

    @tj.jit
    def step(x):
        x[0] += captured[1] + rng.normal(size=4)
        return x[0]

    x, expected = cupy.asarray(X), X.copy()
    for level in (1.0, 5.0):
        captured[1] = level
        expected[0] += level + twin.normal(size=4)
        assert step(x).data.ptr == x.data.ptr
        assert_same(x.get(), expected)
    assert step.cache_info().misses == 1
    with pytest.raises(tj.TraceError, match="may share memory"):
        step(captured)


def test_numbers_are_passed_by_value_with_their_own_types(cupy):
    def mixed(x, *numbers):
        return [x * number for number in numbers]

    step, x = tj.jit(mixed), np.arange(3, dtype=np.float32)
    for k in (1, 2):
        numbers = k, 0.1 * k, True, 1 - 2j * k, np.int8(-k), np.float32(k), np.complex64(k + 1j)
        assert_same(download(cupy, step(cupy.asarray(x), *numbers)), mixed(x, *numbers))
    assert step.cache_info().misses == 1


def test_python_tests_on_values_are_guarded(cupy):
    step = tj.jit(lambda x: x + 1 if x.sum() > 0 else x[0])
    for x in (X, -X, X):
        assert_same(step(cupy.asarray(x)).get(), x + 1 if x.sum() > 0 else x[0])


def test_a_bad_index_raises_and_writes_nothing(cupy):
    @tj.jit
    def step(x, places):
        np.add.at(x, places, 1.0)

    x, places = cupy.asarray(np.zeros(5)), np.arange(9000) % 5
    step(x, cupy.asarray(places))
    for bad in (5, -6, 2**62):
        places[7000] = bad
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            step(x, cupy.asarray(places))
    assert x.get().tolist() == [1800] * 5


def test_the_first_failed_check_is_reported_and_ends_the_loops_after_it(cupy):
    def endless(x, i, j):
        level = x[i] + np.sum(np.sort(x))  # the sort puts the checks in different kernels
        return tj.while_loop(lambda y: y > 0, lambda y: y - x[j], level + 100)

    step, x = tj.jit(endless), cupy.asarray(np.arange(1.0, 4))
    assert step(x, 0, 0).get() == 0
    with pytest.raises(IndexError, match="index 7 "):
        step(x, 7, 8)


def test_mixed_arrays_are_named(cupy):
    step = tj.jit(weighted)
    step(*upload(cupy, (X, X)))
    with pytest.raises(TypeError, match="`w` is a CuPy array and `x` is a NumPy array"):
        step(X, cupy.asarray(X))
    with pytest.raises(TypeError, match="`x` is a CuPy array and `X` is a NumPy array"):
        tj.jit(lambda x: x + X)(cupy.asarray(X))


def test_arrays_on_two_devices_are_named(cupy, gpu):
    step, here = tj.jit(weighted), cupy.asarray(X)
    step(here, here)
    with cupy.cuda.Device(1):
        there = cupy.asarray(X)
    with pytest.raises(ValueError, match="`x` is on GPU 0 and `w` is on GPU 1"):
        step(here, there)


def test_what_would_go_stale_or_leave_the_device_is_refused(cupy):
    x = cupy.asarray(X)
    with pytest.raises(tj.TraceError, match=r"calls cupy\.rand"):
        tj.jit(lambda x: x + cupy.random.rand(4))(x)
    with pytest.raises(tj.TraceError, match="names a device"):
        tj.jit(lambda x: cupy.cuda.Device(1).__enter__() and x)(x)
    with pytest.raises(tj.TraceError, match="float16"):
        tj.jit(np.sum)(cupy.asarray(X.astype(np.float16)))


def test_without_cupy_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    step = tj.jit(weighted, backend="cuda")
    assert "__global__" in step.explain(X, X).source
    with pytest.raises(ImportError, match='pip install "cupy-cuda13x'):
        step(X, X)


def test_without_a_driver_the_error_says_so(gpu):
    gpu.count = 0
    with pytest.raises(RuntimeError, match=r"needs an NVIDIA GPU.*InsufficientDriver.*pip install"):
        tj.jit(weighted, backend="cuda")(X, X)


def test_nothing_imports_cupy_until_a_kernel_must_run(tmp_path):
    (tmp_path / "cupy.py").write_text("raise SystemExit('imported')")
    script = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import numpy as np, tracejit as tj;"
        "tj.grad(np.sum, backend='cuda').explain(np.ones(3))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
