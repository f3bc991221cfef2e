"""Linear filters from `scipy.ndimage`: SciPy's own Python, over new versions of its C routines."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.ndimage import _filters

from tracejit.rules.numpy.windows import slide
from tracejit.tracing.array import as_array, call, rule
from tracejit.tracing.array.borrowing import borrow, borrowed, helper
from tracejit.tracing.array.keys import known_contents

# np.pad's name for each of SciPy's codes.
_MODES = {
    0: "edge",
    1: "wrap",
    2: "symmetric",
    3: "reflect",
    4: "constant",
    5: "wrap",
    6: "constant",
}
_STENCIL_TAPS = 27  # A fixed kernel up to this size becomes a sum of shifted slices.

borrow(ndimage.correlate, ndimage.convolve, ndimage.correlate1d, ndimage.convolve1d)
borrow(ndimage.gaussian_filter, ndimage.gaussian_laplace, ndimage.gaussian_gradient_magnitude)
borrow(ndimage.uniform_filter, ndimage.uniform_filter1d)
borrow(ndimage.laplace, ndimage.sobel, ndimage.prewitt)


@helper("_normalize_sequence")
def for_each_axis(value: Any, rank: int) -> list[Any]:
    """SciPy's takes a traced number for a sequence."""
    values = [value] * rank if isinstance(value, str) or not np.iterable(value) else list(value)
    if len(values) != rank:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return values


@helper("may_share_memory")
def _overlap_matters(*arrays: Any) -> bool:
    """A traced result is complete before it is written, so no temporary is needed."""
    return False


def _filtered(
    x: Any, weights: Any, mode: int, fill: Any, origins: Sequence[Any], sparse: bool
) -> Any:
    """In float64, as SciPy computes. With `sparse`, a weight of zero hides a NaN."""
    if not x.size:
        return x
    before = [
        m // 2 + operator.index(origin) for m, origin in zip(weights.shape, origins, strict=True)
    ]
    widths = [(b, m - 1 - b) for b, m in zip(before, weights.shape, strict=True)]
    options = {"constant_values": fill} if _MODES[mode] == "constant" else {}
    padded = call(np.pad, x.astype(float), widths, _MODES[mode], **options)
    known = known_contents(weights.value)
    if known is None or known.size > _STENCIL_TAPS:
        return slide(padded, weights, [0] * x.ndim, x.shape, skips_zeros=sparse)
    terms = [
        weight * padded[tuple(slice(k, k + n) for k, n in zip(tap, x.shape, strict=True))]
        for tap, weight in np.ndenumerate(known)
        if weight or not sparse
    ]
    return sum(terms[1:], terms[0]) if terms else np.zeros_like(x)


@helper("_nd_image")
class _Routines:
    @staticmethod
    def correlate(x: Any, weights: Any, out: Any, mode: int, fill: Any, origins: Any) -> None:
        out[...] = _filtered(x, np.where(weights == weights, weights, 0), mode, fill, origins, True)

    @staticmethod
    def correlate1d(
        x: Any, weights: Any, axis: int, out: Any, mode: int, fill: Any, origin: Any
    ) -> None:
        kernel = weights.reshape([-1 if k == axis else 1 for k in range(x.ndim)])
        origins = [origin if k == axis else 0 for k in range(x.ndim)]
        out[...] = _filtered(x, kernel, mode, fill, origins, False)

    @staticmethod
    def uniform_filter1d(
        x: Any, size: Any, axis: int, out: Any, mode: int, fill: Any, origin: Any
    ) -> None:
        sums = call(np.zeros, x.shape)
        _Routines.correlate1d(x, call(np.ones, size), axis, sums, mode, fill, origin)
        out[...] = sums / size


@rule(ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    """Only the radius is guarded, so `sigma` has a derivative."""
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    if not isinstance(radius, int | np.integer) or radius < 0:
        raise ValueError("Radius must be a nonnegative integer.")
    kernel = borrowed(_filters._gaussian_kernel1d)(as_array(sigma, float), order, int(radius))
    return call(ndimage.correlate1d, input, kernel[::-1], axis, output, mode, cval)
