"""The base of optimisers and schedules: checked settings, which compiled functions read anew."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from tracejit.tracing.array import Tracer
from tracejit.tracing.core.refusal import refuse


class Settings:
    """The base of dataclasses whose fields are settings, which may be changed between steps.

    They have slots, so that a misspelt setting is an error and `save` sees only the settings.
    """

    __slots__ = ("__weakref__", "_is_mirror")
    __dataclass_fields__: ClassVar[dict[str, Any]]
    _fractions: ClassVar[tuple[str, ...]] = ()
    _schedules: ClassVar[tuple[str, ...]] = ("learning_rate",)
    _is_mirror: bool

    def __setattr__(self, name: str, value: Any) -> None:
        if getattr(self, "_is_mirror", False):
            refuse(
                f"sets an optimiser's {name} inside a compiled function, where it would not last",
                "Set it between calls, or make the optimiser in the function from a traced value.",
            )
        is_unchecked = isinstance(value, Tracer) or (name in self._schedules and callable(value))
        if name in self.__dataclass_fields__ and not is_unchecked:
            value = _checked(name, value, limit=1 if name in self._fractions else np.inf)
        object.__setattr__(self, name, value)

    def __mirror__(self, read: Callable[[str], Any]) -> Self:
        twin = object.__new__(type(self))
        for name in self.__dataclass_fields__:
            object.__setattr__(twin, name, read(name))
        twin._is_mirror = True
        return twin

    def __reduce__(self) -> Any:
        return type(self), tuple(getattr(self, name) for name in self.__dataclass_fields__)


def _checked(name: str, value: Any, limit: float) -> float:
    number = value[()] if isinstance(value, np.ndarray) else value
    if not isinstance(number, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    if not 0 <= float(number) < limit:
        raise ValueError(f"{name} must be at least 0 and below {limit}, not {value}")
    return float(number)
