"""Plain loop nests that run unchanged as Python, under `numba.njit` and under tracejit.

A builder returns `(loss, arguments)`, and the gradient is taken in the first argument. `size`
multiplies the number of passes. Nobody profiles or tunes on a nest in `HELD_OUT`.
"""

import math
from collections.abc import Callable

import numpy as np
from numba.extending import register_jitable

from bench.workloads.catalogue import Problem

Builder = Callable[..., Problem]
NESTS: dict[str, Builder] = {}
HELD_OUT: set[str] = set()


def tuned(build: Builder) -> Builder:
    NESTS[build.__name__] = build
    return build


def held_out(build: Builder) -> Builder:
    HELD_OUT.add(build.__name__)
    return tuned(build)


def side(length: int, size: float, depth: int = 1) -> int:
    """The length that gives `size` times the passes to a nest of `depth` such loops."""
    return max(2, round(length * size ** (1 / depth)))


@tuned
def pivoted_lu(size: float = 1.0) -> Problem:
    """A log-determinant by Gaussian elimination with row swaps."""

    def loss(matrix):
        a, n = matrix.copy(), len(matrix)
        total = 0.0
        for k in range(n):
            best = k
            for i in range(k + 1, n):
                if abs(a[i, k]) > abs(a[best, k]):
                    best = i
            if best != k:
                for j in range(n):
                    a[k, j], a[best, j] = a[best, j], a[k, j]
            for i in range(k + 1, n):
                factor = a[i, k] / a[k, k]
                for j in range(k + 1, n):
                    a[i, j] -= factor * a[k, j]
            total += math.log(abs(a[k, k]))
        return total

    n = side(220, size, 3)
    return loss, (np.random.default_rng(0).normal(size=(n, n)),)


@held_out
def householder_least_squares(size: float = 1.0) -> Problem:
    """The residual of a linear fit, by reflections on slices that shrink."""

    def loss(design, observed):
        a, b = design.copy(), observed.copy()
        columns = a.shape[1]
        for k in range(columns):
            v = a[k:, k].copy()
            v[0] += math.copysign(np.sqrt(np.sum(v * v)), v[0])
            v /= np.sqrt(np.sum(v * v))
            for j in range(k, columns):
                a[k:, j] -= 2 * np.sum(v * a[k:, j]) * v
            b[k:] -= 2 * np.sum(v * b[k:]) * v
        return np.sum(b[columns:] ** 2)

    rng, rows = np.random.default_rng(1), side(400, size, 3)
    return loss, (rng.normal(size=(rows, side(120, size, 3))), rng.normal(size=rows))


@tuned
def forward_algorithm(size: float = 1.0) -> Problem:
    """The likelihood of a hidden Markov chain, rescaled at each reading."""

    def loss(transition, emission, readings):
        states = len(transition)
        belief, total = np.full(states, 1 / states), 0.0
        for t in range(len(readings)):
            ahead = np.zeros(states)
            for j in range(states):
                for i in range(states):
                    ahead[j] += belief[i] * transition[i, j]
                ahead[j] *= emission[j, readings[t]]
            scale = ahead.sum()
            total += math.log(scale)
            belief = ahead / scale
        return total

    rng = np.random.default_rng(2)
    transition, emission = rng.dirichlet(np.full(24, 5.0), 24), rng.dirichlet(np.ones(6), 24)
    return loss, (transition, emission, rng.integers(6, size=side(5000, size)))


@held_out
def folding_partition_function(size: float = 1.0) -> Problem:
    """A sum over all nested pairings of a chain, filled in by the length of the span."""

    def loss(energy, bases):
        n = len(bases)
        z = np.ones((n + 1, n + 1))
        for span in range(4, n + 1):
            for i in range(n - span + 1):
                j = i + span
                total = z[i, j - 1]
                for k in range(i, j - 3):
                    if bases[k] + bases[j - 1] == 3:
                        total += z[i, k] * z[k + 1, j - 1] * math.exp(-energy[bases[k]])
                z[i, j] = total
        return math.log(z[0, n])

    bases = np.random.default_rng(3).integers(4, size=side(200, size, 3))
    return loss, (np.array([0.4, -0.2, -0.3, 0.5]), bases)


@register_jitable
def rusanov_flux(h_left, q_left, h_right, q_right):
    speed = max(
        abs(q_left / h_left) + math.sqrt(9.81 * h_left),
        abs(q_right / h_right) + math.sqrt(9.81 * h_right),
    )
    left = q_left**2 / h_left + 0.5 * 9.81 * h_left**2
    right = q_right**2 / h_right + 0.5 * 9.81 * h_right**2
    mass = 0.5 * (q_left + q_right - speed * (h_right - h_left))
    return mass, 0.5 * (left + right - speed * (q_right - q_left))


