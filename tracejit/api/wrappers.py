"""What the objects that stand in for a user's function share: its name, and how they are pickled.

A decorator takes the name under which pickle would look for the plain function. So a decorated one
is pickled through two empty functions that can be found by name, and that a pickler therefore
treats as it would have treated the plain one. If they go by name, the *marker* leads the other
process to its own wrapper, with that wrapper's cache. If they go by value, as a notebook's do under
cloudpickle, the *carrier* brings the state for a copy.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import cached_property, partial
from types import FunctionType
from typing import Any, Self

from tracejit.api.reloading import Reloadable, offer_rule

Function = Callable[..., Any]

_LINKS = ("__wrapped__", "_method", "grad", "value_and_grad")  # from one wrapper to the next


class Wrapper(Reloadable):
    """`_state` gives what `_restore` needs to make a blank instance into a copy of this one."""

    __slots__ = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        offer_rule()
        return super().__new__(cls)

    def _follow(self, new: Any) -> None:
        """The function has been updated in place, and others may hold it, so it is kept."""
        is_updated = isinstance(self._function, FunctionType | Wrapper)
        is_updated &= type(self._function) is type(new._function)
        kept = self._function if is_updated else new._function
        self._restore(*(kept if x is new._function else x for x in new._state()))

    def _state(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def _restore(self, *state: Any) -> None:
        raise NotImplementedError

    def __reduce_ex__(self, protocol: Any) -> Any:
        # The state is set in a second step, since it may lead back here, as a recursion's does.
        name = self._full_name()
        if name is None:
            return _revive, (type(self),), self._state()
        if protocol < 4:  # these would reach the handle by pickling its owner
            from pkgutil import resolve_name

            return resolve_name, (f"{self.__module__}:{name}",)
        self._carrier.state = self._state()
        return _revive, (type(self), self._marker), self._carrier

    def __setstate__(self, state: Any) -> None:
        if state is not vars(self).get("_carrier"):
            self._restore(*getattr(state, "state", state))

    @cached_property
    def _marker(self) -> Any:
        return _empty_function(self.__module__, f"{self._full_name()}._marker")

    @cached_property
    def _carrier(self) -> Any:
        return _empty_function(self.__module__, f"{self._full_name()}._carrier")

    def _full_name(self) -> str | None:
        """The attributes that lead from its module to this wrapper, if it decorates a function."""
        name = vars(self).get("__qualname__", "")
        pending = [(name, _look_up(self.__module__, name))]
        while pending:
            name, found = pending.pop()
            if found is self:
                return name
            held = getattr(found, "__dict__", {})
            pending += [(f"{name}.{link}", held[link]) for link in _LINKS if link in held]
            if isinstance(found, partial):  # a class method
                pending.append((f"{name}.func", found.func))
        return None


def require_function(function: Any) -> None:
    if not callable(function):
        raise TypeError(f"expected a function, not {type(function).__name__}")


def signature_of(function: Any) -> inspect.Signature:
    """One that takes anything, where Python cannot tell."""
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return inspect.signature(lambda *args, **kwargs: None)


def positional_names(function: Any) -> list[str]:
    parameters = signature_of(function).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _empty_function(module: str, name: str) -> FunctionType:
    function = FunctionType((lambda: None).__code__, {})
    function.__module__, function.__qualname__ = module, name
    return function


def _revive(kind: type[Wrapper], marker: Any = None) -> Wrapper:
    if marker is not None:
        owner = _look_up(marker.__module__, marker.__qualname__.removesuffix("._marker"))
        if isinstance(owner, Wrapper) and vars(owner).get("_marker") is marker:
            return owner
    return object.__new__(kind)


def _look_up(module: str, path: str) -> Any:
    found = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    return found
