"""Mirrors of functions under `functools.cache` and `lru_cache`.

The script calls the real function, so its own cache decides what is computed again. Only arguments
that no cache could hold go to a clone of the function inside.

An arm that is not taken must not fill the cache, unless nobody could tell: the function has no
effect, and reads nothing that may change.
"""

from __future__ import annotations

import builtins
import dis
import functools
import gc
from types import MethodType, ModuleType
from typing import Any

from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.functions import cell_contents, nested_codes
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.capture.tables import Table
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.effects.repeats import is_real, repeat
from tracejit.tracing.libraries import policy
from tracejit.tracing.libraries.calls import LibraryCalls

_WRITES = ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR", "IMPORT_NAME")


def mirror_memoised(capture: Capture, function: Any) -> Any:
    script, label = capture.script, getattr(function, "__name__", "a cached function")

    class Memoised:  # it holds the trace in a closure, where no search for changes looks
        __name__ = label

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
            given = [*args, *kwargs.values()]
            is_traced = LibraryCalls.of(capture.trace).varies(
                [x for x in given if not isinstance(x, int)]
            )
            if is_traced or not is_real(capture, given):
                return self.__wrapped__(*args, **kwargs)
            _require_up_to_date(capture, function.__wrapped__, label)
            callee = function
            if capture.trace.merging and not (
                _are_plain(given) and _is_self_contained(function, set())
            ):
                callee = functools.partial(_look_up, function)
            try:
                code, result = repeat(capture, script.constant(callee), callee, args, kwargs)
            except _NotCached:
                refuse(
                    f"fills the cache of {label} in a branch that may not be taken",
                    "Call it before the branch.",
                )
            return capture.mirror(result, Place(code, f"{label}{_shown(args)}", Role.CAPTURED))

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            return self if instance is None else MethodType(self, instance)

        @property
        def __wrapped__(self) -> Any:
            return capture.mirror(function.__wrapped__, script.fixed(function.__wrapped__, label))

        def cache_clear(self) -> None:
            if capture.trace.speculative:
                refuse(
                    "clears a cache in a function that may run any number of times",
                    "Clear it beforehand.",
                )
            LibraryCalls.of(capture.trace).read_again(function.cache_clear, (), {})

        def cache_info(self) -> Any:
            return LibraryCalls.of(capture.trace).read_again(function.cache_info, (), {})

    return Memoised()


class _NotCached(LookupError):
    pass


def _look_up(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The result, if the cache has it. Only the garbage collector is shown the cache's dict."""
    tables = [x for x in gc.get_referents(function) if type(x) is dict and x is not vars(function)]
    key = args[0] if len(args) == 1 and type(args[0]) in (int, str) else args
    if kwargs or function.cache_parameters()["typed"] or not any(key in x for x in tables):
        raise _NotCached
    return function(*args)


def _are_plain(arguments: list[Any]) -> bool:
    return all(isinstance(x, int | float | str) or is_constant(x) for x in arguments)


def _is_self_contained(item: Any, seen: set[int]) -> bool:
    """Whether a function names nothing but pure libraries, and other functions like itself."""
    if id(item) in seen:
        return True
    seen.add(id(item))
    if isinstance(item, ModuleType):
        return policy.package_of(item) in policy.COMPUTING and not policy.is_random(item)
    inner = item.__wrapped__ if hasattr(item, "cache_info") else item
    if not policy.is_users(inner) or not hasattr(inner, "__code__"):
        return policy.is_pure_export(inner)
    named = [cell_contents(cell) for cell in inner.__closure__ or ()]
    for code in nested_codes(inner.__code__):
        for step in dis.get_instructions(code):
            is_outer = step.opname == "STORE_DEREF" and step.argval in inner.__code__.co_freevars
            if is_outer or step.opname in _WRITES or step.argval in ("random", "rvs"):
                return False
            if step.opname == "LOAD_GLOBAL":
                named.append(inner.__globals__.get(step.argval, vars(builtins).get(step.argval)))
    defaults = (*(inner.__defaults__ or ()), *(inner.__kwdefaults__ or {}).values())
    return is_constant(defaults) and all(_is_self_contained(x, seen) for x in named)


def _shown(args: tuple[Any, ...]) -> str:
    """The arguments for a label. The `repr` of a tracer or a mirror would guard or read it."""
    return f"({', '.join(repr(x) if type(x) in (int, float, str) else '_' for x in args)})"


def _require_up_to_date(capture: Capture, inner: Any, label: str) -> None:
    """The real function runs before this call's stores and writes land, so it may name none."""
    if not hasattr(inner, "__code__"):
        return
    names = {n for code in nested_codes(inner.__code__) for n in code.co_names + code.co_freevars}
    changed = [
        x.place.label
        for cell, x in Inputs.of(capture.trace).by_cell.items()
        if cell.value is not x.value
    ]
    for copy in capture.copies:
        if isinstance(copy, Table):
            changed += [copy.place.named(key) for key, _ in copy.stored() if type(key) is str]
        if copy.changes() and copy not in capture.instances.values():
            changed.append(copy.place.label)
    for path in changed:
        if path.rpartition(".")[2] in names:
            refuse(
                f"calls the cached function {label} after a change to `{path}`, which that reads",
                "Pass it as an argument, or make the change outside the compiled function.",
            )
