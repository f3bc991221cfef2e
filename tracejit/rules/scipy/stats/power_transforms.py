"""Box-Cox and Yeo-Johnson transforms. Fits start at 0, where SciPy's own code takes a short cut."""

from typing import Any

import numpy as np
from scipy import special, stats

from tracejit.tracing.array import as_array, call, result_type, rule
from tracejit.tracing.core.refusal import refuse


def _sample(data: Any, power: Any, axis: Any, nan_policy: Any) -> tuple[Any, Any]:
    if power is None or nan_policy != "propagate":
        refuse("leaves the power to SciPy, or omits NaN", "Pass the power, and only numbers.")
    x = as_array(data, result_type(data, power, 0.0))
    return (x.reshape(-1), 0) if axis is None else (x, axis)


@rule(stats.yeojohnson)
def yeojohnson(x: Any, lmbda: Any = None, *, nan_policy: Any = "propagate") -> Any:
    x, _ = _sample(x, lmbda, 0, nan_policy)
    rising, falling = np.where(x >= 0, x, 0), np.where(x >= 0, 0, -x)
    sides = call(special.boxcox1p, rising, lmbda), -call(special.boxcox1p, falling, 2 - lmbda)
    return np.where(x >= 0, *sides).astype(x.dtype)


@rule(stats.yeojohnson_llf)
def yeojohnson_llf(
    lmb: Any, data: Any, *, axis: Any = 0, nan_policy: Any = "propagate", keepdims: Any = False
) -> Any:
    x, axis = _sample(data, lmb, axis, nan_policy)
    variance = yeojohnson(x, lmb).var(axis, keepdims=keepdims)
    stretch = np.where(x >= 0, 1, -1) * np.log1p(abs(x))
    result = (lmb - 1) * stretch.sum(axis, keepdims=keepdims) - x.shape[axis] / 2 * np.log(variance)
    return np.where(variance < np.finfo(x.dtype).tiny, np.inf, result).astype(x.dtype)[()]


@rule(stats.boxcox_llf)
def boxcox_llf(
    lmb: Any, data: Any, *, axis: Any = 0, keepdims: Any = False, nan_policy: Any = "propagate"
) -> Any:
    """Measured from the largest power, so that none overflows."""
    x, axis = _sample(data, lmb, axis, nan_policy)
    unit = np.where(lmb > 0, x.max(axis, keepdims=True), x.min(axis, keepdims=True))
    spread = np.log(call(special.boxcox, x / unit, lmb).var(axis, keepdims=True))
    spread = spread + 2 * lmb * np.log(unit)
    result = (lmb - 1) * np.log(x).sum(axis, keepdims=True) - x.shape[axis] / 2 * spread
    return result.sum(axis, keepdims=keepdims).astype(x.dtype)
