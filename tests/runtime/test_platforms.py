"""What differs between systems and builds. `make test-windows` and `make test-arm` run this too."""

import contextvars
import ctypes
import math
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
import scipy

import tracejit as tj
from tracejit.memory_limit import memory_limit
from tracejit.runtime import disk_cache, threads
from tracejit.runtime.cpu import machine_code
from tracejit.runtime.cpu.host import host
from tracejit.runtime.cpu.support import support


def log_determinant(a):
    n = len(a)
    low, total = np.zeros((n, n)), 0.0
    for i in range(n):
        for j in range(i + 1):
            entry = (a[i, j] + a[j, i]) / 2
            for k in range(j):
                entry -= low[i, k] * low[j, k]
            low[i, j] = math.sqrt(entry) if i == j else entry / low[j, j]
        total += 2 * math.log(low[i, i])
    return total


def newtons_root(a):
    x = a
    while abs(x * x - a) > 1e-12:
        x = (x + a / x) / 2
    return x


def test_plain_loops_forward_and_backward():
    a = np.eye(30) + 0.5
    value, gradient = tj.value_and_grad(log_determinant)(a)
    assert value == pytest.approx(np.linalg.slogdet(a)[1])
    np.testing.assert_allclose(gradient, np.linalg.inv(a))
    assert tj.value_and_grad(newtons_root)(9.0) == pytest.approx((3, 1 / 6))


def test_a_part_runs_on_a_worker_that_is_new_and_on_one_that_slept():
    runners, has_begun = [], threading.Event()

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    def part(_, number):
        if number:
            runners.append(threading.get_ident())
            has_begun.set()
        else:
            has_begun.wait(60)  # or the caller would take the other part back

    address = machine_code.on_compiler_thread(support)["tracejit_parallel"]
    parallel = ctypes.CFUNCTYPE(None, type(part), ctypes.c_void_p, ctypes.c_int64)(address)
    for _ in range(3):
        has_begun.clear()
        parallel(part, None, 2)
        time.sleep(0.02)
    assert len(runners) == 3 and threading.get_ident() not in runners


@pytest.mark.parametrize("triple", ["arm64-apple-darwin24.0.0", "aarch64-unknown-linux-gnu"])
def test_arm_has_neon_even_if_llvm_lists_no_features(monkeypatch, triple):
    with machine_code.compiling, monkeypatch.context() as patch:
        patch.setattr(llvm, "get_process_triple", lambda: triple)
        patch.setattr(llvm, "get_host_cpu_features", llvm.FeatureMap)
        processor = host.__wrapped__()
    assert processor.features == {"neon"} and processor.target().vector_registers == 32


def test_the_threads_of_the_blas_in_a_scipy_wheel_can_be_limited():
    from tracejit.runtime.routines import blas_threads

    if not any(Path(scipy.__file__).parents[1].glob("scipy.libs/*openblas*")):
        pytest.skip("needs the OpenBLAS of a SciPy wheel")
    assert len(blas_threads._controls()) == 2


def test_the_machine_s_memory_is_known():
    assert 2**26 < memory_limit() < 2**50


V1 = {"cpu/cpu.cfs_period_us": "100000", "cpu/job/cpu.cfs_period_us": "50000"}


def test_the_quota_is_the_lowest_of_any_enclosing_group(tmp_path):
    cases = [
        ("0::/job", {"cpu.max": "800000 100000", "job/cpu.max": "250000 100000"}, 3),
        ("0::/job", {"cpu.max": "10000 100000", "job/cpu.max": "max 100000"}, 1),
        ("0::/job", {"job/cpu.max": "max 100000"}, None),
        ("3:cpu,cpuacct:/job", {**V1, "cpu/job/cpu.cfs_quota_us": "100000"}, 2),
        ("3:cpu:/hidden", {**V1, "cpu/cpu.cfs_quota_us": "400000"}, 4),
        ("3:cpu:/job", {**V1, "cpu/job/cpu.cfs_quota_us": "-1"}, None),
    ]
    for number, (membership, limits, cores) in enumerate(cases):
        root, files = tmp_path / str(number), {f"sys/fs/cgroup/{k}": x for k, x in limits.items()}
        for name, text in {"proc/self/cgroup": f"4:cpuset:/\n{membership}", **files}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{text}\n")
        assert threads.cpu_quota(root) == cores


def test_a_quota_lowers_only_the_default_count_of_threads(monkeypatch):
    monkeypatch.setattr(threads, "_chosen", None)
    monkeypatch.setattr(threads, "cpu_quota", lambda: 3)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name in ("TRACEJIT_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    assert threads.thread_count() == 3
    monkeypatch.setenv("TRACEJIT_NUM_THREADS", "8")
    assert threads.thread_count() == 8


def test_without_user_ids_only_the_user_s_own_folders_hold_a_cache(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "getuid", raising=False)
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home")
    for folder, expected in (("home/cache", b"code"), ("home/../public", None)):
        monkeypatch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path / folder))
        disk_cache.store("key", b"code")
        assert disk_cache.load("key") == expected


def test_no_grad_stays_out_of_a_thread_that_inherits_the_context():
    """As each new thread does on free-threaded Python."""
    x = tj.Variable(np.array(3.0))
    with tj.no_grad():
        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=[lambda: (x * x).backward()])
        thread.start()
        thread.join()
    assert x.grad == 6


WITHOUT_FORK = """
import os, sys, numpy as np, platformdirs
for name in ("fork", "register_at_fork", "getuid"):
    vars(os).pop(name, None)
import tracejit as tj
from tracejit.runtime.cpu import machine_code

if sys.argv[1] == "warm":
    machine_code._run_llvm = None
tj.set_num_threads(2)
x = np.linspace(0, 1, 300_000)
np.testing.assert_allclose(tj.grad(lambda x: np.sum(np.sin(x)))(x), np.cos(x))
"""


def test_without_fork_a_second_process_loads_the_code_of_the_first(tmp_path):
    settings = dict.fromkeys(["HOME", "USERPROFILE", "TRACEJIT_CACHE_DIR"], str(tmp_path))
    for state in ("cold", "warm"):
        command = [sys.executable, "-c", WITHOUT_FORK, state]
        subprocess.run(command, env=os.environ | settings, check=True)
