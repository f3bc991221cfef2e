"""Private clones of the user's functions: the same code, with other globals and cells.

Some things that code does have no hook, such as `is` and `del`. Its bytecode is searched for them
before it runs.
"""

from __future__ import annotations

import dis
import itertools
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.modules import globals_for
from tracejit.tracing.capture.script import Place
from tracejit.tracing.capture.tables import ABSENT, Export, Table
from tracejit.tracing.core import cloning
from tracejit.tracing.core.state import Trace

_HANDLER, _IDENTITY = dis.opmap["PUSH_EXC_INFO"], dis.opmap["IS_OP"]
_DELETION = dis.opmap["DELETE_GLOBAL"]
_PROXIED = frozenset({"bool", "complex", "float", "float64", "int", "ndarray"})
_INSPECTING = frozenset({"getfullargspec", "signature", "unwrap"})  # of `inspect`, which reads
_INSPECTED = frozenset({"__signature__", "__wrapped__"})
_UNHOOKED = frozenset({"vars", "__dict__", "__getattribute__", "__wrapped__"}) | _INSPECTING


class Variable:
    """A copy of a closure's cell. One that `is_counter` is only added to."""

    def __init__(self, capture: Capture, original: CellType, place: Place) -> None:
        self.place, self.private, self.loaded = place, CellType(), ABSENT
        self._capture, self._original = capture, original
        self.is_counter, self._code = False, ""
        capture.remember(original, place, self.private)
        capture.copies.append(self)

    def load(self) -> None:
        capture, place = self._capture, self.place
        script, item = capture.script, cell_contents(self._original)
        if item is ABSENT:
            script.require(f"{script.call(cell_contents, place.code)} is {script.constant(ABSENT)}")
        else:
            self._code = script.read(f"{place.code}.cell_contents", item)
            inner = place._replace(code=self._code)
            self.private.cell_contents = self.loaded = capture.mirror(item, inner)

    def changes(self) -> list[Any]:
        item = cell_contents(self.private)
        return [] if item is self.loaded else [item]

    def statements(self, export: Export) -> Iterable[str]:
        for item in self.changes():
            target = f"{self.place.code}.cell_contents"
            if self.is_counter:
                yield f"change = {export(item)} - {self._code}"
                yield f"{target} += change"
            else:
                yield f"del {target}" if item is ABSENT else f"{target} = {export(item)}"

    def conditions(self, export: Export) -> Iterable[str]:
        if self._code and not self.is_counter:
            yield f"{self._capture.script.call(cell_contents, self.place.code)} is {self._code}"


