"""A traced call to a library, taken apart into its values and a way to make it again for real."""

import functools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracejit.ir import Value
from tracejit.ops.primitive import DTYPE_CODES, Array
from tracejit.tracing.array import Flavour, Tracer, flavour_of, to_value
from tracejit.tracing.array.masks import MaskedTracer
from tracejit.tracing.array.unions import widened
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.effects.messages import Caller, calling_from
from tracejit.tracing.libraries.proxies import original_of

Form = tuple[Any, ...]

_ARRAY_FUNCTION = type(np.sum)


class NotRepeatable(Exception):
    """The call is given code, or an object that it may change."""


@dataclass(frozen=True)
class RealCall:
    """Takes an array for each value. Numbers are values too, so the calls of a loop are equal."""

    function: Any
    args: Form
    keywords: tuple[str, ...]
    caller: Caller

    def __call__(self, *arrays: Array) -> Any:
        args = _built(self.args, iter(arrays))
        count = len(args) - len(self.keywords)
        kwargs = dict(zip(self.keywords, args[count:], strict=True))
        return _from(self.caller)(self.function, *args[:count], **kwargs)


def form_of(item: Any, values: list[Value]) -> Form:
    """How to build `item` again from its values, which are added to `values`."""
    if type(item) is MaskedTracer:
        values += [item.dense.value, item.mask]
        return MaskedTracer, item.axis
    if isinstance(item, Tracer) or _is_numeric(item):
        values.append(to_value(widened(item)))
        return Flavour, flavour_of(item)
    if type(item) is slice:
        return slice, form_of((item.start, item.stop, item.step), values)
    if isinstance(item, list | tuple):
        return list if isinstance(item, list) else tuple, *[form_of(x, values) for x in item]
    item = original_of(item)
    is_scipys = type(item).__module__.startswith("scipy.") and isinstance(item, Hashable)
    if not (is_constant(item) or is_scipys or isinstance(item, type | np.ufunc | _ARRAY_FUNCTION)):
        raise NotRepeatable
    return None, item


def _is_numeric(item: Any) -> bool:
    if type(item) is int:
        return -(2**63) <= item < 2**63
    is_numpys = type(item) is np.ndarray or isinstance(item, np.number)
    return type(item) in (float, complex) or (is_numpys and item.dtype.char in DTYPE_CODES)


def _built(form: Form, arrays: Iterator[Array]) -> Any:
    kind, *parts = form
    if kind is MaskedTracer:
        dense = next(arrays)
        return np.compress(next(arrays), dense, parts[0])
    if kind is Flavour:
        x = next(arrays)
        return x if parts[0] is Flavour.ARRAY else x[()] if parts[0] is Flavour.SCALAR else x.item()
    if kind is slice:
        return slice(*_built(parts[0], arrays))
    return kind([_built(part, arrays) for part in parts]) if kind else parts[0]


@functools.lru_cache(maxsize=256)
def _from(caller: Caller) -> Callable[..., Any]:
    """Kept, because its globals hold the registry of the warnings that have been shown."""
    return calling_from(caller, {"__name__": caller.module})
