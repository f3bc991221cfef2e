"""Every example runs to its end. One that misses its goal exits with an error."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CONCLUSIONS = {
    "digits.py": "Accuracy on 389",
    "digits_convnet.py": "Accuracy on 389",
    "fine_tune_onnx.py": "diagonal stripes, after",
    "line_with_grad_jit.py": "y = 1.987 x -1.008",
    "line_with_graph.py": "slope 2.",
    "line_with_variables.py": "y = 1.987 x -1.008",
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs_to_its_end(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.startswith(CONCLUSIONS.get(path.name, ""))


def test_the_code_in_the_manual_of_networks_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual, namespace = (ROOT / "docs" / "networks.md").read_text(encoding="utf-8"), {}
    for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(code, namespace)
    assert namespace["x"].grad.item() == 48
    assert namespace["restored"]["state"]["step"] == 10
