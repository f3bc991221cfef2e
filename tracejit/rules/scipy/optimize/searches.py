"""Runs one of SciPy's searches on the compiled function, and judges where it ended."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Value
from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import BOOL
from tracejit.ops.scalars.arithmetic import where
from tracejit.rules.scipy.solving import (
    WHOLE,
    Closure,
    Message,
    Words,
    hosted,
    require_varying,
    with_arguments,
)
from tracejit.tracing import trees
from tracejit.tracing.array import Flavour, Tracer, static, to_value, wrap
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.trees import Abstract

_DERIVATIVES = "fprime", "fprime2", "jac", "hess"
_TOLERANCES = "xtol", "tol"
# Of the size of the point: how far Newton's method may still move one that SciPy accepts, or not.
_ACCEPTED, _REJECTED = 1e-2, 1e-5


class Found(NamedTuple):
    """What a search gave. `reach` is as in `Root`."""

    function: Closure
    x: Value
    reach: Value
    report: dict[str, Any]


class Ending(NamedTuple):
    """What is read from SciPy's result."""

    x: Any
    success: Any = True
    status: Any = 0
    nfev: Any = 0
    nit: Any = 0
    message: str = ""

    @classmethod
    def of(cls, result: Any) -> "Ending":
        return cls(**{name: result[name] for name in cls._fields if name in result})


def real_point(x: Any) -> Value:
    value = to_value(x)
    if value.dtype.kind == "c":
        refuse("solves for complex unknowns", "Solve for their real and imaginary parts.")
    return ops.convert(value, float)


def search(
    function: Any,
    given: dict[str, Any],
    like: Abstract,
    read: Callable[[Any], Ending],
    floor: float,
) -> Found:
    """`given` starts with the user's function. `floor` is an error that SciPy allows near zero."""
    first, *_ = given
    if given.get("callback") is not None:
        refuse(f"gives {function.__name__} a callback", "Leave it out.")
    options = {name: x for name, x in given.items() if name not in ("args", "kwargs")}
    users = {name: given[name] for name in (first, *_DERIVATIVES) if callable(given.get(name))}
    for name in _DERIVATIVES:
        if name in given and name not in users and static(given[name]) is True:
            users |= {first: _part(given[first], 0), name: _part(given[first], 1)}
    for name, each in users.items():
        options[name] = Closure.traced(with_arguments(each, given), like)
    closure, words = options[first], Words()
    if closure.result.dtype.kind == "c":
        refuse("solves an equation with complex values", "Take its real and imaginary parts.")
    leaves = trees.flatten([x for name, x in options.items() if name not in users])[0]
    require_varying(*closure.outer, *(x.value for x in leaves if isinstance(x, Tracer)))

    def run(real: dict[str, Any]) -> list[Any]:
        *numbers, message = read(function(**real))
        return [*numbers, words.number(message)]

    types = [like.type, ArrayType((), BOOL), *[WHOLE] * 4]
    x, *numbers, message = hosted(function.__name__, run, options, types)
    report = dict(zip(Ending._fields[1:], (wrap(x, Flavour.PYTHON) for x in numbers), strict=False))
    size = _largest(x) + (_largest(real_point(given["x0"])) if given.get("x0") is not None else 0)
    allowed = [_largest(real_point(given[x])) for x in _TOLERANCES if given.get(x) is not None]
    accepted = _ACCEPTED * size + sum(allowed, Term(ops.constant(floor))) * 2
    reach = where(Term(numbers[0]), accepted, _REJECTED * size + floor * 1e-2)
    return Found(closure, x, reach.value, report | {"message": Message(words.text, message)})


def _part(function: Callable[..., Any], k: int) -> Callable[..., Any]:
    return lambda *args, **options: function(*args, **options)[k]


def _largest(x: Value) -> Term:
    return call("maximum", Term(ops.reduce("maximum", abs(Term(x)).value, range(x.ndim))), 0.0)


def scalar(flavour: Flavour = Flavour.SCALAR) -> Abstract:
    return Abstract(ArrayType((), np.dtype(float)), flavour)


def shaped_like(x0: Any, flat: bool) -> Abstract:
    start = real_point(x0)
    return Abstract(ArrayType((start.size,) if flat else start.shape, start.dtype), Flavour.ARRAY)
