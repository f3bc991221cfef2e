"""Turns what traced code returned, stored or printed into expressions of the script.

This is the one way out of a trace. A tracer becomes an output of the graph and a mirror becomes its
original, so that nothing outside ever sees either. Arrays share memory where NumPy's would.
"""

from __future__ import annotations

import copy
import itertools
from collections import ChainMap, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tracejit.ir import Value
from tracejit.ops.devices import on_host
from tracejit.tracing import trees
from tracejit.tracing.array import ArrayTracer, Cell, NumberTracer, Tracer, static
from tracejit.tracing.array.compounds import Compound, Labelled
from tracejit.tracing.array.unions import UnionTracer, real_number
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.containers import FROZEN_MAPPINGS, ListStandIn
from tracejit.tracing.capture.exceptions import release_exceptions
from tracejit.tracing.capture.functions import Variable, nested_codes
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.instances import attributes, blank, require_same_kind
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.stand_ins import StandIns
from tracejit.tracing.capture.tables import contents, refill
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import TracePart
from tracejit.tracing.core.user_code import PrivateGlobals, is_user_module
from tracejit.tracing.effects import commits
from tracejit.tracing.effects.arrays import Arrays
from tracejit.tracing.effects.counters import find_counters
from tracejit.tracing.effects.writes import write_back
from tracejit.tracing.libraries.holdings import arrays_in
from tracejit.tracing.libraries.proxies import PROXIES, was_made_here
from tracejit.tracing.libraries.sharing import SharedArrays, part_of

# Libraries' classes whose instances hold nothing but contents, arguments and attributes.
_REBUILT = (dict, deque, SimpleNamespace, ChainMap, UserDict, UserList, BaseException)


class Text(NamedTuple):
    """A string for the script to make, by this method of `str`."""

    method: str
    template: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __str__(self) -> str:
        if self.method == "format":
            return self.template.format(*self.args, **self.kwargs)
        (given,) = self.args  # `%` would ask for plain floats
        if isinstance(given, Tracer):
            return given.formatted_with(self.template.__mod__)
        return self.template % (static(given) if type(given) is tuple else given)