def cell_contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def clone_function(capture: Capture, function: FunctionType, place: Place, own: bool = True) -> Any:
    """A function is guarded by its parts, so a lambda made anew for each call compiles once.

    One that is not the user's `own`, but wraps one of theirs, keeps its real globals.
    """
    script, code, fixed = capture.script, function.__code__, capture.script.is_fixed(place)
    script.require(f"{place.code}.__code__ is {script.constant(code)}")
    if not fixed:
        script.require(f"{place.code}.__globals__ is {script.constant(function.__globals__)}")
    capture.has_handler |= bool(_codes_with(_HANDLER, code))
    if own:
        _take_hints(capture.trace, code)
        capture.names.update(*(inner.co_names for inner in nested_codes(code)))
    originals = function.__closure__ or ()
    if fixed or not originals:
        names = [script.constant(cell) for cell in originals]
    else:
        names = script.unpack(f"{place.code}.__closure__", originals)
    places = [
        Place(n, place.named(v), place.role) for n, v in zip(names, code.co_freevars, strict=True)
    ]
    # A cell may hold the function itself, so the cells are filled after the clone is known.
    pairs = list(zip(originals, places, strict=True))
    known = [capture.recall(cell, at) for cell, at in pairs]
    fresh = [
        Variable(capture, *pair) for pair, cell in zip(pairs, known, strict=True) if cell is ABSENT
    ]
    cells = tuple(capture.recall(cell, at) for cell, at in pairs)
    namespace = globals_for(capture, function.__globals__) if own else function.__globals__
    clone = cloning.clone(function, namespace, cells, capture.code_for(function) if own else code)
    capture.remember(function, place, clone)
    if own and capture.trace.hints.compares_identity and clone.__code__ is code:
        capture.hides_identity |= any(x.opname != "LOAD_CONST" for x in _compared(code))
    for variable in fresh:
        variable.load()
    for inner in _codes_with(_DELETION, code) if own else ():
        for instruction in dis.get_instructions(inner):
            if instruction.opcode == _DELETION:
                globals_for(capture, function.__globals__).table.load(instruction.argval)
    if function.__defaults__:
        clone.__defaults__ = capture.mirror_attribute(place, "__defaults__", function.__defaults__)
    if function.__kwdefaults__:
        defaults = capture.mirror_attribute(place, "__kwdefaults__", function.__kwdefaults__)
        clone.__kwdefaults__ = dict(defaults)
    for name in ("__defaults__", "__kwdefaults__", "__code__"):
        capture.forbid_change(clone, name, place.named(name))
    for name in ("__defaults__", "__kwdefaults__", "__name__", "__doc__"):
        if name in ("__name__", "__doc__") or not getattr(function, name):
            condition = f"{place.code}.{name} == {script.constant(getattr(function, name))}"
            capture.require_if_named([name, "getattr"] if "defaults" in name else [name], condition)
    _copy_attributes(capture, function, place._replace(code=f"{place.code}.__dict__"), clone)
    return clone


def _copy_attributes(capture: Capture, function: FunctionType, place: Place, clone: Any) -> None:
    """Nothing tells when code looks for an attribute of a function, so all are read at once."""
    names, mentions = vars(function), capture.trace.hints.mentions
    if not mentions.isdisjoint(_INSPECTING):
        clone.__annotations__ = function.__annotations__
    capture.script.require(f"len({place.code}) == {len(names)}" if names else f"not {place.code}")
    table = Table(capture, names, place, vars(clone))
    for name in names:
        is_inspected = name in _INSPECTED and not mentions.isdisjoint(_INSPECTING)
        if not name.startswith("__") or name in mentions or is_inspected:
            table.load(name)


def _take_hints(trace: Trace, code: CodeType) -> None:
    """Start again if the code may do something that the trace must know of from the start."""
    hints = trace.hints
    known = identity, truth, mentions = (
        hints.compares_identity,
        hints.compares_truth,
        hints.mentions,
    )
    for inner in nested_codes(code):
        texts = [item for item in inner.co_consts if type(item) is str]
        identity |= "is_" in inner.co_names or "is_not" in inner.co_names
        mentions |= _UNHOOKED.intersection([*inner.co_names, *texts])
    for operand in _compared(code):
        identity |= operand.opname != "LOAD_CONST"
        truth |= type(operand.argval) is bool
    for inner in () if hints.merge else _codes_with(_IDENTITY, code):
        if "__class__" in inner.co_names and not _PROXIED.isdisjoint(inner.co_names):
            trace.retrace(f"{code.co_name} may ask whether a `__class__` is a proxy", merge=True)
    if (identity, truth, mentions) != known:
        used = "is" if mentions == hints.mentions else min(mentions - hints.mentions)
        reason = f"{code.co_name} uses `{used}`"
        trace.retrace(reason, compares_identity=identity, compares_truth=truth, mentions=mentions)


def _compared(code: CodeType) -> Iterator[dis.Instruction]:
    """What gives each `is` its right operand."""
    for inner in _codes_with(_IDENTITY, code):
        for operand, instruction in itertools.pairwise(dis.get_instructions(inner)):
            if instruction.opcode == _IDENTITY:
                yield operand


def _codes_with(opcode: int, code: CodeType) -> list[CodeType]:
    return [inner for inner in nested_codes(code) if opcode in inner.co_code[::2]]


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)
