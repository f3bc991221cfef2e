"""What `loc`, `groupby`, `rolling` and their kin give."""

from __future__ import annotations

import functools
import operator
from typing import Any

from tracejit.tracing.array.compounds import Labelled
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.labelled import tables, writes
from tracejit.tracing.labelled.alignment import labels
from tracejit.tracing.labelled.columns import Column
from tracejit.tracing.labelled.data import Datum, Opening, leaves, mapped
from tracejit.tracing.labelled.kinds import Kind
from tracejit.tracing.labelled.operations import (
    RULES,
    Method,
    Through,
    blank,
    lifted,
    perform,
    require_pure,
    unwrapped,
)
from tracejit.tracing.labelled.stand_in import StandIn, is_stand_in, series

INDEXERS = frozenset({"loc", "iloc", "at", "iat"})


class Accessor(Labelled):
    """The script opens the real one anew for each use."""

    def __init__(self, owner: StandIn, opening: Opening) -> None:
        self._owner, self._opening = owner, opening

    def recipe(self) -> Any:
        refuse(f"uses what `{self._opening.name}` gives as a value", "Call one of its methods.")

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        opening, is_called = self._opening, name[0] != "."
        require_pure(name, kwargs)
        function = Through(name.removeprefix("."), is_called)
        rules = RULES.get((opening.name, name), [])
        title = f"{opening.name}.{function.name}"
        return perform(title, function, rules, (self._owner, opening, *args), kwargs)

    def __getitem__(self, key: Any) -> Any:
        if self._opening.name in INDEXERS or not is_stand_in(self._owner, Kind.FRAME):
            return self._call("__getitem__", key)
        opening = self._opening._replace(selection=unwrapped(key))
        return Accessor(_narrowed(self._owner, opening), opening)

    def __setitem__(self, key: Any, value: Any) -> None:
        writes.change(self._owner, self._opening, "__setitem__", (key, value), {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        owner, opening = self._owner, self._opening
        real = Datum.of(Opening.open, *_examples((opening, owner))).real
        member = getattr(type(real), name, None)
        if member is None and is_stand_in(owner, Kind.FRAME) and name in owner:
            return self[name]
        is_method = callable(member) or (name == "nth" and member is not None)
        return functools.partial(self._call, name) if is_method else self._call(f".{name}")

    def __iter__(self) -> Any:
        return iter(self._call("__iter__"))

    def __len__(self) -> int:
        return int(self._call("__len__"))

    def __sub__(self, other: Any) -> Any:
        return self._call("__sub__", other)

    def __add__(self, other: Any) -> Any:
        return self._call("__add__", other)

    def __mul__(self, other: Any) -> Any:
        return self._call("__mul__", other)

    def __truediv__(self, other: Any) -> Any:
        return self._call("__truediv__", other)


class Categories(Labelled):
    """`series.cat`, whose codes are read in place, as any column of numbers is."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def recipe(self) -> Any:
        refuse("uses what `cat` gives as a value", "Use one of its attributes.")

    def __getattr__(self, name: str) -> Any:
        owner = self._owner
        if name == "codes":
            codes = Column(data=owner._column.data.view(operator.attrgetter("_ndarray")))
            return series(labels(owner, 0), None, codes)
        return getattr(perform("Series.cat", Method("cat", False), [], [owner], {}), name)


def _examples(item: Any) -> Any:
    """Data as they are, and blanks for the rest."""
    return mapped(lambda x: (lifted([x]) or [x if callable(x) else blank(x)])[0], item)


def _narrowed(frame: StandIn, opening: Opening) -> StandIn:
    """With only the columns that are named, so that a warm call looks at no others."""
    named = [x for x in leaves(opening) if is_constant(x)]
    positions = sorted({tables.column_position(frame, x) for x in named} - {None})  # type: ignore[type-var]
    is_plain = all(tables.column_position(frame, x) is not None for x in leaves(opening.selection))
    return tables.columns_at(frame, positions) if is_plain else frame
