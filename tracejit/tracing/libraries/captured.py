"""A private copy of a library's object that the user holds, under guards on all that it holds.

The library runs on the copy. Its arrays have the contents that the traced code has given them, and
the user's functions in it are clones, so they see this call's stores and are guarded themselves.
"""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable
from types import CellType, FunctionType, MemberDescriptorType, MethodType
from typing import Any, NoReturn

import numpy as np

from tracejit.tracing.capture.functions import cell_contents
from tracejit.tracing.capture.instances import attributes, blank
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.capture.tables import ABSENT, contents, refill
from tracejit.tracing.libraries import policy
from tracejit.tracing.libraries.holdings import Holdings, arrays_in
from tracejit.tracing.libraries.records import Records


class Copier:
    """For one call. `real` gives what the library gets for a mirror.

    copies      By the id of the original: it, and its copy.
    generators  The sources of random numbers in them, which are not copied, and their places.
    """

    def __init__(
        self, capture: Capture, real: Callable[[Any], Any], refuse: Callable[[str], NoReturn]
    ) -> None:
        self._capture, self._script, self._real, self._refuse = (
            capture,
            capture.script,
            real,
            refuse,
        )
        self.copies: dict[int, tuple[Any, Any]] = {}
        self.generators: list[tuple[Any, Place]] = []
        self._pickles: list[tuple[Any, bytes]] = []

    def copy(self, original: Any, place: Place) -> Any:
        script, kind = self._script, type(original)
        if id(original) in self.copies:
            return self.copies[id(original)][1]
        if isinstance(original, np.ndarray | np.void):
            digest = script.constant(_digest(original))
            script.require(f"{script.call(_digest, place.code)} == {digest}")
            return Records.of(self._capture.trace).lend(original)
        if policy.is_generator(original):
            self.generators.append((original, place))
            return original
        if kind is FunctionType and policy.is_closure(original):
            return self._closure(original, place)
        if (borrowed := policy.borrowed_arrays(kind)) is not None:
            return self._immutable(original, place, borrowed)
        if not policy.can_copy(original):
            self._refuse(f"is given `{place.label}`, whose state tracejit cannot follow")
        if policy.is_opaque(kind):
            return self._opaque(original, place)
        return self._by_attributes(original, place)

    def watch(self) -> Callable[[bool], bool]:
        """A test of whether the copies have changed since now, as `Holdings.have_changed`.

        A write into one of their arrays is no change, since it reaches the tracer.
        """
        holdings = Holdings([duplicate for _, duplicate in self.copies.values()], False)
        return lambda may_fill: (
            holdings.have_changed(may_fill)
            or any(pickle.dumps(item) != state for item, state in self._pickles)
        )

    def has_written_arrays(self) -> bool:
        """Whether the traced code has written into an array that one of the originals holds."""
        originals = [original for original, _ in self.copies.values()]
        return any(map(Records.of(self._capture.trace).is_written, arrays_in(originals)))

    def _by_attributes(self, original: Any, place: Place) -> Any:
        script, state = self._script, attributes(original)
        duplicate = self._empty_like(original, place)
        self.copies[id(original)] = original, duplicate
        source = script.read(script.call(attributes, place.code), state)
        public = f"{script.call(_public, source)} == {script.constant(_public(state))}"
        script.require(f"(len({source}) == {len(state)} or {public})")
        for name, item in state.items():
            if policy.is_cache(name):
                _store(duplicate, name, item.copy() if type(item) is dict else item)
                continue
            code = script.read(f"{source}[{script.constant(name)}]", item)
            part = self._part(item, Place(code, place.named(name), Role.STATIC))
            _store(duplicate, name, part)
        return duplicate

    def _empty_like(self, original: Any, place: Place) -> Any:
        """With its elements, but no attributes. A class's own way to copy may lose something."""
        kind, script = type(original), self._script
        if not isinstance(original, tuple | list | dict):
            return blank(kind)
        held = contents(original)
        code = script.read(script.call(contents, place.code), held)
        items = self._part(held, Place(code, place.label, Role.STATIC))
        if isinstance(original, tuple):
            return tuple.__new__(kind, items)
        refill(duplicate := blank(kind), items)
        return duplicate

    def _part(self, item: Any, place: Place) -> Any:
        script = self._script
        if type(item) is MethodType and not policy.is_users(item.__func__):
            function = script.constant(item.__func__)
            script.require(f"{place.code}.__func__ is {function}")
            code = script.read(f"{place.code}.__self__", item.__self__)
            return MethodType(item.__func__, self._part(item.__self__, place._replace(code=code)))
        if id(item) in self.copies:
            return self.copies[id(item)][1]
        if policy.is_machinery(item):
            script.require_identity(place, item)
            return item
        return self._real(self._capture.mirror(item, place))

    def _closure(self, function: FunctionType, place: Place) -> Any:
        script, code = self._script, function.__code__
        script.require(f"{place.code}.__code__ is {script.constant(code)}")
        originals = function.__closure__ or ()
        cells = tuple(CellType() for _ in originals)
        duplicate = FunctionType(
            code, function.__globals__, function.__name__, function.__defaults__, cells
        )
        duplicate.__kwdefaults__ = function.__kwdefaults__
        vars(duplicate).update(vars(function))
        self.copies[id(function)] = function, duplicate
        for k, (name, cell) in enumerate(zip(code.co_freevars, cells, strict=True)):
            if (item := cell_contents(originals[k])) is not ABSENT:
                read = script.read(f"{place.code}.__closure__[{k}].cell_contents", item)
                cell.cell_contents = self._part(item, Place(read, place.named(name), Role.STATIC))
        return duplicate

    def _immutable(self, original: Any, place: Place, borrowed: tuple[str, ...]) -> Any:
        """It needs no copy, but the arrays that it was built on may be the user's still."""
        self._script.require_identity(place, original)
        for name in borrowed:
            array = getattr(original, name)
            mirror = self._capture.mirror_attribute(place, name, array)
            if self._real(mirror).tobytes() != array.tobytes():
                self._refuse(f"is given `{place.label}` after a write into its `{name}`")
        return original

    def _opaque(self, original: Any, place: Place) -> Any:
        """All of it is in compiled code, which shows it only to `pickle`."""
        try:
            state, duplicate = pickle.dumps(original), copy.deepcopy(original)
        except Exception:
            self._refuse(f"is given `{place.label}`, whose state tracejit cannot follow")
        script = self._script
        script.require(f"{script.call(pickle.dumps, place.code)} == {script.constant(state)}")
        self.copies[id(original)] = original, duplicate
        self._pickles.append((duplicate, pickle.dumps(duplicate)))
        return duplicate


def _store(instance: Any, name: str, item: Any) -> None:
    """Past any property of the same name."""
    if type(getattr(type(instance), name, None)) is MemberDescriptorType:
        object.__setattr__(instance, name, item)
    else:
        vars(instance)[name] = item


def _digest(array: Any) -> tuple[Any, ...]:
    return array.dtype, array.shape, array.tobytes()


def _public(state: dict[str, Any]) -> list[str]:
    """The names that the user may have set. The library adds private ones as it is used."""
    return [name for name in state if not name.startswith("_")]
