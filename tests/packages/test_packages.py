"""Objectives inside published packages, unchanged, against their values and finite differences.

`make test-packages` installs the packages. An objective whose package is missing is skipped.
"""

import numpy as np
import pytest

import tracejit as tj
from tests.packages import learning, likelihoods, physics  # noqa: F401
from tests.packages.objectives import OBJECTIVES

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

# Each of these must be refused, with a message that holds these words.
REFUSED = {
    "arch-model-GARCH": "garch_recursion",
    "lmfit-composite_model": "time.time",
    "sklearn-predict-SVR": "libsvm.predict",
    "statsmodels-state_space": "statespace",
}


@pytest.mark.parametrize("name", OBJECTIVES)
def test_objective(name):
    package, build, variant = OBJECTIVES[name]
    pytest.importorskip(package)
    function, start = build(*variant)
    compiled, random = tj.value_and_grad(function), np.random.default_rng(0)
    if name in REFUSED:
        with pytest.raises(tj.TraceError, match=REFUSED[name]):
            compiled(start)
        return
    for point in (start, 1.02 * start):
        value, gradient = compiled(point)
        np.testing.assert_allclose(value, function(point), rtol=1e-9)
        step = 1e-5 * random.normal(size=point.shape) * (abs(point) + 0.01)
        change = (function(point + step) - function(point - step)) / 2
        assert abs(np.vdot(gradient, step) - change) < 1e-5 * np.abs(gradient * step).sum()
