"""Derivatives of elementary functions, as functions of their own.

Each could be written out where it is used, but the chain rule applied to that formula would cancel
or leave the range. As an entry it states the second derivative directly. Complex forms keep the
sign of a zero, so on a branch cut they belong to the same side as the value.
"""

import numpy as np

from tracejit.ops.elementwise import Formula, Partial, Term, call, define
from tracejit.ops.primitive import Array
from tracejit.ops.scalars.arithmetic import scale, scale_both, where
from tracejit.ops.scalars.formulas import define_formula


def along(name: str) -> Partial:
    """The partial of a function whose slope is defined here."""
    return lambda t, x, out: scale(t, call(f"{name}_slope", x))


def times_i(z: Term) -> Term:
    return call("complex", -call("imag", z), call("real", z))


def _shifted(x: Term, number: float) -> Term:
    """Adding a complex number would turn an imaginary -0.0 into 0.0."""
    if x.dtype.kind == "f":
        return x + number
    return call("complex", call("real", x) + number, call("imag", x))


def _over_roots(a: Term, b: Term) -> Term:
    return 1 / (call("sqrt", a) * call("sqrt", b))


def _arcsin(x: Term) -> Term:
    if x.dtype.kind == "f":
        return 1 / call("sqrt", (1 - x) * (1 + x))
    return _over_roots(_shifted(-x, 1), _shifted(x, 1))


def _arcsinh(x: Term) -> Term:
    return 1 / call("hypot", x, 1) if x.dtype.kind == "f" else _arcsin(times_i(x))


def _arctanh(x: Term) -> Term:
    return 1 / ((1 - x) * (1 + x)) if x.dtype.kind == "f" else 1 / (1 - x) / (1 + x)


def _arctan(x: Term) -> Term:
    return 1 / (1 + x * x) if x.dtype.kind == "f" else _arctanh(times_i(x))


def _evaluate_tanh_complement(x: Array) -> Array:
    decay = np.exp(-2 * np.abs(x))
    return 2 * decay / (1 + decay)


def _tanh(x: Term) -> Term:
    if x.dtype.kind == "f":
        # Being read twice, it is stored, and by the loop of tanh(x), which shares its work.
        complement = call("tanh_complement", x)
        return complement * (2 - complement)
    decay = call("exp", where(call("real", x) > 0, -x, x))
    return call("square", 2 * decay / (1 + decay * decay))


def _define_slope(name: str, slope: Formula, curvature: Formula, cost: int, kinds: str) -> None:
    define_formula(
        f"{name}_slope",
        lambda t, x, out: scale(t, curvature(x, out)),
        kinds=kinds,
        expansion=slope,
        cost=cost,
    )


def _times_cube(x: Term, out: Term) -> Term:
    return scale_both(x, out) * out * out


_define_slope("arcsin", _arcsin, _times_cube, 21, "fc")
_define_slope("arcsinh", _arcsinh, lambda x, out: -_times_cube(x, out), 36, "fc")
_define_slope(
    "arccosh",
    lambda x: _over_roots(_shifted(x, -1), _shifted(x, 1)),
    lambda x, out: -_times_cube(x, out),
    31,
    "fc",
)
_define_slope("arctan", _arctan, lambda x, out: -2 * scale_both(x, out) * out, 10, "fc")
_define_slope("arctanh", _arctanh, lambda x, out: 2 * scale_both(x, out) * out, 11, "fc")
_define_slope("tanh", _tanh, lambda x, out: -2 * call("tanh", x) * out, 26, "fc")
_define_slope(
    "expit",
    lambda x: call("expit", x) * call("expit_complement", x),
    lambda x, out: -call("tanh", 0.5 * x) * out,
    30,
    "f",
)
# 1 - tanh(|x|). A back end may give zero for a result that is nearly subnormal.
define(
    "tanh_complement",
    1,
    "f",
    lambda t, x, out: scale(t, -call("sign", x) * call("tanh_slope", x)),
    evaluate=_evaluate_tanh_complement,
    cost=24,
)
