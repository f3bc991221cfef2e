"""The manual of graphs lists the operators."""

from pathlib import Path

from tracejit.onnx.operators import EXPANDED, OPERATORS

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "graphs.md").read_text(encoding="utf-8")


def test_the_manual_lists_the_operators():
    rows = MANUAL.partition("### Operators")[2].split("\n\n")[1].splitlines()[2:]
    listed = [name for row in rows for name in row.split("|")[2].replace(",", "").split()]
    assert sorted(listed) == sorted([*OPERATORS, *EXPANDED])
