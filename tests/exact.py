"""Values with their first and second derivatives: from tracejit in each mode, and from mpmath."""

import itertools
import os

import mpmath as mp
import numpy as np

import tracejit as tj

IS_EXHAUSTIVE = os.environ.get("TRACEJIT_TEST_RANGES") == "all"  # or else the sweeps take a sample


def precision(point, thorough=False):
    """Digits, and the relative step of the differences. Extreme arguments need more."""
    decades = int(max(abs(np.log10(abs(x))) if 0 < abs(x) < np.inf else 0 for x in point))
    return (610, "1e-190") if thorough else (80 + 4 * decades, f"1e-{25 + decades}")


def exact_jets(function, point, free, step):
    """For each result of `function`: its value, gradient and Hessian in the `free` arguments.

    The differences are one-sided, so they serve at 0 and 1 where those end a range. They run along
    the ray from 0, and so cross no branch cut.
    """
    steps = {i: mp.mpf(step) * (point[i] or 1) * (-1 if point[i] == 1 else 1) for i in free}
    moving = [i for i in free if mp.isfinite(point[i])]

    def at(*moves):
        moved = [x + moves.count(i) * steps[i] if i in moves else x for i, x in enumerate(point)]
        return np.array(function(*moved), object)

    centre, once = at(), {i: at(i) for i in moving}
    gradient = np.full((len(centre), len(point)), mp.mpf(0))
    hessian = np.full((len(centre), len(point), len(point)), mp.mpf(0))
    for i in moving:
        gradient[:, i] = (once[i] - centre) / steps[i]
    for i, j in itertools.combinations_with_replacement(moving, 2):
        change = (at(i, j) - once[i]) - (once[j] - centre)
        hessian[:, i, j] = hessian[:, j, i] = change / (steps[i] * steps[j])
    return list(zip(centre, gradient, hessian, strict=True))


def exponential(jet):
    value, gradient, hessian = jet
    size = mp.exp(value) if value > -1e5 else mp.mpf(0)
    return size, gradient * size, (hessian + np.outer(gradient, gradient)) * size


def reverse_jet(function):
    return lambda p: (function(p), tj.grad(function)(p), tj.hessian(function)(p))


def twice_reverse_jet(function):
    def jet(p):
        gradient = tj.grad(function)
        row = lambda direction: tj.grad(lambda p: np.where(direction, gradient(p), 0).sum())(p)
        return function(p), gradient(p), tj.vmap(row)(np.eye(len(p), dtype=bool))

    return jet


def forward_jet(function):
    def jet(p):
        def along(f):
            unit = np.eye(len(p), dtype=p.dtype)
            return lambda p: tj.vmap(lambda t: tj.jvp(f, (p,), (t,))[1])(unit)

        return function(p), along(function)(p), along(along(function))(p)

    return jet


JETS = {"reverse": reverse_jet, "forward": forward_jet, "twice reverse": twice_reverse_jet}


def flattened(jet):
    return np.array([float(x) for part in jet for x in np.ravel(part)])
