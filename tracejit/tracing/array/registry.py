"""The registry of composites: for a library function, the code that traces a call to it.

A composite has the function's signature, and takes tracers, arrays, lists or numbers.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import current_trace

Rule = Callable[..., Any]
Composite = TypeVar("Composite", bound=Rule)

RULES: dict[Hashable, Rule] = {}
LOADERS: list[Callable[[], None]] = []  # each imports modules of composites, when a look-up fails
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
        for load in LOADERS:
            load()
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


def _name(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{_name(owner)}.{function.__name__}"
    name = getattr(function, "__qualname__", None) or function.__name__
    module = getattr(function, "__module__", None)
    return f"{module}.{name}" if module else name
