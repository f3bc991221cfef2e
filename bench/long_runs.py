"""Measure what a long run costs: memory over warm calls and over shapes, and CPU while idle."""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import tracejit as tj
from bench import memory

MIB = 2**20


def loss(w: Any, x: Any) -> Any:
    return np.sum(np.tanh(w * x))


def calls() -> Iterator[str]:
    step, x = tj.value_and_grad(loss), np.ones(10)
    for _ in range(10_000):
        step(0.5, x)
    before = memory.settle()
    for _ in range(1_000_000):
        step(0.5, x)
    yield f"1,000,000 warm calls: {memory.settle() - before:+,} bytes"


def idle() -> Iterator[str]:
    tj.set_num_threads(2)
    tj.value_and_grad(loss)(0.5, np.ones(2_000_000))
    for period in ("first", "second"):
        before = time.process_time()
        time.sleep(1)
        spent = 1e3 * (time.process_time() - before)
        yield f"CPU time in the {period} second after a call on 2 threads: {spent:.2f} ms"


def shapes() -> Iterator[str]:
    step = tj.value_and_grad(loss)
    for count in range(1, 5001):
        step(0.5, np.ones(count))
        if count == 1 or count % 1000 == 0:
            yield f"{count:,} lengths: {memory.settle() / MIB:.1f} MiB"


STUDIES = {study.__name__: study for study in (calls, idle, shapes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=STUDIES, help="one study, in place of all")
    only = parser.parse_args().only
    if not memory.is_measurable():
        parser.error("memory is read from Linux's /proc, which is not there or not writable")
    for name in [only] if only else STUDIES:
        for line in STUDIES[name]():
            print(line, flush=True)


if __name__ == "__main__":
    main()
