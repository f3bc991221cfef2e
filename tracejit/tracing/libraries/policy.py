"""What a library's name may do in traced code. Every list of such names is here.

A package either computes, and is proxied so that its functions reach the rules, or only arranges
objects, and works on tracers as it is. Any other package is proxied too, and none of its functions
may run but those that `treatment` knows. A call that runs is still watched for draws and for
changes to objects, so it is shown to be pure and not only taken to be. Which code is a library's at
all is told by `core/user_code.py`.
"""

from __future__ import annotations

import array
import builtins
import enum
import functools
import logging
import os
import random
import sys
import threading
import warnings
import weakref
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GenericAlias,
    MethodType,
    MethodWrapperType,
    ModuleType,
    UnionType,
)
from typing import Any

import numpy as np

from tracejit.tracing.array.registry import RULES
from tracejit.tracing.capture.classes import is_python
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.core.user_code import is_user_module

COMPUTING = frozenset({"cmath", "math", "numpy", "scipy", "statistics"})
ON_DEVICE = frozenset({"cupy", "cupyx"})
_ARRANGING = frozenset(
    {"__future__", "abc", "bisect", "builtins", "collections", "contextlib", "copy", "dataclasses"}
    | {"decimal", "enum", "fractions", "functools", "inspect", "itertools", "numbers", "operator"}
    | {"re", "string", "textwrap", "tracejit", "types", "typing"}
)
# These compute too. Their functions are handed out as they are, but a patched one must be seen.
_GUARDED_MODULES = frozenset({"bisect", "functools", "itertools", "operator"})
_PROXIED_BUILTINS = frozenset(
    {"bool", "breakpoint", "complex", "float", "getattr", "hasattr", "id", "input", "int", "len"}
    | {"max", "min", "open", "print", "range", "sum", "type"}
)
_IMPURE_BUILTINS = frozenset(
    {"breakpoint", "delattr", "eval", "exec", "globals", "input", "open", "print", "setattr"}
)
_OTHER_ARRAYS = frozenset({"astropy", "dask", "jax", "jaxlib", "numba", "pint", "polars", "torch"})
_PURE_SCIPY = frozenset(
    {"constants", "fft", "fftpack", "integrate", "interpolate", "linalg", "ndimage", "optimize"}
    | {"_lib", "_external", "cluster", "signal", "sparse", "spatial", "special", "stats"}
)
# The Python of these searches for its answer, and the derivative of its steps is not the answer's.
_SEARCHING = ("scipy.cluster", "scipy.integrate", "scipy.optimize", "scipy.sparse", "numpy.ma")
# These parts of NumPy reach files, compilers or raw memory.
_IMPURE_NUMPY = ("ctypeslib", "distutils", "f2py", "lib._datasource", "lib.format", "lib.npyio")
_EFFECTS = frozenset(
    {"dump", "fromfile", "fromregex", "genfromtxt", "load", "load_npz", "loadtxt", "open_memmap"}
    | {"save", "save_npz", "savetxt", "savez", "savez_compressed", "memmap", "tofile"}
    | {"geterrcall", "getbufsize", "seterrcall", "setbufsize"}
    | {"set_printoptions", "set_default_printstyle", "register_backend", "set_global_backend"}
    | {"nditer", "nested_iters", "now", "today", "utcnow"}
    | {"may_share_memory", "shares_memory"}  # a real call would be given copies
)
_FORMATTING = frozenset({"array2string", "array_repr", "array_str", "get_printoptions"})
# Compiled classes that cannot change, each with the attributes that may be the user's own arrays.
_IMMUTABLE = {"cKDTree": ("data",), "SuperLU": ()}
# Compiled classes that hold nothing but what the garbage collector sees in them.
_TRANSPARENT = (
    *(object, tuple, dict, list, set, frozenset, np.ndarray, functools.partial, memoryview),
    *(BuiltinFunctionType, CellType, FunctionType, MethodType, MethodWrapperType),
)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
GLOBAL_GENERATORS = (np.random.mtrand._rand, random.random.__self__)  # type: ignore[attr-defined]
DRAWING_METHODS = ("random", "resample", "rvs", "sample")
_INDEXING = frozenset({"__getitem__", "__len__", "__setitem__"})
_LOGGING = frozenset({"critical", "debug", "error", "info", "log", "warning"})
_LOOK_UPS = frozenset({"__bool__", "__contains__", "__getitem__", "__len__", "get"})
_READS: dict[type, frozenset[str]] = {
    type(os.environ): _LOOK_UPS,
    array.array: _LOOK_UPS,
    dict: _LOOK_UPS,
    np.lib.npyio.NpzFile: _LOOK_UPS,
    np.void: _LOOK_UPS,
    logging.Logger: frozenset({"getEffectiveLevel", "isEnabledFor"}),
    weakref.ref: frozenset({"__call__"}),
}


