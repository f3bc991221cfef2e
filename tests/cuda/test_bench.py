"""The benchmark's GPU mode, as far as it goes without a clock: its answers and its accounts."""

import sys

import pytest

from bench import answers, tables
from bench import gpu as gpu_mode
from bench.__main__ import main
from bench.results import combine
from bench.rounds import Job, Setting
from bench.systems.with_tracejit import Scans
from bench.worker import measure
from bench.workloads import WORKLOADS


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


def test_it_is_refused_at_once_without_cupy(monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(SystemExit, match="2"):
        main(["--gpu", "--output", str(tmp_path)])
    assert "pip install" in capsys.readouterr().err