@tuned
def shallow_water(size: float = 1.0) -> Problem:
    """Finite volumes on a ring, with the flux in a helper."""

    def loss(depth, steps):
        n, ratio = len(depth), 0.1
        h, q = depth.copy(), np.full(n, 0.1)
        mass, momentum = np.empty(n), np.empty(n)
        for _ in range(steps):
            for i in range(n):
                right = (i + 1) % n
                mass[i], momentum[i] = rusanov_flux(h[i], q[i], h[right], q[right])
            for i in range(n):
                h[i] -= ratio * (mass[i] - mass[i - 1])
                q[i] -= ratio * (momentum[i] - momentum[i - 1])
        return np.sum(q**2)

    return loss, (1 + 0.3 * np.exp(-(np.linspace(-4, 5, 2000) ** 2)), side(400, size))


@register_jitable
def limit(a, b):
    if a * b <= 0:
        return 0.0
    return 2 * a * b / (a + b)


@held_out
def limited_advection(size: float = 1.0) -> Problem:
    """Upwind transport with limited slopes, stepped until a time is reached."""

    def loss(start, wind, until):
        c, (rows, columns) = start.copy(), start.shape
        t, dt = 0.0, 0.4 / np.abs(wind).max()
        while t < until:
            change = np.zeros((rows, columns))
            for i in range(rows):
                for j in range(1, columns - 2):
                    if wind[i, j] > 0:
                        face = c[i, j] + 0.5 * limit(c[i, j] - c[i, j - 1], c[i, j + 1] - c[i, j])
                    else:
                        slope = limit(c[i, j + 1] - c[i, j], c[i, j + 2] - c[i, j + 1])
                        face = c[i, j + 1] - 0.5 * slope
                    change[i, j] -= wind[i, j] * face
                    change[i, j + 1] += wind[i, j] * face
            c += dt * change
            t += dt
        return np.sum(c**2)

    y, x = np.ogrid[0.1:3:90j, 0.2:7:130j]
    return loss, (np.sin(x + y) + x / 9, np.cos(0.5 * x + y), 30.0 * size)


@tuned
def spin_lattice(size: float = 1.0) -> Problem:
    """Planar spins on a torus that relax towards their four neighbours."""

    def loss(coupling, angles, steps):
        theta, n = angles.copy(), len(angles)
        for _ in range(steps):
            torque = np.zeros((n, n))
            for i in range(n):
                for j in range(n):
                    here = theta[i, j]
                    torque[i, j] = (
                        math.sin(theta[(i + 1) % n, j] - here)
                        + math.sin(theta[i - 1, j] - here)
                        + math.sin(theta[i, (j + 1) % n] - here)
                        + math.sin(theta[i, j - 1] - here)
                    )
            for i in range(n):
                for j in range(n):
                    theta[i, j] += 0.1 * coupling[i, j] * torque[i, j]
        return np.sum((theta - theta[::-1]) ** 2)

    rng = np.random.default_rng(4)
    return loss, (rng.uniform(0.5, 1.5, (64, 64)), rng.uniform(-1, 1, (64, 64)), side(40, size))


@tuned
def american_option(size: float = 1.0) -> Problem:
    """A binomial tree of prices, folded from its leaves with early exercise."""

    def loss(market, levels):
        spot, volatility, rate = market[0], market[1], market[2]
        dt = 1 / levels
        up = math.exp(volatility * math.sqrt(dt))
        chance = (math.exp(rate * dt) - 1 / up) / (up - 1 / up)
        discount = math.exp(-rate * dt)
        price = spot * up ** (2.0 * np.arange(levels + 1) - levels)
        worth = np.maximum(100 - price, 0.0)
        for level in range(levels - 1, -1, -1):
            for j in range(level + 1):
                price[j] *= up
                held = discount * (chance * worth[j + 1] + (1 - chance) * worth[j])
                worth[j] = max(held, 100 - price[j])
        return worth[0]

    return loss, (np.array([97.0, 0.25, 0.04]), side(5000, size, 2))


@held_out
def affine_alignment(size: float = 1.0) -> Problem:
    """The summed weight of all alignments of two sequences, where a gap is dear to open."""

    def loss(scores, first, second):
        match, gap = np.zeros(len(second) + 1), np.zeros(len(second) + 1)
        match[0], total = 1.0, 0.0
        for a in first:
            diagonal, run = match[0] + gap[0], 0.0
            match[0], gap[0] = 0.0, 0.1 * match[0] + 0.4 * gap[0]
            for j in range(1, len(second) + 1):
                above = match[j] + gap[j]
                gap[j] = 0.1 * match[j] + 0.4 * gap[j]
                run = 0.1 * match[j - 1] + 0.4 * run
                match[j], diagonal = scores[a, second[j - 1]] * (diagonal + run) + 1e-9, above
            total += match[-1]
        return math.log(total)

    rng, n = np.random.default_rng(7), side(1200, size, 2)
    return loss, (rng.uniform(0.5, 0.8, (4, 4)), rng.integers(4, size=n), rng.integers(4, size=n))


