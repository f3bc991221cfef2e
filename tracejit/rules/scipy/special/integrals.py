"""Complete elliptic integrals and the Bessel functions K, by fixed numbers of smooth steps.

Derivatives of every order, and in the order of K too, come from differentiating those steps.
"""

from typing import Any

import numpy as np
from scipy import special

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.rules.scipy.special.ufuncs import entry, formula
from tracejit.tracing.array import call

_MEANS = 13  # The arithmetic and geometric means of 1 and any float64 root agree by then.
_NODES = 192
_NEGLIGIBLE = 40.0  # how far the logarithm of the integrand falls before it is cut off


def _elliptic(complement: Any) -> tuple[Any, Any]:
    """K and E of the parameter `1 - complement`, by the arithmetic-geometric mean."""
    p = complement.astype(float)
    a, b, rest = 1.0, np.sqrt(p), (1 + p) / 2
    for k in range(_MEANS):
        gap = (a - b) / 2
        a, b, rest = (a + b) / 2, np.sqrt(a * b), rest - 2.0**k * gap * gap
    first = np.pi / (2 * a)
    return (
        np.where(p == 0, np.inf, first),
        np.where(p == 0, 1, np.where(p == np.inf, np.inf, first * rest)),
    )


formula(special.ellipk)(lambda m: _elliptic(1 - m)[0])
formula(special.ellipkm1)(lambda p: _elliptic(p)[0])
formula(special.ellipe)(lambda m: _elliptic(1 - m)[1])


def _bessel_k(order: Any, x: Any, scaled: bool) -> Any:
    """The trapezoid rule on `exp(-x cosh t) cosh(order t)`, which converges geometrically."""
    v, x = order.astype(float), x.astype(float)
    reach = np.zeros_like(v + x)
    for _ in range(4):
        reach = 2 * np.arcsinh(np.sqrt((_NEGLIGIBLE + abs(v) * reach) / (2 * x)))
    step = entry("stop_gradient")(reach / _NODES)
    coarse = (step > 0.27) | (step * step * np.hypot(v, x) > 0.3)
    message = (
        "tracejit cannot compute a Bessel function K accurately at so small an x for its order."
    )
    ops.check((~(coarse & (x > 0) & np.isfinite(v + x))).value, TraceError, message)
    t = step[..., None] * call(np.arange, 0.5, _NODES)
    decay = -2 * x[..., None] * np.sinh(t / 2) ** 2 - (0 if scaled else x[..., None])
    growth = v[..., None] * t
    # From 20 on, cosh is an exponential. What is beyond that joins the other, lest it overflow.
    beyond = entry("stop_gradient")(growth - np.clip(growth, -20, 20))
    total = step * (np.exp(decay + abs(beyond)) * np.cosh(growth - beyond)).sum(-1)
    return np.where(x == 0, np.inf, np.where((x == np.inf) & (v == v), 0, total))


formula(special.kv)(lambda v, x: _bessel_k(v, x, False))
formula(special.kve)(lambda v, x: _bessel_k(v, x, True))
formula(special.k0)(lambda x: _bessel_k(np.zeros_like(x), x, False))
formula(special.k1)(lambda x: _bessel_k(np.ones_like(x), x, False))
formula(special.k0e)(lambda x: _bessel_k(np.zeros_like(x), x, True))
formula(special.k1e)(lambda x: _bessel_k(np.ones_like(x), x, True))
