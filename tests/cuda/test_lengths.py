"""Slices whose length differs from pass to pass, as masked kernels."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same
from tests.tracing.array.changing_lengths import BODIES, looped


@pytest.mark.slow
@pytest.mark.parametrize("name", ["convolution", "assign by indices", "elimination"])
def test_kernels_agree_with_the_interpreter(cupy, name):
    random = np.random.default_rng(0)
    x, a = random.uniform(0.5, 2, 7), random.uniform(0.5, 2, (7, 7))
    function = tj.value_and_grad(looped(BODIES[name])[0], (0, 1))
    assert_same(*[tj.jit(function, backend=backend)(x, a) for backend in ("cuda", "numpy")])
