"""Find the stiffest bridge that a given amount of material can make, and draw it.

The finite-element model is plain SciPy: assemble a sparse matrix, and solve with it. tracejit gives
the sensitivities, through the density filter too, for the price of one more triangular solve.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage, sparse
from scipy.optimize import brentq
from scipy.sparse.linalg import spsolve

import tracejit as tj

WIDTH, HEIGHT = 90, 30  # elements of the right half, which a mirror completes
FRACTION, PENALTY, BLUR, POISSON = 0.4, 3, 1.2, 0.3
STEPS, MOST_CHANGE = 80, 0.2


def element_stiffness():
    """Of a unit square in plane stress, by Gauss's rule. Its corners go anticlockwise."""
    material = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]])
    across, up = np.array([[-1, 1, 1, -1], [-1, -1, 1, 1]])
    total = np.zeros((8, 8))
    for x, y in itertools.product([-(3**-0.5), 3**-0.5], repeat=2):
        strain = np.zeros((3, 8))
        strain[0, ::2] = strain[2, 1::2] = across * (1 + up * y) / 2
        strain[1, 1::2] = strain[2, ::2] = up * (1 + across * x) / 2
        total += strain.T @ material @ strain / 4
    return total / (1 - POISSON**2)


NODES = np.arange((HEIGHT + 1) * (WIDTH + 1)).reshape(HEIGHT + 1, WIDTH + 1)
CORNERS = np.stack([NODES[:-1, :-1], NODES[:-1, 1:], NODES[1:, 1:], NODES[1:, :-1]], axis=-1)
FREEDOMS = (2 * CORNERS[..., None] + [0, 1]).reshape(-1, 8)
ROWS, COLUMNS = np.repeat(FREEDOMS, 8, axis=1).ravel(), np.tile(FREEDOMS, 8).ravel()
# The mirror line cannot move sideways, and the far end rests on a roller.
FREE = np.setdiff1d(np.arange(2 * NODES.size), [*2 * NODES[:, 0], 2 * NODES[0, -1] + 1])
LOAD = -1.0 * (2 * NODES[-1, 0] + 1 == FREE)
ELEMENT = element_stiffness()


def density(design):
    return ndimage.gaussian_filter(design, BLUR)


def compliance(design):
    modulus = 1e-6 + density(design) ** PENALTY
    stiffness = sparse.coo_array((np.outer(modulus, ELEMENT).ravel(), (ROWS, COLUMNS))).tocsc()
    return LOAD @ spsolve(stiffness[FREE][:, FREE], LOAD)


def improved(design, gradient):
    """The optimality criterion: material goes where it does most, at a price that keeps its sum."""
    low, high = np.maximum(design - MOST_CHANGE, 0), np.minimum(design + MOST_CHANGE, 1)
    merit = design * np.sqrt(np.maximum(-gradient, 0))

    def at(log_price):
        return np.clip(merit * np.exp(-log_price), low, high)

    return at(brentq(lambda log_price: at(log_price).mean() - FRACTION, -30, 30))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plot", nargs="?", default=Path(tempfile.gettempdir(), "topology.png"))
    path = parser.parse_args().plot

    step, design = tj.value_and_grad(compliance), np.full((HEIGHT, WIDTH), FRACTION)
    first = compliance(design)
    for _ in range(STEPS):
        design = improved(design, step(design)[1])
    print(f"Compliance fell from {first:.0f} to {compliance(design):.0f}")
    if compliance(design) > first / 3:
        sys.exit("The design has not improved as it should.")

    figure = Figure(figsize=(9, 1.6), layout="constrained")
    axes, half = figure.subplots(), density(design)
    axes.imshow(np.hstack([half[:, ::-1], half]), cmap="gray_r", origin="lower")
    axes.set_axis_off()
    figure.savefig(path)
    print(f"Saved the plot as {path}")


if __name__ == "__main__":
    main()
