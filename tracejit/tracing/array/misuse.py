"""Whose fault it is when a rule raises: the call's, or the rule's.

The library itself is asked. If it rejects the call, the user gets its error. If it takes the call,
the rule lacks a keyword or a form of argument, and the call is refused.
"""

import inspect
import re
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.ops.primitive import Array
from tracejit.tracing.core.refusal import attempt, refuse
from tracejit.tracing.core.stacks import public_name
from tracejit.tracing.core.state import current_trace, outside_trace
from tracejit.tracing.core.user_code import PrivateGlobals

_INTERNAL = (AssertionError, AttributeError, KeyError, NameError, NotImplementedError, TypeError)
SUSPECT = (*_INTERNAL, IndexError, ValueError)
_DATA = (bool, bytes, complex, float, int, range, slice, str, np.dtype, np.generic, type)


class _NotData(Exception):
    pass


def judge(error: Exception, function: Any, args: Any, kwargs: dict[str, Any]) -> Exception:
    """The error that the user should get for this call, unless that is a refusal."""
    trace = current_trace()
    is_check = trace.hints.eager and not isinstance(error, _INTERNAL)
    if is_check or isinstance(function, str) or trace.refusals or _is_users(error):
        return error
    keyword = re.search(r"unexpected keyword argument '(\w+)'|as keyword \w+: '(\w+)", str(error))
    try:
        real_args, real_kwargs = _real(args), {name: _real(x) for name, x in kwargs.items()}
    except _NotData:  # it may run the user's code, so only its signature is asked
        if rejection := _unbound(function, args, kwargs):
            return rejection
        if not re.search(r"\(\) (got|takes|missing)|Tracer", str(error)):
            return error
    else:
        rejection = _rejection(function, real_args, real_kwargs)
        if rejection and not (keyword and isinstance(rejection, np.linalg.LinAlgError)):
            is_alike = type(error) is type(rejection) and not isinstance(error, _INTERNAL)
            return error if is_alike else rejection
    name = keyword and (keyword[1] or keyword[2])
    if name in kwargs:
        refuse(
            f"gives {public_name(function)} the keyword `{name}`, which tracejit does not support",
            "Leave it out, or pass its value by position.",
        )
    given = [*map(_kind, args), *(f"{name}={_kind(x)}" for name, x in kwargs.items())]
    refuse(
        f"calls {public_name(function)}({', '.join(given)}), a form that tracejit does not support",
        "Pass plain arrays and numbers, and leave out the options that are not needed.",
    )


def _is_users(error: Exception) -> bool:
    """Whether it was raised in a function of the user's that the rule called."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(isinstance(frame.f_globals, PrivateGlobals) for frame, _ in frames)


def _rejection(function: Callable[..., Any], args: Any, kwargs: Any) -> Exception | None:
    def quietly() -> None:
        with np.errstate(all="ignore"):
            function(*args, **kwargs)

    try:
        outside_trace(quietly if callable(function) else lambda: function.__get__(args[0]))
    except Exception as error:
        return None if isinstance(error, Warning) else error.with_traceback(None)
    return None


def _unbound(function: Any, args: Any, kwargs: Any) -> Exception | None:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return None
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        return TypeError(f"{getattr(function, '__name__', 'the function')}() {error}")
    return None


def _real(item: Any) -> Any:
    """A copy with arrays and numbers in the place of tracers."""
    if hasattr(type(item), "_from_concrete"):
        return item._from_concrete(_contents(item))
    if type(item) is np.ndarray:
        return item.copy()
    if isinstance(item, list | tuple):
        return (list if isinstance(item, list) else tuple)(map(_real, item))
    if isinstance(item, dict):
        return {key: _real(part) for key, part in item.items()}
    if item is None or item is ... or issubclass(type(item), _DATA):
        return item
    original = getattr(item, "_original", item)  # of a library's class or function
    if (
        isinstance(original, type | np.dtype | np.ufunc)
        or type(original).__name__ == "_NoValueType"
    ):
        return original
    raise _NotData


def _contents(tracer: Any) -> Array:
    """Inside a loop body there are none yet, and ones are valid for most functions."""
    array = attempt(
        lambda: np.array(current_trace().peek(tracer.value)),
        lambda _: np.ones(tracer.shape, tracer.dtype),
    )
    array.flags.writeable = getattr(tracer, "writable", True)
    return array


def _kind(item: Any) -> str:
    if isinstance(item, np.ndarray):
        return f"{item.dtype.name}[{', '.join(map(str, item.shape))}]"
    if item is None or type(item) in (bool, int, str):
        return repr(item)
    return item.__name__ if type(item) is type else item.__class__.__name__
