"""Moves trees of arrays between the host and the device."""

import numpy as np


def _mapped(move, kind, tree):
    if isinstance(tree, dict):
        return {key: _mapped(move, kind, item) for key, item in tree.items()}
    if isinstance(tree, tuple | list):
        return type(tree)(_mapped(move, kind, item) for item in tree)
    return move(tree) if isinstance(tree, kind) else tree


def upload(cupy, tree):
    return _mapped(cupy.asarray, np.ndarray, tree)


def download(cupy, tree):
    """CuPy has no scalars, so its 0-d arrays stand for NumPy's."""
    return _mapped(lambda x: x.get()[()], cupy.ndarray, tree)
