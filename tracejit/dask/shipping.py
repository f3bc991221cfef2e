"""A compiled function and a call's arguments as bytes, and the call that a worker makes from them.

A worker unpickles each function or class once and keeps it. A fresh copy for each call would be
another function to the guards, and so be compiled again.
"""

from __future__ import annotations

import functools
import io
import pickle
import random
import threading
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from tracejit.errors import TraceError

_KEPT_CODE = 64  # functions and classes, on each worker
_loading = threading.Lock()

# What stands in a pickle for a Dask array, or for code: its name, or its own pickle.
Token = str | bytes


def pack_code(code: Any) -> bytes:
    """A function or a class, with all that it captures."""
    return _pack(code, lambda _: None)


def pack_arguments(tree: Any) -> tuple[bytes, list[Any]]:
    """The tree without its Dask arrays, and those arrays, the largest first."""
    import dask.array

    arrays: dict[str, Any] = {}

    def token(item: Any) -> Token | None:
        if isinstance(item, dask.array.Array):
            arrays[item.name] = item
            return item.name
        if isinstance(item, type | FunctionType):
            is_importable = item.__module__ != "__main__" and "<" not in item.__qualname__
            return None if is_importable else pack_code(item)
        if dask.is_dask_collection(item):
            raise TypeError(
                f"expected Dask arrays, not a Dask {type(item).__name__}. For a data frame, "
                "pass `frame.to_dask_array(lengths=True)`."
            )
        return None

    packed = _pack(tree, token)
    found = sorted(arrays.values(), key=lambda x: -x.nbytes)
    arrays.clear()  # the pickler's class is garbage that only the collector frees
    return pickle.dumps((packed, [x.name for x in found])), found


def _pack(item: Any, token: Callable[[Any], Token | None]) -> bytes:
    """Pickles `item`, and after it the random generators that were met in it."""
    import cloudpickle

    generators: list[Any] = []

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> Token | None:
            if isinstance(part, np.random.BitGenerator | random.Random) and part not in generators:
                generators.append(part)
            return token(part)

    file = io.BytesIO()
    Pickler(file).dump((item, generators))
    return file.getvalue()


class _Unpacked(NamedTuple):
    """`generators` has the state that each came with."""

    item: Any
    generators: dict[Any, bytes]


class _Unpickler(pickle.Unpickler):
    def __init__(self, packed: bytes, chunks: dict[str, Any]) -> None:
        super().__init__(io.BytesIO(packed))
        self._chunks = chunks
        self._generators: dict[Any, bytes] = {}

    def unpack(self) -> _Unpacked:
        item, generators = self.load()
        return _Unpacked(item, self._generators | {x: _state(x) for x in generators})

    def persistent_load(self, token: Token) -> Any:
        if isinstance(token, str):
            return self._chunks[token]
        code = _unpack_code(token)
        self._generators.update(code.generators)
        return code.item


def call_with_chunks(code: bytes, arguments: bytes, chunks: Sequence[Any]) -> Any:
    """`chunks` has one for each of the arrays that `pack_arguments` gave."""
    packed, names = pickle.loads(arguments)
    with _loading:  # or two threads would each make, and compile, a copy
        function = _unpack_code(code)
        call = _Unpickler(packed, dict(zip(names, map(_protected, chunks), strict=True))).unpack()
    args, kwargs = call.item
    result = function.item(*args, **kwargs)
    if any(_state(x) != state for x, state in (function.generators | call.generators).items()):
        raise TraceError(
            "The function draws from a random generator that was sent to the workers, so chunks"
            " and calls would repeat each other's numbers.\nPass the draws as an argument, in a"
            " Dask array if there is one for each row."
        )
    return result


@functools.lru_cache(maxsize=_KEPT_CODE)
def _unpack_code(packed: bytes) -> _Unpacked:
    return _Unpickler(packed, {}).unpack()


def _state(generator: Any) -> bytes:
    is_python = isinstance(generator, random.Random)
    return pickle.dumps(generator.getstate() if is_python else generator.state)


def _protected(chunk: Any) -> Any:
    if isinstance(chunk, np.ndarray):
        # A chunk that came from another worker may be unaligned, and would compile again.
        chunk = np.require(chunk, requirements=["ALIGNED"]).view()
        chunk.flags.writeable = False  # the worker's copy serves every later call
    return chunk
