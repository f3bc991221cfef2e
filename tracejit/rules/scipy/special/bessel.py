"""The Bessel functions that are no plain call to one of SciPy's loops."""

from typing import Any

import numpy as np
from scipy import special

from tracejit import ops
from tracejit.ops.ufuncs import find_ufunc
from tracejit.rules.scipy.special.ufuncs import formula, whole_part
from tracejit.tracing.array import as_array, call, rule, wrap
from tracejit.tracing.array.borrowing import borrow


def _second_kind(name: str, order: Any, x: Any) -> Any:
    order = order if isinstance(order, int) else order.astype(float).value
    return wrap(ops.apply(f"{name}_moment", 0, 0, order, x.astype(float).value))


formula(special.kv)(lambda v, x: _second_kind("kv", v, x))
formula(special.kve)(lambda v, x: _second_kind("kve", v, x))
formula(special.kn)(lambda n, x: _second_kind("kv", whole_part(n), x))
formula(special.k0)(lambda x: _second_kind("kv", 0, x))
formula(special.k1)(lambda x: _second_kind("kv", 1, x))
formula(special.k0e)(lambda x: _second_kind("kve", 0, x))
formula(special.k1e)(lambda x: _second_kind("kve", 1, x))
borrow(special.jvp, special.yvp, special.ivp, special.kvp, special.h1vp, special.h2vp)


def _define_spherical(name: str, parity: int) -> None:
    """`parity` is that of the even orders, or 0. SciPy's loops take no negative real argument."""

    @rule(getattr(special, name))
    def spherical(n: Any, z: Any, derivative: Any = False) -> Any:
        ufunc = find_ufunc(f"_{name}_d" if derivative else f"_{name}")
        n, z = as_array(n).astype(np.long), as_array(z)
        if z.dtype.kind == "c":
            return call(ufunc, n, z)
        if not parity:
            return np.where(z >= 0, call(ufunc, n, z), call(ufunc, n, z + 0j).real)[()]
        value = call(ufunc, n, np.where(z >= 0, z, -z)).astype(float)
        is_odd = (n % 2 == 1) ^ (parity < 0) ^ bool(derivative)
        return np.where((z < 0) & is_odd, -value, value)[()]


for _kind, _parity in {"j": 1, "y": -1, "i": 1, "k": 0}.items():
    _define_spherical(f"spherical_{_kind}n", _parity)
