"""Mirrors of functions under `functools.cache` and `lru_cache`.

The script calls the real function, so its own cache decides what is computed again. Only arguments
that no cache could hold go to a clone of the function inside.
"""

from __future__ import annotations

from types import MethodType
from typing import Any

from tracejit.tracing.capture.functions import nested_codes
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.capture.tables import Table
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.effects.repeats import is_real, repeat
from tracejit.tracing.libraries.calls import LibraryCalls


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
            code, result = repeat(capture, script.constant(function), function, args, kwargs)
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
