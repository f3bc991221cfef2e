"""Writes docs/coverage.md from the table of rules: `python -m tools.coverage_page`."""

import importlib
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from tracejit.tracing.array import find_rule

PAGE = Path(__file__).parents[1] / "docs" / "coverage.md"
NAMESPACES = """numpy numpy.ndarray numpy.linalg numpy.fft numpy.emath numpy.lib.stride_tricks
numpy.polynomial numpy.polynomial.polynomial numpy.polynomial.chebyshev numpy.polynomial.legendre
numpy.polynomial.laguerre numpy.polynomial.hermite numpy.polynomial.hermite_e math cmath
scipy.special scipy.stats scipy.linalg scipy.fft scipy.fftpack scipy.integrate scipy.interpolate
scipy.optimize scipy.signal scipy.ndimage scipy.spatial scipy.spatial.distance
scipy.spatial.transform scipy.sparse scipy.sparse.linalg""".split()  # noqa: SIM905

INTRODUCTION = """\
# Coverage

This page lists the NumPy and SciPy functions that have a *rule*: tracejit's own implementation,
which it compiles and differentiates. [Most others work too](packages.md#functions-with-no-rule).

`python -m tools.coverage_page` writes this page from the table of rules, here for {versions}.

A listed class may be made in the function from traced values, or be captured and applied to them.
The methods of a captured `ShortTimeFFT` take traced values too.

## Where results may differ

| Function | Difference |
|---|---|
| `sort`, `argsort`, `partition`, `argpartition`, `unique_values` | NumPy leaves the order of ties, and within a partition, undefined. Here the result is fully and stably sorted |
| `searchsorted`, `interp` | Only sorted tables give NumPy's answer |
| `einsum` | Operands are multiplied two at a time, and summed as early as possible. So an infinite operand may give infinity where NumPy's order gives NaN |
| Fourier, cosine and sine transforms | An infinite element may give NaN where the library gives infinity, or the reverse |
| `RegularGridInterpolator` and `interpn`, with a spline method | One that is made from traced values solves for its spline directly. SciPy's default solver stops at a relative residual of 1e-5 |
| `Rotation.as_euler` | At gimbal lock there is no warning, and the derivative is NaN |
| `Rotation.mean` | The quaternion may have the other sign |
| Copies of a byte-swapped array, such as `x.copy()` and `x[indices]` | They hold the same values in the machine's byte order, which is also what `x.dtype` reports |

## Memory layout

Inside a compiled function, each array has the strides that NumPy or SciPy would give it. So `ravel`
and `reshape` give a view just where they do there: `scipy.linalg.cholesky(a)` is in Fortran order,
and its `ravel()` is a copy. To learn this for SciPy, `np.linalg` and a few other functions, tracejit
calls the real function on sample arrays while tracing.

The layout is unknown for a real `logm`, for the `y` of `solve_ivp`, and for a call that the samples
do not suit, such as `eigh` with `subset_by_value`. Such an array works as any other, and only code
that would show its layout is refused. `.copy()` gives it C order.

## What is compiled again

A result whose length depends on the data is traced for each length, and
[shares code](limits.md#new-lengths) between them: `unique` and the
set functions, `argwhere`, `bincount` beyond `minlength`, and `repeat` with traced counts. Each radius of
`gaussian_filter` with a traced `sigma`, and each degree of an orthogonal polynomial, may compile again.
`apply_along_axis` and `vectorize` trace one call for each slice or element.

## What is refused

Some of these cases still give a value, by [calling the library](packages.md#functions-with-no-rule).
The others raise `TraceError`, as does a derivative through such a call.

| Function | Limit |
|---|---|
| `quantile`, `percentile` | No `weights` |
| `ufunc.at` | With indices that may repeat, only `add`, `subtract` and functions whose order does not matter, such as `maximum`. No floats into an integer array |
| `arange` | No complex or bool range |
| `ndarray.view`, `sliding_window_view` | No other dtype, and no `writeable=True` |
| `x[mask] = y`, `x.flat[key] = y`, `place`, `fill_diagonal` | No source that is a view of the destination, if NumPy's loop would change one of its elements before reading it. That is found at run time |
| `ravel("K")`, `ravel("A")`, `flags`, `strides`, and a write that tells whether `ravel` or `reshape` gave a view | Not where the library's [memory layout](#memory-layout) depends on the data |
| `histogram` | No rule such as `bins="auto"` |
| `poly1d`, `roots`, arithmetic on series | A traced end coefficient of exactly zero, which NumPy drops along with its derivative |
| `scipy.special` | A few functions have [no derivative](numerics.md#functions-that-scipy-computes) |
| `scipy.stats` | See [Distributions](distributions.md). Summaries take only `nan_policy="propagate"` |
| `splrep`, `UnivariateSpline`, `RectBivariateSpline`, `make_smoothing_spline` | From traced data, only with `s=0`, given knots or a given `lam`. A captured spline may be of any kind |
| `RBFInterpolator` | No `neighbors` |
| `Rotation` | No `as_davenport` or `reduce` |
| `lti` and the other linear systems | No traced leading coefficient of exactly zero in a denominator, or in a numerator whose `num` or `zeros` is read. Responses allow one in the numerator |
| `butter` and the other filter designs, `firwin`, `ShortTimeFFT` | Cut-offs and signals may be traced, but not ripples or windows. No analog `sos` |
| An interpolator or `Slerp` that is made from traced values | Only a B-spline can be returned or stored |
| `scipy.sparse`, `scipy.optimize`, `scipy.integrate` | See [Solvers](solvers.md) |
"""  # noqa: E501


def versions() -> str:
    numpy_release, scipy_release = (".".join(m.__version__.split(".")[:2]) for m in (np, scipy))
    return f"NumPy {numpy_release} and SciPy {scipy_release}"


def namespace(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        parent, _, last = name.rpartition(".")
        return getattr(importlib.import_module(parent), last)


def is_traced(item: Any) -> bool:
    """A function with a rule, or an object such as `np.r_` whose indexing has one."""
    indexing = None if isinstance(item, np.ndarray) else getattr(type(item), "__getitem__", None)
    return bool(find_rule(item) or find_rule(indexing))


def traced_names(space: Any) -> Iterator[str]:
    names = set(getattr(space, "__all__", None) or dir(space))
    for name in sorted(names, key=lambda n: (n.lower(), n)):
        if not name.startswith("_") and name in vars(space) and is_traced(getattr(space, name)):
            yield name


def render() -> str:
    spaces = {name: namespace(name) for name in NAMESPACES}
    sections = [INTRODUCTION.format(versions=versions())]
    for name, space in spaces.items():
        if names := [f"`{found}`" for found in traced_names(space)]:
            sections.append(f"## {name}\n\n{textwrap.fill(', '.join(names), 100)}\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(render())
