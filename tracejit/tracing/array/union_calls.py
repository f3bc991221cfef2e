"""Library calls on a number that is an int on one path and a float on another.

A guard for each, as in `np.clip(max(v, 0), 0, 1)` inside a loop, would make a path of every
pattern of signs. So the real function is asked, on samples, whether the type matters. If it gives
equal results of one dtype, the float serves. If it gives equal scalars, the result is a union.
"""

import functools
from typing import Any

import numpy as np

from tracejit.tracing.array import unions
from tracejit.tracing.array.masks import MaskedTracer
from tracejit.tracing.array.registry import Rule, RuleAdapter
from tracejit.tracing.array.tracer import Tracer
from tracejit.tracing.array.union_arithmetic import HAS_FORMULA, joint_tag
from tracejit.tracing.array.unions import FLOAT, INT, NUMPY, UnionTracer
from tracejit.tracing.core.state import outside_trace

_LARGEST_SAMPLE = 4096  # elements
_DATA = (bool, int, float, complex, str, type, type(None), np.generic, np.dtype)


class _NoSample(Exception):
    pass


class UnionCalls(RuleAdapter):
    def adapt(self, function: Any, rule: Rule, args: Any, kwargs: Any) -> Rule:
        if isinstance(function, str) or function in HAS_FORMULA:
            return rule
        found = _mixed_unions((*args, *kwargs.values()))
        if not found or any(x.wide.dtype.kind == "c" for x in found):
            return rule
        try:
            low, high = (_result(function, args, kwargs, kind) for kind in (int, float))
        except Exception:  # it writes to an argument, or the samples do not suit it
            return rule
        is_plain = all(isinstance(x, np.ndarray | np.generic | int | float) for x in (low, high))
        if not (is_plain and np.array_equal(low, high, equal_nan=True)):
            return rule
        if type(low) is type(high) and np.result_type(low) == np.result_type(high):
            return functools.partial(_widened_call, rule)
        if (type(low), type(high)) == (np.int64, np.float64):
            return functools.partial(_union_call, rule, found)
        return rule


def _widened_call(rule: Rule, /, *args: Any, **kwargs: Any) -> Any:
    return rule(*_mapped(args, unions.widened), **_mapped(kwargs, unions.widened))


def _union_call(rule: Rule, found: list[UnionTracer], /, *args: Any, **kwargs: Any) -> Any:
    value = _widened_call(rule, *args, **kwargs).value
    tags = frozenset({INT | NUMPY, FLOAT | NUMPY})
    return UnionTracer(value, joint_tag(found, added=NUMPY), tags, bound=np.inf)


def _mixed_unions(items: Any) -> list[UnionTracer]:
    found = []
    for item in items:
        if type(item) in (list, tuple):
            found += _mixed_unions(item)
        elif type(item) is UnionTracer and not item.has_one_dtype:
            found.append(item)
    return found


def _result(function: Any, args: Any, kwargs: Any, kind: type) -> Any:
    def sample(item: Any) -> Any:
        if type(item) is UnionTracer and not item.has_one_dtype:
            end = unions.narrowest if kind is int else unions.widest
            return unions.TYPES[end(item.tags)](item.bound if item.bound < 2**53 else 3)
        item = unions.widened(item)
        if isinstance(item, Tracer) and type(item) is not MaskedTracer:
            if np.prod(item.shape) <= _LARGEST_SAMPLE:
                one = item.dtype.type(0.75 if item.dtype.kind in "fc" else 1)
                return item._from_concrete(np.broadcast_to(one, item.shape))  # which is read-only
        elif issubclass(type(item), _DATA):
            return item
        raise _NoSample

    args, kwargs = _mapped(args, sample), _mapped(kwargs, sample)

    def quietly() -> Any:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return outside_trace(quietly)


def _mapped(item: Any, function: Any) -> Any:
    if type(item) is dict:
        return {key: _mapped(part, function) for key, part in item.items()}
    if type(item) in (list, tuple):
        return type(item)(_mapped(part, function) for part in item)
    return function(item)
