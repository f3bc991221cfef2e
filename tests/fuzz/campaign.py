"""A long run: `make fuzz`. It prints each finding, cut down, and at the end what was compared.

Every program runs on the interpreter. One of arrays also runs on one of two CPU targets, and some
on the simulated GPU. One of objects tests the tracer, so only a share is compiled. They run
in a worker process, so that a crash or a hang is a finding like any other, and the run goes on.
Read a finding before you blame the compiler: a rare program magnifies rounding in a way that the
noise misses.
"""

import argparse
import faulthandler
import gc
import itertools
import os
import re
import sys
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from tests.fuzz.differences import BACKENDS, compare
from tests.fuzz.findings import Difference
from tests.fuzz.general_code import use_general_code
from tests.fuzz.loops import writer as loop_writer
from tests.fuzz.loops.scripts import LoopScript
from tests.fuzz.loops.themes import THEMES
from tests.fuzz.objects import writer
from tests.fuzz.objects.features import FEATURES
from tests.fuzz.objects.scripts import Script
from tests.fuzz.programs import Program
from tests.fuzz.strategies import draw_programs
from tests.fuzz.thresholds import THRESHOLDS

PATIENCE_SECONDS = 60
MINIMISING_SECONDS = 20
# Hypothesis remembers every choice of a run, so a long campaign is made of short runs.
PROGRAMS_PER_DRAW = 300
# Odd, so that it meets both CPU targets. The simulator needs Linux.
NUMBA_EVERY = 23  # Numba takes about a second over each graph
CUDA_EVERY = 31 if sys.platform == "linux" else 0
COMPILE_OBJECTS_EVERY = 40
COMPILE_LOOPS_EVERY = 10


def _attempt(program, labels):
    faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
    try:
        return compare(program, labels)
    except Difference as difference:
        return difference
    finally:
        faulthandler.cancel_dump_traceback_later()


def _prepare(is_general):
    if is_general:
        use_general_code()
    faulthandler.enable()
    gc.freeze()  # or each full collection would go through all that was imported


class Worker:
    def __init__(self, is_general=False):
        self._start = lambda: ProcessPoolExecutor(1, initializer=_prepare, initargs=(is_general,))
        self._pool = self._start()

    def attempt(self, program, labels):
        """The counts of what was compared, or a `Difference`."""
        try:
            return self._pool.submit(_attempt, program, labels).result()
        except BrokenProcessPool:
            self._pool = self._start()
            return Difference("the process crashed or hung", labels, "crash")

    def close(self):
        self._pool.shutdown()

    def minimise(self, program, finding, deadline):
        """Deletes lines. Hypothesis would shrink further, but in many more compilations."""
        for smaller in program.smaller():
            if time.monotonic() > deadline:
                break
            outcome = self.attempt(smaller, finding.labels)
            if isinstance(outcome, Difference) and outcome.symptom == finding.symptom:
                return self.minimise(smaller, outcome, deadline)
        return program, finding


def _of_arrays(options):
    for draw in itertools.count():
        yield from draw_programs(f"{options.seed} {draw}", PROGRAMS_PER_DRAW)


def _of_objects(options):
    features = [x for x in FEATURES if x.name in options.features]
    for number in itertools.count():
        script = writer.from_seed(f"{options.seed} {number}", features)
        yield replace(
            script, numpy_numbers=options.numpy_numbers, thresholds=options.thresholds or "default"
        )


def _of_loops(options):
    themes = [x for x in THEMES if x.name in options.themes]
    for number in itertools.count():
        script = loop_writer.from_seed(f"{options.seed} {number}", themes)
        yield replace(script, thresholds=options.thresholds or script.thresholds)


KINDS = {"arrays": _of_arrays, "objects": _of_objects, "loops": _of_loops}


def _distinct(options):
    """Programs of each kind in turn, without end, and with their number within that kind. No two
    have one source, and none is listed in the file `record`."""
    record = options.record
    seen = set(record.read_text().split()) if record.exists() else set()

    def unseen(programs):
        for program in programs:
            if program.lines and program.digest() not in seen:
                seen.add(program.digest())
                with record.open("a") as file:
                    print(program.digest(), file=file)
                yield program

    streams = [enumerate(unseen(KINDS[kind](options))) for kind in options.kinds]
    return itertools.chain.from_iterable(zip(*streams, strict=True))


