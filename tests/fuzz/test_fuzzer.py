"""The fuzzer itself: it notices faults, cuts them down, and says how to see them again."""

import re
import shlex
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.fuzz.differences import Difference, compare
from tests.fuzz.programs import Argument, Program
from tests.fuzz.strategies import draw_programs

ROOT = Path(__file__).parents[2]
VECTOR = (Argument((5,), "float64"),)
CANCELLING = "np.concatenate([a0, -a0]) * 1e9"


def _with_planted(monkeypatch, right, wrong, smooth):
    """A program that returns `right`, where tracejit is shown `wrong`."""
    program = Program(0, VECTOR, (), (right,), smooth)
    counts = compare(program, ["numpy"])
    assert (counts["values on numpy"], counts["derivatives on numpy"]) == (1, smooth)
    other = replace(program, results=(wrong,)).traceable()
    monkeypatch.setattr(Program, "traceable", lambda self: other)
    return program


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("a0 * 3", "np.nextafter(a0 * 3, 9)"),
        ("rough(np.sum(terms(a0)))", "np.sum(a0) + 1e-8"),
        ("a0 > 0", "(a0 > 0) * 1"),
        ("a0 * a0", "a0 * tj.stop_gradient(a0)"),
    ],
)
def test_a_wrong_answer_is_noticed(right, wrong, monkeypatch):
    program = _with_planted(monkeypatch, right, wrong, smooth=True)
    with pytest.raises(Difference):
        compare(program, ["numpy"])


def test_a_sum_that_cancels_is_as_accurate_as_its_terms_and_no_less(monkeypatch):
    right = f"rough(np.sum(terms({CANCELLING}))) + 1"
    compare(_with_planted(monkeypatch, right, "np.float64(1 + 1e-7)", smooth=False), ["numpy"])
    monkeypatch.undo()
    program = _with_planted(monkeypatch, right, "np.float64(1 + 1e-3)", smooth=False)
    with pytest.raises(Difference):
        compare(program, ["numpy"])


def test_exact_programs_have_nothing_that_noise_could_move():
    def refuse(x):
        assert np.result_type(x).kind not in "fc"
        return x

    for program in draw_programs(0, 60, exact=True):
        function = program.noisy(np.random.default_rng(0))
        function.__globals__.update(rough=refuse, terms=lambda x: x)
        with np.errstate(all="ignore"), suppress(EOFError):
            function(*program.make_arguments(0))


def _campaign(command):
    arguments = shlex.split(re.search(r'make fuzz ARGS="(.*)"', command)[1])
    line = [sys.executable, "-m", "tests.fuzz.campaign", *arguments]
    return subprocess.run(line, cwd=ROOT, capture_output=True, text=True, check=False)


def test_a_finding_is_cut_down_and_its_command_shows_it_again():
    # Only when it is traced does a program see the real `tj`.
    lines = "v1 = a0 + 1", "v2 = a0 * hasattr(tj, 'jit')", "v3 = v1 * 2"
    first = _campaign(Program(0, VECTOR, lines, ("v2", "v3")).command(["numpy"]))
    assert first.returncode == 1
    assert f"def program(a0):\n    {lines[1]}\n    return [v2]\n" in first.stdout
    assert _campaign(first.stdout).stdout == first.stdout
