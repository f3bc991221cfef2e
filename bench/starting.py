"""The study of what a new process waits for: its import, and first calls with a warm disk cache."""

import compileall
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from statistics import median
from time import perf_counter
from unittest import mock

import tracejit
from bench import rounds
from bench.findings import Finding, growth
from bench.rounds import Plan, Setting
from bench.systems import SYSTEMS
from bench.worker import Sample
from bench.workloads import select

COMPARED = ["jax", "tracejit"]
WARM_ROUNDS = 3
IMPORT_ROUNDS = 7
FIRST_GRADIENT = """
import sys, time, numpy as np
began = time.perf_counter()
if sys.argv[1] == "jax":
    import jax, jax.numpy as jnp
    np.asarray(jax.jit(jax.grad(lambda x: jnp.sum(jnp.sin(x) ** 2)))(np.ones(10)))
else:
    import tracejit
    tracejit.grad(lambda x: np.sum(np.sin(x) ** 2))(np.ones(10))
print(time.perf_counter() - began)
"""


def start() -> Iterator[Finding]:
    """Milliseconds in a new process, for JAX and for tracejit. The figure is their ratio."""
    if not SYSTEMS["jax"].is_installed():
        print("skipping start, which needs JAX", file=sys.stderr)
        return
    compileall.compile_dir(tracejit.__path__[0], quiet=1)  # as pip has done for JAX
    imports = [list(map(import_seconds, COMPARED)) for _ in range(IMPORT_ROUNDS)]
    yield growth("import", *(1e3 * median(x) for x in zip(*imports, strict=True)), limit=1)

    firsts = [list(map(first_gradient_seconds, COMPARED)) for _ in range(IMPORT_ROUNDS)]
    times = tuple(1e3 * median(x) for x in zip(*firsts, strict=True))
    yield growth("a first gradient, with an empty disk cache", *times, limit=0.4)

    samples = warm_samples(COMPARED)
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "JAX_COMPILATION_CACHE_DIR": folder,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        with mock.patch.dict(os.environ, settings):
            cached = warm_samples(["jax"])["jax"]
    first, whole = ["first_seconds"], ["start_seconds", "first_seconds"]
    for subject, theirs, parts, limit in [
        ("first call", samples["jax"], first, 0.5),
        ("import, start and first call", samples["jax"], whole, None),
        ("first call, with JAX's disk cache on", cached, first, None),
    ]:
        for name, ours in samples["tracejit"].items():
            times = milliseconds(theirs[name], parts), milliseconds(ours, parts)
            yield growth(f"{name}: {subject}", *times, limit=limit)


def import_seconds(package: str) -> float:
    began = perf_counter()
    subprocess.run([sys.executable, "-c", f"import {package}"], check=True)
    return perf_counter() - began


def first_gradient_seconds(package: str) -> float:
    """From before its import to its first result, in a process that has imported only NumPy."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", FIRST_GRADIENT, package]
        return float(
            subprocess.check_output(command, env=os.environ | {"TRACEJIT_CACHE_DIR": folder})
        )


def warm_samples(systems: list[str]) -> dict[str, dict[str, list[Sample]]]:
    """By system and workload, each from a process of its own. An extra round fills the caches."""
    workloads = select(["fused", "core"])
    plan = Plan(workloads, systems, [Setting()], 1 + WARM_ROUNDS, 0, timeout=300, isolate=True)
    found: dict[str, dict[str, list[Sample]]] = {system: {} for system in systems}
    for job, samples in rounds.run(plan).items():
        if "error" in samples[-1]:
            sys.exit(f"{job.system} cannot run {job.workload.name}: {samples[-1]['error']}")
        found[job.system][job.workload.name] = samples[1:]
    return found


def milliseconds(samples: list[Sample], parts: list[str]) -> float:
    return 1e3 * median(sum(sample[part] for part in parts) for sample in samples)
