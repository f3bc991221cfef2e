"""The composites: for each NumPy and SciPy function, the code that traces a call to it.

They are imported at the first look-up, and SciPy's only once the user has imported the subpackage
that they are named after.
"""

import functools
import importlib
import importlib.util
import pkgutil
import sys

from tracejit.tracing.array.registry import LOADERS


def load_rules() -> None:
    for name in _modules("numpy"):
        _load(f"numpy.{name}")
    for name in _modules("scipy"):
        if f"scipy.{name}" in sys.modules:
            _load(f"scipy.{name}")


@functools.cache
def _load(name: str) -> None:
    importlib.import_module(f"{__name__}.{name}")


@functools.cache
def _modules(library: str) -> list[str]:
    package = importlib.util.find_spec(f"{__name__}.{library}")
    folders = package.submodule_search_locations if package else None
    return [module.name for module in pkgutil.iter_modules(folders or [])]


LOADERS.append(load_rules)
