"""Generated programs against plain NumPy. `make fuzz` runs many more.

Hypothesis's draws change with its version, and a rare program is too ill-conditioned to compare.
So here it draws exact programs, which must give NumPy's bits and need no tolerance. Rounding and
derivatives are checked on programs from Python's own generator, whose draws stay as they are.
"""

import pytest
from hypothesis import given, seed, settings

from tests.fuzz.differences import require_agreement
from tests.fuzz.statements import from_seed
from tests.fuzz.strategies import UNHURRIED, programs

EACH_CPU_TARGET = pytest.mark.parametrize(("start", "label"), [(0, "cpu"), (1, "cpu-small")])


@EACH_CPU_TARGET
def test_exact_programs_give_numpys_bits(start, label):
    @seed(start)
    @settings(UNHURRIED, max_examples=50)
    @given(programs(exact=True))
    def agrees(program):
        require_agreement(program, ["numpy", label])

    agrees()


@EACH_CPU_TARGET
def test_rounded_results_and_derivatives_are_close(start, label):
    compared = [require_agreement(from_seed(k), ["numpy", label]) for k in range(start, 60, 2)]
    assert sum(counts[f"derivatives on {label}"] for counts in compared) >= 5
