"""Every ufunc of `scipy.special` takes its values from SciPy's loop, unless it has a formula.

The modules of formulas are imported here, so that they come first.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

from tracejit.ops.ufuncs import SLOPES
from tracejit.rules.scipy.special import bessel, combinatorics, cumulative, integrals, orthogonal
from tracejit.rules.scipy.special.ufuncs import by_scipy, formula, whole_part
from tracejit.tracing.array import ufunc_rule, wrap
from tracejit.tracing.array.borrowing import borrow
from tracejit.tracing.array.registry import RULES

__all__ = ["BY_SCIPY", "bessel", "combinatorics", "cumulative", "integrals", "orthogonal"]

_PRIVATE = [name for name in SLOPES if name.startswith(("_lambertw", "_riemann", "_spherical"))]
_FOUND = [(getattr(special._ufuncs, name, None), name) for name in (*special.__all__, *_PRIVATE)]
BY_SCIPY = {
    ufunc: name if name in _PRIVATE else ufunc.__name__
    for ufunc, name in _FOUND
    if isinstance(ufunc, np.ufunc) and not ufunc.signature and ufunc not in RULES
}
for _ufunc, _name in BY_SCIPY.items():
    ufunc_rule(_ufunc, partial(by_scipy, _name))


def _of_whole_order(name: str, n: Any, x: Any) -> Any:
    """SciPy's loop for floats would warn as it truncates, which a step cannot pass on."""
    return wrap(by_scipy(name, whole_part(n).value, x.astype(float).value))


for _name in ("yn", "expn", "smirnov", "smirnovi"):
    formula(getattr(special, _name))(partial(_of_whole_order, _name))
formula(special.round)(np.rint)
borrow(special.lambertw)