class Treatment(enum.Enum):
    """What becomes of a call that has no rule, and is not a draw."""

    LOG = enum.auto()  # the script makes it after the graph has run
    READ = enum.auto()  # the script makes it before the graph runs
    ARRANGE = enum.auto()  # it runs on tracers as they are
    RUN = enum.auto()  # it runs once, on real values
    CALL_BACK = enum.auto()  # the step makes it, since nothing is known of it
    REFUSE = enum.auto()


def treatment(function: Any, args: Any = (), captured: Any = None) -> Treatment:
    """`captured` is the user's object that `function` is a method of, if there is one."""
    name, package = getattr(function, "__name__", ""), package_of(function)
    is_logger = isinstance(captured, logging.Logger) or (captured is None and package == "logging")
    if is_logger and name in _LOGGING:
        return Treatment.LOG
    if function is os.getenv or _only_reads(captured, name, args):
        return Treatment.READ
    if package == "heapq":
        return Treatment.ARRANGE
    if type(function) is MethodWrapperType and is_function(function.__self__):
        function = function.__self__
    if _is_pure(function):
        return Treatment.RUN
    is_extension = (
        is_user_module(module_of(function)) and captured is None and _is_compiled(function)
    )
    return Treatment.CALL_BACK if is_extension else Treatment.REFUSE


def may_trace_inside(function: Any) -> bool:
    """Whether the library's own Python may stand in for a rule."""
    module = module_of(function)
    return module.partition(".")[0] in COMPUTING and not module.startswith(_SEARCHING)


def is_computing(function: Any) -> bool:
    return package_of(function) in COMPUTING


def setting_read_by(function: Any) -> Any:
    """The function that gives the setting that this one reads, if it reads one."""
    name, package = getattr(function, "__name__", ""), package_of(function)
    if package == "numpy" and name in _FORMATTING:
        return np.get_printoptions
    return function if (package, name) == ("scipy", "get_workers") else None


def has_read_clock(function: Any, given: Any, result: Any) -> bool:
    """NumPy takes "now" and "today" wherever it takes a date."""
    is_date = isinstance(result, np.ndarray | np.datetime64) and result.dtype.kind == "M"
    return (is_date or "busday" in getattr(function, "__name__", "")) and _names_now(given)


def may_draw(function: Any, given: Any) -> bool:
    """Whether a real call must be watched. Compiled arithmetic on plain data need not be."""
    if isinstance(function, np.ufunc) or getattr(function, "__name__", "") in _INDEXING:
        return False
    is_arithmetic = package_of(function) in ("cmath", "math", "numpy", "builtins")
    return not is_arithmetic or any(callable(x) and not isinstance(x, type) for x in given)


def is_pure_export(item: Any) -> bool:
    """Whether this is a function or a class of a library's that only computes its result."""
    if not callable(item) or may_be_users(item) or is_random(item):
        return False
    if package_of(item) == "builtins":
        return item.__name__ not in _IMPURE_BUILTINS and vars(builtins).get(item.__name__) is item
    return (is_named(item) or isinstance(item, type)) and treatment(item) is Treatment.RUN


def may_be_called_back(function: Any) -> bool:
    """Whether a library may be given this function of a library's, and call it unseen."""
    is_draw = is_random(function) or is_random(getattr(function, "__self__", None))
    return is_draw or treatment(function) is Treatment.RUN