class Results(TracePart):
    """Output `k` of the graph is `rk` in the script."""

    def __init__(self, capture: Capture) -> None:
        super().__init__(capture.trace)
        self._capture, self._script = capture, capture.script
        self.outputs: list[Value] = []
        self.has_effects = False
        self.conditions: list[str] = []  # under which the deferred calls lose no update
        self._deferred: list[str] = []
        self._names: dict[int, tuple[str, Any]] = {}
        self._arrays: dict[Cell, list[tuple[str, ArrayTracer]]] = defaultdict(list)
        self._wholes: dict[int, tuple[str, Any]] = {}
        self._homes: dict[Cell, str] = {}
        self._lines: list[str] = []
        self._serial = itertools.count()
        self._at_end, self._copying = False, 0

    def defer(self, callee: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Have the script make a call for its effect, with the arguments as they are now."""
        if self._capture.trace.speculative:
            refuse(
                "prints or logs in a function that may run any number of times",
                "Return the value from that function, and print it afterwards.",
            )
        self._deferred.append(f"{callee}(*{self.export(tuple(args))}, **{self.export(kwargs)})")
        self._names.clear()

    def finish(self, result: Any, restore_aliases: Callable[..., list[str]]) -> None:
        """Complete the script: the function's calls, writes and stores, then its result."""
        capture, self._at_end = self._capture, True
        capture.finish_guards()
        capture.release_counters()
        require_same_kind(capture)
        for table in capture.instances.values():
            if table.source == table.place.code:  # else the object has slots
                self._names[id(table.private)] = table.source, table.private
        returned = self.export(result)
        changed = [each for each in capture.copies if each.changes()]
        codes: dict[int, tuple[str, Any]] = {}

        def export(item: Any) -> str:  # once, though the stores are spelled twice
            if id(item) not in codes:
                codes[id(item)] = self.export(item), item
            return codes[id(item)][0]

        stores = [line for each in changed for line in each.statements(export)]
        capture.require_distinct(changed)
        conditions, writes = list(self.conditions), []
        for x, new in Inputs.of(capture.trace).finish():
            unwritten, count = commits.count_write(self._script, x.place.code, x.original)
            conditions.append(unwritten)
            writes += [*write_back(self._script, x, new, self._output), count]
        define = Arrays(capture, self._placed).define
        arrays = [f"{x} = {self._script.constant(y)}.copy()" for x, y in self._wholes.values()]
        for cell, named in self._arrays.items():
            arrays += define(named, self._homes.get(cell))
        arrays += restore_aliases(self._arrays, self._output)
        lines = [*self._lines, *self._deferred, *stores, returned]
        if find_counters(capture, changed, self.outputs, lines):
            stores = [line for each in changed for line in each.statements(export)]
        conditions += [line for each in changed for line in each.conditions(export)]
        effects = [*self._deferred, *writes, *stores]
        self.has_effects = bool(effects)
        effects = commits.committed(self._script, conditions, effects)
        self._script.after = [*arrays, *self._lines, *effects, f"return {returned}"]
        release_exceptions(capture)

    def exports(self, cell: Cell) -> bool:
        return cell in self._arrays

    def export(self, item: Any) -> str:
        script, origin = self._script, self._capture.origins.get(id(item))
        if origin and (self._at_end or not self._may_have_changed(item)):
            return origin.code
        if self._at_end and (original := StandIns.current().outer_array(item)) is not item:
            return self.export(original)
        if is_constant(item):
            return script.constant(item)
        if id(item) in self._names:
            return self._names[id(item)][0]
        if isinstance(item, Tracer):
            return self._tracer(item)
        if type(item) in PROXIES:
            return self._proxy(item)
        if issubclass(type(item), Labelled) and (code := item.code()):
            return str(code)
        if issubclass(type(item), Compound):
            make, arguments = item.recipe()
            return self._define(item, script.call(make, *map(self.export, arguments)))
        if type(item) is Text:
            method, template = map(script.constant, (getattr(str, item.method), item.template))
            return f"{method}({template}, {self._listed(item.args)}**{self._paired(item.kwargs)})"
        if isinstance(item, tuple):
            items = f"({self._listed(contents(item))})"
            if type(item) is tuple:
                return items
            made = script.call(tuple.__new__, self._class(type(item)), items)
            if not getattr(item, "__dict__", None):
                return made
            return self._with_attributes(item, self._define(item, made))
        return self._mutable(item)

    def _may_have_changed(self, mirror: Any) -> bool:
        """Whether a call in mid-function needs a copy of `mirror` as it is then."""
        if id(mirror) in self._capture.instances:
            names = ("__repr__", "__str__", "__format__")
            shown = [getattr(type(mirror), name) for name in names]
            if own := [
                f for f, name in zip(shown, names, strict=True) if f is not getattr(object, name)
            ]:
                self._require_up_to_date(mirror, own)
                return True
            return self._copying > 0 and self._has_stored()  # its holder's `__repr__` may read it
        return isinstance(mirror, ArrayTracer | list | tuple | dict | set | deque)

    def _has_stored(self) -> bool:
        written = (c.value is not x.value for c, x in Inputs.of(self.trace).by_cell.items())
        return any(written) or any(each.changes() for each in self._capture.copies)

    def _require_up_to_date(self, mirror: Any, methods: list[Any]) -> None:
        """These run before the call's stores land, on a copy of the object and of nothing else."""
        codes = [x for f in methods if type(f) is FunctionType for x in nested_codes(f.__code__)]
        names = {name for code in codes for name in (*code.co_names, *code.co_freevars)}
        capture = self._capture
        changed = [x.place.label for x in capture.copies if type(x) is Variable and x.changes()]
        changed += [x.table.label_of(k) for x in capture.classes.values() for k, _ in x.stored()]
        changed += [key for x in capture.namespaces.values() for key, _ in x.table.stored()]
        for label in changed:
            if label.rpartition(".")[2] in names:
                refuse(
                    f"prints a {mirror.__class__.__name__} after a change to `{label}`, which its"
                    " `__repr__` or `__str__` reads",
                    "Print the values themselves, or print it after the call.",
                )

    def _proxy(self, proxy: Any) -> str:
        if proxy._place:
            return proxy._place.code
        original = self._script.constant(proxy._original)
        if not was_made_here(proxy):
            return original
        held = {id(array): self.export(x) for array, x in proxy._release()}
        for array in arrays_in([proxy._original]) if self._at_end else ():
            if id(array) not in held and (name := self._whole(array)):
                held[id(array)] = name
        memo = ", ".join(f"{key}: {name}" for key, name in held.items())
        # The caller owns it. It shares with the caller's other arrays what it would have shared.
        return self._define(proxy, self._script.call(copy.deepcopy, original, f"{{{memo}}}"))

    def _whole(self, array: Any) -> str | None:
        """A copy of an array that tracers stand for parts of. They leave as views of that copy."""
        script, parts = self._script, SharedArrays.of(self.trace).parts_of(array)
        if parts and id(array) not in self._wholes:
            name = f"t{next(self._serial)}"
            self._wholes[id(array)] = name, array
            for tracer, place in parts:
                self._homes[tracer.cell] = script.call(part_of, name, script.constant(place))
        return self._wholes[id(array)][0] if parts else None

    def _mutable(self, item: Any) -> str:
        script, kind = self._script, item.__class__
        if isinstance(item, ListStandIn):
            return self._define(item, item.expression(script, self.export))
        if kind is list:
            return self._define(item, f"[{self._listed(item)}]")
        if kind is dict:
            return self._define(item, self._paired(item))
        if kind in FROZEN_MAPPINGS:
            return self._define(item, script.call(kind, self._paired(item)))
        if kind in (set, frozenset):
            return self._define(item, script.call(kind, f"[{self._listed(item)}]"))
        if kind is np.ndarray:
            return self._define(item, f"{script.constant(item.copy())}.copy()")
        if isinstance(item, type):
            return self._class(item)
        if self._capture.is_export(item) or kind is object or _is_finished(item):
            return script.constant(item)
        if not (is_user_module(kind.__module__) or isinstance(item, _REBUILT)):
            self._refuse(f"a {kind.__name__} that was made while tracing")
        return self._object(item)

    def _object(self, item: Any) -> str:
        """A blank instance is filled, so that none of the user's code runs a second time."""
        script = self._script
        name = self._define(item, script.call(blank, self._class(item.__class__)))
        if isinstance(item, BaseException):
            self._lines.append(f"{name}.args = {self.export(item.args)}")
        if isinstance(item, deque):
            self._lines.append(script.call(deque.__init__, name, "()", self.export(item.maxlen)))
        if isinstance(item, defaultdict):
            self._lines.append(f"{name}.default_factory = {self.export(item.default_factory)}")
        if isinstance(item, dict | list | deque | set):
            self._lines.append(script.call(refill, name, self.export(contents(item))))
        if getattr(item, "__dict__", None) is item:
            self._lines.append(script.call(object.__setattr__, name, "'__dict__'", name))
        return self._with_attributes(item, name)

    def _with_attributes(self, item: Any, name: str) -> str:
        held = getattr(item, "__dict__", None)
        if type(held) is dict:  # the code may have taken `vars` of it
            if id(held) not in self._names:
                self._names[id(held)] = f"{name}.__dict__", held
            elif not isinstance(item, SimpleNamespace):
                known = self._names[id(held)][0]
                self._lines.append(self._script.call(object.__setattr__, name, "'__dict__'", known))
        self._copying += 1
        for pair in attributes(item).items():
            self._lines.append(self._script.call(object.__setattr__, name, *map(self.export, pair)))
        self._copying -= 1
        return name

    def _class(self, kind: type) -> str:
        if parallel := self._capture.classes.get(kind):
            return parallel.place.code
        members = [item for base in kind.__mro__ for item in vars(base).values()]
        inherits = any(base in self._capture.classes for base in kind.__mro__)
        if inherits or any(map(_is_traced, members)):
            self._refuse(f"the class {kind.__name__}, which was defined while tracing")
        return self._script.constant(kind)

    def _tracer(self, tracer: Tracer) -> str:
        if type(tracer) is UnionTracer:
            return self._script.call(real_number, *map(self._output, (tracer.wide, tracer.tag)))
        if not isinstance(tracer, ArrayTracer):
            if type(tracer) is NumberTracer:
                return f"{self._output(tracer.value)}.item()"
            return f"{self._placed(tracer.value)}[()]"
        if not self._at_end:
            return self._placed(tracer.value)
        name = self._name(tracer)
        self._arrays[tracer.cell].append((name, tracer))
        return name

    def _output(self, value: Value) -> str:
        self.outputs.append(value)
        return f"r{len(self.outputs) - 1}"

    def _placed(self, value: Value) -> str:
        code = self._output(value)
        is_downloaded = Inputs.of(self.trace).is_downloaded(value)
        return self._script.call(on_host, code) if is_downloaded else code

    def _listed(self, items: Any) -> str:
        return "".join(f"{self.export(item)}, " for item in items)

    def _paired(self, items: Any) -> str:
        return (
            "{" + ", ".join(f"{self.export(k)}: {self.export(v)}" for k, v in items.items()) + "}"
        )

    def _name(self, item: Any) -> str:
        name = f"t{next(self._serial)}"
        self._names[id(item)] = name, item
        return name

    def _define(self, item: Any, expression: str) -> str:
        name = self._name(item)
        self._lines.append(f"{name} = {expression}")
        return name

    def _refuse(self, what: str) -> None:
        refuse(
            f"returns, stores or prints {what}",
            "Only arrays, numbers, strings, and containers and objects of them can leave a"
            " compiled function.",
            self._capture.trace.builder.source,
        )


def _is_finished(item: Any) -> bool:
    """Whether `item` is an object of tracejit's own that holds nothing of the trace."""
    if not type(item).__module__.startswith("tracejit.api") or hasattr(item, "__mirror__"):
        return False
    return not any(isinstance(x, Tracer | FunctionType) for x in trees.walk(vars(item)))


def _is_traced(member: Any) -> bool:
    """Whether a member of a class is a tracer or traced code."""
    function = member.fget if type(member) is property else member
    if type(function) is FunctionType:
        return isinstance(function.__globals__, PrivateGlobals)
    return isinstance(member, Tracer)
