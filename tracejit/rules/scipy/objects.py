"""Stand-ins for SciPy's objects that are a few arrays and options, such as a spline or a rotation.

SciPy itself makes and uses an object until an argument of the compiled function reaches it. From
there on a `StandIn` does the work, and a real object that meets a traced value is read into one.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

from tracejit.tracing.array import rule
from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.array.probing import with_own_layout
from tracejit.tracing.array.registry import Composite, Rule
from tracejit.tracing.control.journal import current_journal
from tracejit.tracing.core.refusal import attempt, refuse
from tracejit.tracing.core.state import current_trace
from tracejit.tracing.libraries.calls import LibraryCalls
from tracejit.tracing.libraries.proxies import original_of


class StandIn(Compound):
    """`_fields` names the attributes that it shares with a real object of the class `_real`."""

    _is_record = True
    _real: ClassVar[Any]
    _fields: ClassVar[tuple[str, ...]]

    def __init__(self, *values: Any) -> None:
        vars(self).update(zip(self._fields, values, strict=True))
        if journal := current_journal.get():
            journal.add_fresh(self)
            journal.add_fresh(vars(self))

    @classmethod
    def of(cls, item: Any) -> Self:
        """`item`, or a stand-in that shares the arrays of that real object."""
        if issubclass(type(item), cls):
            return item
        if not item.__class__.__module__.startswith("scipy."):
            refuse(
                f"passes a traced value to a {item.__class__.__name__}, which extends a class of"
                " SciPy's",
                "Hold SciPy's object in an attribute instead.",
            )
        return cls._read(item)

    @classmethod
    def _read(cls, item: Any) -> Self:
        return cls(*[getattr(item, name) for name in cls._fields])

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._real

    def held(self) -> list[Any]:
        return [vars(self)[name] for name in self._fields]

    def recipe(self) -> tuple[Callable[..., Any], list[Any]]:
        refuse(
            f"returns, stores or passes on a {self._real.__name__} made from traced values",
            "Take out the arrays that you need, and make it after the call.",
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._real, name):
            raise AttributeError(f"'{self._real.__name__}' object has no attribute '{name}'")
        refuse(
            f"uses `{name}` of a {self._real.__name__} made from traced values",
            "Write it with the object's other methods, or give it a rule with tracejit.custom_vjp.",
        )

    def __setattr__(self, name: str, item: Any) -> None:
        if vars(self).get(name, self) is item:  # as `spline.c *= 2` ends
            return
        if name not in self._fields or current_trace().speculative:
            refuse(f"sets `{name}` of a {self._real.__name__}", "Make a new one instead.")
        vars(self)[name] = item

    def __copy__(self) -> Self:
        return type(self)(*self.held())

    def __deepcopy__(self, memo: Any) -> Self:
        return type(self)(*copy.deepcopy(self.held(), memo))


Kind = TypeVar("Kind", bound=type[StandIn])


def _routed(traced: Callable[[], Any], function: Any, owner: Any, args: Any, options: Any) -> Any:
    calls = LibraryCalls.current()
    if calls.varies([*args, *options.values()]):
        return traced()
    # SciPy's call is refused if a traced value was written into an array that the object holds.
    return attempt(lambda: calls.really_call(function, owner, args, options), lambda _: traced())


def when_traced(*functions: Any, probed: bool = False) -> Callable[[Composite], Composite]:
    """`rule`, for the calls that an argument reaches. SciPy still makes the others.

    Unless `probed`, the composite gives its results' layout, and SciPy is never run on samples.
    """

    def register(composite: Composite) -> Composite:
        def routed(function: Any, /, *args: Any, **options: Any) -> Any:
            return _routed(lambda: composite(*args, **options), function, None, args, options)

        for function in functions:
            own: Rule = functools.partial(routed, function)
            rule(function)(own if probed else with_own_layout(own))
        return composite

    return register


def stands_in(*others: type) -> Callable[[Kind], Kind]:
    """Send calls to the methods of the real class, and of `others`, to the stand-in's own."""

    def register(kind: Kind) -> Kind:
        def method(name: str, owner: Any, /, *args: Any, **options: Any) -> Any:
            def traced() -> Any:
                return getattr(kind.of(owner), name)(*args, **options)

            if issubclass(type(owner), StandIn):
                return traced()
            return _routed(traced, getattr(original_of(owner), name), owner, args, options)

        for name, member in vars(kind).items():
            is_public = not name.startswith("_") or name in _OPERATORS
            for real in (kind._real, *others) if is_public else ():
                if (found := getattr(real, name, None)) is None:
                    continue
                if isinstance(member, staticmethod):
                    when_traced(found)(member.__func__)
                elif callable(member):
                    rule(found)(with_own_layout(functools.partial(method, name)))
        return kind

    return register


_OPERATORS = {"__call__", "__getitem__", "__setitem__", "__pow__", "__truediv__"} | {
    f"__{side}{name}__" for side in ("", "r") for name in ("add", "sub", "mul")
}
