"""Tells `float(v)`, which asks for a constant, from `math.log(v)`, which would hide that it is one.

Python calls `__float__` for both, so only the caller's bytecode can tell them apart. Whatever is
not recognised there is taken to lose the gradient.
"""

from __future__ import annotations

import cmath
import ctypes
import dis
import functools
import inspect
import itertools
import math
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

# Their results have no derivative to lose.
_TESTS = [
    getattr(module, name)
    for module in (math, cmath)
    for name in ("ceil", "floor", "isclose", "isfinite", "isinf", "isnan", "signbit", "trunc")
    if hasattr(module, name)
]
_TAKE_A_KEY = [max, min, sorted]
_NUMERICAL = frozenset({"numpy", "scipy", "statistics"})  # whose `float(v)` the user did not write
_PRINTERS = frozenset({"json.encoder", "numpy._core.arrayprint"})

# The beginnings of the names of instructions.
_NAME_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF", "LOAD_CLASSD", "LOAD_FROM_")
_ENDS = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST", "RERAISE", "RAISE_")
_JUMPS = frozenset(dis.hasjrel)

Name = tuple[str, ...]  # `math.log` is ("math", "log")


class _Site(NamedTuple):
    """An instruction. `callee` is what it calls, if that has a name.

    `operands` are the names in the expressions that it takes from the stack, in order.
    """

    is_remainder: bool = False
    callee: Name = ()
    operands: tuple[Name, ...] = ()


def is_explicit(caller: FrameType, variable: object) -> bool:
    """Whether `caller` converts by `float(v)`, to format or to test, or wrote `v.detach()`."""
    module = str(caller.f_globals.get("__name__"))
    if module in _PRINTERS:
        return True
    site = _site(caller.f_code, caller.f_lasti)
    if site.is_remainder or site.callee[-1:] == ("__float__",):
        return True
    callee = _resolve(site.callee, caller)
    is_users = module.partition(".")[0] not in _NUMERICAL
    if callee is float:
        return is_users
    if any(callee is test for test in _TESTS):
        return True
    if not is_users:
        return False
    detached = [name[:-1] for name in site.operands if name[-1] == "detach"]
    if any(_resolve(name, caller) is variable for name in detached):
        return True
    found = [_resolve(name, caller) for name in site.operands]
    takes_key = any(callee is function for function in _TAKE_A_KEY) or site.callee[-1:] == ("sort",)
    if takes_key and found and found[-1] is float:
        return True
    # An iterator converts wherever it is consumed, as in `sum(map(float, losses))`.
    mapped = [second for first, second in itertools.pairwise(found) if first is map]
    mapped += [item.__reduce__()[1][0] for item in found if type(item) is map]
    return bool(mapped) and all(function is float for function in mapped)


def is_shuffling(caller: FrameType | None) -> bool:
    """Whether `caller` is in a call of NumPy's `shuffle`, which has no frame of its own."""
    if caller is None or "shuffle" not in caller.f_code.co_names:
        return False
    return _site(caller.f_code, caller.f_lasti).callee[-1:] == ("shuffle",)


def hide_sequence_slot(kind: type) -> None:
    """Make `PySequence_Check` false for instances of a class that has `__getitem__`.

    When `array[i] = v` or `array.fill(v)` fails for a sequence, NumPy replaces the error by
    "setting an array element with a sequence". Python code has no other way to fill one of the
    two slots of `__getitem__` alone. Indexing uses the other one.
    """
    word = ctypes.sizeof(ctypes.c_void_p)
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
    sq_item = get_slot(("PyType_GetSlot", ctypes.pythonapi))(kind, 44)  # Py_sq_item
    # `tp_as_sequence` is the 12th field after the object header, and `sq_item` is its 4th.
    table = ctypes.c_void_p.from_address(id(kind) + object.__basicsize__ + 11 * word).value
    if sq_item and table and id(kind) < table < id(kind) + type.__basicsize__:
        slot = ctypes.c_void_p.from_address(table + 3 * word)
        if slot.value == sq_item:
            slot.value = None


