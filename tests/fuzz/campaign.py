"""A long run: `make fuzz`. It prints each finding, cut down, and at the end what was compared.

Every program runs on the interpreter and on one of two CPU targets, and some on the simulated GPU.
They run in a worker process, so that a crash or a hang is a finding like any other, and the run
goes on. Read a finding before you blame the compiler: a rare program magnifies rounding in a way
that the noise misses.
"""

import argparse
import faulthandler
import gc
import itertools
import os
import sys
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from tests.fuzz.differences import BACKENDS, Difference, compare
from tests.fuzz.programs import Program
from tests.fuzz.strategies import draw_programs

PATIENCE_SECONDS = 60
MINIMISING_SECONDS = 20
# Hypothesis remembers every choice of a run, so a long campaign is made of short runs.
PROGRAMS_PER_DRAW = 300
# Odd, so that it meets both CPU targets. The simulator needs Linux.
CUDA_EVERY = 31 if sys.platform == "linux" else 0


def _attempt(program, labels):
    faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
    try:
        return compare(program, labels)
    except Difference as difference:
        return difference
    finally:
        faulthandler.cancel_dump_traceback_later()


def _prepare():
    faulthandler.enable()
    gc.freeze()  # or each full collection would go through all that was imported


class Worker:
    def __init__(self):
        self._pool = ProcessPoolExecutor(1, initializer=_prepare)

    def attempt(self, program, labels):
        """The counts of what was compared, or a `Difference`."""
        try:
            return self._pool.submit(_attempt, program, labels).result()
        except BrokenProcessPool:
            self._pool = ProcessPoolExecutor(1, initializer=_prepare)
            return Difference("the process crashed or hung", labels)

    def close(self):
        self._pool.shutdown()

    def minimise(self, program, finding, deadline):
        """Deletes lines. Hypothesis would shrink further, but in many more compilations."""
        for smaller in _smaller(program):
            if time.monotonic() > deadline:
                break
            outcome = self.attempt(smaller, finding.labels)
            if isinstance(outcome, Difference) and str(outcome)[:30] == str(finding)[:30]:
                return self.minimise(smaller, outcome, deadline)
        return program, finding


def _smaller(program):
    """The program less a result or a statement, where plain NumPy still runs it."""
    lines, results = program.lines, program.results
    options = [{"results": (name,)} for name in results if len(results) > 1]
    for start in reversed(range(len(lines))):
        depth = len(lines[start]) - len(lines[start].lstrip())
        stop = start + 1
        while stop < len(lines) and lines[stop][depth:].startswith((" ", "#rough")):
            stop += 1
        rest = lines[:start] + lines[stop:]
        if not lines[start].endswith(("pass", "+= 1")) and "#rough" not in lines[start]:
            options += [{"lines": rest}, {"lines": rest, "results": ()}][: 1 + len(results)]
    for option in options:
        smaller = replace(program, **option)
        try:
            smaller.plain()(*smaller.make_arguments(0))
        except Exception:
            continue
        yield smaller


def _distinct(seed, record):
    """Programs without end, no two with one source, and none that the file `record` lists."""
    seen = set(record.read_text().split()) if record.exists() else set()
    for draw in itertools.count():
        for program in draw_programs(f"{seed} {draw}", PROGRAMS_PER_DRAW):
            if program.lines and program.digest() not in seen:
                seen.add(program.digest())
                with record.open("a") as file:
                    print(program.digest(), file=file)
                yield program


def _options():
    parser = argparse.ArgumentParser(description="Compare tracejit with NumPy on random programs.")
    add = parser.add_argument
    add("--count", type=int, default=1000, help="how many distinct programs")
    add("--seed", type=int, default=0, help="another seed gives other programs")
    add("--seconds", type=float, default=float("inf"), help="stop early")
    add("--cuda-every", type=int, default=CUDA_EVERY, metavar="N", help="0 leaves CUDA out")
    add("--backends", nargs="+", choices=list(BACKENDS), help="run every program on just these")
    add("--record", type=Path, default=Path(os.devnull), help="a file of programs not to repeat")
    add("--replay", type=Program.from_token, metavar="TOKEN", help="run just this program")
    return parser.parse_args()


def _labels(number, cuda_every):
    has_cuda = cuda_every and number % cuda_every == 0
    return ["numpy", ("cpu", "cpu-small")[number % 2], *(["cuda"] if has_cuda else [])]


def _run(worker, options):
    """Yields the counts of each program."""
    programs = [options.replay] if options.replay else _distinct(options.seed, options.record)
    for number, program in enumerate(itertools.islice(programs, options.count)):
        started = time.monotonic()
        outcome = worker.attempt(program, options.backends or _labels(number, options.cuda_every))
        if isinstance(outcome, Difference):
            program, finding = worker.minimise(program, outcome, started + MINIMISING_SECONDS)
            print(f"{program}# {finding}\n# {program.command(finding.labels)}\n", flush=True)
            outcome = {"findings": 1}
        yield outcome


def main():
    options = _options()
    os.environ["TRACEJIT_CACHE_DIR"] = ""  # the user's cache is no place for these
    warnings.simplefilter("ignore")  # random programs overflow and divide by zero
    counts, deadline = Counter(), time.monotonic() + options.seconds
    with closing(Worker()) as worker, suppress(KeyboardInterrupt):
        for outcome in _run(worker, options):
            counts.update(outcome, programs=1)
            if time.monotonic() > deadline:
                break
    print(*(f"{count:7} {name}" for name, count in sorted(counts.items())), sep="\n")
    return bool(counts["findings"])


if __name__ == "__main__":
    sys.exit(main())
