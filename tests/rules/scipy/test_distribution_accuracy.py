"""Common distributions' values and first and second derivatives against mpmath, over their range.

An error must be small next to the result itself, or else no more than moving the arguments by a few
units of their last place would cause.
"""

import functools
import itertools
import warnings

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import tracejit as tj
from tests.exact import IS_EXHAUSTIVE, JETS, exact_jets, exponential, flattened, precision
from tests.rules.scipy.exact_distributions import CONTINUOUS, DISCRETE, SIGNED

ROWS = CONTINUOUS | DISCRETE
LEVELS = [1e-30, 1e-9, 1e-3, 0.25, 0.5 - 2**-24, 0.5, 0.875, 1 - 2**-20, 1 - 2**-45]
SCALE, NUDGE = 2.0, 2.0**-47
UNDERFLOW = -744  # of a logarithm. Beyond it SciPy may give -inf, and so may tracejit
# The relative error that is allowed, and the range of the results that are judged.
LIMITS = {np.float64: (1e-8, 1e-150, 1e150), np.float32: (1e-6, 1e-36, 1e36)}
GROUPS = {"density": "logpdf pdf", "tails": "logcdf logsf cdf sf", "quantile": "ppf isf"}


def short(x):
    """As a float32, so that both precisions share a reference, unless that would lose too much."""
    rounded = float(np.float32(x))
    return rounded if abs(1 - x) > 1e-6 and np.isclose(rounded, x, 1e-6, 0) else float(x)


def points_of(name, group):
    """Rows of x and the shapes: a fixed grid, and the bulk and flanks of a narrow distribution."""
    row, distribution, found = ROWS[name], getattr(stats, name), []
    for shapes in row.shapes:
        shapes = [short(x) for x in shapes]
        if group == "quantile":
            found += [(short(q), *shapes) for q in LEVELS]
            continue
        low, high = distribution.support(*shapes)
        with warnings.catch_warnings(action="ignore"):
            mean, variance = (0, 1) if name == "vonmises" else distribution.stats(*shapes)
        bulk = [
            mean + k * variance**0.5 for k in (-14, -6, 0.3, 3, 14) if 0 < variance < mean**2 / 99
        ]
        if name in DISCRETE:
            points = [*row.points, *np.floor([short(x) for x in bulk])]
            points = [k for k in points if low <= k <= high - (group == "tails")]
        else:
            points = [x for x in map(short, [*row.points, *bulk]) if low < x < high]
        found += [(x, *shapes) for x in dict.fromkeys(points)]
    return np.array(found, float)


def free_arguments(name, group):
    row = ROWS[name]
    held = (*row.whole, *(row.fixed if group == "tails" else ()))
    shapes = [1 + k for k in range(len(row.shapes[0])) if k not in held]
    return shapes if name in DISCRETE else [0, *shapes]


def standard_jets(name, group, point, step):
    """Of each method in the group, with no location or scale."""
    row = ROWS[name]

    def tails(*arguments):
        below, above = row.tails(*arguments)
        return (
            (mp.log(below), mp.log1p(-below)) if below < 0.5 else (mp.log1p(-above), mp.log(above))
        )

    function = {
        "density": lambda *arguments: [row.log_density(*arguments)],
        "tails": tails,
        "quantile": lambda q, *shapes: [row.quantile(q, *shapes), row.quantile(1 - q, *shapes)],
    }[group]
    jets = exact_jets(function, point, free_arguments(name, group), step)
    return jets if group == "quantile" else jets + [exponential(jet) for jet in jets]


def placed(jet, method, x, size):
    """The chain rule for a location of 0 and `SCALE`. `size=abs` sums the terms' sizes."""
    value, gradient, hessian = (
        size(jet[0]),
        size(np.pad(jet[1], (0, 2))),
        size(np.pad(jet[2], (0, 2))),
    )
    loc, scale = np.eye(len(gradient))[-2:]
    if method in ("ppf", "isf"):
        mixed = np.outer(gradient, scale)
        return (
            value * SCALE,
            gradient * SCALE + loc + scale * value,
            hessian * SCALE + mixed + mixed.T,
        )
    inner = np.diag([1.0] * (len(gradient) - 2) + [0, 0]).astype(object)
    inner[0] = size(inner[0] - loc - scale * x) / SCALE
    mixed = size(-np.outer(inner[0], scale) / SCALE)
    hessian = inner.T @ hessian @ inner + (mixed + mixed.T) * gradient[0]
    gradient, slope = gradient @ inner, size(-scale / SCALE)
    if method == "logpdf":
        return value + size(-mp.log(SCALE)), gradient + slope, hessian + np.outer(slope, slope)
    if method == "pdf":
        mixed = np.outer(gradient, slope)
        hessian = hessian + mixed + mixed.T + np.outer(slope, slope) * (2 * value)
        return value / SCALE, (gradient + slope * value) / SCALE, hessian / SCALE
    return value, gradient, hessian


