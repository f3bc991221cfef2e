"""Measure captured values, loops, Variables, layouts, products, solvers and start-up."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from statistics import median
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import numpy as np

import tracejit as tj
from bench import machine
from bench.back_ends import back_ends
from bench.beside_numba import nests, passes
from bench.dialect import Dialect
from bench.findings import Finding, growth
from bench.frames import frames
from bench.gallery import gallery
from bench.gpu_launches import gpu_launches
from bench.lengths import lengths
from bench.markdown import number, table
from bench.products import products
from bench.solvers import solvers
from bench.starting import start
from bench.systems.with_tracejit import ScanDialect
from bench.timing import warm_seconds
from bench.training_loops import NETWORKS
from bench.trees import map_leaves
from bench.workloads import WORKLOADS, select
from bench.workloads.catalogue import Problem

ROUNDS = 7
SECONDS_A_ROUND = 0.05
CAPTURED_VALUES = 20


def warm_microseconds(calls: Sequence[Problem]) -> list[float]:
    """The calls are timed in turn, so that a change in the machine's speed touches them alike."""
    rounds = [[warm_seconds(*call, SECONDS_A_ROUND) for call in calls] for _ in range(ROUNDS)]
    return [1e6 * median(times) for times in zip(*rounds, strict=True)]


def weighted_sum(weight: str, namespace: dict[str, Any]) -> Problem:
    """A step whose nth weight is spelt `weight`, written out so that each is a read of its own."""
    terms = [f"{weight.format(n=n)} * x[{n}]" for n in range(CAPTURED_VALUES)]
    loss = eval(f"lambda x: {' + '.join(terms)}", namespace)
    return tj.value_and_grad(loss), (np.ones(CAPTURED_VALUES),)


def captured() -> Iterator[Finding]:
    """Warm call in us, with 20 literals and with 20 captured values. The figure is the gap."""
    numbers = {f"w{n}": n + 0.5 for n in range(CAPTURED_VALUES)}
    arrays = {name: np.full(4, value) for name, value in numbers.items()}
    cases = {
        "global numbers": weighted_sum("w{n}", dict(numbers)),
        "global arrays": weighted_sum("w{n}[0]", dict(arrays)),
        "attributes, numbers": weighted_sum("model.w{n}", {"model": SimpleNamespace(**numbers)}),
        "attributes, arrays": weighted_sum("model.w{n}[0]", {"model": SimpleNamespace(**arrays)}),
        "entries of a dict": weighted_sum("settings['w{n}']", {"settings": numbers}),
    }
    literal, *times = warm_microseconds([weighted_sum("{n}.5", {}), *cases.values()])
    for subject, time in zip(cases, times, strict=True):
        yield Finding(subject, literal, time, time - literal, limit=3)


def one_element_a_step(size: float) -> Problem:
    """Quadratic in time and in tape if a step copies or saves the whole array."""

    def loss(rates, forcing):
        level = np.zeros(len(forcing) + 1)
        for t in range(len(forcing)):
            level[t + 1] = np.tanh(rates[0] * level[t] + rates[1] * forcing[t])
        return np.sum(level**2)

    return loss, (np.array([0.9, 0.3]), np.random.default_rng(0).normal(size=round(1000 * size)))


