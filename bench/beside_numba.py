"""The studies of plain loop nests: their cost beside Numba's, and first calls as passes grow.

`python -m bench.beside_numba NEST SIZE` measures one nest, and prints the sample as JSON.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from statistics import geometric_mean
from time import perf_counter
from typing import Any

import numba
import numpy as np

import tracejit as tj
from bench import answers
from bench.findings import Finding, growth
from bench.nests import HELD_OUT, NESTS
from bench.timing import warm_seconds

SECONDS_A_NEST = 0.5
TIMEOUT = 120
_SHORTENING = {"limited_advection": 10}  # the usual difference steps across its limiter's kinks


def compiling_seconds(step: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    """The first call less the second. Both are made nearby, so a remembered answer is caught."""
    times = []
    for _ in range(2):
        began = perf_counter()
        step(0.999 * arguments[0], *arguments[1:])
        times.append(perf_counter() - began)
    return times[0] - times[1]


def measure(name: str, size: float, cache: str) -> dict[str, float]:
    loss, arguments = NESTS[name](size)
    for start in (numba.njit, tj.value_and_grad):
        start(lambda x: x.sum())(np.ones(3))
    steps = {"numba": numba.njit(loss), "tracejit": tj.value_and_grad(loss)}
    sample = {f"{system} first": compiling_seconds(steps[system], arguments) for system in steps}
    # A first run also pays for the pages of its tape. A second function finds those in memory.
    shutil.rmtree(cache)
    sample["tracejit compiling"] = compiling_seconds(tj.value_and_grad(loss), arguments)
    answer = answers.summarise(steps["tracejit"](*arguments))
    reference = answers.by_differences(steps["numba"], arguments, _SHORTENING.get(name, 1))
    if reason := answers.disagreement(answer, reference, np.float64):
        sys.exit(f"{name} is wrong: {reason}")
    return sample | {s: warm_seconds(steps[s], arguments, SECONDS_A_NEST) for s in steps}


def milliseconds(name: str, size: float = 1.0) -> dict[str, float]:
    """A nest's times, from a new process with an empty disk cache."""
    print(f"measuring {name}", file=sys.stderr, flush=True)
    command = [sys.executable, "-m", "bench.beside_numba", name, str(size)]
    with tempfile.TemporaryDirectory() as folder:
        cache = os.path.join(folder, "cache")
        environment = os.environ | {"TRACEJIT_CACHE_DIR": cache}
        try:
            reply = subprocess.check_output([*command, cache], env=environment, timeout=TIMEOUT)
        except subprocess.SubprocessError as error:
            sys.exit(f"cannot measure {name}: {error}")
    return {key: 1e3 * seconds for key, seconds in json.loads(reply).items()}


def nests() -> Iterator[Finding]:
    """Numba's value and tracejit's value and gradient, in ms. The figure is their ratio."""
    samples = {name: milliseconds(name) for name in NESTS}
    for role, names in {"tuned": NESTS.keys() - HELD_OUT, "held out": HELD_OUT}.items():
        for name in sorted(names):
            times = samples[name]
            yield growth(f"{name} ({role})", times["numba"], times["tracejit"], limit=8)
        means = (geometric_mean(samples[n][s] for n in names) for s in ("numba", "tracejit"))
        yield growth(f"mean of the {role} nests", *means, limit=3)
    for name, times in samples.items():
        yield growth(f"{name}: first call", times["numba first"], times["tracejit first"], limit=5)


def passes() -> Iterator[Finding]:
    """Tracing and compiling in ms, at n and at 100 n passes. The figure is their ratio."""
    for name in NESTS:
        few, many = (milliseconds(name, size)["tracejit compiling"] for size in (0.05, 5))
        yield growth(name, few, many, limit=1.2)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], float(sys.argv[2]), sys.argv[3])))
