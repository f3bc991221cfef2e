"""The suite's machinery: it runs, it reports failures, and it catches a wrong answer."""

import json
import math
from contextlib import closing

import numpy as np
import pytest

from bench import answers, memory, tables
from bench.__main__ import main
from bench.dialect import Dialect
from bench.results import Failure, combine
from bench.rounds import Job, Plan, Setting, Worker
from bench.systems.with_numpy import ValueAlone
from bench.trees import flatten
from bench.worker import measure
from bench.workloads import GROUPS, WORKLOADS, select

TINY = WORKLOADS["eight_schools"]
RIGHT = {"value": 2.0, "slopes": [0.5], "norms": [1.0]}


def sample(seconds, **changes):
    cold = {"first_seconds": 1.0, "start_seconds": 1.0, "scratch_bytes": None}
    return {"seconds": seconds, "answer": RIGHT | changes, **cold}


def row_of(**samples):
    (row,) = combine({Job(Setting(), system, TINY): taken for system, taken in samples.items()})
    return row


def test_a_run_writes_a_table_json_and_a_chart(tmp_path, capsys):
    options = ["--peers", "--rounds", "1", "--seconds", "0.001", "--threads", "1"]
    assert main([TINY.name, *options, "--output", str(tmp_path)]) == 0

    (row,) = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert (row["workload"], row["threads"]) == (TINY.name, 1)
    assert list(row["systems"]) == ["numpy", "tracejit"]
    assert row["systems"]["tracejit"]["scratch_bytes"] >= 0
    assert f"| {TINY.name} " in (tmp_path / "results.md").read_text()
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
    assert "round 1/1 [2/2]" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [["no_such_workload"], ["garch", "held_out"], ["--rounds", "0"], ["--sizes", "nan"]],
)
def test_bad_options_are_refused_before_anything_runs(arguments, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        main([*arguments, "--output", str(tmp_path / "results")])
    assert not list(tmp_path.iterdir())


def test_a_worker_that_overruns_is_reported_and_replaced(tmp_path):
    job = Job(Setting(), "numpy", TINY)
    with closing(Worker(tmp_path, Plan([], [], [], 1, budget=60, timeout=0.01))) as worker:
        assert worker.measure(job) == {"error": "no answer in 0.01 s"}
        worker.plan = Plan([], [], [], 1, budget=0.001, timeout=120)
        assert worker.measure(job)["seconds"] > 0


def test_the_lead_is_on_the_fastest_peer_that_ran():
    row = row_of(
        numpy=[sample(1)],
        tracejit=[sample(2), sample(9), sample(1)],
        jax=[sample(8)],
        torch=[sample(6)],
        pytensor=[{"error": "no convolution"}],
    )
    assert (row.fastest_peer(), row.lead("torch"), row.is_sound()) == ("torch", 3, True)
    assert f"pytensor, {TINY.name}, cannot run: no convolution" in tables.report([row], {})


@pytest.mark.parametrize(
    "changes",
    [
        {"value": 2.001},
        {"value": math.nan},
        {"slopes": [0.501]},
        {"slopes": [math.nan]},
        {"slopes": [9.0], "norms": [math.inf]},
        {"slopes": [], "norms": []},
    ],
)
def test_a_wrong_answer_in_any_round_gets_no_time_and_spoils_the_run(changes):
    row = row_of(numpy=[sample(1)], tracejit=[sample(1), sample(1, **changes)])
    assert isinstance(row.outcomes["tracejit"], Failure)
    assert (row.lead("numpy"), row.is_sound()) == (None, False)


def test_finite_differences_tell_a_right_gradient_from_a_shuffled_one():
    x = np.arange(1.0, 6.0)
    reference = answers.by_differences(lambda x: np.sum(x**2), (x,))
    assert not answers.disagreement(answers.summarise((55, 2 * x)), reference, np.float64)
    assert answers.disagreement(answers.summarise((55, 2 * x[::-1])), reference, np.float64)


@pytest.mark.skipif(not memory.is_measurable(), reason="needs Linux's /proc")
def test_peak_memory_counts_temporaries_but_not_results():
    def loss(x):
        temporary = np.full(10_000_000, x[0])
        return temporary.sum(), temporary[::2].copy()

    found = measure(ValueAlone(), loss, (np.ones(1),), budget=0)
    assert found["peak_bytes"] == pytest.approx(80e6, rel=0.15)


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_a_workload_shrinks_and_keeps_its_dtype(workload):
    sizes = []
    for size in (0.2, 0.02):
        loss, arguments = workload.build(Dialect(), size)
        sizes.append(sum(leaf.size for leaf in flatten(arguments)))
    value = loss(*arguments)
    assert (value.shape, value.dtype, np.isfinite(value)) == ((), workload.dtype, True)
    assert sizes[1] < sizes[0]


@pytest.mark.parametrize("group", GROUPS)
def test_half_of_the_ragged_workloads_of_a_group_are_held_out(group):
    assert len(select([group, "held_out"])) == len(select([group, "ragged"]))
