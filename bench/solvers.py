"""Losses with a solver inside, beside the same code under SciPy."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import integrate, optimize, sparse
from scipy.sparse.linalg import spsolve

import tracejit as tj
from bench.findings import Finding, growth
from bench.timing import warm_seconds

SECONDS_A_LOSS = 0.5
Loss = tuple[Callable[[Any], Any], np.ndarray]


def resistor_grid() -> Loss:
    """40,000 unknowns."""
    line, unit = sparse.diags_array([-1.0, 1.0], offsets=[0, -1], shape=(201, 200)), sparse.eye(200)
    edges = sparse.vstack([sparse.kron(line, unit), sparse.kron(unit, line)]).tocsr()
    current = np.ones(edges.shape[1])

    def loss(log_conductance: Any) -> Any:
        matrix = edges.T @ sparse.diags_array(np.exp(log_conductance)) @ edges
        return spsolve(matrix.tocsc(), current).mean()

    return loss, np.zeros(edges.shape[0])


def robertson() -> Loss:
    def rates(c: Any, _: float, k: Any) -> Any:
        first, second, third = k * [c[0], c[1] ** 2, c[1] * c[2]]
        return [third - first, first - second - third, second]

    def loss(log_k: Any) -> Any:
        options = {"rtol": 1e-8, "atol": 1e-12, "mxstep": 5000}
        return integrate.odeint(rates, [1, 0, 0], [0, 1e5], (np.exp(log_k),), **options)[-1, 0]

    return loss, np.log([0.04, 3e7, 1e4])


def fisher_front() -> Loss:
    """400 stiff equations, whose banded Jacobian is not declared."""
    x = np.linspace(0, 1, 400)

    def loss(growth_rate: Any) -> Any:
        def change(_: float, u: Any) -> Any:
            return 1600 * np.diff(np.pad(u, 1), 2) + growth_rate * u * (1 - u)

        start = 0.1 * np.sin(np.pi * x)
        return (
            integrate.solve_ivp(change, (0, 2), start, "BDF", rtol=1e-8, atol=1e-10).y[:, -1].sum()
        )

    return loss, 2 + np.sin(5 * x)


def bratu() -> Loss:
    """`fsolve` for 100 unknowns."""

    def loss(heat: Any) -> Any:
        def balance(u: Any) -> Any:
            return 1e4 * np.diff(np.pad(u, 1), 2) + heat * np.exp(u)

        return optimize.fsolve(balance, np.zeros(100)).max()

    return loss, np.linspace(1, 2, 100)


def solvers() -> Iterator[Finding]:
    """SciPy's value and tracejit's value and gradient, in ms. The figure is their ratio."""
    for make, limit in ((resistor_grid, 1.2), (robertson, 0.5), (fisher_front, 1), (bratu, None)):
        loss, point = make()
        step = tj.value_and_grad(loss)
        value, gradient = step(point)
        slope = (loss(point + 1e-3) - loss(point - 1e-3)) / 2e-3
        np.testing.assert_allclose([value, gradient.sum()], [loss(point), slope], rtol=2e-3)
        times = (1e3 * _seconds(function, point) for function in (loss, step))
        yield growth(make.__name__, next(times), next(times), limit)


def _seconds(function: Callable[[Any], Any], point: np.ndarray) -> float:
    """Each call has a new point, so that none can reuse a factorisation."""
    points = (point + 1e-9 * k for k in itertools.count(1))
    return warm_seconds(lambda: function(next(points)), (), SECONDS_A_LOSS)
