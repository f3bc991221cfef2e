"""Results go into SciPy's optimisers as they are."""

import numpy as np
import pytest
from scipy import optimize

import tracejit as tj


@tj.grad_jit
def rosenbrock(x, steepness):
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


HESSP = tj.hvp(rosenbrock)
START = np.array([1.3, 0.7, 0.8, 1.9, 1.2])
FIRST_ORDER = ["CG", "BFGS", "L-BFGS-B", "SLSQP", "TNC"]
SECOND_ORDER = ["Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"]


@pytest.mark.parametrize("method", FIRST_ORDER + SECOND_ORDER)
def test_minimize(method):
    second = {"hessp": HESSP} if method in SECOND_ORDER else {}
    fit = optimize.minimize(
        rosenbrock.value_and_grad, START, (100.0,), method, jac=True, tol=1e-9, **second
    )
    np.testing.assert_allclose(fit.x, 1, atol=1e-3)


@pytest.mark.parametrize("method", ["trf", "lm"])
def test_least_squares(method):
    def residuals(p, t, y):
        return p[0] * np.exp(-p[1] * t) + p[2] - y

    t = np.linspace(0, 4, 40)
    data = t, 2.5 * np.exp(-1.3 * t) + 0.5
    fit = optimize.least_squares(
        tj.jit(residuals), np.ones(3), tj.jacobian(residuals), method=method, args=data
    )
    np.testing.assert_allclose(fit.x, [2.5, 1.3, 0.5], rtol=1e-6)
