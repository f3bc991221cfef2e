"""The benchmark's GPU mode, as far as it goes without a clock: its answers and its accounts."""

import json
import sys

import pytest

from bench import answers, rounds, tables
from bench import gpu as gpu_mode
from bench.__main__ import main
from bench.dialect import Dialect
from bench.gpu_launches import python_microseconds
from bench.results import combine
from bench.rounds import Job, Setting
from bench.systems.with_tracejit import Scans
from bench.worker import measure
from bench.workloads import WORKLOADS
from tests.cuda.simulator.stand_in import ON_A_GPU


def test_each_kernel_is_reported_with_its_share_of_a_copys_bandwidth(gpu, monkeypatch):
    monkeypatch.setenv(gpu_mode.SWITCH, "1")
    monkeypatch.setattr(gpu_mode, "COPIED_BYTES", 1000)
    workload = WORKLOADS["fit_a_line"]
    loss, arguments = workload.build(Scans.dialect)
    sample = measure(Scans(), loss, arguments, 0.001) | {"start_seconds": 1.0}
    reference = sample | {"answer": answers.by_differences(loss, arguments)}
    samples = {"tracejit": [sample], "numpy": [reference]}
    rows = combine({Job(Setting(), system, workload): taken for system, taken in samples.items()})
    (kernel,) = sample["kernels"]
    assert rows[0].is_sound() and kernel["bytes"] > arguments[1].nbytes
    assert kernel["share"] == pytest.approx(
        kernel["bytes"] / 2000
    )  # the stand-in's times are equal
    assert "| fit_a_line: kernel_0 " in tables.report(rows, {})


def test_the_copy_that_sets_the_bandwidth_is_the_drivers(gpu, monkeypatch):
    monkeypatch.setattr(gpu_mode, "COPIED_BYTES", 1000)
    watch, sizes = gpu_mode._Stopwatch(), []
    pointer = type(watch._source.data)
    monkeypatch.setattr(pointer, "copy_from_device_async", lambda *given: sizes.append(given[-1]))
    watch.copy()
    assert sizes == [1000]


@pytest.mark.slow
def test_a_replayed_loop_is_measured_and_its_answer_holds(cupy, monkeypatch):
    monkeypatch.setenv(gpu_mode.SWITCH, "1")
    if not ON_A_GPU:
        monkeypatch.setattr(gpu_mode, "COPIED_BYTES", 1000)
    workload = WORKLOADS["wave_inversion"]
    loss, arguments = workload.build(Scans.dialect, 1 if ON_A_GPU else 0.01)
    sample = measure(Scans(), loss, arguments, 0.001)
    reference = answers.by_differences(*workload.build(Dialect(), 1 if ON_A_GPU else 0.01))
    assert not answers.disagreement(sample["answer"], reference, workload.dtype)
    assert len(sample["kernels"]) > 2 and all(each["share"] > 0 for each in sample["kernels"])


@pytest.mark.slow
@pytest.mark.skipif(not ON_A_GPU, reason="its workers import CuPy")
def test_the_whole_mode_runs(tmp_path):
    arguments = ["--gpu", "rosenbrock", "--peers", "--rounds", "1", "--sizes", "1"]
    assert main([*arguments, "--output", str(tmp_path)]) == 0
    assert "rosenbrock: kernel_0" in (tmp_path / "results.md").read_text(encoding="utf-8")


def test_at_its_deadline_it_reports_what_it_has_written_on_the_way(monkeypatch, tmp_path):
    clock, written = [0.0], []

    def take_a_minute(worker, job):
        clock[0] += 60
        written.append((tmp_path / "results.json").exists())
        return {"error": "no worker ran"}

    for module in (rounds, sys.modules[main.__module__]):
        monkeypatch.setattr(module, "monotonic", lambda: clock[0])
    monkeypatch.setattr(rounds.Worker, "measure", take_a_minute)
    monkeypatch.setattr(sys.modules[main.__module__], "find_spec", lambda name: None)
    main(["--peers", "--minutes", "4.5", "--output", str(tmp_path)])
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert written == [False, True, True, True, True]
    assert sum(len(row["systems"]) for row in rows) == 4 and (tmp_path / "results.md").exists()


@pytest.mark.slow
def test_the_study_of_launches_runs_with_its_stubs():
    count, microseconds = python_microseconds(*WORKLOADS["gaussian_process"].build(Scans.dialect))
    assert count > 5 and microseconds > 0


def test_it_is_refused_at_once_without_cupy(monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(SystemExit, match="2"):
        main(["--gpu", "--output", str(tmp_path)])
    assert "pip install" in capsys.readouterr().err
