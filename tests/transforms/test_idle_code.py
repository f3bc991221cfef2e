"""An arm that is not taken, or a step that is not run, puts no NaN into a gradient."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tracejit as tj

ROWS = np.array([[1.0, 2.0], [-1.0, 3.0]])
MATRIX = np.array([[2.0, 1.0], [0.5, 3.0]])


@tj.custom_vjp
def root(x):
    return np.sqrt(x)


root.defvjp(lambda x: (np.sqrt(x), np.sqrt(x)), lambda root, cotangent: (cotangent / (2 * root),))

RISKS = {  # each is NaN on the second row
    "product": lambda x, a: a @ np.log(x),
    "shared product": lambda x, a: np.log(a - 1) @ a[0] * x,
    "custom rule": lambda x, a: root(x * a[0]),
}
GUARDS = {
    "cond": lambda risk, x, a, run: tj.cond(run > 0, lambda: x + risk(x, a), lambda: x),
    "loop": lambda risk, x, a, run: tj.fori_loop(0, run, lambda _, y: y + risk(x, a), x),
}


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("name", RISKS)
def test_only_what_runs_counts(name, guard, mapped):
    risk, runs = RISKS[name], np.array([name != "shared product", 0])

    def guarded(rows, a, runs):
        def one(x, run):
            return GUARDS[guard](risk, x, a, run)

        return np.sum(tj.vmap(one)(rows, runs) if mapped else sum(map(one, rows, runs)))

    def plain(rows, a, runs_first):
        return np.sum(rows) + (np.sum(risk(rows[0], a)) if runs_first else 0)

    found = tj.grad(guarded, (0, 1), backend="numpy")(ROWS, MATRIX, runs)
    wanted = tj.grad(plain, (0, 1), backend="numpy")(ROWS, MATRIX, bool(runs[0]))
    assert np.isfinite(wanted).all()
    assert_allclose(found, wanted)
