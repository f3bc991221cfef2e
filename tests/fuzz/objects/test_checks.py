"""The fuzzer for programs with objects: its programs are sound, and it notices planted faults."""

import time
from contextlib import closing
from dataclasses import replace

import pytest

from tests.fuzz.campaign import Worker
from tests.fuzz.differences import compare
from tests.fuzz.findings import Difference
from tests.fuzz.objects.checks import MERGED
from tests.fuzz.objects.features import FEATURES
from tests.fuzz.objects.scripts import CALLS, Script
from tests.fuzz.objects.writer import from_seed

# Only when it is traced does a program see the real `tj`.
MODULE = """\
def traced():
    return hasattr(tj, "grad")
count = 0
class Slotted:
    __slots__ = ("value",)
def make():
    mode, slotted = None, Slotted()
    def program(x, m, p, n, given):
        global count
        nonlocal mode
        total, shown = x[0] * 2, None
        {}
        return [total, shown]
    def between(x, m, p, n, given):
        pass
    return program, between, [[None, None]]
"""


def _script(*lines):
    source = MODULE.format("\n        ".join(lines))
    return Script(0, 5, tuple(source.splitlines()), smooth=True)


@pytest.mark.parametrize(
    ("statement", "right", "wrong", "symptom"),
    [
        ("count = {}", "1", "2", "state: value"),
        ("mode = {}", "'up'", "'down'", "state: value"),
        ("slotted.value = {}", "1", "2", "state: value"),
        ("m[0, 0] += {}", "1", "2", "state: value"),
        ("shown = {}", "dict(a=1, b=1)", "dict(b=1, a=1)", "state: value"),
        ("shown = {}", "0", "0.0", "state: type"),
        ("shown = {}", "0.5", "np.float64(0.5)", "state: type"),
        ("given[:] = {}", "[[]] * 2", "[[], []]", "state: identity"),
        ("shown = {}", "m[1]", "m[1].copy()", "state: memory"),
        ("shown = {}", "m[1].copy()", "m[1]", "state: memory"),
        ("shown = {}", "given[2]", "given[1]", "state: result for raised IndexError"),
        ("total += {}", "x[1]", "tj.stop_gradient(x[1])", "gradients: slope"),
    ],
)
def test_a_planted_fault_is_noticed(statement, right, wrong, symptom):
    assert compare(_script(statement.format(right)), ["numpy"])["state on numpy"] == 1
    with pytest.raises(Difference) as caught:
        compare(_script(statement.format(f"{wrong} if traced() else {right}")), ["numpy"])
    assert caught.value.symptom == symptom


def test_numpy_numbers_excuses_only_the_class_of_a_number():
    def script(wrong):
        return replace(_script(f"shown = {wrong} if traced() else 1"), numpy_numbers=True)

    assert compare(script("np.int64(1)"), ["numpy"])["calls with equal state"] == CALLS
    for wrong in "np.float64(1)", "np.int64(2)":
        with pytest.raises(Difference):
            compare(script(wrong), ["numpy"])


@pytest.mark.parametrize(("arm", "is_merged"), [("total += v", True), ("print(end='')", False)])
def test_a_merged_branch_is_told_from_a_guarded_one(arm, is_merged):
    script = _script("for v in x:", "    if v > 0:", f"        {arm}")
    assert compare(script, ["numpy"])[MERGED] == is_merged


def test_a_finding_is_cut_down_to_a_file_that_shows_it_again():
    script = _script("for v in x:", "    mode = 'up'", "    count += 1 + traced()", "shown = m")
    with closing(Worker()) as worker:
        finding = worker.attempt(script, ["numpy"])
        script, finding = worker.minimise(script, finding, time.monotonic() + 60)
    assert "\n        count += 1 + traced()\n        return" in script.source()
    assert "mode = 'up'" not in script.source()
    with pytest.raises(Difference, match="count is 2 for 1"):
        exec(script.report(finding), {})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("feature", FEATURES, ids=lambda feature: feature.name)
def test_most_programs_of_a_feature_run_to_their_end(feature):
    errors = [from_seed(k, [feature]).errors() for k in range(12)]
    assert sum(not raised for raised in errors) >= 3
    assert not {name for raised in errors for name, _ in raised} & {"NameError", "AttributeError"}
