"""The `cmath` module on traced numbers: Python numbers out, with Python's errors."""

import cmath
import functools
import math
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.rules.numpy.python_math import as_float, math_rule
from tracejit.tracing.array import call, to_number, to_value
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.numbers import COMPLEX
from tracejit.tracing.array.tracer import NumberTracer, ScalarTracer, Tracer

_NAMES = "acos acosh asin asinh atan atanh cos cosh exp log10 sin sinh sqrt tan tanh"
# From a finite number these reach infinity only at a pole. The others do so by overflow.
_WITH_POLES = (np.arctan, np.arctanh, np.log, np.log10)


def _as_complex(z: Any) -> Any:
    return ScalarTracer(to_value(to_number(z, complex) if isinstance(z, Tracer) else z, COMPLEX))


def _evaluate(ufunc: np.ufunc, z: Any, /) -> NumberTracer:
    z = _as_complex(z)
    result = ufunc(z)
    bounded = np.isfinite(result) | ~np.isfinite(z)
    if ufunc in _WITH_POLES:
        require(bounded, "math domain error")
    else:
        require(bounded, "math range error", OverflowError)
    require(~np.isnan(result) | np.isnan(z), "math domain error")
    return NumberTracer(result.value)


def _classify(ufunc: np.ufunc, z: Any, /) -> NumberTracer:
    return NumberTracer(ufunc(_as_complex(z)).value)


for _name in _NAMES.split():
    _ufunc = getattr(np, _name)
    math_rule(getattr(cmath, _name))(functools.partial(_evaluate, _ufunc))
for _ufunc in (np.isfinite, np.isinf, np.isnan):
    math_rule(getattr(cmath, _ufunc.__name__))(functools.partial(_classify, _ufunc))


@math_rule(cmath.log)
def log(z: Any, base: Any = None, /) -> Any:
    return _evaluate(np.log, z) if base is None else log(z) / log(base)


@math_rule(cmath.phase)
def phase(z: Any, /) -> Any:
    z = _as_complex(z)
    return call(math.atan2, z.imag, z.real)


@math_rule(cmath.polar)
def polar(z: Any, /) -> tuple[Any, Any]:
    return NumberTracer(abs(_as_complex(z)).value), phase(z)


@math_rule(cmath.rect)
def rect(r: Any, phi: Any, /) -> NumberTracer:
    parts = [as_float(r) * call(function, as_float(phi)) for function in (math.cos, math.sin)]
    return NumberTracer(ops.apply("complex", *[part.value for part in parts]))
