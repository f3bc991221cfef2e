"""The registry of composites: for a library function, the code that traces a call to it.

A composite has the function's signature, and takes tracers, arrays, lists or numbers. The modules
that define them are imported at the first look-up, and SciPy's only once the user has imported
the subpackage that they are named after.
"""

import functools
import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from tracejit.tracing.refusal import refuse
from tracejit.tracing.state import current_trace

Rule = Callable[..., Any]
Composite = TypeVar("Composite", bound=Rule)

RULES: dict[Hashable, Rule] = {}
ABSENT: Any = object()  # the default of a parameter for which None means something

# The function of the same name has other arguments, or gives a copy where the method writes.
_UNLIKE_THE_FUNCTION = {"compress", "partition", "resize", "sort"}
_UFUNC_METHODS = {"accumulate", "at", "outer", "reduce", "reduceat"}


def rule(*functions: Any) -> Callable[[Composite], Composite]:
    """Register a composite as the way to trace each of `functions`."""

    def register(composite: Composite) -> Composite:
        RULES.update(dict.fromkeys(functions, composite))
        return composite

    return register


def find_rule(function: Any) -> Rule | None:
    """The composite for a function, a ufunc, a method of a ufunc or a method of `np.ndarray`."""
    if not isinstance(function, Hashable):
        return None
    if function not in RULES:
        load_rules()
    if function in RULES:
        return RULES[function]
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc) and name in _UFUNC_METHODS and find_rule(owner):
        method = RULES.get(getattr(np.ufunc, name))
        return method and functools.partial(method, owner)
    if getattr(function, "__objclass__", None) is np.ndarray and name not in _UNLIKE_THE_FUNCTION:
        return RULES.get(vars(np).get(name))
    return None


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call to `function`, whether or not an argument is a tracer."""
    current_trace().locate()
    composite = RULES.get(function) or find_rule(function)
    if composite is None:
        refuse(
            f"passes a traced value to {_name(function)}, which tracejit cannot trace",
            "Write it with other NumPy functions, or give it a rule with tracejit.custom_vjp.",
        )
    return composite(*args, **kwargs)


def load_rules() -> None:
    """Import the modules of composites for NumPy, and for the parts of SciPy that are in use."""
    for name in _modules("numpy"):
        _load(f"numpy.{name}")
    for name in _modules("scipy"):
        if f"scipy.{name}" in sys.modules:
            _load(f"scipy.{name}")


@functools.cache
def _load(name: str) -> None:
    importlib.import_module(f"tracejit.tracing.{name}")


@functools.cache
def _modules(library: str) -> list[str]:
    package = importlib.util.find_spec(f"tracejit.tracing.{library}")
    folders = package.submodule_search_locations if package else None
    return [module.name for module in pkgutil.iter_modules(folders or [])]


def _name(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{_name(owner)}.{function.__name__}"
    name = getattr(function, "__qualname__", None) or function.__name__
    module = getattr(function, "__module__", None)
    return f"{module}.{name}" if module else name