def module_of(item: Any) -> str:
    """The name of the module that an export, or else its class, comes from."""
    if isinstance(item, ModuleType):
        return item.__name__
    if is_fortran(item):
        return _fortran_module(item)
    name = getattr(item, "__module__", None) if callable(item) else None
    if isinstance(name, str):
        return name
    owner = getattr(item, "__self__", item)
    kind = owner if isinstance(owner, type) else type(owner)
    is_factor = (kind.__module__, kind.__name__) == ("builtins", "SuperLU")  # it names no module
    return "scipy.sparse.linalg" if is_factor else str(kind.__module__)


def package_of(item: Any) -> str:
    return module_of(item).partition(".")[0].removeprefix("_")


def is_plain(item: Any) -> bool:
    """Whether traced code gets this export as it is."""
    package = package_of(item)
    if package == "builtins":
        name = getattr(item, "__name__", None)
        return name not in _PROXIED_BUILTINS or getattr(builtins, name) is not item
    is_guarded = isinstance(item, ModuleType) and package in _GUARDED_MODULES
    return package in _ARRANGING and not is_guarded


def has_fixed_attributes(module: ModuleType) -> bool:
    """Other modules hold state in theirs, as `sys.stdout` does."""
    return package_of(module) in (*COMPUTING, *_GUARDED_MODULES, "builtins", "heapq")


def is_other_array(kind: type) -> bool:
    """Whether a class is another library's kind of array, whose operators mean something else."""
    return package_of(kind) in _OTHER_ARRAYS


def is_random(item: Any) -> bool:
    return module_of(item).removeprefix("_").startswith(("numpy.random", "random"))


def is_generator(item: Any) -> bool:
    """Whether this is a source of random numbers with a state that can be saved."""
    return isinstance(item, _GENERATORS) and type(item) is not random.SystemRandom


def is_global_generator(item: Any) -> bool:
    return any(item is generator for generator in GLOBAL_GENERATORS)


def is_function(item: Any) -> bool:
    kinds = FunctionType | BuiltinFunctionType | MethodType | np.ufunc
    return isinstance(item, kinds) or is_fortran(item)


def is_fortran(item: Any) -> bool:
    """Whether f2py made this. It names no module, and so would pass for a built-in."""
    return type(item).__name__ == "fortran" and type(item).__module__ == "builtins"


def is_closure(item: Any) -> bool:
    """Whether a library made this function around some data, which may be the user's."""
    if type(item) is not FunctionType or not item.__closure__ or item in RULES:
        return False
    module = str(item.__globals__.get("__name__"))
    is_exported = getattr(sys.modules.get(item.__module__), item.__name__, None) is item
    is_local = "<locals>" in item.__qualname__ and not is_exported
    return is_local and module.partition(".")[0] in COMPUTING


def is_named(item: Any) -> bool:
    """Whether a library's object is a function, or a single one such as `stats.norm`."""
    kind = type(item)
    if isinstance(item, FunctionType | BuiltinFunctionType | np.ufunc) or is_fortran(item):
        return not is_closure(item)
    if is_user_module(kind.__module__):
        # Cython's functions and SciPy's multimethods are of classes that name other packages.
        return callable(item) and (package_of(item) in COMPUTING | ON_DEVICE or _is_compiled(item))
    package = package_of(kind)
    if package in ON_DEVICE:
        return callable(item)
    if (hasattr(kind, "__get__") and kind is not MethodType) or package in ("operator", "tracejit"):
        return True
    if package == "types":
        return kind in (GenericAlias, UnionType)
    exports = getattr(sys.modules.get(kind.__module__), "__dict__", {}).values()
    return package in COMPUTING and not is_random(item) and any(x is item for x in exports)


def is_users(item: Any) -> bool:
    """Whether this is a function or an object of the user's, or the clone or mirror of one."""
    kind = type(item)
    if kind is FunctionType:  # SciPy makes some with `exec`, in a namespace that has no name
        name = dict.get(item.__globals__, "__name__")
        return name is not None and is_user_module(name)
    return is_user_module(kind.__module__) and is_python(kind)


