"""The registry of composites: for a library function, the code that traces a call to it.

A composite has the function's signature, and takes tracers, arrays, lists or numbers.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from tracejit.ir import current_builder
from tracejit.tracing.array.misuse import SUSPECT, judge
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.stacks import library_call, public_name
from tracejit.tracing.core.state import TracePart, current_trace

Rule = Callable[..., Any]
Composite = TypeVar("Composite", bound=Rule)

RULES: dict[Hashable, Rule] = {}
LOADERS: list[Callable[[], None]] = []  # each imports modules of composites, when a look-up fails
DEVICE_MEMBERS: dict[str, Rule] = {}  # each gives an attribute of a CuPy array, or else False
ABSENT: Any = object()  # the default of a parameter for which None means something

# The function of the same name has other arguments, or gives a copy where the method writes.
_UNLIKE_THE_FUNCTION = {"compress", "partition", "resize", "sort"}
_UFUNC_METHODS = {"accumulate", "at", "outer", "reduce", "reduceat"}


class CallWatcher(TracePart):
    """Surrounds each call that the user's code makes to a rule, but not the calls of that rule."""

    def watch(self, function: Any, rule: Rule, args: Any, kwargs: Any, is_operator: bool) -> Any:
        raise NotImplementedError


class RuleAdapter(TracePart):
    """May put another rule in the place of one that the user's code is about to call."""

    def adapt(self, function: Any, rule: Rule, args: Any, kwargs: Any) -> Rule:
        raise NotImplementedError


class LabelledCalls(TracePart):
    """Takes the calls that are given labelled objects. A trace has one once it has met any."""

    def are_among(self, args: Any, kwargs: Any) -> bool:
        raise NotImplementedError

    def call(self, function: Any, args: Any, kwargs: Any, proceed: Rule) -> Any:
        """`proceed` makes the call with other arguments, which are not labelled."""
        raise NotImplementedError


class SubclassCalls(TracePart):
    """Lets a rule take subclasses of `np.ndarray`. A trace has one once it has met any."""

    def adapt(self, function: Any, rule: Rule) -> Rule:
        raise NotImplementedError


def rule(*functions: Any) -> Callable[[Composite], Composite]:
    """Register a composite as the way to trace each of `functions`."""

    def register(composite: Composite) -> Composite:
        RULES.update(dict.fromkeys(functions, composite))
        return composite

    return register


def find_rule(function: Any) -> Rule | None:
    """What traces a function, a ufunc, a method of a ufunc or a method of `np.ndarray`."""
    composite = _composite(function)
    return composite and (lambda *args, **kwargs: _apply(function, composite, args, kwargs, False))


def _composite(function: Any) -> Rule | None:
    if not isinstance(function, Hashable):
        return None
    if function not in RULES:
        for load in LOADERS:
            load()
    if function in RULES:
        return RULES[function]
    if isinstance(function, type) and (make := RULES.get(("subclass", function.__base__))):
        return functools.partial(make, function)  # for the classes that a library makes as it runs
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc) and name in _UFUNC_METHODS and _composite(owner):
        method = RULES.get(getattr(np.ufunc, name))
        return method and functools.partial(method, owner)
    if getattr(function, "__objclass__", None) is np.ndarray and name not in _UNLIKE_THE_FUNCTION:
        return RULES.get(vars(np).get(name))
    return None


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call to `function`, whether or not an argument is a tracer."""
    trace = current_trace()
    trace.locate()
    if (labelled := trace.parts.get(LabelledCalls)) and labelled.are_among(args, kwargs):
        return labelled.call(function, args, kwargs, functools.partial(call, function))
    composite = RULES.get(function) or _composite(function)
    if composite is None:
        refuse(
            f"passes a traced value to {public_name(function)}, which tracejit cannot trace",
            "Write it with other NumPy functions, or give it a rule with tracejit.custom_vjp.",
        )
    return _apply(function, composite, args, kwargs, True)


def _apply(function: Any, composite: Rule, args: Any, kwargs: Any, is_operator: bool) -> Any:
    """The user's code reaches `call` by operators and methods, and `find_rule` by name."""
    source, outer = current_builder().source, library_call.get()
    if outer and outer[1] is source:
        return composite(*args, **kwargs)
    if subclasses := current_trace().parts.get(SubclassCalls):
        watched = functools.partial(_watched, function, composite, is_operator)
        return subclasses.adapt(function, watched)(*args, **kwargs)
    return _watched(function, composite, is_operator, *args, **kwargs)


def _watched(
    function: Any, composite: Rule, is_operator: bool, /, *args: Any, **kwargs: Any
) -> Any:
    parts = current_trace().parts
    if adapter := parts.get(RuleAdapter):
        composite = adapter.adapt(function, composite, args, kwargs)
    token, watcher = library_call.set((function, current_builder().source)), parts.get(CallWatcher)
    try:
        try:
            if watcher:
                return watcher.watch(function, composite, args, kwargs, is_operator)
            return composite(*args, **kwargs)
        except SUSPECT as error:
            failure = error
        raise judge(failure, function, args, kwargs)
    finally:
        failure = None  # type: ignore[assignment]  # or a cycle would keep the user's frame alive
        library_call.reset(token)
