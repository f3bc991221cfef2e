"""The way in: mirrors of the user's objects, and each use of a stand-in."""

from __future__ import annotations

import re
from typing import Any, NoReturn

import numpy as np

from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place
from tracejit.tracing.capture.tables import ABSENT
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Trace
from tracejit.tracing.labelled import (  # noqa: F401 (most only register their rules)
    callbacks,
    dimensions,
    functions,
    grids,
    groups,
    kinds,
    masked,
    reshaping,
    snapshots,
    windows,
    writes,
)
from tracejit.tracing.labelled.accessors import INDEXERS, Accessor, Categories
from tracejit.tracing.labelled.alignment import labels
from tracejit.tracing.labelled.columns import Ledger
from tracejit.tracing.labelled.data import Datum, Opening, leaves
from tracejit.tracing.labelled.kinds import GRIDS, TABLES, Kind
from tracejit.tracing.labelled.operations import (
    RULES,
    Method,
    as_data,
    blank,
    mirrored,
    perform,
    require_pure,
    unwrapped,
)
from tracejit.tracing.labelled.stand_in import ARITHMETIC, Operations, StandIn
from tracejit.tracing.libraries import policy
from tracejit.tracing.libraries.proxies import Unsupported

_GROUPINGS = frozenset({"groupby", "resample", "rolling", "expanding", "ewm", "weighted"})
_IN_PLACE = {f"__i{name}__": name for name in ARITHMETIC}


def is_labelled(item: Any) -> bool:
    """Whether a real object gets a stand-in."""
    cls = type(item)
    if cls is np.ndarray:
        return item.dtype.kind in "OT"
    if kinds.is_theirs(cls):
        return not (is_constant(item) or isinstance(item, type))
    return cls is np.ma.MaskedArray and item.dtype.kind in "biufc"


def mirror(capture: Capture, item: Any, place: Place) -> Any:
    cls = type(item)
    if kinds.package(cls) not in (*kinds.PACKAGES, "numpy"):
        cause = f"a {cls.__name__}, whose class extends one of pandas or xarray"
        return Unsupported.at(
            capture, item, place, cause, "Convert it to that library's own class."
        )
    if cls is np.ndarray and item.dtype == object and not snapshots.holds_constants(item):
        cause = "an array of objects that are not all text, numbers or dates"
        return Unsupported.at(capture, item, place, cause, "Keep them in a list.")
    Calls.begun(capture.trace)
    capture.script.require_type(place, item)
    datum = Datum(item, place)
    Ledger.current().captured.append(datum)
    return capture.remember(item, place, StandIn(kinds.kind_of(item), datum))


def adopt(trace: Trace, item: Any) -> Any:
    """A stand-in for an object that a library made while tracing."""
    Calls.begun(trace)
    return mirrored(Datum(item))


