"""`is` and `isinstance` in rewritten code, where a merged value must answer as its original."""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tracejit.tracing.array import unions
from tracejit.tracing.array.unions import UnionTracer
from tracejit.tracing.capture.stand_ins import are_same
from tracejit.tracing.control.kinds import NUMBERS
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.core.state import active_trace
from tracejit.tracing.libraries.proxies import ForeignClass


def is_(a: Any, b: Any) -> bool:
    a, b = (x._original if type(x) is ForeignClass else x for x in (a, b))
    if a is b or not (trace := active_trace()):
        return a is b
    if all(unions.tags_of(x) == {unions.TAGS[bool]} for x in (a, b)):  # there are only two
        return bool(a) is bool(b)
    are_values = all(issubclass(type(x), (*NUMBERS, tuple)) for x in (a, b))
    if are_values or a.__class__ is b.__class__:
        for item in (a, b):
            Merger.of(trace).observe_identity(item)
    return are_same(a, b)


def is_not(a: Any, b: Any) -> bool:
    return not is_(a, b)


def _is_instance(item: Any, kinds: Any, /) -> bool:
    """A union needs a guard only if its types would answer differently."""
    if type(item) is UnionTracer:
        with suppress(TypeError):
            answers = {issubclass(unions.TYPES[tag], kinds) for tag in item.tags}
            if len(answers) == 1:
                return answers.pop()
    return isinstance(unions.settled(item), kinds)


SUBSTITUTES: dict[int, Callable[..., bool]] = {
    id(isinstance): _is_instance,
    id(operator.is_): is_,
    id(operator.is_not): is_not,
}
