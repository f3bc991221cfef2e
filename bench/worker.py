"""`python -m bench.worker SYSTEM [THREADS]`: measure one system in a process of its own.

Each line of standard input asks for one workload, and is answered by one line on standard output.
Both are JSON. An answer holds either the measurements or an "error".
"""

import json
import os
import sys
from time import perf_counter
from typing import Any

import numpy as np

from bench import answers, gpu, memory
from bench.dialect import UnsupportedError
from bench.systems import BASELINE, SYSTEMS
from bench.systems.adapter import Adapter
from bench.timing import warm_seconds
from bench.trees import flatten, map_leaves
from bench.workloads import WORKLOADS

Sample = dict[str, Any]


def start(system: str) -> tuple[Adapter, float]:
    """Import a system and run a trivial step, so that no workload pays for starting it."""
    began = perf_counter()
    adapter = SYSTEMS[system].load()
    xp, arguments = adapter.dialect, (np.ones(3),)
    adapter.differentiate(lambda x: xp.sum(x * x), arguments)(*adapter.place(arguments))
    return adapter, perf_counter() - began


def measure(adapter: Adapter, loss: Any, arguments: tuple[Any, ...], budget: float) -> Sample:
    # The first call is made elsewhere, so that a step which remembers its answer is caught.
    nearby = adapter.place((map_leaves(lambda leaf: leaf * 0.99, arguments[0]), *arguments[1:]))
    placed = adapter.place(arguments)
    before = memory.settle() if memory.is_measurable() and not gpu.is_on() else None

    began = perf_counter()
    step = adapter.differentiate(loss, arguments)
    step(*nearby)
    sample: Sample = {"first_seconds": perf_counter() - began}

    if before is not None:
        sample["kept_bytes"] = max(0, memory.settle() - before)
        result_bytes = sum(leaf.nbytes for leaf in flatten(step(*placed)))
        sample["peak_bytes"] = max(0, memory.peak() - before - result_bytes)
    sample["seconds"] = warm_seconds(step, placed, budget)
    sample["answer"] = answers.summarise(map_leaves(adapter.fetch, step(*placed)))
    sample["scratch_bytes"] = adapter.scratch_bytes(step, placed)
    sample["kernels"] = adapter.kernel_shares(loss, placed)
    return sample


def serve(system: str, replies: Any) -> None:
    adapter, start_seconds = start(system)
    for request in map(json.loads, sys.stdin):
        try:
            loss, arguments = WORKLOADS[request["name"]].build(adapter.dialect, request["size"])
            sample = measure(adapter, loss, arguments, request["budget"])
            if system == BASELINE:
                sample["answer"] = answers.by_differences(loss, arguments)
            sample["start_seconds"] = start_seconds
        except UnsupportedError as error:
            sample = {"error": str(error)}
        except Exception as error:
            sample = {"error": f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]}
        print(json.dumps(sample), file=replies, flush=True)


def main(system: str, threads: str | None = None) -> None:
    # XLA has no setting for its thread count, but sizes its pool by the cores that it may use.
    if threads and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(threads)])
    # Compilers print, so the replies keep the real standard output to themselves.
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)
        serve(system, replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
