"""Python source for the objects that a module needs: arrays, library primitives and errors."""

from __future__ import annotations

import base64
import builtins
import dataclasses
import textwrap
import zlib
from typing import Any

import numpy as np

from tracejit.codegen.numba.text import literal, type_name
from tracejit.ops.primitive import Array

_MOST_LISTED = 256  # elements of an array that is written as numbers


def spell_array(array: Array) -> str:
    if array.size <= _MOST_LISTED and array.dtype.kind != "c":
        plain = np.dtype(np.float64) if array.dtype.kind == "f" else None
        numbers = [literal(x, plain).text if plain else repr(x) for x in array.ravel().tolist()]
        listed = ", ".join(numbers)
        if len(listed) > 60:
            listed = "\n    " + "\n    ".join(textwrap.wrap(listed, 92, break_on_hyphens=False))
        reshaping = f".reshape({array.shape})" * (array.ndim != 1)
        return f"np.array([{listed}], {type_name(array.dtype)}){reshaping}"
    text = base64.b64encode(zlib.compress(array.tobytes(), 1)).decode()
    return f'decoded("{text}", "{array.dtype.str}", {array.shape})'


def spell_operation(thing: Any, imports: set[str]) -> str | None:
    """A call that makes it again, or None if it holds something like the user's function."""
    kind = type(thing)
    if thing is None or kind in (bool, int, str):
        return ascii(thing)
    if kind is float:
        return literal(thing, np.dtype(np.float64)).text
    if isinstance(thing, np.dtype):
        return f"np.dtype({type_name(thing)})"
    if kind is np.ndarray and thing.dtype.kind in "biufc":
        return spell_array(thing)
    if kind is tuple:
        items = [spell_operation(item, imports) for item in thing]
        return None if None in items else f"({''.join(f'{item}, ' for item in items).rstrip()})"
    if not dataclasses.is_dataclass(thing) or not kind.__module__.startswith("tracejit.ops."):
        return None
    names = [field.name for field in dataclasses.fields(thing) if field.init and field.repr]
    if len(names) < sum(field.init and field.name != "site" for field in dataclasses.fields(thing)):
        return None
    fields = {name: spell_operation(getattr(thing, name), imports) for name in names}
    if None in fields.values():
        return None
    imports.add(f"from {kind.__module__} import {kind.__name__}")
    return f"{kind.__name__}({', '.join(f'{name}={text}' for name, text in fields.items())})"


def spell_error(error: Any) -> str:
    """The nearest class that needs no import."""
    for kind in error.__mro__ if isinstance(error, type) else ():
        if kind is np.linalg.LinAlgError:
            return "np.linalg.LinAlgError"
        is_specific = kind not in (Exception, BaseException, object)
        if is_specific and getattr(builtins, kind.__name__, None) is kind:
            return kind.__name__
    return "RuntimeError"
