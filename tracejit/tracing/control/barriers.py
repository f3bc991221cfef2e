"""What rewritten code calls before it may change an object: the write barriers of the journal.

    model.rate = x      becomes    attributes(model).rate = x
    table[k] = x                   items(table)[k] = x
    f(x)                           made(callee(f)(x))
    for v in xs                    for v in seen(xs)

Outside a merged branch or loop there is no journal, and each gives back what it is given.
"""

from __future__ import annotations

import collections
import functools
import gc
import operator
import sys
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

from tracejit.ir import Source
from tracejit.tracing.array import Tracer, static
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.containers import CapturedDict, CapturedList
from tracejit.tracing.control import identity
from tracejit.tracing.control.journal import Journal, current_journal
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.control.objects import INERT, attribute_dict, is_rewritten
from tracejit.tracing.core.state import active_trace
from tracejit.tracing.libraries.proxies import PROXIES, original_of

_journal = current_journal.get
_CONTAINERS = (list, dict, set, collections.deque)
_NEED_FRAME = frozenset(map(id, (super, globals, locals, vars, dir, eval, exec)))
# These change no argument but an iterator, and do nothing with what an argument holds.
_SHALLOW = frozenset(
    {*map(id, (bool, callable, enumerate, float, getattr, hasattr, id, int, issubclass))}
    | {*map(id, (len, next, range, reversed, slice, type, zip))}
)
# These also compare, add or hash what an argument holds, or hand it to a function.
_CONSUMERS = frozenset(map(id, (all, any, filter, list, map, max, min, set, sorted, sum, tuple)))
_READS = frozenset(
    {"copy", "count", "get", "index", "items", "keys", "values", "__contains__", "__getitem__"}
)


def seen(item: Any) -> Any:
    """Before an attribute or an item is read, or a loop begins. Either may change some objects."""
    journal, kind = _journal(), type(item)
    if journal is None or kind in INERT or journal.is_fresh(item):
        return item
    if not journal.objects.is_passive(kind):
        journal.expose([item])
    elif issubclass(kind, collections.defaultdict):
        journal.log(item)
        journal.expose([item.default_factory])
    elif journal.objects.has_cached_property(kind):
        journal.log_whole(attribute_dict(item))
    return item


def unpacked(item: Any, depth: int) -> Any:
    """Before an assignment or a `match` takes `item` apart, so many levels deep."""
    if journal := _journal():
        seen(item)
        if depth > 1 and type(item) in (tuple, list):
            for part in item:
                unpacked(part, depth - 1)
        elif depth > 1:
            journal.expose([item])
    return item


def each_unpacked(items: Any, depth: int) -> Any:
    return map(functools.partial(unpacked, depth=depth), seen(items)) if _journal() else items


def made(item: Any) -> Any:
    """On a result. If nothing else refers to it, a change to it cannot outlast the arm.

    And then a stand-in can take the place of a list.
    """
    journal = _journal()
    unshared: list[Any] = []
    if type(item) in INERT or sys.getrefcount(item) > sys.getrefcount(unshared):
        return item
    is_record = hasattr(type(item), "__dataclass_fields__")
    if (type(item) is list or is_record) and (trace := active_trace()):
        frame, note = sys._getframe(1), Merger.of(trace).note_list
        site = Source(frame.f_code.co_filename, frame.f_lineno, -1 - frame.f_lasti)
        if not is_record:
            item = note(site, item)
        elif fields := attribute_dict(item):  # a default factory is not rewritten
            least = _counted_parts({"": [0]})[0][1]
            own = {
                id(x) for x, count in _counted_parts(fields) if type(x) is list and count <= least
            }
            fields.update({name: note(site, x) for name, x in fields.items() if id(x) in own})
    if journal is not None:
        _add_fresh(journal, item)
    return item


