"""Fixed programs with loops against plain Python. `make fuzz` runs many more."""

from collections import Counter

import pytest

from tests.fuzz.differences import require_agreement
from tests.fuzz.loops.checks import TRACED_ONCE
from tests.fuzz.loops.scripts import LoopScript
from tests.fuzz.loops.writer import from_seed


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("label", "seeds"), [("numpy", range(30)), ("cpu-small", range(30, 36))])
def test_loops_give_pythons_state_and_slopes(label, seeds):
    counts = Counter()
    for seed in seeds:
        counts.update(require_agreement(from_seed(seed), [label]))
    assert counts[f"{TRACED_ONCE}, on {label.removesuffix('-small')}"] >= len(seeds) // 2


EMPTY_INNER_LOOP = """\
def make():
    def program(x, m, p, n, k, start):
        N = len(x)
        total = x[0]
        y = np.array([x[a] * p for a in range(N)])
        for i, _ in zip(k, y):
            def inner():
                nonlocal total, y
                for j in range(i, n):
                    y = np.array([np.tanh(y[a - 1] + y[i]) for a in range(N)])
                return np.exp(-abs(y[i]))
            gain = inner()
            total += gain
        return [total]
    return program, lambda *_: None, []
"""


def test_buffers_that_only_a_loop_of_no_passes_would_trade():
    lines = tuple(EMPTY_INNER_LOOP.splitlines())
    assert require_agreement(
        LoopScript(893449, 6, lines, smooth=False, thresholds="little room"), ["cpu-small"]
    )
