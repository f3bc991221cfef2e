"""Random graphs at several lengths, in general code, against the interpreter."""

import os

import numpy as np
import pytest

from tests.schedule.guard_pages import beside_a_guard_page
from tests.schedule.random_graphs import stretched_cases
from tests.schedule.test_random_graphs import machine
from tracejit.dispatch.families import Families
from tracejit.ops import interpret
from tracejit.runtime.cpu import backend as cpu
from tracejit.runtime.executable import layout_of
from tracejit.transforms.pipeline import finish

SEEDS = int(os.environ.get("TRACEJIT_FUZZ", "30"))


def assert_close(results, expected):
    for got, want in zip(results, expected, strict=True):
        tolerance = 300 * np.finfo(want.dtype).eps * np.abs(want).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)


def shared_runs(seed, monkeypatch):
    families, load, count = Families("cpu"), cpu.load_general, 0
    with monkeypatch.context() as patch:
        patch.setattr(cpu, "load_general", lambda *args: load(*args, *machine(seed)))
        for graph, arrays in stretched_cases(seed):
            placed = [beside_a_guard_page(x, seed % 4 > 0) for x in arrays]
            if shared := families.share(finish(graph), list(map(layout_of, placed)), False):
                assert_close(shared.executable()(*placed), interpret(graph, arrays))
                np.testing.assert_equal(placed, arrays)
                count += 1
    return count


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, SEEDS, 6))
def test_general_code_agrees_with_the_interpreter(first, monkeypatch):
    assert sum(shared_runs(seed, monkeypatch) for seed in range(first, first + 6)) >= 6
