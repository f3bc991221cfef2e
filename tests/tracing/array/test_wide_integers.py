"""Run-time ints beyond 2**53 are divided and compared as Python does it."""

import numpy as np
import pytest

import tracejit as tj

EDGES = [0, 1, -3, 2**53, 2**53 + 1, -(2**53) - 1, 2**54 + 2, 3 * (2**53 + 1), 2**63 - 1, -(2**63)]


def everything(a, b, x):
    return (
        a / b,
        a / 10**9,
        10**20 / b,
        a == x,
        a < x,
        x <= a,
        a != 2.0**53,
        a < 2**63,
        x < 2**53 + 1,
    )


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_results_are_pythons(backend):
    compiled, rng = tj.jit(everything, backend=backend), np.random.default_rng(0)
    drawn = (rng.integers(-(2**63), 2**63, (300, 2)) >> rng.integers(0, 14, (300, 2))).tolist()
    for a, b in [*((a, b) for a in EDGES for b in EDGES if b), *drawn]:
        assert compiled(a, b, float(a)) == everything(a, b, float(a)), (a, b)
    assert compiled.cache_info().misses == 1
