"""Composites for `np.linalg`. `operands` has the checks that they share with SciPy's."""

from tracejit.rules.numpy.linalg import decompositions, least_squares, norms, products, systems

__all__ = ["decompositions", "least_squares", "norms", "products", "systems"]
