"""Compiles our own Numba functions, and keeps the results in the disk cache.

Numba's `cache=True` would not do. It writes beside the source, trusts damaged files, misses edits
to the modules that a function calls, and spends half a second on loading the compiler's tables
before it reads an entry. So this stands in for its cache object. That and the form of a result are
private to Numba: if either changes, the price is a compilation.
"""

import contextlib
import ctypes
import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from typing import Any

import llvmlite
import numba
from llvmlite.binding import address_of_symbol
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult

from tracejit.runtime import disk_cache

_kept: list[Any] = []  # code is called by address, so its owners must stay


@contextlib.contextmanager
def jit_enabled() -> Iterator[None]:
    """`NUMBA_DISABLE_JIT` is for the user's own code, but also breaks built-ins such as `min`."""
    settings = vars(numba.config)
    before, settings["DISABLE_JIT"] = settings["DISABLE_JIT"], 0
    try:
        yield
    finally:
        settings["DISABLE_JIT"] = before


@jit_enabled()
def c_address(function: Callable[..., Any], signature: Any, **options: Any) -> int:
    """The address of what `numba.cfunc` makes of `function`."""
    compiled: Any = CFunc(function, (signature.args, signature.return_type), {}, options)
    compiled._cache = _Cache(function)
    compiled.compile()
    _kept.append(compiled)
    return compiled.address


class _Cache(NullCache):
    """For a function with no closure, whose options and callees are spelt in its own package."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        entry = disk_cache.load(self._key(signature, context))
        if entry is None:
            return None
        with contextlib.suppress(Exception):
            symbols, result = pickle.loads(entry)
            if not all(map(_is_defined, symbols)):  # LLVM would abort
                context.refresh()
            return CompileResult._rebuild(context, *result)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(Exception):
            reduced = result._reduce()  # first, since it links in what the function calls
            entry = serialize.dumps((_outside_symbols(result.library), reduced))
            disk_cache.store(self._key(signature, result.target_context), entry)

    def _key(self, signature: Any, context: Any) -> str:
        module, name = self._function.__module__, self._function.__qualname__
        made_by = numba.__version__, llvmlite.__version__, sys.version
        made_for = context.codegen().magic_tuple()
        source = _source_digest(module.rpartition(".")[0])
        return f"{made_by} {made_for} {source} {module}.{name} {signature}"


@cache
def _source_digest(package: str) -> str:
    sources = sorted(file.read_bytes() for file in files(package).iterdir() if file.is_file())
    return hashlib.sha256(b"".join(sources)).hexdigest()


def _outside_symbols(library: Any) -> list[str]:
    module = library._final_module
    names = [x.name for x in (*module.functions, *module.global_variables) if x.is_declaration]
    return [name for name in names if not name.startswith("llvm.")]


def _is_defined(symbol: str) -> bool:
    return bool(address_of_symbol(symbol)) or hasattr(ctypes.pythonapi, symbol)
