"""A long run: `python -m tests.fuzz.campaign --count 1000 --seed 0`.

Programs run in a worker process, so that a crash or a hang is a finding like any other. Each
finding is printed cut down to the lines that it needs, and the run goes on. Read it before you
blame the compiler: a few programs in a thousand magnify rounding in a way that the noise misses.
"""

import argparse
import faulthandler
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace

from tests.fuzz.differences import BACKENDS, Difference, compare
from tests.fuzz.statements import generate

PATIENCE_SECONDS = 120


def _attempt(program, labels):
    faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
    try:
        return compare(program, labels)
    except Difference as difference:
        return str(difference)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Worker:
    def __init__(self):
        self._pool = ProcessPoolExecutor(1)

    def attempt(self, program, labels):
        """What was compared, or the text of a finding."""
        try:
            return self._pool.submit(_attempt, program, labels).result()
        except BrokenProcessPool:
            self._pool = ProcessPoolExecutor(1)
            return "the process crashed or hung"

    def close(self):
        self._pool.shutdown()

    def minimise(self, program, finding, labels):
        labels = [label for label in labels if f" on {label}:" in finding] or labels
        while True:
            for smaller in _smaller(program):
                outcome = self.attempt(smaller, labels)
                if isinstance(outcome, str) and outcome[:30] == finding[:30]:
                    program, finding = smaller, outcome
                    break
            else:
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


def main():
    parser = argparse.ArgumentParser(description="Compare tracejit with NumPy on random programs.")
    parser.add_argument("--count", type=int, default=1000, help="how many programs")
    parser.add_argument("--seed", type=int, default=0, help="of the first; the rest count up")
    parser.add_argument("--backends", nargs="+", choices=list(BACKENDS), default=list(BACKENDS))
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop early")
    options = parser.parse_args()
    os.environ["TRACEJIT_CACHE_DIR"] = ""  # the user's cache is no place for these
    worker, counts, deadline = Worker(), Counter(), time.monotonic() + options.seconds
    for seed in range(options.seed, options.seed + options.count):
        program = generate(seed)
        outcome = worker.attempt(program, options.backends)
        if isinstance(outcome, str):
            print(
                "{}# {}\n".format(*worker.minimise(program, outcome, options.backends)), flush=True
            )
        counts.update(["programs"], **({"findings": 1} if isinstance(outcome, str) else outcome))
        if time.monotonic() > deadline:
            break
    worker.close()
    print(*(f"{count:7} {name}" for name, count in counts.items()), sep="\n")
    return bool(counts["findings"])


if __name__ == "__main__":
    sys.exit(main())
