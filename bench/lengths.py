"""The study of batches that change length. `python -m bench.lengths SYSTEM` times one system."""

import os
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from bench.findings import Finding, growth
from bench.timing import warm_seconds

ROWS, LENGTHS, ROUNDS = 5000, 300, 3


def problem(system: str) -> tuple[Any, Any]:
    """A function that makes a new step, and one that gives the arguments for a length."""
    if system == "autograd":
        import autograd.numpy as xp
        from autograd import value_and_grad
    else:
        from tracejit import value_and_grad

        xp = np

    def loss(p: Any, x: Any, y: Any) -> Any:
        return xp.mean((xp.tanh(x @ p[0]) @ p[1] - y) ** 2)

    random = np.random.default_rng(0)
    p = random.normal(size=(16, 32)), random.normal(size=32)
    x, y = random.normal(size=(ROWS, 16)), random.normal(size=ROWS)
    return lambda: value_and_grad(loss), lambda n: (p, x[:n], y[:n])


def epochs(system: str) -> tuple[float, float, float]:
    """The sum of an epoch's losses, and the seconds of the first epoch and of the second."""
    make, batch = problem(system)
    step, times = make(), []
    chosen = np.random.default_rng(0).permutation(np.arange(100, ROWS))[:LENGTHS]
    for _ in range(2):
        began = perf_counter()
        total = sum(float(step(*batch(n))[0]) for n in chosen)
        times.append(perf_counter() - began)
    return total, times[0], times[1]


def in_a_new_process(system: str) -> list[float]:
    command = [sys.executable, "-m", "bench.lengths", system]
    reply = subprocess.check_output(command, text=True, env=os.environ | {"TRACEJIT_CACHE_DIR": ""})
    return list(map(float, reply.split()))


def lengths() -> Iterator[Finding]:
    """A warm call in us, in code for one length and for many. Then 300 lengths in ms, in HIPS
    autograd and in tracejit with no disk cache. The figure is their ratio."""
    make, batch = problem("tracejit")
    general = make()
    general(*batch(99))
    for n in (130, 1100, 4999):
        steps = make(), general
        rounds = [[warm_seconds(f, batch(n), 0.05) for f in steps] for _ in range(7)]
        times = (1e6 * median(x) for x in zip(*rounds, strict=True))
        yield growth(f"warm call on {n:,} rows", *times, limit=1.3)
    if find_spec("autograd") is None:
        print("skipping the epochs, which need autograd", file=sys.stderr)
        return
    rounds = [list(map(in_a_new_process, ("autograd", "tracejit"))) for _ in range(ROUNDS)]
    (their_loss, *theirs), (our_loss, *ours) = np.median(rounds, axis=0)
    np.testing.assert_allclose(our_loss, their_loss, rtol=1e-9, err_msg="the losses differ")
    yield growth("first epoch", 1e3 * theirs[0], 1e3 * ours[0], limit=None)
    yield growth("second epoch", 1e3 * theirs[1], 1e3 * ours[1], limit=None)
    yield growth("two epochs", 1e3 * sum(theirs), 1e3 * sum(ours), limit=1)


if __name__ == "__main__":
    print(*epochs(sys.argv[1]))
