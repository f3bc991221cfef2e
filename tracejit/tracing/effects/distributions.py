"""Draws with traced parameters, as functions of draws that have none.

NumPy and Python compute each of these in just this way, so the numbers are the same, and the
parameters can be differentiated. Each form takes `draw(method, ...)`, then the method's arguments.
The method `order` gives the permutation that `shuffle` makes of a list of some length.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Value, emit
from tracejit.ops.control import cond
from tracejit.ops.linalg.triangular import Cholesky, TriangularSolve
from tracejit.ops.surrogates import differentiated_as
from tracejit.tracing.array import as_array, call, static, to_number, wrap
from tracejit.tracing.array.coercion import require
from tracejit.tracing.capture.containers import element, elements

Draw = Callable[..., Any]

_TIED = 1e-9  # a gap between eigenvalues, as a share of the largest


def _shifted(draw: Draw, method: str, loc: Any, scale: Any, size: Any) -> Any:
    """`loc + scale * draw`, with one draw for each element of the result."""
    loc, scale = as_array(loc, np.float64), as_array(scale, np.float64)
    shape = np.broadcast_shapes(loc.shape, scale.shape)
    if size is not None:
        shape = np.broadcast_to(np.broadcast_to(0, shape), static(size)).shape
    message = "high - low < 0" if method == "random" else "scale < 0"
    ops.check((~(scale < 0)).value, ValueError, message)
    result = loc + scale * draw(method, size=shape or None)
    if shape or size is not None:
        return as_array(result)
    return to_number(result, float)


def _normal(draw: Draw, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _shifted(draw, "standard_normal", loc, scale, size)


def _lognormal(draw: Draw, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    result = call(np.exp, _normal(draw, mean, sigma, size))
    return result if result.ndim else to_number(result, float)


def _uniform(draw: Draw, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    width = as_array(high, np.float64) - as_array(low, np.float64)
    return _shifted(draw, "random", low, width, size)


def _exponential(draw: Draw, scale: Any = 1.0, size: Any = None) -> Any:
    return _shifted(draw, "standard_exponential", 0.0, scale, size)


def _laplace(draw: Draw, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _shifted(draw, "laplace", loc, scale, size)


def multivariate_normal(
    draw: Draw,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: str = "warn",
    tol: float = 1e-8,
    *,
    method: str = "svd",
) -> Any:
    """NumPy's factor of the covariance is also what is differentiated, unless it is not unique."""
    mean, cov = as_array(mean, np.float64), as_array(cov, np.float64)
    if mean.ndim != 1 or cov.shape != mean.shape * 2 or method not in ("svd", "eigh", "cholesky"):
        raise ValueError("mean must be a vector, cov square and as long, and the method known")
    shape = (*np.broadcast_shapes(() if size is None else static(size)), len(mean))
    if method == "cholesky":
        return mean + draw("standard_normal", shape) @ np.linalg.cholesky(cov).T

    def factor(matrix: Any) -> tuple[Any, Any]:
        if method == "eigh":
            values, vectors = np.linalg.eigh(matrix)
        else:
            vectors, values, _ = np.linalg.svd(matrix)
        return vectors * np.sqrt(abs(values)), values

    def transported() -> list[Value]:
        lower = wrap(emit(Cholesky(), cov.value)[0])
        turn = wrap(emit(TriangularSolve(lower=True), _held(lower).value, root.value)[0])
        return [differentiated_as(root.value, (lower @ turn).value)]

    root, values = factor(_held(cov))
    if check_valid != "ignore":
        error = ValueError if check_valid == "raise" else TraceError
        is_valid = np.isclose(root @ root.T, cov, tol, tol)
        require(is_valid, "covariance is not symmetric positive-semidefinite.", error)
    is_tied = (abs(np.diff(values)) <= _TIED * values.max()).any()
    (moving,) = cond(is_tied.value, transported, lambda: [factor(cov)[0].value])
    return mean + draw("standard_normal", shape) @ wrap(moving).T


def _held(x: Any) -> Any:
    return wrap(ops.apply("stop_gradient", x.value))


def _permutation(draw: Draw, x: Any, axis: int = 0) -> Any:
    array = as_array(x)
    if not array.ndim:
        return draw("permutation", x)
    return call(np.take, array, draw("permutation", array.shape[axis]), axis=axis)


def _shuffle(draw: Draw, x: Any, axis: int = 0) -> None:
    if isinstance(x, np.ndarray):
        x[...] = _permutation(draw, x, axis)
    else:
        x[:] = elements(x, draw("order", len(x)))


def _choice(
    draw: Draw,
    a: Any,
    size: Any = None,
    replace: Any = True,
    p: Any = None,
    axis: int = 0,
    **options: Any,
) -> Any:
    if not isinstance(a, np.ndarray | list | tuple) or not as_array(a).ndim:
        return draw("choice", a, size, replace, p, **options)
    array = as_array(a)
    chosen = draw("choice", array.shape[axis], size, replace, p, **options)
    return array[(*[slice(None)] * range(array.ndim)[axis], chosen)]


def _sample(draw: Draw, population: Any, k: Any, **options: Any) -> list[Any]:
    return elements(population, draw("sample", range(len(population)), k, **options))


NUMPY_FORMS: dict[str, Callable[..., Any]] = {
    "choice": _choice,
    "exponential": _exponential,
    "laplace": _laplace,
    "lognormal": _lognormal,
    "normal": _normal,
    "permutation": _permutation,
    "shuffle": _shuffle,
    "uniform": _uniform,
}
PYTHON_FORMS: dict[str, Callable[..., Any]] = {
    "choice": lambda draw, seq: element(seq, draw("choice", range(len(seq)))),
    "gauss": lambda draw, mu=0.0, sigma=1.0: mu + draw("gauss", 0.0, 1.0) * sigma,
    "sample": _sample,
    "shuffle": _shuffle,
    "uniform": lambda draw, a, b: a + (b - a) * draw("random"),
}
