"""Lets IPython's `%autoreload` reach the function behind a decorator.

It updates an old function in place, so that names imported from the module see the new code. It
knows only plain functions, but takes rules for other kinds of object.
"""

import sys
from functools import partial
from types import FunctionType
from typing import Any

_RELOADER = "IPython.extensions.autoreload"


class Reloadable:
    """`_function` is what was decorated."""

    __slots__ = ()
    _function: Any

    def _follow(self, new: Any) -> None:
        """Take on all else that the decorator was given for `new`, which is of the same class."""
        raise NotImplementedError


def offer_rule() -> None:
    """Called for each new wrapper. A reload makes those before it updates the old ones."""
    rules = getattr(sys.modules.get(_RELOADER), "UPDATE_RULES", None)
    if rules is not None and (_applies, _update) not in rules:
        rules.append((_applies, _update))


def _unbound(item: Any) -> Any:
    """A compiled class method comes bound to its class."""
    return item.func if isinstance(item, partial) and isinstance(item.func, Reloadable) else item


def _applies(old: Any, new: Any) -> bool:
    return all(isinstance(_unbound(x), Reloadable | FunctionType) for x in (old, new))


def _update(old: Any, new: Any) -> None:
    """The edit may also have added or removed the decorator."""
    old, new = _unbound(old), _unbound(new)
    if old is new:
        return
    inner = [x._function if isinstance(x, Reloadable) else x for x in (old, new)]
    inner = [x.__func__ if isinstance(x, classmethod) else x for x in inner]
    sys.modules[_RELOADER].update_generic(*inner)
    if type(old) is type(new):
        old._follow(new)
