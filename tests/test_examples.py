"""Every example runs to its end. One that misses its goal exits with an error."""

import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tracejit as tj

ROOT = Path(__file__).parent.parent
CONCLUSIONS = {
    "diabetes_hmc.py": "Saved the plot",
    "digits.py": "Accuracy on 389",
    "digits_convnet.py": "Accuracy on 389",
    "fine_tune_onnx.py": "diagonal stripes, after",
    "language_model.py": "Saved the plot",
    "line_with_grad_jit.py": "y = 1.987 x -1.008",
    "line_with_graph.py": "slope 2.",
    "line_with_variables.py": "y = 1.987 x -1.008",
    "lynx_and_hare.py": "Saved the plot",
    "topology.py": "Saved the plot",
}


EXAMPLES = [
    pytest.param(path, id=path.name, marks=[pytest.mark.slow] * (path.stem == "language_model"))
    for path in sorted(ROOT.glob("examples/*.py"))
]


@pytest.mark.parametrize("path", EXAMPLES)
def test_an_example_runs_to_its_end(path, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", [str(path)])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    runpy.run_path(str(path), run_name="__main__")
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.startswith(CONCLUSIONS.get(path.name, ""))
    if last.startswith("Saved the plot"):
        assert (tmp_path / f"{path.stem}.png").read_bytes().startswith(b"\x89PNG")


def test_the_language_model_resumes_to_the_same_bits(tmp_path):
    pytest.importorskip("tqdm")
    train = runpy.run_path(str(ROOT / "examples" / "language_model.py"))["train"]
    train.__globals__.update(WIDTH=8, HEADS=2, BLOCKS=1, CONTEXT=4, BATCH=2, CHECKPOINT_EVERY=3)
    whole, stopped = tmp_path / "whole.npz", tmp_path / "stopped.npz"
    train(whole, steps=8)
    train(stopped, steps=4)
    assert tj.load(stopped)[1]["step"] == 4
    train(stopped, resume=True, steps=8)
    np.testing.assert_equal(tj.load(stopped), tj.load(whole))
