"""What rewritten code calls in place of Python's branches, loops and indexing.

On a value that is not traced, each behaves exactly as the code that it replaces.
"""

import functools
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from tracejit import ops
from tracejit.tracing.array import ArrayTracer, Flavour, NumberTracer, Tracer, to_number, unions
from tracejit.tracing.array.lengths import varies
from tracejit.tracing.capture import containers
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.control.barriers import seen
from tracejit.tracing.control.branches import Branch, Site
from tracejit.tracing.control.identity import is_, is_not
from tracejit.tracing.control.kinds import common_kind, converted, loop_kind
from tracejit.tracing.control.loops.folds import collect, consume, each
from tracejit.tracing.control.loops.groups import Groups
from tracejit.tracing.control.loops.iterables import lazily, lazily_with
from tracejit.tracing.control.loops.statements import For, While
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.core.refusal import user_source
from tracejit.tracing.core.state import active_trace, current_trace
from tracejit.tracing.effects.messages import OUTPUTS, TAKES_TEXT
from tracejit.tracing.effects.results import Text
from tracejit.tracing.libraries.proxies import PROXIES, original_of

# Rewritten code finds these here as well.
__all__ = ["Branch", "For", "While", "is_", "is_not", "lazily", "lazily_with"]
__all__ += ["collect", "consume", "each"]


def truth(item: Any) -> Any:
    if isinstance(item, Tracer) and not item.ndim:
        return to_number(item, bool)
    if issubclass(type(item), containers.ListStandIn) and item.has_rows():
        return item.length() > 0
    return bool(item)


def expect(test: Any, usual: bool) -> bool:
    """A test whose other outcome only raises. Where no one value can be guarded, all are."""
    trace = current_trace()
    if not (isinstance(test, Tracer) and trace.speculative):
        return bool(test)
    return trace.expect(test.value if usual else ops.apply("invert", test.value)) == usual


def notice() -> None:
    """On an error that the code may be about to catch, and that merging may have caused."""
    if isinstance(error := sys.exception(), NameError | ValueError) and active_trace():
        Merger.current().blame(error)


def negate(test: Any) -> Any:
    if isinstance(test, Tracer) and not current_trace().hints.compares_truth:
        return NumberTracer(ops.apply("invert", test.value))
    return not test


def element(items: Any, index: Any) -> Any:
    is_position = type(index) is NumberTracer and index.dtype.kind == "i"
    has_numbers = type(items) is containers.CapturedList and items.has_rows()
    if is_position and not has_numbers and type(items) in (list, tuple, containers.CapturedList):
        held = seen(items).data if type(items) is containers.CapturedList else seen(items)
        has_arrays = bool(held) and type(held[0]) is ArrayTracer
        if has_arrays and varies(index.value) and (table := Groups.table_of(held)):
            return table.item(index)
    if type(items) is list and isinstance(index, Tracer):
        Merger.current().note_indexing(items, index)
    return containers.element(seen(items), index)


class Suspension:
    """Around the body of a generator that runs code when it is closed."""

    def __enter__(self) -> None:
        self._merger = Merger.current()
        self._merger.suspended += 1

    def __exit__(self, *_: Any) -> None:
        self._merger.suspended -= 1


def choose(site: Site, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    if not isinstance(test, Tracer):
        return if_true() if test else if_false()
    with Branch(site, test, if_true, if_false) as branch:
        if branch.first():
            branch.value = if_true()
        if branch.second():
            branch.value = if_false()
    return branch.value


def both(site: Site, left: Any, right: Callable[[], Any]) -> Any:
    return choose(site, truth(left), right, _given(left))


def either(site: Site, left: Any, right: Callable[[], Any]) -> Any:
    return choose(site, truth(left), _given(left), right)


def _given(item: Any) -> Callable[[], Any]:
    def give(item: Any = item) -> Any:  # with no cell, so that it is not taken for a variable
        return item

    return give


def pick(test: Any, x: Any, y: Any) -> Any:
    """`x if test else y`, for numbers that are already computed. It needs no rewritten code."""
    site = user_source()
    if site and isinstance(test, Tracer) and not test.ndim and isinstance(truth(test), Tracer):
        merger = Merger.current()
        if merger.trace.hints.compares_identity and not merger.trace.hints.merge:
            merger.trace.retrace(f"`is` may be asked of what {site} picks", merge=True)
        is_mergeable = merger.allows(site)
        give_up = functools.partial(merger.give_up, site)
        find = loop_kind if merger.is_repeated(site) else common_kind
        kind = find(x, y, give_up) if is_mergeable else None
        if kind and kind.flavour is not Flavour.ARRAY and (merger.can_merge(site) or not kind.tags):
            if kind.tags:
                merger.note_merged(site)
            parts = [[converted(item, kind.type.dtype) for item in (x, y)]]
            parts += [[unions.tag_of(x), unions.tag_of(y)]] if kind.tags else []
            values = [ops.apply("where", test.value, *pair) for pair in parts]
            return merger.note_made(site, kind.wrap(values))
    return x if test else y


def format_later(callee: Any, method: str, template: str, /, *args: Any, **kwargs: Any) -> Any:
    """A formatted argument of `callee`. Only a library's `print` and its kin can wait for it."""
    text = Text(method, template, args, kwargs)
    if callee is None and (kept := _kept(args)) is not None and not kwargs:
        return text._replace(args=kept)  # it goes to a variable or to `text_for`
    return text if type(callee) in PROXIES else str(text)


def _kept(items: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """The values as they are now, unless one is an object that might change."""
    kept = []
    for item in items:
        if type(item) is tuple:
            if (item := _kept(item)) is None:
                return None
        elif not (isinstance(item, Tracer) or is_constant(item)):
            return None
        kept.append(item.copy() if type(item) is ArrayTracer else item)
    return tuple(kept)


def text_now(item: Any) -> Any:
    return str(item) if type(item) is Text else item


def text_for(callee: Any, key: int | str, item: Any) -> Any:
    """An argument that may be a waiting string, which only some callees can take."""
    function = callee.__func__ if type(callee) is MethodType else callee
    if type(function) is not FunctionType:
        name = getattr(original_of(callee), "__name__", "")
        is_output = type(callee) in PROXIES and type(key) is int and name in OUTPUTS
        return item if is_output else text_now(item)
    code = function.__code__
    names = code.co_varnames[function is not callee : code.co_argcount]
    name = names[key] if isinstance(key, int) and key < len(names) else str(key)
    return item if TAKES_TEXT + name in code.co_consts else text_now(item)
