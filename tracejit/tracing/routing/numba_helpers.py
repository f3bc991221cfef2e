"""Mirrors of what Numba exports and compiles. A compiled helper is traced through its Python.

Numba's code may differ from that source: it freezes globals, picks among declared signatures and
has its own random stream. So one that Numba has already compiled is checked against it.
"""

from __future__ import annotations

import copy
import functools
import inspect
import itertools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.tracing import trees
from tracejit.tracing.array import ArrayTracer, Tracer, as_array, call, to_value
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.functions import nested_codes
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place
from tracejit.tracing.capture.tables import ABSENT
from tracejit.tracing.core.refusal import attempt, refuse
from tracejit.tracing.core.state import outside_trace
from tracejit.tracing.libraries.policy import package_of

_TOLERANCE = 1e-4  # of the largest result: `fastmath` and float32 stay within it


def mirror_numba(capture: Capture, item: Any, place: Place) -> Any:
    """ABSENT unless `item` is Numba's, and has a meaning in plain Python."""
    kind = item if isinstance(item, type) else type(item)
    if "numba" not in sys.modules or package_of(kind) != "numba":
        return ABSENT
    numba = sys.modules["numba"]
    if item is numba.prange:
        mirror = capture.library(range)
    elif item is kind and kind.__name__ == "List":
        mirror = list
    elif isinstance(item, numba.types.Number | numba.types.Boolean):
        mirror = capture.library(np.dtype(item.name).type)
    elif kind.__name__ == "CPUDispatcher":
        source = _source(capture, item, place)
        mirror = _Helper(capture, item, functools.partial(_as_declared, item, source))
    elif kind.__name__ == "DUFunc":
        source = _source(capture, item._dispatcher, place)
        mirror = _Helper(capture, item, functools.partial(_elementwise, item, source))
    elif kind.__name__ == "GUFunc":
        source = _source(capture, item.gufunc_builder, place)
        mirror = _Helper(capture, item, functools.partial(_over_cores, item, source))
    else:
        return ABSENT
    capture.script.require_identity(place, item)
    return capture.remember(item, place, mirror)


def _source(capture: Capture, dispatcher: Any, place: Place) -> Callable[..., Any]:
    """Mirrored at the first call, since it may name itself."""
    function = dispatcher.py_func

    def run(*args: Any, **kwargs: Any) -> Any:
        for code in nested_codes(function.__code__):
            modules = [function.__globals__.get(name) for name in code.co_names]
            if "random" in code.co_names and any(
                x is sys.modules["random"] or (x is np and not _has_generator(args))
                for x in modules
            ):
                refuse(
                    f"calls `{place.label}`, which draws from Numba's own random stream",
                    "Draw the numbers beforehand and pass them in, or pass a NumPy generator.",
                )
        clone = capture.mirror(function, capture.script.fixed(function, place.label))
        return clone(*args, **kwargs)

    return run


