"""One step of an explicit Runge-Kutta method, or of a Rosenbrock method for stiff problems.

A step is ordinary IR. The derivative of a step is the same method's step on the variational
equation, so derivatives are as stable as the solution. A scan over the stages holds one copy of the
rate, which takes `(t, y, *outer)`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.integrate

from tracejit import ops
from tracejit.ir import ArrayType, Graph, Value, inline
from tracejit.ops.control import scan
from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import Array, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.rules.scipy.solving import fixed
from tracejit.transforms.autodiff.jacobians.systems import System, linearised


class Step(NamedTuple):
    """`errors` has a row for each estimate. `stiffness` is the step times the fastest rate."""

    state: Value
    errors: Value
    stiffness: Value


class Method(Protocol):
    @property
    def error_order(self) -> int: ...

    def step(self, rate: Graph, t: Term, h: Term, y: Value, outer: Values) -> Step: ...


def _combine(weights: Value, rows: Value) -> Term:
    axes = [*range(1, weights.ndim)]
    return Term(
        ops.contract(ops.convert(weights, rows.dtype), [*axes, 0], rows, [0, 9], [*axes, 9])
    )


def _no_rows(count: int, y: Value) -> Value:
    return ops.zeros(ArrayType((count, *y.shape), y.dtype))


@dataclass(frozen=True, eq=False)
class Explicit:
    """A Butcher tableau whose last stage is at the new state."""

    weights: Array
    offsets: Array
    errors: Array
    error_order: int

    @classmethod
    def of(cls, solver: Any) -> "Explicit":
        """From one of SciPy's classes."""
        stages = solver.n_stages + 1
        weights = np.zeros((stages, stages))
        weights[:-1, : solver.A.shape[1]], weights[-1, :-1] = solver.A, solver.B
        errors = [solver.E5, 0.1 * solver.E3] if hasattr(solver, "E5") else [solver.E]
        return cls(weights, np.append(solver.C, 1), np.array(errors), solver.error_estimator_order)

    def step(self, rate: Graph, t: Term, h: Term, y: Value, outer: Values) -> Step:
        stages, size = len(self.offsets), h.astype(y.dtype)

        def stage(carries: Values, rows: Values) -> tuple[Values, Values]:
            (_, slopes), (k, weights, offset) = carries, rows
            trial = (Term(y) + size * _combine(weights, slopes)).value
            (slope,) = inline(rate, [(t + h * Term(offset)).value, trial, *outer])
            return [trial, ops.scatter(slopes, [0], [k], slope)], []

        rows = [ops.iota(stages), ops.constant(self.weights), ops.constant(self.offsets)]
        new, slopes = scan(stage, [y, _no_rows(stages, y)], rows, stages)[0]
        errors = size * _combine(ops.constant(self.errors), slopes)
        return Step(new, errors.value, self._stiffness(slopes))

    def _stiffness(self, slopes: Value) -> Value:
        """Hairer's estimate, from the last two stages, which are at one time."""
        units = np.eye(len(self.offsets))
        differences = np.array([units[-1] - units[-2], self.weights[-1] - self.weights[-2]])
        sizes = abs(_combine(ops.constant(differences), fixed(slopes)))
        squares = ops.reduce("add", (sizes * sizes).value, [1])
        change, distance = (Term(ops.gather(squares, [0], [ops.constant(k)])) for k in (0, 1))
        return call("sqrt", change / distance).value


EXPLICIT = {x: Explicit.of(getattr(scipy.integrate, x)) for x in ("RK23", "RK45", "DOP853")}


def _lower(*rows: list[float]) -> Array:
    return np.array([[*row, *[0.0] * (len(rows) - len(row))] for row in rows])


# Rodas5P, from G. Steinebach, BIT Numerical Mathematics 63 (2023), article 27.
_GAMMA = 0.21193756319429014
_SOLUTION = [-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256]
_SOLUTION += [0.030198172008377946, 1.0, 1.0, 1.0]
# fmt: off
_TRIALS = _lower(
    [],
    [3.0],
    [2.849394379747939, 0.45842242204463923],
    [-6.954028509809101, 2.489845061869568, -10.358996098473584],
    [2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641],
    *(_SOLUTION[:k] for k in (5, 6, 7)),
)
_COUPLINGS = _lower(
    [],
    [-14.155112264123755],
    [-17.97296035885952, -2.859693295451294],
    [147.12150275711716, -1.41221402718213, 71.68940251302358],
    [165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306],
    [24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
     -0.6610691825249471],
    [30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
     -19.097331116725623, -28.087943162872662],
    [37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
     -40.06618937091002, -54.66780262877968, -9.48861652309627],
)
_OFFSETS = [0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664,
            1, 1, 1]
_AGEING = [_GAMMA, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734,
           2.325825639765069, 0, 0, 0]
# fmt: on


@dataclass(frozen=True)
class Rosenbrock:
    """Of order 5 and L-stable. It takes one factorisation a step, and no Newton iteration."""

    system: System
    error_order: int = 4

    def step(self, rate: Graph, t: Term, h: Term, y: Value, outer: Values) -> Step:
        point, stages = [t.value, y, *outer], len(_OFFSETS)
        jacobian = _finite(self.system.jacobian(linearised(rate, point, 1), y))
        ageing = h * Term(_finite(linearised(rate, point, 0)(ops.constant(1.0))))
        solve = self.system.solver(jacobian, 1 / (_GAMMA * h))

        def stage(carries: Values, rows: Values) -> tuple[Values, Values]:
            (_, moves), (k, trial, coupling, offset, age) = carries, rows
            at = [(t + h * Term(offset)).value, (Term(y) + _combine(trial, moves)).value]
            slope = Term(inline(rate, [*at, *outer])[0])
            move = solve((-slope - _combine(coupling, moves) / h - Term(age) * ageing).value, False)
            return [move, ops.scatter(moves, [0], [k], move)], []

        tables = [ops.constant(x, float) for x in (_TRIALS, _COUPLINGS, _OFFSETS, _AGEING)]
        last, moves = scan(stage, [y, _no_rows(stages, y)], [ops.iota(stages), *tables], stages)[0]
        new = Term(y) + _combine(ops.constant(_SOLUTION), moves)
        return Step(new.value, ops.reshape(last, (1, y.size)), ops.constant(0.0))


def _finite(x: Value) -> Value:
    """A root has no slope at zero. Error control then takes a short step away from there."""
    return where(call("isfinite", Term(x)), Term(x), 0).value