class Calls(Operations):
    """`passed` is a function that is about to be given stand-ins as they are."""

    passed: Any = None

    @classmethod
    def begun(cls, trace: Trace) -> Any:
        return trace.parts.get(cls) or cls(trace)

    def pinned(self, owner: Any) -> Any:
        (datum,) = as_data([owner], "code that needs its contents")
        return datum.pinned()

    def attribute(self, owner: StandIn, name: str) -> Any:
        cls, kind = owner.__class__, owner._kind
        member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
        if member is None and kind is not Kind.OTHER:
            if (whole := owner._whole) and whole.is_live and whole.view(_has_own, name).pinned():
                return Capture.current().mirror_attribute(
                    whole.place(), name, getattr(whole.real, name)
                )
            if name.startswith("_") or not _has_item(owner, name):
                raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")
            return owner[name]
        if kind is Kind.SERIES and name == "cat" and _is_categorical(owner):
            return Categories(owner)
        if kind in (*TABLES, *GRIDS) and name in INDEXERS:
            return Accessor(owner, Opening(name, None, None, None))
        if kind in (*TABLES, *GRIDS) and name in _GROUPINGS:
            return lambda *args, **kwargs: Accessor(
                owner, Opening(name, unwrapped(args), unwrapped(kwargs), None)
            )
        if (callable(member) and not isinstance(member, type)) or isinstance(member, classmethod):
            return lambda *args, **kwargs: self.method(owner, name, args, kwargs)
        require_pure(name, {})
        rules = RULES.get((kind, f".{name}"), [])
        result = perform(f"{cls.__name__}.{name}", Method(name, False), rules, [owner], {})
        return _Unchanging(result) if name in ("attrs", "encoding") else result

    def method(self, owner: StandIn, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        cls, rules = owner.__class__, RULES.get((owner._kind, name), [])
        if name in _IN_PLACE:
            return writes.in_place_operator(owner, _IN_PLACE[name], *args)
        if not hasattr(cls, name):
            if name == "__bool__":
                return not hasattr(cls, "__len__") or len(owner) > 0
            if name.strip("_").removeprefix("r") in ARITHMETIC:
                return NotImplemented
            raise TypeError(f"a {cls.__name__} object has no method {name}")
        is_change = name in writes.CHANGING and not (owner._kind is Kind.INDEX and name == "insert")
        if is_change:
            return writes.change(owner, None, name, args, kwargs)
        if kwargs.get("inplace") and owner._kind in TABLES:
            writes.require_changeable(owner)
            new = self.method(owner, name, args, {**kwargs, "inplace": False})
            keeps_shape = name in (
                "fillna",
                "where",
                "mask",
                "clip",
                "replace",
                "ffill",
                "bfill",
                "interpolate",
            )
            return writes.become(owner, new, keeps_shape)
        kwargs = {key: x for key, x in kwargs.items() if key != "inplace" or x}
        if kwargs.get("inplace") or kwargs.get("out") is not None:
            refuse(f"changes an object in place, by `{name}`", "Use the result of the call.")
        if not (rules and name in ("query", "eval")):
            require_pure(name, kwargs)
        return perform(f"{cls.__name__}.{name}", Method(name), rules, (owner, *args), kwargs)

    def are_among(self, args: Any, kwargs: dict[str, Any]) -> bool:
        for item in (*args, *kwargs.values()):
            cls = type(item)
            if cls is StandIn or (cls in (list, tuple) and StandIn in map(type, item)):
                return True
        return False

    def call(self, function: Any, args: Any, kwargs: dict[str, Any], proceed: Any) -> Any:
        return functions.call(function, args, kwargs, proceed)


class _Unchanging(dict[Any, Any], Compound):
    """A copy of an object's `attrs`, from which a write would not reach the object."""

    def recipe(self) -> Any:
        return dict, [dict(self)]

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        refuse("changes the `attrs` of an object in place", "Use `assign_attrs`, or do it outside.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


def routed(
    capture: Capture, function: Any, args: Any, kwargs: Any, again: Any, owner: Any = None
) -> Any:
    """The result of a call to a library, or `ABSENT` if no labelled object is involved.

    `again(function, args, kwargs)` makes another. `owner` is the proxy whose method is called.
    """
    trace = capture.trace
    package = policy.package_of(function)
    if package == "numpy" and _is_of_masked_arrays(function):
        package = masked.MODULE
    if package in (*kinds.PACKAGES, masked.MODULE):
        return _call_of_package(trace, package, function, args, kwargs)
    calls = trace.parts.get(Calls)
    if not (calls and calls.are_among(args, kwargs)):
        return ABSENT
    passed, calls.passed = calls.passed, None
    if package not in policy.COMPUTING or passed is function:
        return ABSENT

    def proceed(*args: Any, **kwargs: Any) -> Any:
        calls.passed = function if calls.are_among(args, kwargs) else None
        return again(function, args, kwargs)

    if owner is not None and (owner._place or owner._is_made):  # the script has no such method
        return proceed(*functions.as_arrays(args, True), **functions.as_arrays(kwargs, True))
    return calls.call(function, args, kwargs, proceed)


def finish(trace: Trace) -> None:
    if ledger := trace.parts.get(Ledger):
        ledger.verify()


def _is_of_masked_arrays(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    return getattr(np.ma, name, None) is function and vars(np).get(name) is not function


def _call_of_package(
    trace: Trace, package: str, function: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    Calls.begun(trace)
    name = getattr(function, "__name__", "")
    require_pure(name, kwargs)
    texts = [x.lower() for x in leaves((args, kwargs)) if type(x) is str]
    if re.search("[Dd]ate|[Tt]ime|[Pp]eriod", name) and ("now" in texts or "today" in texts):
        require_pure("now", {})
    rules = RULES.get((package, name), [])
    return perform(f"{package}.{name}", function, rules, args, kwargs)


def _has_item(owner: StandIn, name: str) -> bool:
    if owner._kind is Kind.FRAME:
        return name in labels(owner, 1).pinned()
    if owner._kind is Kind.SERIES:
        return bool(Datum.of(_holds_name, labels(owner, 0), name).pinned())
    return owner._kind in GRIDS and Datum.of(hasattr, blank(owner), name).pinned()


def _is_categorical(series: StandIn) -> bool:
    data = series._column.data
    return data is not None and data.view(type).pinned().__name__ == "Categorical"


def _has_own(real: Any, name: str) -> bool:
    return name in getattr(real, "__dict__", ())


def _holds_name(index: Any, name: str) -> bool:
    return index.inferred_type in ("string", "mixed", "categorical") and name in index
