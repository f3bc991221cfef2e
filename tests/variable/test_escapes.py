"""A value leaves its history only where no gradient is lost unnoticed."""

import math

import numpy as np
import pytest
from scipy import optimize

from tracejit import Parameter, Variable, no_grad, stop_gradient

pytestmark = pytest.mark.usefixtures("interpreted")


def test_what_needs_no_gradient_becomes_a_number():
    w = Parameter(1.5)
    loss = w * 2
    assert math.exp(stop_gradient(loss)) == math.exp(3)
    assert math.exp((w > 0) * 3.0) == math.exp(3)
    scale = math.exp(w.detach())
    assert scale == math.exp(1.5)
    loss.backward()
    assert math.exp(loss.detach()) == math.exp(3)
    assert math.exp(loss / 2) == math.exp((w + 0).detach()) == math.exp(1.5)
    assert np.array([loss, loss]).tolist() == [3, 3]
    (loss * w).backward()
    assert w.grad.item() == 5
    for call in (lambda: math.exp(loss * w), lambda: math.hypot(loss.detach(), w)):
        with pytest.raises(TypeError, match="gradient"):
            call()


def test_the_gradient_of_what_was_taken_for_a_constant_is_refused():
    w = (Variable(1.5) * 2).detach()
    (math.log(w) + w).backward()
    with pytest.raises(TypeError, match="gradient lacks a part"):
        w.grad.item()
    w.zero_grad()
    w.data -= 1
    (np.log(w) + w).backward()
    assert w.grad.item() == 1.5


@pytest.mark.parametrize(
    "solve",
    [
        optimize.golden,
        optimize.brent,
        lambda f: optimize.fminbound(f, 0, 4),
        lambda f: optimize.minimize_scalar(f, method="golden").x,
    ],
)
def test_a_solver_that_compares_variables_is_refused(solve):
    a = Variable(1.5)
    with pytest.raises(TypeError, match="gradient"):
        solve(lambda x: (x - a) ** 2)
    assert solve(lambda x: ((x - a) ** 2).item()) == pytest.approx(1.5)


def test_other_comparisons_work():
    a = Variable(2.0)
    with no_grad():
        assert optimize.golden(lambda x: (x - a) ** 2) == pytest.approx(2)
    assert optimize.golden(lambda x: (x - 1) ** 2 if a > 0 else 0) == pytest.approx(1)
    optimize.newton(lambda x: x * x - a, 1.0, lambda x: 2 * x).backward()
    assert a.grad.item() == pytest.approx(0.5 / math.sqrt(2))
