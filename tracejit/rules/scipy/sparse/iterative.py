"""Krylov solvers. SciPy's own run on the compiled products. A derivative is another solve."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import linalg

from tracejit import ops
from tracejit.ir import Graph, Value
from tracejit.ops.elementwise import Term
from tracejit.ops.implicit import Solve, root
from tracejit.ops.primitive import Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.rules.scipy.solving import WHOLE, Closure, fixed, hosted
from tracejit.rules.scipy.sparse.operators import as_operator
from tracejit.rules.scipy.sparse.real import traced_rule
from tracejit.tracing.array import Flavour, as_array, static, to_value, wrap
from tracejit.tracing.core.refusal import refuse
from tracejit.transforms.autodiff.forward import instantiate
from tracejit.transforms.autodiff.jacobians.systems import linearised
from tracejit.transforms.autodiff.reverse import Tape
from tracejit.transforms.subgraphs import without_effects

_DEFAULT_TOLERANCE = 1e-5


class Krylov(NamedTuple):
    """One of SciPy's solvers, and the relative residual that a derivative's solve must reach."""

    function: Any
    tolerance: float

    def solved(
        self, A: Closure, b: Value, M: Closure | None, options: dict[str, Any], is_users: bool
    ) -> tuple[Value, Value]:
        """The solution and SciPy's `info`."""
        function, enough, like = self.function, self.tolerance, b.type

        def run(real: dict[str, Any]) -> tuple[Any, int]:
            if not (is_users or np.isfinite(real["b"]).all()):
                return np.full(like.shape, np.nan), 1
            for name in real.keys() & {"A", "M"}:
                real[name] = linalg.LinearOperator(like.shape * 2, real[name], dtype=like.dtype)
            x, info = function(**real)
            if not is_users:
                left, whole = (np.linalg.norm(y) for y in (real["A"] @ x - real["b"], real["b"]))
                info = int(not left <= enough * whole)
            return x, info

        given = {"A": A, "b": b, **({"M": M} if M else {}), **options}
        x, info = hosted(function.__name__, run, given, [like, WHOLE])
        passed = list(map(fixed, M.outer)) if M else []  # for the derivatives' solves
        types = [y.type for y in (b, *passed)]
        graph, outer = Closure.of(lambda x, *_: ops.apply("subtract", A(x), b), *types)
        reach = where(Term(info).equals(0), 0, Term(ops.constant(-1.0))).value
        inverter = _Inverter(self, M.graph if M else None)
        return root(function.__name__, x, reach, graph, [*passed, *outer], inverter), info


@dataclass(frozen=True)
class _Inverter:
    """The residual takes the preconditioner's outer values first."""

    method: Krylov
    preconditioner: Graph | None

    def __call__(self, residual: Graph, point: Values) -> Solve:
        def solve(b: Value, adjoint: bool) -> Value:
            M, graph = None, self.preconditioner
            if graph:
                M = _linear(graph, [ops.zeros(b.type), *point[1 : len(graph.inputs)]], adjoint)
            finest = 100 * float(np.finfo(b.dtype).eps)
            options = {"rtol": max(self.method.tolerance / 1000, finest)}
            return self.method.solved(_linear(residual, point, adjoint), b, M, options, False)[0]

        return solve


def krylov_inverter(function: Any, tolerance: float) -> _Inverter:
    return _Inverter(Krylov(function, tolerance), None)


def _linear(graph: Graph, point: Values, adjoint: bool) -> Closure:
    """The Jacobian in the first input, or its adjoint."""
    if not adjoint:
        return Closure.of(linearised(graph, point, 0), point[0].type)
    tape = Tape(without_effects(graph), point, [True, *[False] * len(point[1:])])
    return Closure.of(lambda v: instantiate([v], tape.backward([v])[:1])[0], point[0].type)


@traced_rule(linalg.cg, linalg.cgs, linalg.gmres, linalg.lgmres, linalg.bicgstab, linalg.minres)
def _iterate(
    function: Any, A: Any, b: Any, x0: Any = None, *, M: Any = None, **options: Any
) -> Any:
    if options.pop("callback", None) is not None or static(options.pop("shift", 0)):
        refuse(f"gives {function.__name__} a callback or a shift", "Leave it out.")
    A, b = as_operator(A), as_array(b)
    if A.shape != (len(b),) * 2 or b.size != len(b):
        raise ValueError(f"shapes of A {A.shape} and b {b.shape} are incompatible")
    dtype = np.result_type(A.dtype, b.dtype, np.float32)
    preconditioner = None if M is None else as_operator(M).closure(dtype)
    asked = static(options.get("rtol", _DEFAULT_TOLERANCE))
    method = Krylov(function, max(asked, 1e4 * float(np.finfo(dtype).eps)) * 10)
    x, info = method.solved(
        A.closure(dtype).prepared(),
        to_value(b.ravel(), dtype),
        preconditioner,
        options | {"x0": x0},
        is_users=True,
    )
    return wrap(x), wrap(info, Flavour.PYTHON)