def _resolve(name: Name, frame: FrameType) -> Any:
    """What a dotted name refers to, or None. No code of the user's runs."""
    if not name:
        return None
    code = frame.f_code
    is_local = name[0] in code.co_varnames + code.co_cellvars + code.co_freevars
    has_locals = is_local or not code.co_flags & inspect.CO_OPTIMIZED
    if has_locals and name[0] in (scope := frame.f_locals):
        found = scope[name[0]]
    else:
        found = frame.f_globals.get(name[0], frame.f_builtins.get(name[0]))
    for attribute in name[1:]:
        found = inspect.getattr_static(found, attribute, None)
    return found


@functools.lru_cache(maxsize=1024)
def _site(code: CodeType, offset: int) -> _Site:
    path = list(_path_back(code, offset))
    if not path:
        return _Site()
    last, depth = path[0]
    if last.opname == "BINARY_OP":
        return _Site(is_remainder=last.argrepr in ("%", "%="))
    is_call = last.opname in ("PRECALL", "CALL", "CALL_KW", "CALL_FUNCTION_EX")
    # The depth at which the operands begin. Once it is hot, Python 3.11 calls in PRECALL.
    floor = depth - 1 + (_effect(last) - (last.opname == "PRECALL") if is_call else 0)
    expression = []
    for instruction, before in path[1:]:
        expression.append(instruction)
        if instruction.opname == "SWAP":  # as before a comprehension that is inlined
            floor = min(floor, before - instruction.argval)
        elif instruction.opname == "GET_ITER":  # which gives two items from Python 3.15 on
            floor = min(floor, before - 1)
        if before <= floor:
            break
    expression.reverse()
    names = list(_names(expression))
    first = next((k for k, x in enumerate(expression) if x.opname != "PUSH_NULL"), 0)
    has_callee = is_call and names and names[0][0] == first
    return _Site(False, names[0][1] if has_callee else (), tuple(name for _, name in names))


def _names(instructions: Sequence[dis.Instruction]) -> Iterator[tuple[int, Name]]:
    """Each dotted name that is loaded, with the position at which it starts."""
    for k, instruction in enumerate(instructions):
        if instruction.opname.startswith(_NAME_LOADS) or "_LOAD_FAST" in instruction.opname:
            loaded = instruction.argval
            loaded = [loaded] if isinstance(loaded, str) else list(loaded)
            *earlier, name = loaded[instruction.opname.startswith("STORE") :]
            yield from ((k, (each,)) for each in earlier)
            attributes = []
            for following in instructions[k + 1 :]:
                if following.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                    break
                attributes.append(following.argval)
            yield k, (name, *attributes)


def _path_back(code: CodeType, offset: int) -> Iterator[tuple[dis.Instruction, int]]:
    """The instruction at `offset` and those on one way to it, the latest first.

    Each comes with the depth of the stack before it.
    """
    bytecode = dis.Bytecode(code)
    instructions = list(bytecode)
    positions = {instruction.offset: k for k, instruction in enumerate(instructions)}
    handlers = bytecode.exception_entries  # type: ignore[attr-defined]
    pending: list[tuple[int, int, int | None]] = [
        (positions[entry.target], entry.depth + 1 + entry.lasti, None) for entry in handlers
    ]
    pending.append((0, 0, None))
    reached: dict[int, tuple[int, int | None]] = {}
    while pending:
        k, depth, previous = pending.pop()
        if k not in reached and k < len(instructions):
            reached[k], instruction = (depth, previous), instructions[k]
            if instruction.opcode in _JUMPS:
                target = positions[instruction.argval]
                pending.append((target, depth + _effect(instruction, jump=True), k))
            if not instruction.opname.startswith(_ENDS):
                pending.append((k + 1, depth + _effect(instruction), k))
    at = positions[max(start for start in positions if start <= offset)]
    step: int | None = at if at in reached else None
    while step is not None:
        if instructions[step].opname not in ("EXTENDED_ARG", "NOP", "NOT_TAKEN"):
            yield instructions[step], reached[step][0]
        step = reached[step][1]


def _effect(instruction: dis.Instruction, jump: bool = False) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)