def _as_declared(dispatcher: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Numbers are converted to the declared signature, if there is just one."""
    if dispatcher._can_compile or len(dispatcher.nopython_signatures) != 1:
        return function(*args, **kwargs)
    (signature,) = dispatcher.nopython_signatures
    names = inspect.signature(dispatcher.py_func).parameters
    kinds = dict(zip(names, signature.args, strict=False))
    given = [
        _converted(x, kind) for x, kind in itertools.zip_longest(args, signature.args[: len(args)])
    ]
    named = {name: _converted(x, kinds.get(name)) for name, x in kwargs.items()}
    return _converted(function(*given, **named), signature.return_type)


def _converted(number: Any, kind: Any) -> Any:
    types = sys.modules["numba"].types
    if not isinstance(kind, types.Number | types.Boolean):
        return number
    dtype = np.dtype(kind.name)
    if not isinstance(number, Tracer):
        return np.asarray(number).astype(dtype).item()
    return number if number.dtype == dtype else as_array(number).astype(dtype)[()]


def _has_generator(args: Any) -> bool:
    return any(isinstance(x, np.random.Generator) for x in args)


def _elementwise(ufunc: Any, function: Callable[..., Any], *args: Any, out: Any = None) -> Any:
    """One pass for all elements, whose branches are merged."""
    vmap = sys.modules["tracejit"].vmap
    args, (out,) = args[: ufunc.nin], args[ufunc.nin :] or [out]
    arrays = call(np.broadcast_arrays, *map(as_array, args))
    dtype = None
    if ufunc._frozen:  # it has declared types
        weak = [
            x.__class__ if x.__class__ in (int, float, complex) else as_array(x).dtype for x in args
        ]
        *dtypes, dtype = ufunc.ufunc.resolve_dtypes((*weak, None))
        arrays = [x.astype(kind) for x, kind in zip(arrays, dtypes, strict=True)]
    result = vmap(function)(*(x.reshape(-1) for x in arrays))
    result = result.astype(dtype or result.dtype).reshape(arrays[0].shape)[()]
    if out is None:
        return result
    out[...] = result
    return out


def _over_cores(ufunc: Any, kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A function under `guvectorize`, which fills in the outputs for one item of a stack."""
    builder, out = ufunc.gufunc_builder, kwargs.pop("out", ())
    count, cores = len(builder.sin), [*builder.sin, *builder.sout]
    arrays = [as_array(x) for x in args[:count]]
    outputs = [*args[count:], *(out if type(out) is tuple else [out])]
    declared = [] if ufunc.is_dynamic else [x.args for x in builder._sigs]
    typed = [(row, [np.dtype(getattr(x, "dtype", x).name) for x in row]) for row in declared]
    fitting = [x for x in typed if all(map(np.can_cast, (y.dtype for y in arrays), x[1]))]
    if kwargs or not (fitting or (outputs and not declared)):
        refuse(
            f"calls `{ufunc.__name__}` with options, or with types that it does not declare",
            "Move the core axes to the end, and convert the arrays.",
        )
    types, dtypes = fitting[0] if fitting else ((), [x.dtype for x in (*arrays, *outputs)])
    given, sizes = list(zip([*arrays, *outputs], cores, strict=False)), dict[str, int]()
    for x, core in given:
        lengths = zip(core[::-1], x.shape[::-1], strict=False)
        if x.ndim < len(core) or any(sizes.setdefault(name, n) != n for name, n in lengths):
            raise ValueError(f"{ufunc.__name__}: an operand does not match {builder.signature}")
    stack = np.broadcast_shapes(*(x.shape[: x.ndim - len(core)] for x, core in given))
    shapes = [tuple(sizes[name] for name in core) for core in cores]
    starts = [*arrays, *(outputs or [0.0] * len(builder.sout))]
    rows = [
        call(np.broadcast_to, as_array(x).astype(dtype), stack + shape).reshape(
            math.prod(stack), *shape
        )
        for x, dtype, shape in zip(starts, dtypes, shapes, strict=True)
    ]

    def one(*items: Any) -> list[Any]:
        inputs = [  # a scalar that is declared as an array is one of length 1
            as_array(x).reshape(1) if not core and hasattr(kind, "ndim") else x
            for x, core, kind in zip(items[:count], cores, types or [None] * count, strict=False)
        ]
        filled = [as_array(x).reshape(x.shape or 1).copy() for x in items[count:]]
        kernel(*inputs, *filled)
        return filled

    found = zip(sys.modules["tracejit"].vmap(one)(*rows), shapes[count:], strict=True)
    results = [x.reshape(stack + shape)[()] for x, shape in found]
    for target, x in zip(outputs, results, strict=False):
        target[...] = x
    return tuple(outputs or results) if results[1:] else (outputs or results)[0]


class _Helper:
    def __init__(self, capture: Capture, original: Any, source: Callable[..., Any]) -> None:
        self._capture, self._original, self.py_func = capture, original, source
        self.__name__ = original.__name__

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else lambda *args, **kw: self(instance, *args, **kw)

    def __getattr__(self, name: str) -> Any:
        if name in ("accumulate", "at", "outer", "reduce", "reduceat"):
            refuse(
                f"uses `{self.__name__}.{name}`, a method of a ufunc that Numba compiles",
                "Call the function itself, in a loop or on arrays that broadcast.",
            )
        raise AttributeError(f"the traced form of a Numba helper has no attribute '{name}'")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        original = self._original
        is_compiled = bool(
            getattr(original, "signatures", None) or getattr(original, "types", None)
        )
        checked = self._capture.trace.parts.setdefault(_Helper, set())
        given = self._real([args, kwargs]) if is_compiled and id(original) not in checked else None
        checked.add(id(original))
        result = self.py_func(*args, **kwargs)
        if given is not None and (found := self._real([result, args])) is not None:
            expected = outside_trace(original, *given[0], **given[1])
            if not _agree(found, [expected, given[0]]):
                refuse(
                    f"calls `{self.__name__}`, whose source gives another result than Numba's code",
                    "Numba freezes globals when it compiles, and converts to a declared signature."
                    " Pass such values as arguments, or call its `py_func`.",
                )
        return result

    def _real(self, item: Any) -> Any:
        """With the contents of this call, or None if some part has none."""
        trace = self._capture.trace
        leaves, structure = trees.flatten(item)
        if not all(map(is_constant, structure.fixed_parts())):
            return None

        def contents(x: Any) -> Any:
            if not isinstance(x, Tracer):
                return copy.copy(x)
            array = np.array(trace.peek(to_value(x)))
            return array if isinstance(x, ArrayTracer) else x._from_concrete(array)

        return attempt(lambda: structure.build(map(contents, leaves)), lambda _: None)


def _agree(first: Any, second: Any) -> bool:
    ours, theirs = (trees.flatten(x)[0] for x in (first, second))
    if len(ours) != len(theirs):
        return True  # one of Numba's own containers
    for a, b in zip(ours, theirs, strict=True):
        size = np.abs(np.where(np.isfinite(b), b, 0) + 0.0).max(initial=0)
        if np.shape(a) != np.shape(b) or not np.allclose(a, b, 0, _TOLERANCE * size + 1e-12, True):
            return False
    return True
