"""Every example runs to its end. One that misses its goal exits with an error."""

import runpy
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CONCLUSIONS = {
    "diabetes_hmc.py": "Saved the plot",
    "digits.py": "Accuracy on 389",
    "digits_convnet.py": "Accuracy on 389",
    "fine_tune_onnx.py": "diagonal stripes, after",
    "line_with_grad_jit.py": "y = 1.987 x -1.008",
    "line_with_graph.py": "slope 2.",
    "line_with_variables.py": "y = 1.987 x -1.008",
    "lynx_and_hare.py": "Saved the plot",
    "topology.py": "Saved the plot",
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs_to_its_end(path, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", [str(path)])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    runpy.run_path(str(path), run_name="__main__")
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.startswith(CONCLUSIONS.get(path.name, ""))
    if last.startswith("Saved the plot"):
        assert (tmp_path / f"{path.stem}.png").read_bytes().startswith(b"\x89PNG")
