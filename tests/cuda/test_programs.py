"""Whole NumPy programs as kernels: generated ones of every dtype, and the research programs."""

from contextlib import nullcontext

import numpy as np
import pytest

import tracejit as tj
from tests.cuda.targets import small_target
from tests.fuzz import differences
from tests.fuzz.statements import generate
from tests.programs.test_programs import PROGRAMS, combine
from tracejit.runtime import cuda

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")]


@pytest.mark.parametrize("seed", range(60))
def test_a_generated_program_agrees_with_numpy(cupy, monkeypatch, seed):
    monkeypatch.setitem(differences.BACKENDS, "cuda", ("cuda", nullcontext))
    monkeypatch.setattr(cuda, "_current_target", lambda: small_target(seed))
    assert differences.compare(generate(seed), ["cuda"])


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_research_program_agrees_with_the_cpu(cupy, name):
    objective, arguments = PROGRAMS[name]()
    got, want = (tj.value_and_grad(objective, backend=b)(*arguments) for b in ("cuda", "cpu"))

    def compare(x, y):
        np.testing.assert_allclose(x, y, rtol=0, atol=1e-7 * np.abs(y).max(initial=1), strict=True)

    combine(compare, got, want)