def tracing_milliseconds(loss: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    """The best of three times to trace a loss, re-roll its loops and differentiate it."""

    def trace_only(*arguments):
        # The gradient is dropped, which leaves nothing to compile or to run.
        tj.grad(loss)(*arguments)

    times = []
    for _ in range(3):
        began = perf_counter()
        tj.jit(trace_only, backend="numpy")(*arguments)
        times.append(perf_counter() - began)
    return 1e3 * min(times)


def steps() -> Iterator[Finding]:
    """Loops of n steps and of 10 n steps. The figure is the factor between them."""
    loops = {"one element a step, for": (one_element_a_step, 1.0)}
    for workload, form, dialect, size in [
        ("garch", "for", Dialect(), 0.25),
        ("garch", "scan", ScanDialect(), 1.0),
        ("predator_prey_fit", "for", Dialect(), 0.1),
        ("wave_inversion", "scan", ScanDialect(), 1.0),
    ]:
        loops[f"{workload}, {form}"] = partial(WORKLOADS[workload].build, dialect), size
    for name, (build, size) in loops.items():
        print(f"measuring {name}", file=sys.stderr, flush=True)
        problems = [build(size), build(10 * size)]
        calls = [(tj.value_and_grad(loss), arguments) for loss, arguments in problems]
        tracing = [tracing_milliseconds(*problem) for problem in problems]
        tapes = [step.explain(*arguments).scratch_bytes / 1e3 for step, arguments in calls]
        yield growth(f"{name}: warm call (us)", *warm_microseconds(calls), limit=12)
        yield growth(f"{name}: tracing (ms)", *tracing, limit=12)
        yield growth(f"{name}: tape and scratch (kB)", *tapes, limit=12)


class CheckpointDialect(Dialect):
    def scan(self, step: Callable[..., Any], state: Any, inputs: Any) -> tuple[Any, Any]:
        return tj.scan(step, state, inputs, checkpoint=True)


def checkpoint() -> Iterator[Finding]:
    """wave_inversion without and with checkpoint=True. The figure is the factor between them."""
    problems = [
        WORKLOADS["wave_inversion"].build(xp) for xp in (ScanDialect(), CheckpointDialect())
    ]
    calls = [(tj.value_and_grad(loss), arguments) for loss, arguments in problems]
    scratch = [step.explain(*arguments).scratch_bytes / 1e6 for step, arguments in calls]
    yield growth("scratch (MB)", *scratch, limit=0.25)
    yield growth("warm call (us)", *warm_microseconds(calls), limit=None)


def training_loop(system: str, network: str) -> tuple[float, float]:
    """A loss, and the microseconds of a warm step, from a fresh process."""
    command = [sys.executable, "-m", "bench.training_loops", system, network]
    loss, seconds = map(float, subprocess.check_output(command, text=True).split())
    return loss, 1e6 * seconds


def variables() -> Iterator[Finding]:
    """A training step in us, in eager PyTorch and with Variables. The figure is their ratio."""
    if find_spec("torch") is None:
        print("skipping variables, which needs PyTorch", file=sys.stderr)
        return
    for network in NETWORKS:
        print(f"measuring the {network} MLP", file=sys.stderr, flush=True)
        rounds = [[training_loop(s, network) for s in ("torch", "tracejit")] for _ in range(3)]
        (theirs, before), (ours, after) = np.median(rounds, axis=0)
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, err_msg="the losses differ")
        yield growth(f"{network} MLP", before, after, limit=1)


def layouts() -> Iterator[Finding]:
    """A warm call in us, on contiguous arguments and on others. The figure is the factor."""
    forms = {
        "every other element": lambda x: np.stack([x, x], axis=-1)[..., 0],
        "Fortran order": np.asfortranarray,
    }
    for workload in select(["fused", "dense", "core"]):
        print(f"measuring {workload.name}", file=sys.stderr, flush=True)
        loss, arguments = workload.build(ScanDialect())
        variants = [arguments, *(map_leaves(form, arguments) for form in forms.values())]
        plain, *times = warm_microseconds([(tj.value_and_grad(loss), x) for x in variants])
        for name, time in zip(forms, times, strict=True):
            yield growth(f"{workload.name}, {name}", plain, time, limit=None)


STUDIES = {
    study.__name__: study
    for study in (
        captured,
        steps,
        nests,
        passes,
        checkpoint,
        variables,
        layouts,
        lengths,
        products,
        start,
        back_ends,
        solvers,
        frames,
        gallery,
        gpu_launches,
    )
}


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.studies", description=__doc__)
    parser.add_argument("which", nargs="*", help=f"any of {', '.join(STUDIES)} (default: all)")
    names = parser.parse_args(arguments).which or list(STUDIES)
    if unknown := [name for name in names if name not in STUDIES]:
        parser.error(f"no study is called {', '.join(unknown)}")

    print("\n".join(f"- {name}: {fact}" for name, fact in machine.describe().items()))
    exceeded = False
    for name in names:
        print(f"\n## {name}\n\n{STUDIES[name].__doc__}\n", flush=True)
        lines = []
        for found in STUDIES[name]():
            over = found.limit is not None and found.figure > found.limit
            exceeded |= over
            figures = map(number, (found.before, found.after, found.figure, found.limit))
            lines.append([found.subject, *figures, "yes" if over else "no"])
        print(table(["case", "before", "after", "figure", "limit", "exceeded"], lines))
    return int(exceeded)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
