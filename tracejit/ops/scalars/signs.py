"""Magnitudes, signs and the parts of complex numbers.

The cotangent of a complex z is dL/dx + i dL/dy. These functions are not holomorphic, so each
states its adjoint.
"""

from typing import Any

import numpy as np

from tracejit.ops.elementwise import Term, call, define
from tracejit.ops.primitive import Array
from tracejit.ops.scalars.arithmetic import scale, unchanged, where
from tracejit.ops.scalars.logic import predicate


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def _complex_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"c{2 * dtype.itemsize}")


def _evaluate_complex(real: Array, imaginary: Array) -> Array:
    result = np.empty(np.broadcast(real, imaginary).shape, _complex_dtype(real.dtype))
    result.real, result.imag = real, imaginary
    return result


def _sign(x: Term) -> Term:
    if x.dtype.kind == "u":
        return call("minimum", x, 1)
    return where(x > 0, 1, where(x < 0, -1, abs(x)))


def _inverse_or_zero(z: Term) -> Term:
    return where(z.equals(0), 0, 1 / z)


def _absolute_partial(t: Term, x: Term, out: Term) -> Term:
    change = scale(t, call("sign", x).conjugate())
    return call("real", change) if x.dtype.kind == "c" else change


def _angle_partial(t: Term, z: Term, *_: Term) -> Term:
    return call("imag", scale(t, _inverse_or_zero(z)))


def _sign_partial(t: Term, z: Term, out: Term) -> Term | None:
    """The part of `t` along the unit circle: a projection, and so its own adjoint."""
    return scale(call("complex", 0, _angle_partial(t, z)), out) if z.dtype.kind == "c" else None


def _conjugated(t: Term, *_: Term) -> Term:
    return t.conjugate()


define(
    "absolute",
    1,
    "biufc",
    _absolute_partial,
    adjoints=[lambda t, x, out: scale(t.astype(x.dtype), call("sign", x))],
    result=real_dtype,
)
define("fabs", 1, "f", _absolute_partial, expansion=abs)
define("sign", 1, "iufc", _sign_partial, adjoints=[_sign_partial], expansion=_sign, cost=4)
define("signbit", 1, "f", result=predicate, expansion=lambda x: call("to_bits", x) < 0)
define("copysign", 2, "f", lambda t, x, y, out: scale(t, call("sign", x) * call("copysign", 1, y)))
define(
    "heaviside",
    2,
    "f",
    None,
    lambda t, x, middle, out: where(x.equals(0), t, 0),
    expansion=lambda x, middle: where(x > 0, 1, where(x < 0, 0, where(x.equals(0), middle, x))),
    cost=6,
)

define("conjugate", 1, "iufc", _conjugated, adjoints=[_conjugated], expansion=unchanged)
define(
    "real",
    1,
    "c",
    lambda t, z, out: call("real", t),
    adjoints=[lambda t, z, out: call("complex", t, 0)],
    result=real_dtype,
    cost=0,
)
define(
    "imag",
    1,
    "c",
    lambda t, z, out: call("imag", t),
    adjoints=[lambda t, z, out: call("complex", 0, t)],
    result=real_dtype,
    cost=0,
)
define(
    "complex",
    2,
    "f",
    lambda t, x, y, out: call("complex", t, 0),
    lambda t, x, y, out: call("complex", 0, t),
    adjoints=[lambda t, x, y, out: call("real", t), lambda t, x, y, out: call("imag", t)],
    evaluate=_evaluate_complex,
    result=_complex_dtype,
    cost=0,
)
define(
    "angle",
    1,
    "fc",
    lambda t, z, out: _angle_partial(t, z) if z.dtype.kind == "c" else None,
    adjoints=[
        lambda t, z, out: (
            scale(call("complex", 0, t), _inverse_or_zero(z).conjugate())
            if z.dtype.kind == "c"
            else None
        )
    ],
    result=real_dtype,
    expansion=lambda x: call("arctan2", 0, x),
    cost=45,
)
