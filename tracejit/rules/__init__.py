"""The composites: for each NumPy and SciPy function, the code that traces a call to it.

They are imported at the first look-up, and SciPy's only once the user has imported the subpackage
that they are named after. SciPy's, and some of NumPy's, leave their results' layout to `probing`.
"""

import functools
import importlib
import importlib.util
import pkgutil
import sys

import numpy as np

from tracejit.tracing.array.bordering import border_matrices
from tracejit.tracing.array.probing import probe_layouts
from tracejit.tracing.array.registry import LOADERS, RULES

_PROBED_IN_NUMPY = {
    *(np.median, np.nanmedian, np.quantile, np.nanquantile, np.percentile, np.nanpercentile),
    *(np.nanmean, np.nanstd, np.nanvar, np.select, np.choose, np.tile, np.unravel_index),
    *(np.around, np.round, np.i0, np.isreal, np.sinc, np.unwrap),
}


def load_rules() -> None:
    for name in _modules("numpy"):
        _load(f"numpy.{name}")
    for name in _modules("scipy"):
        if f"scipy.{name}" in sys.modules:
            _load(f"scipy.{name}")


@functools.cache
def _load(name: str) -> None:
    importlib.import_module(f"{__name__}.{name}")
    probe_layouts(*filter(_is_probed, list(RULES)))
    border_matrices()


def _is_probed(function: object) -> bool:
    """Whether it is a function whose composite need not say how its results lie in memory."""
    if isinstance(function, type | np.ufunc):
        return False
    module = getattr(function, "__module__", None) or ""
    return module.startswith(("scipy.", "numpy.linalg")) or function in _PROBED_IN_NUMPY


@functools.cache
def _modules(library: str) -> list[str]:
    package = importlib.util.find_spec(f"{__name__}.{library}")
    folders = package.submodule_search_locations if package else None
    return [module.name for module in pkgutil.iter_modules(folders or [])]


LOADERS.append(load_rules)
