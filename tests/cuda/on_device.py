"""Runs these tests on a real GPU, in the environment as it is, and stops in time.

It needs pytest and CuPy, and no network, compiler or install. Each outcome is written at once, and
a second run with the same file goes on from where the first stopped. The quick tests come first.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import zlib
from collections import Counter
from pathlib import Path

import pytest

FILE_VARIABLE = "TRACEJIT_TEST_OUTCOMES"
UNFINISHED = "unfinished"  # a test that was running when the time ran out


def outcomes(path):
    """The last that was written for each test."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {record["test"]: record["outcome"] for record in map(json.loads, lines)}


def _path():
    return Path(os.environ[FILE_VARIABLE])


def _write(path, test, outcome, **details):
    with path.open("a") as file:
        print(json.dumps({"test": test, "outcome": outcome, **details}), file=file)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The slow tests are shuffled, so that a short run samples every file."""
    known = outcomes(_path())
    left = [item for item in items if known.get(item.nodeid, UNFINISHED) == UNFINISHED]

    def place(item):
        is_slow = item.get_closest_marker("slow") is not None
        return item.nodeid in known, is_slow, is_slow and zlib.crc32(item.nodeid.encode())

    items[:] = sorted(left, key=place)


def pytest_collectreport(report):
    if report.failed:
        _write(_path(), report.nodeid, "failed", report=report.longreprtext)


def pytest_runtest_logstart(nodeid):
    _write(_path(), nodeid, UNFINISHED)


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        _write(
            _path(),
            report.nodeid,
            report.outcome,
            seconds=report.duration,
            report=report.longreprtext,
        )


def run(path, seconds, arguments):
    """Whether every test has had its turn. A failure ends its process, since an error on a device
    can spoil all later calls."""
    command = [sys.executable, "-m", "pytest", "-p", "tests.cuda.on_device", "-qx", "--tb=short"]
    command += ["-p", "no:cacheprovider", "-m", "slow or not slow", *arguments]
    environment, deadline = os.environ | {FILE_VARIABLE: str(path)}, time.monotonic() + seconds
    while True:
        before, left = outcomes(path), deadline - time.monotonic()
        try:
            root = Path(__file__).parents[2]
            status = subprocess.run(command, cwd=root, env=environment, timeout=left).returncode
        except subprocess.TimeoutExpired:
            return False
        if status in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            return True
        if outcomes(path) == before:
            return False
        for test, outcome in outcomes(path).items():
            if outcome == UNFINISHED and test not in before:
                _write(path, test, "failed", report=f"its process ended with status {status}")


def main(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.cuda.on_device", description=__doc__)
    parser.add_argument("--minutes", type=float, default=7.5, help="default: 7.5")
    parser.add_argument("--output", type=Path, default=Path("gpu-tests.jsonl"))
    parser.add_argument("--simulate", action="store_true", help="use the stand-in for CuPy")
    parser.add_argument("tests", nargs="*", default=["tests/cuda"], help="default: tests/cuda")
    options = parser.parse_args(arguments)
    path = options.output.resolve()
    try:
        if not options.simulate:
            from tracejit.runtime.cuda.device import require_cupy

            require_cupy()
        path.parent.mkdir(parents=True, exist_ok=True)
    except (ImportError, RuntimeError, OSError) as error:
        parser.error(str(error))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEJIT_TEST_GPU", str(int(not options.simulate)))
        is_complete = run(path, 60 * options.minutes, options.tests)
    counts = Counter(outcomes(path).values())
    print(f"\n{path}: {', '.join(f'{n} {outcome}' for outcome, n in counts.items()) or 'nothing'}.")
    print("Every test has run." if is_complete else "Tests are left. Run it again to go on.")
    return int(bool(counts["failed"]) or not counts["passed"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