@held_out
def mean_field_sweeps(size: float = 1.0) -> Problem:
    """Magnetisations on a cubic lattice, updated one colour of a chequerboard at a time."""

    def loss(field, sweeps):
        m, n = np.zeros(field.shape), len(field)
        for sweep in range(2 * sweeps):
            for i in range(1, n - 1):
                for j in range(1, n - 1):
                    for k in range(1 + (i + j + sweep) % 2, n - 1, 2):
                        near = m[i - 1, j, k] + m[i + 1, j, k] + m[i, j - 1, k] + m[i, j + 1, k]
                        near += m[i, j, k - 1] + m[i, j, k + 1]
                        m[i, j, k] = math.tanh(0.15 * near + field[i, j, k])
        return np.sum(m**2)

    return loss, (np.random.default_rng(9).normal(size=(24, 24, 24)), side(30, size))


@held_out
def river_network(size: float = 1.0) -> Problem:
    """Reservoirs on a tree, each of which drains into its parent."""

    def loss(rates, parents, rain):
        stored, total = np.zeros(len(rates)), 0.0
        for fall in rain:
            for node in range(len(rates) - 1, 0, -1):
                outflow = rates[node] * (stored[node] + fall)
                stored[node] += fall - outflow
                stored[parents[node]] += outflow
            total += (stored[0] / len(rates) - 0.5) ** 2
            stored[0] = 0.0
        return total

    rng = np.random.default_rng(10)
    parents = (np.arange(2000) * rng.uniform(size=2000)).astype(int)
    return loss, (rng.uniform(0.2, 0.8, 2000), parents, rng.uniform(size=side(1000, size)))


@tuned
def banded_cholesky(size: float = 1.0) -> Problem:
    """The log-determinant of a banded matrix, stored by rows of its lower bands."""

    def loss(bands):
        low, (n, width) = bands.copy(), bands.shape
        total = 0.0
        for i in range(n):
            for j in range(max(0, i - width + 1), i + 1):
                entry = low[i, i - j]
                for k in range(max(0, i - width + 1), j):
                    entry -= low[i, i - k] * low[j, j - k]
                low[i, i - j] = math.sqrt(entry) if i == j else entry / low[j, 0]
            total += 2 * math.log(low[i, 0])
        return total

    bands = np.random.default_rng(8).uniform(-0.05, 0.05, (side(20_000, size), 16))
    bands[:, 0] = 1  # a large total would round away the differences that check its slope
    return loss, (bands,)


@tuned
def tree_likelihood(size: float = 1.0) -> Problem:
    """Felsenstein's pruning, over a tree that is given as an array of children."""

    def loss(lengths, children, tips):
        leaves, sites = tips.shape
        partial = np.ones((2 * leaves - 1, sites, 4))
        for leaf in range(leaves):
            for site in range(sites):
                for base in range(4):
                    partial[leaf, site, base] = 1.0 if tips[leaf, site] == base else 0.0
        for node in range(leaves - 1):
            for child in children[node]:
                stay = math.exp(-4 / 3 * lengths[child])
                for site in range(sites):
                    mean = 0.0
                    for base in range(4):
                        mean += 0.25 * partial[child, site, base]
                    for base in range(4):
                        message = stay * partial[child, site, base] + (1 - stay) * mean
                        partial[leaves + node, site, base] *= message
        total = 0.0
        for site in range(sites):
            total += math.log(0.25 * np.sum(partial[-1, site]))
        return total

    rng, leaves = np.random.default_rng(5), 100
    roots, children = list(range(leaves)), []
    for node in range(leaves, 2 * leaves - 1):
        children.append([roots.pop(rng.integers(len(roots))) for _ in range(2)])
        roots.append(node)
    tips = rng.integers(4, size=(leaves, side(2500, size)))
    return loss, (rng.uniform(0.1, 0.6, 2 * leaves - 2), np.array(children), tips)


@register_jitable
def distance_to_blobs(spheres, x, y, z):
    total = 0.0
    for s in range(len(spheres)):
        dx, dy, dz = x - spheres[s, 0], y - spheres[s, 1], z - spheres[s, 2]
        total += math.exp(-4 * (math.sqrt(dx * dx + dy * dy + dz * dz) - spheres[s, 3]))
    return -math.log(total) / 4


@held_out
def sphere_tracing(size: float = 1.0) -> Problem:
    """A depth image of blended spheres. Each ray stops when it hits them or leaves the scene."""

    def loss(spheres, pixels):
        total = 0.0
        for row in range(pixels):
            for column in range(pixels):
                u, v = (row + 0.5) / pixels - 0.5, (column + 0.5) / pixels - 0.5
                norm, depth = math.sqrt(u * u + v * v + 1), 0.0
                for _ in range(64):
                    step = depth / norm
                    gap = distance_to_blobs(spheres, step * u, step * v, step - 4)
                    depth += gap
                    if gap < 1e-7 or depth > 30:
                        break
                total += math.exp(-depth)
        return total

    rng = np.random.default_rng(6)
    spheres = np.column_stack([rng.uniform(-1, 1, (6, 3)), rng.uniform(0.3, 0.6, 6)])
    return loss, (spheres, side(64, size, 2))
