"""The Python statements that stand in for a traced function on each later call.

`before` reads the inputs of the graph, and raises wherever something is not as it was traced.
`after` has the function's effects. Statements hold only generated names: whatever the user named
is passed as a constant.
"""

import enum
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Role(enum.Enum):
    """How the numbers at a place are traced."""

    ARGUMENT = enum.auto()  # as run-time values
    CAPTURED = enum.auto()  # as constants, until they are seen to change
    CHANGING = enum.auto()  # captured, but as run-time values
    STATIC = enum.auto()  # as constants


class Place(NamedTuple):
    """Where an object was found. `code` is its name in the script, and `label` for the user."""

    code: str
    label: str
    role: Role

    def named(self, key: object) -> str:
        return f"{self.label}.{key}" if self.label else str(key)


class Script:
    """`variables` holds what each variable is in the traced call. It is dropped after that call.

    `by_identity` names the constants that are the user's own objects, which no copy can replace.
    """

    def __init__(self) -> None:
        self.before: list[str] = []
        self.after: list[str] = []
        self.constants: dict[str, Any] = {}
        self.variables: dict[str, Any] = {}
        self.by_identity: set[str] = set()
        self._names: dict[int, str] = {}
        self._conditions: set[str] = set()

    def constant(self, item: Any) -> str:
        if id(item) not in self._names:
            self._names[id(item)] = f"k{len(self.constants)}"
            self.constants[self._names[id(item)]] = item
        return self._names[id(item)]

    def fixed(self, item: Any, label: str = "") -> Place:
        """The place of an object that is the same on every call."""
        self.by_identity.add(self.constant(item))
        return Place(self.constant(item), label, Role.CAPTURED)

    def is_fixed(self, place: Place) -> bool:
        return place.code in self.constants

    def call(self, function: Any, *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def read(self, expression: str, item: Any) -> str:
        """A new variable for `expression`, which is `item` in the traced call."""
        name = self.variable(item)
        self.before.append(f"{name} = {expression}")
        return name

    def read_if_needed(self, expression: str, item: Any) -> Callable[[], str]:
        """Like `read`, but the variable is made, at this point of the script, only if asked for."""
        position, before = len(self.before), self.before
        before.append("")

        @functools.cache
        def read() -> str:
            name = self.variable(item)
            before[position] = f"{name} = {expression}"
            return name

        return read

    def unpack(self, expression: str, items: Any) -> list[str]:
        """A variable for each element. This also guards their number."""
        names = [self.variable(item) for item in items]
        self.before.append(f"[{', '.join(names)}] = {expression}")
        return names

    def require(self, condition: str) -> None:
        if condition not in self._conditions:
            self._conditions.add(condition)
            self.before.append(f"if not {condition}: raise LookupError")

    def require_type(self, place: Place, item: Any) -> None:
        if not self.is_fixed(place):
            self.require(f"type({place.code}) is {self.constant(type(item))}")

    def require_distinct(self, codes: Iterable[str]) -> None:
        """Guard that these variables go on naming as many objects as they do now."""
        known = {code: self.variables.get(code, self.constants.get(code)) for code in codes}
        if len(known) > 1 and not known.keys() <= self.constants.keys():
            count = len({*map(id, known.values())})
            self.require(f"len({{*map(id, ({', '.join(known)}))}}) == {count}")

    def require_identity(self, place: Place, item: Any) -> None:
        if not self.is_fixed(place):
            self.require(f"{place.code} is {self.fixed(item).code}")

    def variable(self, item: Any) -> str:
        name = f"v{len(self.variables)}"
        self.variables[name] = item
        return name