def _options():
    parser = argparse.ArgumentParser(description="Compare tracejit with NumPy on random programs.")
    add = parser.add_argument
    add("--general", action="store_true", help="compile the code that new lengths share")
    add("--count", type=int, default=1000, help="how many distinct programs")
    add("--kinds", nargs="+", choices=list(KINDS), default=list(KINDS), help="of programs")
    add("--seed", type=int, default=0, help="another seed gives other programs")
    add("--seconds", type=float, default=float("inf"), help="stop early")
    add("--cuda-every", type=int, default=CUDA_EVERY, metavar="N", help="0 leaves CUDA out")
    add("--numba-every", type=int, default=NUMBA_EVERY, metavar="N", help="0 leaves Numba out")
    add("--backends", nargs="+", choices=list(BACKENDS), help="run every program on just these")
    add("--record", type=Path, default=Path(os.devnull), help="a file of programs not to repeat")
    add("--replay", type=Program.from_token, metavar="TOKEN", help="run just this program")
    add("--save", type=Path, metavar="FOLDER", help="write each finding to a file there")
    names = [feature.name for feature in FEATURES]
    add("--features", nargs="+", choices=names, default=names, help="of programs with objects")
    names = [theme.name for theme in THEMES]
    add("--themes", nargs="+", choices=names, default=names, help="of programs with loops")
    add("--thresholds", choices=list(THRESHOLDS), help="for programs with objects or loops")
    add("--compile-every", type=int, default=COMPILE_LOOPS_EVERY, metavar="N", help="with loops")
    add("--shown", type=int, default=2, metavar="N", help="findings of one feature and symptom")
    add("--numpy-numbers", action="store_true", help="accept a NumPy scalar for a Python number")
    return parser.parse_args()


def _labels(program, number, options):
    cuda_every = options.cuda_every
    if options.numba_every and (number + 1) % options.numba_every == 0:
        return ["numpy", ("numba", "numba-small")[number // options.numba_every % 2]]
    if isinstance(program, LoopScript):
        turn, is_interpreted = divmod(number, options.compile_every)
        if is_interpreted:
            return ["numpy"]
        return ["cuda" if cuda_every and turn % cuda_every == 1 else ("cpu", "cpu-small")[turn % 2]]
    if isinstance(program, Script):
        return ["numpy"] if number % COMPILE_OBJECTS_EVERY else ["numpy", "cpu"]
    has_cuda = cuda_every and number % cuda_every == 0
    return ["numpy", ("cpu", "cpu-small")[number % 2], *(["cuda"] if has_cuda else [])]


def _run(worker, options):
    """Yields the counts of each program."""
    programs = [(0, options.replay)] if options.replay else _distinct(options)
    shown = Counter()
    for number, program in itertools.islice(programs, options.count):
        labels = options.backends or _labels(program, number, options)
        outcome = worker.attempt(program, labels)
        if not isinstance(outcome, Difference):
            yield outcome
            continue
        if labels != ["numpy"] and isinstance(program, LoopScript):  # far quicker to cut down
            again = worker.attempt(program, ["numpy"])
            outcome = again if isinstance(again, Difference) else outcome
        # One fault of the tracer shows in many programs, and cutting each down would take long.
        features = getattr(program, "features", ())
        kinds = [(feature, outcome.symptom) for feature in features]
        if all(shown[kind] < options.shown for kind in kinds):
            shown.update(kinds if len(kinds) == 1 else ())
            _show(
                *worker.minimise(program, outcome, time.monotonic() + MINIMISING_SECONDS), options
            )
        subject = "arrays" if not features else features[0] if len(features) == 1 else "a mixture"
        yield {"findings": 1, f"findings in {subject}, {outcome.symptom}": 1}


def _show(program, finding, options):
    report = program.report(finding)
    print(report, flush=True)
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
        words = [*getattr(program, "features", ()), finding.symptom, program.digest()[:6]]
        (options.save / f"{re.sub(r'[^A-Za-z0-9]+', '_', ' '.join(words))}.py").write_text(report)


def main():
    options = _options()
    os.environ["TRACEJIT_CACHE_DIR"] = ""  # the user's cache is no place for these
    warnings.simplefilter("ignore")  # random programs overflow and divide by zero
    sys.unraisablehook = lambda _: None  # cutting one down can break a generator's `finally`
    counts, deadline = Counter(), time.monotonic() + options.seconds
    with closing(Worker(options.general)) as worker, suppress(KeyboardInterrupt):
        for outcome in _run(worker, options):
            counts.update(outcome, programs=1)
            if time.monotonic() > deadline:
                break
    print(*(f"{count:7} {name}" for name, count in sorted(counts.items())), sep="\n")
    return bool(counts["findings"])


if __name__ == "__main__":
    sys.exit(main())
