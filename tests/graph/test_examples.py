"""The manual and the examples of graphs. An example that misses its goal exits with an error."""

import re
import runpy
from pathlib import Path

import pytest

from tracejit.onnx.operators import EXPANDED, OPERATORS

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "graphs.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "conclusion"),
    [("line_with_graph.py", "slope 2."), ("fine_tune_onnx.py", "diagonal stripes, after")],
)
def test_an_example_runs_to_its_end(name, conclusion, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1].startswith(conclusion)


def test_the_code_in_the_manual_runs():
    namespace = {}
    for code in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        exec(code, namespace)
    assert list(namespace["gradients"]) == ["x@GRAD", "w@GRAD"]


def test_the_manual_lists_the_operators():
    rows = MANUAL.partition("### Operators")[2].split("\n\n")[1].splitlines()[2:]
    listed = [name for row in rows for name in row.split("|")[2].replace(",", "").split()]
    assert sorted(listed) == sorted([*OPERATORS, *EXPANDED])
