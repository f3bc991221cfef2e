"""`RBFInterpolator`: a sum of radial functions, one at each data point, and a polynomial."""

import functools
import itertools
from typing import Any

import numpy as np
from scipy import interpolate

from tracejit.rules.scipy.interpolate.bsplines import doubles
from tracejit.rules.scipy.objects import StandIn, stands_in, when_traced
from tracejit.tracing.array import as_array, call, static
from tracejit.tracing.core.refusal import refuse

# Each kernel as a function of the squared distance, and the least degree of its polynomial.
_SMOOTH = {
    "multiquadric": (lambda s: -np.sqrt(s + 1), 0),
    "inverse_multiquadric": (lambda s: 1 / np.sqrt(s + 1), 0),
    "inverse_quadratic": (lambda s: 1 / (s + 1), 0),
    "gaussian": (lambda s: np.exp(-s), 0),
}
_SCALE_FREE = {
    "linear": (lambda s: -np.sqrt(s), 0),
    "thin_plate_spline": (lambda s: s * np.log(s) / 2, 1),
    "cubic": (lambda s: s * np.sqrt(s), 1),
    "quintic": (lambda s: -s * s * np.sqrt(s), 2),
}
_KERNELS = _SMOOTH | _SCALE_FREE


def _require_all_points(neighbors: Any) -> None:
    if neighbors is not None:
        refuse("passes a traced value to an RBFInterpolator with `neighbors`", "Leave that out.")


def _radial(kernel: str, x: Any, y: Any) -> Any:
    squares = sum((x[:, None, k] - y[:, k]) ** 2 for k in range(x.shape[1]))
    function = _KERNELS[kernel][0]
    if kernel in _SMOOTH:
        return function(squares)
    return np.where(squares <= 0, 0.0, function(np.where(squares <= 0, 1.0, squares)))


def _monomials(x: Any, powers: Any) -> Any:
    one = call(np.ones, (len(x), 1))
    factors = ([x[:, k, None] for k, n in enumerate(row) for _ in range(n)] for row in powers)
    return np.hstack([one[:, :0], *(functools.reduce(np.multiply, row, one) for row in factors)])


@stands_in()
class Radial(StandIn):
    _real = interpolate.RBFInterpolator
    _fields = ("y", "kernel", "epsilon", "powers", "d_shape", "_shift", "_scale", "_coeffs")

    @classmethod
    def _read(cls, item: Any) -> Any:
        _require_all_points(item.neighbors)
        *fields, c = [getattr(item, name) for name in cls._fields]
        is_complex = np.dtype(item.d_dtype).kind == "c"
        return cls(*fields, c[:, ::2] + 1j * c[:, 1::2] if is_complex else c)

    def __call__(self, x: Any) -> Any:
        x, y, c = as_array(x, float), as_array(self.y), as_array(self._coeffs)
        if x.shape[1:] != y.shape[1:]:
            raise ValueError(f"`x` must be a 2-dimensional array with {y.shape[1]} columns.")
        c = c[:, 0] if c.shape[1] == 1 else c
        radial = _radial(self.kernel, x * self.epsilon, y * self.epsilon) @ c[: len(y)]
        trend = _monomials((x - self._shift) / self._scale, static(self.powers)) @ c[len(y) :]
        return (radial + trend).reshape(len(x), *static(self.d_shape))


@when_traced(interpolate.RBFInterpolator)
def through_points(
    y: Any,
    d: Any,
    neighbors: Any = None,
    smoothing: Any = 0.0,
    kernel: Any = "thin_plate_spline",
    epsilon: Any = None,
    degree: Any = None,
) -> Radial:
    _require_all_points(neighbors)
    y, d, kernel = call(np.ascontiguousarray, y, float), doubles(d), kernel.lower()
    if y.ndim != 2 or len(d) != len(y):
        raise ValueError("`y` must be a 2-dimensional array, and `d` must have as many rows.")
    if kernel not in (_SCALE_FREE if epsilon is None else _KERNELS):
        raise ValueError(f"`kernel` must be one of {set(_KERNELS)}, and a smooth one needs epsilon")
    epsilon = 1.0 if epsilon is None else as_array(epsilon, float)[()]
    degree, axes = _KERNELS[kernel][1] if degree is None else int(degree), range(y.shape[1])
    terms = [itertools.combinations_with_replacement(axes, n) for n in range(degree + 1)]
    powers = [[term.count(axis) for axis in axes] for term in itertools.chain(*terms)]
    if degree < -1 or len(powers) > len(y):
        raise ValueError(f"`degree` must be at least -1, with {len(powers)} data points or more.")
    low, high = y.min(0), y.max(0)
    shift, scale = (high + low) / 2, np.where(high > low, (high - low) / 2, 1.0)
    trend = _monomials((y - shift) / scale, powers)
    slack = np.diag(np.broadcast_to(as_array(smoothing, float), len(y)))
    radial = _radial(kernel, y * epsilon, y * epsilon) + slack
    system = np.block([[radial, trend], [trend.T, call(np.zeros, (len(powers),) * 2)]])
    c = np.linalg.solve(system, np.pad(d.reshape(len(y), -1), [(0, len(powers)), (0, 0)]))
    return Radial(y, kernel, epsilon, powers, d.shape[1:], shift, scale, c)
