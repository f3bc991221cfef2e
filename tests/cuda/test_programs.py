"""Whole NumPy programs as kernels: generated ones of every dtype, and the research programs."""

import numpy as np
import pytest
from hypothesis import given, seed, settings

import tracejit as tj
from tests.fuzz.differences import require_agreement
from tests.fuzz.statements import from_seed
from tests.fuzz.strategies import UNHURRIED, programs
from tests.programs.test_programs import PROGRAMS, combine

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")]


@seed(2)
@settings(UNHURRIED, max_examples=60)
@given(programs(exact=True))
def test_exact_programs_give_numpys_bits(program):
    require_agreement(program, ["cuda"])


@pytest.mark.parametrize("number", range(60))
def test_rounded_results_and_derivatives_are_close(number):
    assert require_agreement(from_seed(number), ["cuda"])


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_research_program_agrees_with_the_cpu(cupy, name):
    objective, arguments = PROGRAMS[name]()
    got, want = (tj.value_and_grad(objective, backend=b)(*arguments) for b in ("cuda", "cpu"))

    def compare(x, y):
        np.testing.assert_allclose(x, y, rtol=0, atol=1e-7 * np.abs(y).max(initial=1), strict=True)

    combine(compare, got, want)
