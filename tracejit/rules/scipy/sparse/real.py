"""Calls on real sparse matrices: SciPy's own, unless an argument of the function reaches them."""

import functools
from collections.abc import Callable
from typing import Any

from scipy import sparse

from tracejit.errors import TraceError
from tracejit.rules.scipy.sparse.matrices import FORMATS, WITH_DATA, SparseTracer, is_sparse, lifted
from tracejit.rules.scipy.sparse.products import can_multiply, product
from tracejit.tracing.array import rule
from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.array.registry import Rule
from tracejit.tracing.core.refusal import attempt, raise_refusal, refuse
from tracejit.tracing.libraries.calls import LibraryCalls
from tracejit.tracing.libraries.proxies import original_of

CLASSES = [getattr(sparse, f"{form}_{kind}") for form in FORMATS for kind in ("array", "matrix")]
_OPERATORS = [f"__{side}{x}__" for x in ("add", "sub", "mul", "matmul") for side in ("", "r", "i")]
_METHODS = """__abs__ __getitem__ __itruediv__ __neg__ __pow__ __setitem__ __truediv__ asformat
astype conj conjugate copy diagonal dot mean multiply power reshape setdiag sum toarray tocoo tocsc
tocsr todense todok tolil trace""".split()  # noqa: SIM905
_PRODUCTS = {"__matmul__": False, "dot": False, "__rmatmul__": True}  # whether from the right
_MATRIX_PRODUCTS = _PRODUCTS | {"__mul__": False, "__rmul__": True}


def is_traced(item: Any) -> bool:
    """Whether it holds what an argument reaches, perhaps by a write into a real matrix's `data`."""
    if issubclass(type(item), Compound):
        return True
    if is_sparse(item):
        return item.format in WITH_DATA and is_traced(item.data)
    if isinstance(item, list | tuple):
        return any(map(is_traced, item))
    return LibraryCalls.current().varies(item)


def traced_rule(*functions: Any) -> Callable[[Rule], Rule]:
    """`rule`, for a composite that takes the function first, and only calls that are traced."""

    def register(composite: Rule) -> Rule:
        def routed(function: Any, /, *args: Any, **options: Any) -> Any:
            calls, given = LibraryCalls.current(), [*args, *options.values()]
            really = functools.partial(calls.really_call, function, None, args, options)

            def by_scipy(refusal: TraceError) -> Any:  # an operator may turn out to hold no tracer
                return attempt(really, lambda _: raise_refusal(refusal))

            if not is_traced(given):
                return really()
            return attempt(lambda: composite(function, *args, **options), by_scipy)

        for function in functions:
            rule(function)(functools.partial(routed, function))
        return composite

    return register


def _method(name: str, matrix: Any, /, *args: Any, **options: Any) -> Any:
    products = _MATRIX_PRODUCTS if isinstance(matrix, sparse.spmatrix) else _PRODUCTS
    if name in products and len(args) == 1 and can_multiply(matrix, args[0]):
        return product(matrix, args[0], products[name])
    if not is_traced([matrix, *args, *options.values()]):
        method = getattr(original_of(matrix), name)
        return LibraryCalls.current().really_call(method, matrix, args, options)
    tracer = lifted(matrix)
    held = tracer.held()
    result = getattr(tracer, name)(*args, **options)
    is_changed = name in ("__setitem__", "setdiag") or (name[:3] == "__i" and result is tracer)
    is_in_data = tracer.format in WITH_DATA and [*map(id, held)] == [*map(id, tracer.held())]
    if is_changed and not is_in_data:
        _become(matrix, tracer)
    return matrix if result is tracer else result


def _become(proxy: Any, tracer: SparseTracer) -> None:
    """From now on, every name for the real matrix stands for the traced one."""
    if not proxy._is_made:
        refuse(
            "writes traced values into a captured sparse matrix, and not just into its `data`",
            "Copy the matrix first.",
        )
    tracer.must_live_in(proxy._home)
    vars(proxy).clear()
    vars(proxy).update(vars(tracer))
    vars(object)["__class__"].__set__(proxy, SparseTracer)


for _kind in CLASSES:
    for _name in (*_OPERATORS, *_METHODS):
        if getattr(_found := getattr(_kind, _name, None), "__name__", None) == _name:
            rule(_found)(functools.partial(_method, _name))


@rule(sparse.issparse)
def issparse(x: Any) -> bool:
    return is_sparse(x)


@rule(sparse.isspmatrix)
def isspmatrix(x: Any) -> bool:
    return isinstance(x, sparse.spmatrix)


for _form in FORMATS:
    _kind = getattr(sparse, f"{_form}_matrix")
    rule(getattr(sparse, f"isspmatrix_{_form}"))(lambda x, kind=_kind: isinstance(x, kind))
