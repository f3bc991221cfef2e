"""Draws with traced parameters, as functions of draws that have none.

NumPy and Python compute each of these in just this way, so the numbers are the same, and the
parameters can be differentiated. Each form takes `draw(method, ...)`, then the method's arguments.
The method `order` gives the permutation that `shuffle` makes of a list of some length.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.tracing.array import as_array, call, static, to_number
from tracejit.tracing.capture.containers import element, elements

Draw = Callable[..., Any]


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
