"""The register of objectives. Each is built by a function that gives it and a point."""

import numpy as np

OBJECTIVES = {}


def objective(package, *variants):
    """With `variants`, the builder is registered once for each, and is given it."""

    def register(build):
        for variant in variants or [None]:
            name = "-".join(filter(None, [package, build.__name__, variant]))
            OBJECTIVES[name] = package, build, [variant] if variant else []
        return build

    return register


def regression(rows=60, columns=3, seed=0):
    """A generator, a design with an intercept, and coefficients."""
    random = np.random.default_rng(seed)
    design = np.column_stack([np.ones(rows), random.normal(size=(rows, columns - 1))])
    return random, design, np.linspace(0.5, -0.3, columns)