def _add_fresh(journal: Journal, root: Any) -> None:
    """With all that it alone refers to, such as the inner iterators of a `zip`."""
    pending, example = [root], [[0]]
    while pending:
        item = pending.pop()
        kind = type(item)
        members = journal.objects.members(kind)
        if "__del__" in members:  # the journal would keep it alive
            journal.forbid("it makes an object that has __del__")
        journal.add_fresh(item)
        if kind in PROXIES or kind is GeneratorType or issubclass(kind, type):
            continue
        if (held := attribute_dict(item)) is not None and held is not item:
            pending.append(held)
        if members or issubclass(kind, (*_CONTAINERS, tuple)) or hasattr(kind, "__next__"):
            (least,) = (count for _, count in _counted_parts(example))
            pending += [
                part
                for part, count in _counted_parts(item)
                if count <= least and not journal.is_fresh(part)
            ]


def _counted_parts(item: Any) -> list[tuple[Any, int]]:
    return [(x, sys.getrefcount(x)) for x in gc.get_referents(item) if type(x) not in INERT]


def own(item: Any) -> None:
    """On the dict of a function's keywords, which each call makes anew."""
    if journal := _journal():
        journal.add_fresh(item)


def rebinds(variables: Any) -> None:
    """At the start of a function, with a lambda that mentions the variables that are nonlocal."""
    if journal := _journal():
        declare(journal, variables, sys._getframe(1).f_code.co_cellvars)


def declare(journal: Journal, variables: Any, own_names: tuple[str, ...] = ()) -> None:
    """Log these variables. Those of a call that began while the journal was open do not count."""
    for name, cell in zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True):
        if name in own_names and not journal.is_logged(cell):
            journal.add_fresh(cell)
        journal.log(cell, [None], name)


def rebinds_globals(*names: str) -> None:
    if journal := _journal():
        journal.log(sys._getframe(1).f_globals, names)


def forbid(reason: str) -> None:
    if journal := _journal():
        journal.forbid(reason)


def changing(item: Any, only_grows: bool = False) -> Any:
    """Before `item` is the left side of `+=` or the like."""
    journal = _journal()
    if journal is not None and type(item) not in INERT:
        if only_grows and type(item) is list:
            journal.log(item)
        elif isinstance(item, _CONTAINERS):
            journal.expose([item])
        else:
            seen(item)
    return item


def attributes(item: Any) -> Any:
    """The owner of an attribute that is about to be set or deleted."""
    return item if _journal() is None or type(item) in INERT else _Attributes(item)


def items(item: Any) -> Any:
    """The owner of an item that is about to be set or deleted."""
    return item if _journal() is None or type(item) in INERT else _Items(item)


class _Attributes:
    def __init__(self, owner: Any) -> None:
        object.__setattr__(self, "owner", owner)

    def __getattribute__(self, name: str) -> Any:
        return changing(getattr(seen(_owner(self)), name))

    def __setattr__(self, name: str, item: Any) -> None:
        _log_attribute(_owner(self), name)
        setattr(_owner(self), name, item)

    def __delattr__(self, name: str) -> None:
        _log_attribute(_owner(self), name)
        delattr(_owner(self), name)


def _owner(proxy: _Attributes) -> Any:
    return object.__getattribute__(proxy, "owner")


def _log_attribute(owner: Any, name: str) -> None:
    journal = _journal()
    if journal is None or isinstance(owner, Tracer) or journal.is_fresh(owner):
        return
    kind = type(seen(owner))
    if issubclass(kind, type) or kind in PROXIES:
        journal.forbid("it changes a class or a library's object")
    held = vars(owner) if issubclass(kind, ModuleType) else attribute_dict(owner)
    member = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
    if held is None or type(member) in (MemberDescriptorType, type(vars(object)["__class__"])):
        journal.forbid(f"it sets `{name}`, which is not kept in a dict")
    journal.log(held, [name])


class _Items:
    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __getitem__(self, key: Any) -> Any:
        return changing(seen(self._owner)[key])

    def __setitem__(self, key: Any, item: Any) -> None:
        _log_item(self._owner, key)
        self._owner[key] = seen(item) if type(key) is slice else item

    def __delitem__(self, key: Any) -> None:
        _log_item(self._owner, slice(None))
        del self._owner[key]