def error_scales(name, group, method, point, jet):
    """The sizes of a jet's entries. A second derivative may also err by a little of the first."""
    value, gradient, hessian = (abs(part) for part in jet)
    for k, index in enumerate(free_arguments(name, group)):
        if index and 0 < point[index] < np.inf and ROWS[name].shapes is not SIGNED:
            hessian[k, k] += 1e-6 * gradient[k] / point[index]  # as a fit of its logarithm sees it
    if method in ("logcdf", "logsf") and value < 70:
        hessian = hessian + np.outer(gradient, gradient) * 1e-5
    return value, gradient, hessian


@functools.cache
def reference(name, group, point, thorough):
    """For each method, the flattened jet, and the sizes against which its errors are measured."""
    free, results = free_arguments(name, group), []
    digits, step = precision(point, thorough)
    with mp.workdps(digits):
        point = [mp.mpf(x) for x in point]
        jets = standard_jets(name, group, point, step)
        for method, jet in zip(GROUPS[group].split(), jets, strict=True):
            jet = jet[0], jet[1][free], jet[2][np.ix_(free, free)]
            sizes = error_scales(name, group, method, point, jet)
            if name in CONTINUOUS:
                jet = placed(jet, method, point[0], lambda x: x)
                sizes = placed(sizes, method, point[0], abs)
            roots = np.array([mp.sqrt(x) for x in sizes[2].diagonal()], object)
            sizes = *sizes[:2], sizes[2] + np.outer(roots, roots) * 1e-4
            results.append([flattened(jet), flattened(sizes)])
    return np.array(results)


def slack(name, group, point, thorough):
    """How far the results move when each argument is nudged. A location nudges x, even at 0."""
    centre, moved = reference(name, group, point, thorough)[:, 0], 0
    low, high = getattr(stats, name).support(*point[1:])
    for k, x in enumerate(point):
        if k - 1 not in ROWS[name].whole and (k or name in CONTINUOUS) and abs(x) < np.inf:
            is_central = not k and group != "quantile" and low < -1 < x < 1 < high
            nudged = (*point[:k], x - NUDGE * (1 if is_central else x), *point[k + 1 :])
            moved = moved + abs(reference(name, group, nudged, thorough)[:, 0] - centre)
    return moved


def traced_jets(name, group, points, mode, backend):
    """An array of point, method and flattened jet."""
    distribution, free = getattr(stats, name), free_arguments(name, group)
    methods = GROUPS[group].replace("pdf", "pmf" if name in DISCRETE else "pdf").split()

    def jets(point):
        def of(method):
            def function(p):
                arguments = [p[free.index(k)] if k in free else x for k, x in enumerate(point)]
                return getattr(distribution, method)(*arguments, *p[len(free) :])

            return function

        placing = np.array([0, SCALE][: 2 * (name in CONTINUOUS)], points.dtype)
        p = np.concatenate([point[np.array(free, int)], placing])
        found = [JETS[mode](of(m))(p) if len(p) else [of(m)(p)] for m in methods]
        return np.stack([np.concatenate([np.ravel(part) for part in jet]) for jet in found])

    points = points.copy()
    points[:, 0] *= SCALE if name in CONTINUOUS and group != "quantile" else 1
    return tj.jit(tj.vmap(jets), backend=backend)(points)


def wrong_entries(got, exact, slack, dtype):
    tolerance, tiny, huge = LIMITS[dtype]
    want, sizes = exact[:, 0], exact[:, 1]
    wrong = ~(abs(got - want) <= tolerance * sizes + slack + tiny)
    wrong[:, 0] &= ~((got[:, 0] == -np.inf) & (want[:, 0] < UNDERFLOW))
    # A derivative is judged unless it, or one of a lower order, is out of range.
    count = int((want.shape[1] - 1) ** 0.5)
    ordinary = sizes < huge
    ordinary[:, 1:] &= ordinary[:, :1]
    ordinary[:, 1 + count :] &= ordinary[:, 1 : 1 + count].all(1, keepdims=True)
    return wrong & ordinary


def failures(name, group, dtype, mode, backend="numpy", every=1):
    points, found = points_of(name, group)[::every], []
    points = points[(points.astype(dtype) == points).all(1)]
    results = traced_jets(name, group, points.astype(dtype), mode, backend)
    for point, got in zip(map(tuple, points.tolist()), results, strict=True):
        for thorough, is_nudged in itertools.product((False, True), repeat=2):
            case = name, group, point, thorough
            wrong = wrong_entries(got, reference(*case), slack(*case) if is_nudged else 0, dtype)
            if not wrong.any():
                break
        for m, k in np.argwhere(wrong):
            method, want = GROUPS[group].split()[m], reference(*case)[m, 0, k]
            found.append(f"{method}{point} entry {k}: {got[m, k]} for {want}")
    return found


def groups_of(name):
    return ["density", *[group for group in ("tails", "quantile") if getattr(ROWS[name], group)]]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ROWS)
def test_over_the_whole_range(name):
    if not IS_EXHAUSTIVE:
        assert not failures(name, "density", np.float64, "reverse", every=5)
        return
    for group in groups_of(name):
        assert not failures(name, group, np.float64, "reverse")
        assert not failures(name, group, np.float64, "forward")
        assert not failures(name, group, np.float32, "twice reverse")
