"""Calls from traced code into a library.

A function with a rule is traced. Any other pure one really runs, once, provided that no argument of
the compiled function reaches it; the captured values that do are guarded by their contents.
"""

from __future__ import annotations

import copy
import inspect
import logging
import warnings
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tracejit.errors import TraceError
from tracejit.tracing.array import ArrayTracer, NumberTracer, Tracer, as_array, find_rule, to_value
from tracejit.tracing.capture import draws
from tracejit.tracing.capture.builtins import SUBSTITUTES
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.containers import CapturedDict, CapturedList
from tracejit.tracing.capture.foreign import (
    PROXIES,
    Foreign,
    ForeignClass,
    Unsupported,
    original_of,
)
from tracejit.tracing.capture.libraries import COMPUTING, module_of, package_of
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.refusal import refuse
from tracejit.tracing.state import Dependence

if TYPE_CHECKING:
    from tracejit.tracing.capture.mirrors import Capture

_NUMPY_EFFECTS = frozenset(
    """fromfile fromregex genfromtxt load loadtxt open_memmap save savetxt savez savez_compressed
    seterr seterrcall set_printoptions tofile dump""".split()
)
_PURE_SCIPY = frozenset(
    """constants fft fftpack integrate interpolate linalg ndimage optimize signal sparse spatial
    special stats""".split()
)
_SEEDS = frozenset({"random_state", "rng", "seed"})
_LOGGING = frozenset({"critical", "debug", "error", "info", "log", "warning"})
_REPLACED = frozenset({CapturedList, CapturedDict, ForeignClass, Unsupported})


