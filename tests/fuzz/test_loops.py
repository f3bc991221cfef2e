"""Fixed programs with loops against plain Python. `make fuzz` runs many more."""

from collections import Counter

import pytest

from tests.fuzz.differences import require_agreement
from tests.fuzz.loops.checks import TRACED_ONCE
from tests.fuzz.loops.writer import from_seed


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("label", "seeds"), [("numpy", range(30)), ("cpu-small", range(30, 36))])
def test_loops_give_pythons_state_and_slopes(label, seeds):
    counts = Counter()
    for seed in seeds:
        counts.update(require_agreement(from_seed(seed), [label]))
    assert counts[f"{TRACED_ONCE}, on {label.removesuffix('-small')}"] >= len(seeds) // 2