def _log_item(owner: Any, key: Any) -> None:
    journal = _journal()
    kind = type(owner)
    if kind is list and isinstance(key, Tracer):
        Merger.current().note_indexing(owner, key)
    if journal is None or isinstance(owner, Tracer) or journal.is_fresh(owner):
        return
    if kind in PROXIES:  # `libraries` refuses a change that would outlast the arm
        return
    if kind is Merger.current().make_list:  # it logs its own
        return
    if kind is CapturedDict:
        owner = owner._table.private
    elif kind is CapturedList:
        owner = owner.data
    if not isinstance(seen(owner), _CONTAINERS):  # the user's own method, or one that `seen` met
        return
    is_custom = "__setitem__" in journal.objects.members(type(owner))
    if is_custom or not isinstance(owner, list | dict) or type(key) is slice:
        journal.expose([owner])
    elif isinstance(owner, dict):
        journal.log(owner, [static(key)])
    elif hasattr(type(key), "__index__") and -len(owner) <= operator.index(key) < len(owner):
        journal.log(owner, [operator.index(key) % len(owner)])


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    if substitute := identity.SUBSTITUTES.get(id(function)):
        return substitute
    journal = _journal()
    if journal is None or id(function) in _NEED_FRAME or _logs_itself(journal, function):
        return function
    return functools.partial(_call, journal, function)


def _logs_itself(journal: Journal, function: Any) -> bool:
    kind, objects = type(function), journal.objects
    if kind in (FunctionType, MethodType):
        return is_rewritten(getattr(function, "__func__", function))
    if kind in PROXIES:
        return False
    if issubclass(kind, type):  # a container's constructor runs through its argument
        is_container = issubclass(function, (*_CONTAINERS, frozenset)) or (
            issubclass(function, tuple) and "_fields" not in objects.members(function)
        )
        if "__dataclass_fields__" in objects.members(function):
            journal.expose([function.__init__])  # it calls the default factories
            if "__new__" in objects.members(function):
                journal.forbid("it makes a dataclass whose __new__ may give an older object")
        return bool(objects.members(function)) and objects.is_passive(function) and not is_container
    return type(objects.members(kind).get("__call__")) is FunctionType and objects.is_passive(kind)


def _call(journal: Journal, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = [*args, *kwargs.values()]
    if _is_logged_call(journal, function, args) or _only_consumes(journal, function, given):
        for item in given:
            seen(item)
    else:
        journal.expose([function, *given])
    result = function(*args, **kwargs)
    if type(result) in PROXIES and type(function) in PROXIES and hasattr(type(result), "__next__"):
        journal.add_fresh(result)  # such as that of np.ndindex, which the capture also keeps
    return result


def _only_consumes(journal: Journal, function: Any, given: list[Any]) -> bool:
    functions = (item for item in given if callable(item) and type(item) not in INERT)
    return id(original_of(function)) in _CONSUMERS and all(
        _logs_itself(journal, item) for item in functions
    )


def _is_logged_call(journal: Journal, function: Any, args: tuple[Any, ...]) -> bool:
    """Log what a builtin is about to change, if that is known and small."""
    real = original_of(function)
    if id(real) in _SHALLOW or (real is iter and len(args) == 1):
        return True
    if any(real is x for x in (setattr, delattr, object.__setattr__)) and len(args) > 1:
        _log_attribute(args[0], args[1])
        return True
    if type(function) not in (BuiltinFunctionType, MethodType, MethodWrapperType):
        return False
    owner, name = function.__self__, getattr(function, "__name__", "")
    if name == "__setattr__" and type(function) is MethodWrapperType and args:
        _log_attribute(owner, args[0])
        return True
    if not isinstance(owner, _CONTAINERS):
        return name == "__init__" and type(function) is MethodWrapperType and not args
    merger = Merger.current()
    if type(owner) is CapturedList and name == "append" and merger.is_in_long_loop:
        site = Source(owner.place.label, 0)
        if owner.append_to(lambda items: merger.stand_in(site, items, is_new=False)):
            return True
    if name in _READS or type(owner) is merger.make_list:
        seen(owner)
        return True
    if type(owner) is list and (name in ("append", "extend") or (name == "pop" and not args)):
        journal.log(owner, range(len(owner))[-1:] if name == "pop" else ())
        return True
    if type(owner) is dict and name == "setdefault" and args and is_constant(args[0]):
        journal.log(owner, args[:1])
        return True
    return False
