"""A traced value that reaches a library's solver through a function loses no derivative."""

import functools

import numpy as np
import pytest
from scipy import integrate, ndimage, optimize, spatial
from scipy.sparse.linalg import LinearOperator, tfqmr

import tracejit as tj


class Distance:
    def __init__(self, a):
        self.a = a

    def __call__(self, x):
        return distance(self.a, x)


def distance(a, x):
    return (x - a) ** 2


ROUTES = [
    lambda a: lambda x: distance(a, x),
    lambda a: functools.partial(distance, a),
    lambda a: Distance(a).__call__,
    Distance,
]


def by_comparing(f):
    return optimize.bracket(f, -2.0, -1.0)[1]


SOLVERS = [
    lambda f: optimize.fmin_powell(lambda x: f(x[0]), [0.0], disp=False),
    lambda f: optimize.broyden1(lambda x: f(x) - 1, 2.0),
    lambda f: integrate.nquad(f, [(0, 1)])[0],
    by_comparing,
    lambda f: tfqmr(LinearOperator((2, 2), lambda v: f(0.0) * v, dtype=float), np.ones(2))[0][0],
    lambda f: ndimage.generic_filter(np.ones(2), lambda v: f(v[0]), 1)[0],
]


@pytest.mark.parametrize(
    ("solve", "route"),
    [*((solve, ROUTES[0]) for solve in SOLVERS), *((by_comparing, route) for route in ROUTES[1:])],
)
def test_a_solver_with_no_rule_is_refused(solve, route):
    with pytest.raises(tj.TraceError, match="test_solvers"):
        tj.grad(lambda a: solve(route(a)), backend="numpy")(0.7)


def test_a_solver_that_only_computes_has_its_derivative():
    area = tj.grad(lambda a: integrate.fixed_quad(Distance(a), 0, 1)[0], backend="numpy")
    np.testing.assert_allclose(area(0.7), 2 * 0.7 - 1)


def test_a_solver_that_only_compares_follows_a_value_that_is_not_differentiated():
    def f(scale, a):
        return scale * by_comparing(Distance(a))

    slope = tj.grad(f, backend="numpy")
    stopped = tj.grad(lambda a: f(a, tj.stop_gradient(a)), backend="numpy")
    for a in (0.7, 1.2):
        np.testing.assert_allclose([slope(2.0, a), stopped(a)], f(1.0, a))


@tj.custom_vjp
def minimiser(a):
    return by_comparing(Distance(a))


minimiser.defvjp(lambda a: (minimiser(a), None), lambda _, cotangent: (cotangent,))


@pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")
def test_a_custom_rule_gives_such_a_solver_its_derivative():
    both = tj.value_and_grad(lambda a: 2 * minimiser(a), backend="numpy")
    for a in (0.7, 1.2):
        np.testing.assert_allclose(both(a), [2 * by_comparing(Distance(a)), 2])


TREE = spatial.cKDTree(np.eye(2))


@pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")
@pytest.mark.parametrize(
    ("f", "text"),
    [
        (lambda a: TREE.query([a, a])[0], "scipy.spatial.cKDTree.query"),
        (lambda a: spatial.ConvexHull([[a, 0], [0, 1], [1, 1]]).area, "scipy.spatial.ConvexHull"),
        (lambda a: integrate.nquad(Distance(a), [(0, 1)])[0], "scipy.integrate.nquad"),
    ],
)
def test_a_refusal_names_what_was_called(f, text):
    with pytest.raises(tj.TraceError) as caught:
        tj.grad(f, backend="numpy")(0.7)
    assert text in str(caught.value).splitlines()[0]


def test_what_a_solver_prints_comes_on_each_call(capsys):
    def fitted(x):
        print("before")
        found = optimize.fmin(lambda v: (v[0] - 1) ** 2, [0.0], disp=True)
        print("after")
        return x * found

    fitted(1.0)
    expected, compiled = capsys.readouterr().out, tj.jit(fitted, backend="numpy")
    for _ in range(3):
        compiled(1.0)
        assert capsys.readouterr().out == expected
    assert "Iterations" in expected