class LibraryCalls:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self._capture.trace.locate()
        if composite := find_rule(function) if package_of(function) != "builtins" else None:
            return self._trace(composite, function, None, args, kwargs)
        if substitute := SUBSTITUTES.get(id(function)):
            return substitute(self._capture, *args, **kwargs)
        name = getattr(function, "__name__", "")
        if function is warnings.warn or (package_of(function) == "logging" and name in _LOGGING):
            return self._capture.results.defer(
                self._capture.script.constant(function), args, kwargs
            )
        if function is logging.getLogger:
            logger = logging.getLogger(*args, **kwargs)
            return Foreign.of(self._capture, logger, self._capture.script.fixed(logger))
        if draws.is_random(function):
            return draws.call(self._capture, function, None, args, kwargs)
        return self._really_call(function, None, args, kwargs)

    def call_method(self, owner: Foreign, method: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        capture, original, place = self._capture, owner._original, owner._place
        capture.trace.locate()
        name = getattr(method, "__name__", "")
        if draws.is_random(method):
            return draws.call(capture, method, owner, args, kwargs)
        if place and isinstance(original, logging.Logger) and name in _LOGGING:
            code = f"getattr({place.code}, {capture.script.constant(name)})"
            return capture.results.defer(code, args, kwargs)
        if not isinstance(original, np.ndarray):
            if not place and (composite := find_rule(method)):
                return self._trace(composite, method, owner, args, kwargs)
            if composite := find_rule(getattr(type(original), name, None)):
                return self._trace(
                    lambda *a, **k: composite(owner, *a, **k), method, owner, args, kwargs
                )
        return self._really_call(method, owner, args, kwargs)

    def adopt(self, item: Any) -> Any:
        """What a library returned, as traced code may hold it."""
        kind = type(item)
        if kind is np.ndarray and item.dtype.kind in "biufc":
            return as_array(item)
        if is_constant(item) or isinstance(item, Tracer) or kind in PROXIES:
            return item
        if kind in (list, tuple):
            return kind(map(self.adopt, item))
        if kind is dict:
            return {key: self.adopt(x) for key, x in item.items()}
        if isinstance(item, tuple) and hasattr(kind, "_fields") and not hasattr(item, "__dict__"):
            return tuple.__new__(kind, map(self.adopt, item))
        if package_of(kind) == "builtins" and hasattr(kind, "__next__"):
            return map(self.adopt, item)
        return (
            Foreign.of(self._capture, item, None)
            if isinstance(item, np.ndarray)
            else self._capture.library(item)
        )

    def _trace(self, composite: Any, function: Any, owner: Any, args: Any, kwargs: Any) -> Any:
        plain = {name: _for_rule(x) for name, x in kwargs.items()}
        count = len(self._capture.trace.refusals)
        try:
            result = composite(*map(_for_rule, args), **plain)
        except TraceError:
            if self._varies([args, kwargs]) or any(map(callable, [*args, *kwargs.values()])):
                raise
        else:
            return self.adopt(result) if type(result) is np.ndarray else result
        del self._capture.trace.refusals[count:]
        return self._really_call(function, owner, args, kwargs)

    def _varies(self, item: Any) -> bool:
        if isinstance(item, Tracer):
            return self._capture.trace.dependence(item.value) is Dependence.ARGUMENT
        parts = (
            item.values()
            if isinstance(item, dict)
            else item
            if isinstance(item, list | tuple)
            else ()
        )
        return any(map(self._varies, parts))

    def _really_call(self, function: Any, owner: Foreign | None, args: Any, kwargs: Any) -> Any:
        _require_pure(function)
        lent = _Loan(self._capture, function)
        if owner is not None and owner._place is not None:
            function = getattr(lent.real(owner), function.__name__)
        result = function(*lent.real(tuple(args)), **lent.real(kwargs))
        return lent.settle(result)


class _Loan:
    """The real arrays and objects that one call gets in place of tracers and proxies."""

    def __init__(self, capture: Capture, function: Any) -> None:
        self._capture, self._name = capture, _name(function)
        self._arrays: list[tuple[ArrayTracer, Any]] = []
        self._objects: list[tuple[Any, dict[str, Any]]] = []

    def real(self, item: Any) -> Any:
        item = _for_rule(item)
        if isinstance(item, Tracer):
            return self._contents(item)
        if type(item) in (list, tuple):
            return type(item)(map(self.real, item))
        if type(item) is dict:
            return {key: self.real(x) for key, x in item.items()}
        if type(item) in PROXIES and getattr(item, "_place", None):
            return self._copy(item._original, item._place)
        return original_of(item)

    def settle(self, result: Any) -> Any:
        """Take over the call's writes, and mirror its result."""
        for item, before in self._objects:
            if any(vars(item).get(k) is not v for k, v in before.items() if not k.startswith("_")):
                self._refuse("changes a captured object")
        for tracer, array in self._arrays:
            if array.tobytes() != self._capture.trace.peek(tracer.value).tobytes():
                tracer.write(to_value(array))
            if result is array:
                return tracer
            if type(result) is np.ndarray and np.may_share_memory(result, array):
                self._refuse("returns a view of a traced array")
        return self._capture.libraries.adopt(result)

    def _contents(self, tracer: Tracer) -> Any:
        is_size = type(tracer) is NumberTracer and tracer.dtype.kind in "bi"
        trace = self._capture.trace
        if not is_size and trace.dependence(tracer.value) is Dependence.ARGUMENT:
            behind = set(trace.contents.inputs_behind(tracer.value))
            places = [item.place for item in self._capture.inputs.all if item.value in behind]
            labels = [f"`{place.label}`" for place in places if place.role is Role.ARGUMENT]
            origin = f"That value depends on {', '.join(labels[:3])}. " if labels else ""
            refuse(
                f"passes a traced value to {self._name}, which tracejit cannot trace",
                f"{origin}Write it with other NumPy functions, or give it a rule with tracejit.custom_vjp.",
            )
        contents = tracer.concrete()
        if isinstance(tracer, ArrayTracer):
            self._arrays.append((tracer, contents))
        return contents

    def _copy(self, original: Any, place: Place) -> Any:
        """A captured object, under guards on all that it holds."""
        script = self._capture.script
        if isinstance(original, np.ndarray):
            script.require(
                f"{script.call(_digest, place.code)} == {script.constant(_digest(original))}"
            )
            frozen = original.copy()
            frozen.flags.writeable = False
            return frozen
        if package_of(type(original)) not in COMPUTING or draws.is_random(original):
            self._refuse(f"is given `{place.label}`, whose state tracejit cannot follow")
        if not getattr(original, "__dict__", None):
            script.require_identity(place, original)
            return original
        duplicate = copy.copy(original)
        for name, item in vars(original).items():
            if (
                not draws.is_random(item)
                and getattr(item, "__self__", None) is not original
                and not (name == "dist")
            ):
                vars(duplicate)[name] = self.real(self._capture.mirror_attribute(place, name, item))
        self._objects.append((duplicate, dict(vars(duplicate))))
        return duplicate

    def _refuse(self, what: str) -> NoReturn:
        refuse(f"calls {self._name}, which {what}", "Make that call outside the compiled function.")


def call_memoised(capture: Capture, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A call to a function that remembers its results. The script makes it again each time."""
    if capture.libraries._varies(
        [[x for x in (*args, *kwargs.values()) if not isinstance(x, int)]]
    ):
        inner = function.__wrapped__
        return capture.mirror(inner, capture.script.fixed(inner, inner.__name__))(*args, **kwargs)
    code, result = draws.replay(capture, capture.script.constant(function), function, args, kwargs)
    return capture.mirror(result, Place(code, f"{function.__name__}{args!r}", Role.CAPTURED))


def _for_rule(item: Any) -> Any:
    if type(item) not in _REPLACED:
        return item
    if type(item) is Unsupported:
        item.reject()
    return item._original if type(item) is ForeignClass else item.data


def _digest(array: Any) -> tuple[Any, ...]:
    return array.dtype, array.shape, array.tobytes()


def _name(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", "a function")
    if isinstance(function, np.ufunc) and getattr(np, name, None) is not function:
        return f"scipy.special.{name}"
    public = [
        part for part in module_of(function).lstrip("_").split(".") if not part.startswith("_")
    ]
    return ".".join([*public, name])


def _require_pure(function: Any) -> None:
    package, _, rest = module_of(function).partition(".")
    name = getattr(function, "__name__", "")
    if package == "scipy":
        pure = rest.partition(".")[0] in _PURE_SCIPY and name != "rvs" and not _takes_seed(function)
    elif package == "builtins":
        pure = getattr(function, "__objclass__", None) is not None or isinstance(
            getattr(function, "__self__", None), type
        )
    else:
        pure = package in COMPUTING and name not in _NUMPY_EFFECTS
    if not pure:
        refuse(
            f"calls {_name(function)}, which may have an effect or a new result on each call",
            "Call it outside the compiled function, and pass its result as an argument.",
        )


def _takes_seed(function: Any) -> bool:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False
    is_distribution = module_of(function).startswith("scipy.stats._multivariate")
    return not is_distribution and not _SEEDS.isdisjoint(parameters)