def may_be_users(export: Any) -> bool:
    """Whether an attribute of a library is something that the user put there, or may change."""
    if type(export) in (np.ndarray, dict, list, set, functools.partial):
        return True
    if isinstance(export, type | ModuleType):
        return is_user_module(module_of(export))
    return is_users(export.__func__ if type(export) is MethodType else export)


def is_machinery(item: Any) -> bool:
    """Whether a part of a library's object is code or a lock, which has no state to follow."""
    if isinstance(item, type | ModuleType):
        return not may_be_users(item)
    if type(item) is FunctionType and not is_users(item) and not is_closure(item):
        return "__name__" not in item.__globals__ or package_of(item) in COMPUTING
    return type(item) in _LOCKS or type(item).__name__ == "PyCapsule"


def is_cache(attribute: str) -> bool:
    """Whether a library's object keeps in this attribute only what it could work out again."""
    is_private = attribute.startswith("_")
    return is_private and ("cache" in attribute or attribute.startswith(("_has_", "_ufunc")))


def can_copy(item: Any) -> bool:
    """Whether a copy of a captured object can stand in for it."""
    if is_random(item) or (isinstance(item, dict) and not getattr(item, "__dict__", None)):
        return False
    # A copy of an object with a finaliser would close what the original holds.
    return package_of(type(item)) in COMPUTING and not hasattr(item, "__del__")


def borrowed_arrays(kind: type) -> tuple[str, ...] | None:
    """None, unless this is a compiled class whose objects cannot change."""
    if is_user_module(kind.__module__):
        return None
    names = (base.__name__ for base in kind.__mro__)
    return next((_IMMUTABLE[name] for name in names if name in _IMMUTABLE), None)


def is_opaque(kind: type) -> bool:
    """Whether an object of this class may change inside compiled code, where nothing can look."""
    if borrowed_arrays(kind) is not None or "memoryview" in kind.__name__ or kind in _LOCKS:
        return False
    compiled = [
        base for base in kind.__mro__ if not is_python(base) or "__pyx_vtable__" in vars(base)
    ]
    return not all(base in _TRANSPARENT or base.__module__ == "typing" for base in compiled)


def _is_compiled(function: Any) -> bool:
    """Whether this is a function of an extension module, written in C or Cython."""
    is_cythons = type(function).__name__ in ("cython_function_or_method", "fused_cython_function")
    return is_cythons or type(function) is BuiltinFunctionType


def _fortran_module(routine: Any) -> str:
    name = getattr(routine, "__name__", "").removeprefix("function ")
    for module in ("scipy.linalg.blas", "scipy.linalg.lapack"):
        if getattr(sys.modules.get(module), name, None) is routine:
            return module
    is_scipys = getattr(routine, "module_name", "") in ("cblas", "clapack", "fblas", "flapack")
    return "scipy.linalg" if is_scipys else "f2py"


def _names_now(item: Any) -> bool:
    if type(item) in (list, tuple):
        return any(map(_names_now, item))
    return type(item) is str and item.lower() in ("now", "today")


def _only_reads(owner: Any, name: str, args: Any) -> bool:
    if isinstance(owner, np.ndarray):  # a field or a slice is then read by reference
        return name == "__getitem__" and is_constant(tuple(args))
    return any(isinstance(owner, kind) and name in names for kind, names in _READS.items())


def _is_pure(function: Any) -> bool:
    package, _, rest = module_of(function).partition(".")
    owner = getattr(function, "__self__", None)
    if getattr(function, "__name__", "") in _EFFECTS:
        return False
    for ufunc in (function, owner):  # np.frompyfunc's run code that is outside the clone
        if isinstance(ufunc, np.ufunc) and {"O" in types for types in ufunc.types} == {True}:
            return False
    if package == "numpy":
        return not rest.startswith(_IMPURE_NUMPY)
    if package == "scipy":
        return rest.partition(".")[0] in _PURE_SCIPY
    if package == "builtins":
        return isinstance(owner, type)  # such as float.fromhex
    is_filter = function in (warnings.simplefilter, warnings.filterwarnings)
    return is_filter or package in COMPUTING or package == "datetime"
