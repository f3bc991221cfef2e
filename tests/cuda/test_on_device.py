"""The runner for a cluster's node, on tests of its own."""

import pytest

from tests.cuda import on_device

TESTS = """
import os
def test_fails(): assert False
def test_dies(): os._exit(9)
def test_passes(): pass
"""


@pytest.mark.slow
def test_it_outlives_failures_and_crashes_and_goes_on_from_its_file(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    path = tmp_path / "outcomes.jsonl"
    arguments = ["--simulate", "--output", str(path), str(tmp_path / "test_some.py")]
    assert on_device.main([*arguments, "--minutes", "0"]) == 1 and not on_device.outcomes(path)
    assert on_device.main(arguments) == 1
    assert list(on_device.outcomes(path).values()) == ["failed", "failed", "passed"]
    written = path.read_text()
    assert on_device.main(arguments) == 1 and path.read_text() == written
