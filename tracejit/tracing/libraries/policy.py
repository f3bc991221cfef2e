"""What a library's name may do in traced code. Every list of such names is here.

A package either computes, and is proxied so that its functions reach the rules, or only arranges
objects, and works on tracers as it is. Any other package is proxied too, and none of its functions
may run but those that `treatment` knows. Which code is a library's at all is told by
`core/user_code.py`.
"""

from __future__ import annotations

import array
import builtins
import enum
import inspect
import logging
import os
import warnings
import weakref
from types import ModuleType
from typing import Any

import numpy as np

from tracejit.tracing.capture.constants import is_constant

COMPUTING = frozenset({"cmath", "math", "numpy", "scipy", "statistics"})
ON_DEVICE = frozenset({"cupy", "cupyx"})
_ARRANGING = frozenset(
    {"__future__", "abc", "bisect", "builtins", "collections", "contextlib", "copy", "dataclasses"}
    | {"decimal", "enum", "fractions", "functools", "itertools", "numbers", "operator"}
    | {"re", "string", "textwrap", "tracejit", "types", "typing"}
)
_PROXIED_BUILTINS = frozenset(
    {"bool", "breakpoint", "complex", "float", "getattr", "hasattr", "id", "input", "int", "len"}
    | {"max", "min", "open", "print", "type"}
)
_OTHER_ARRAYS = frozenset(
    {"astropy", "dask", "jax", "jaxlib", "numba", "pandas", "pint", "polars", "torch", "xarray"}
)
_PURE_SCIPY = frozenset(
    {"constants", "fft", "fftpack", "integrate", "interpolate", "linalg", "ndimage", "optimize"}
    | {"signal", "sparse", "spatial", "special", "stats"}
)
_EFFECTS = frozenset(
    {"dump", "fromfile", "fromregex", "genfromtxt", "load", "load_npz", "loadtxt", "open_memmap"}
    | {"rvs", "save", "save_npz", "savetxt", "savez", "savez_compressed", "set_printoptions"}
    | {"get_printoptions", "geterr", "memmap", "now", "rand", "randn", "seterr", "seterrcall"}
    | {"nditer", "nested_iters", "today", "tofile", "utcnow"}
)
_SEEDS = frozenset({"random_state", "rng", "seed"})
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
    is_pure = _is_pure(function) and not _reads_clock(function, args)
    return Treatment.RUN if is_pure else Treatment.REFUSE


def module_of(item: Any) -> str:
    """The name of the module that an export, or else its class, comes from."""
    if isinstance(item, ModuleType):
        return item.__name__
    name = getattr(item, "__module__", None) if callable(item) else None
    if isinstance(name, str):
        return name
    owner = getattr(item, "__self__", item)
    return str((owner if isinstance(owner, type) else type(owner)).__module__)


def package_of(item: Any) -> str:
    return module_of(item).partition(".")[0].removeprefix("_")


def is_plain(item: Any) -> bool:
    """Whether traced code gets this export as it is."""
    package = package_of(item)
    if package == "builtins":
        name = getattr(item, "__name__", None)
        return name not in _PROXIED_BUILTINS or getattr(builtins, name) is not item
    return package in _ARRANGING


def has_fixed_attributes(module: ModuleType) -> bool:
    """Other modules hold state in theirs, as `sys.stdout` does."""
    return package_of(module) in (*COMPUTING, "builtins", "heapq")


def is_other_array(kind: type) -> bool:
    """Whether a class is another library's kind of array, whose operators mean something else."""
    return package_of(kind) in _OTHER_ARRAYS


def is_random(item: Any) -> bool:
    return module_of(item).removeprefix("_").startswith(("numpy.random", "random"))


def _only_reads(owner: Any, name: str, args: Any) -> bool:
    if isinstance(owner, np.ndarray):  # a field or a slice is then read by reference
        return name == "__getitem__" and is_constant(tuple(args))
    return any(isinstance(owner, kind) and name in names for kind, names in _READS.items())


def _is_pure(function: Any) -> bool:
    package, _, rest = module_of(function).partition(".")
    owner = getattr(function, "__self__", None)
    if getattr(function, "__name__", "") in _EFFECTS:
        return False
    if isinstance(function, np.ufunc) and all("O" in types for types in function.types):
        return False  # made by np.frompyfunc, from code that would run outside the clone
    if package == "scipy":
        return rest.partition(".")[0] in _PURE_SCIPY and not _takes_seed(function)
    if package == "builtins":
        return isinstance(owner, type)  # such as float.fromhex
    if package == "statistics":
        return not _takes_seed(function)
    # A filter lasts to the end of its `catch_warnings` block; outside one, repeating it is idle.
    filters = (warnings.catch_warnings, warnings.simplefilter, warnings.filterwarnings)
    is_filter = function in filters or isinstance(owner, warnings.catch_warnings)
    return is_filter or package in COMPUTING or package == "datetime"


def _reads_clock(function: Any, args: Any) -> bool:
    texts = {item for item in args if type(item) is str}
    return function is np.datetime64 and not texts.isdisjoint({"now", "today"})


def _takes_seed(function: Any) -> bool:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False
    # A multivariate distribution takes a seed when it is frozen, but draws only in `rvs`.
    is_distribution = module_of(function).startswith("scipy.stats._multivariate")
    return not is_distribution and not _SEEDS.isdisjoint(parameters)
