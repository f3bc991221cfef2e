"""Runs the primitives that no kernel is generated for, through CuPy's libraries.

One that CuPy lacks is evaluated on the host, with a warning. So is a factorisation that cuSOLVER
reports as failed, so that it fails exactly as NumPy's does.
"""

from __future__ import annotations

import importlib
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tracejit.errors import PerformanceWarning
from tracejit.ir import ArrayType, Node, Operation, Source
from tracejit.ops.calls import Callback, Untraced
from tracejit.ops.contraction import Contract
from tracejit.ops.fourier import Fourier
from tracejit.ops.linalg.eigen import Eig, Eigh
from tracejit.ops.linalg.elimination import LU
from tracejit.ops.linalg.orthogonal import QR
from tracejit.ops.linalg.singular import SVD
from tracejit.ops.linalg.triangular import Cholesky, CholeskyPullback, TriangularSolve
from tracejit.ops.primitive import Primitive
from tracejit.ops.sorting import Argsort
from tracejit.runtime.cuda.elimination import eliminate
from tracejit.schedule.loop_ir.program import Call, Program, all_steps

Arrays = Sequence[Any]  # CuPy's. A routine's results may also be NumPy's, or numbers


def caller(node: Node) -> Callable[[Arrays], None]:
    """A function of the operands, which stay as they are, and then the results, which it fills."""
    operation, routine, count = node.operation, _routine(node), len(node.inputs)
    asarray = _module("cupy").asarray
    assert isinstance(operation, Primitive)
    if isinstance(operation, Callback) and operation.on_device:
        on_device = operation.call
    else:
        on_device = partial(_attempt, routine, operation)

    def call(arrays: Arrays) -> None:
        operands = arrays[:count]
        if (found := on_device(*operands)) is None:
            with np.errstate(all="ignore"):
                found = operation.evaluate(*[x.get() for x in operands])
        for result, x in zip(arrays[count:], found, strict=True):
            if result.size:
                result[...] = x if type(x) is int else asarray(x, result.dtype)

    return call


def _attempt(routine: Callable[..., Arrays] | None, operation: Operation, *operands: Any) -> Any:
    try:
        return routine(operation, *operands) if routine else None
    except np.linalg.LinAlgError:
        return None


def product(node: Node) -> tuple[Callable[..., Any], Callable[[Arrays], Arrays]]:
    """CuPy's function for a contraction, and what arranges its arrays as `a`, `b` and `out`."""
    assert isinstance(node.operation, Contract)
    matrices = node.operation.as_matrices(*[x.shape for x in node.inputs])
    assert matrices
    stack, m, n, k = (matrices.batch,) * (matrices.batch > 1), matrices.m, matrices.n, matrices.k

    def shaped(x: Any, rows: int, columns: int, is_transposed: bool) -> Any:
        if is_transposed:
            return x.reshape(*stack, columns, rows).swapaxes(-1, -2)
        return x.reshape(*stack, rows, columns)

    def arrange(arrays: Arrays) -> Arrays:
        a, b, out = arrays
        a, b = shaped(a, m, k, matrices.transpose_a), shaped(b, k, n, matrices.transpose_b)
        return a, b, shaped(out, m, n, False)

    # CuPy's matmul goes through its gufunc layer, which is written in Python.
    return getattr(_module("cupy"), "matmul" if stack else "dot"), arrange


def needs_valid_operands(node: Node) -> bool:
    """Whether it must not run after a failed check. Those that may, never wait for the device."""
    harmless = Contract | Fourier | Argsort | TriangularSolve | CholeskyPullback
    return not isinstance(node.operation, harmless)


def host_trips(program: Program) -> dict[Source | None, str]:
    """A note for each line whose operation is always evaluated on the host."""
    nodes = [step.node for step in all_steps(program.steps) if isinstance(step, Call)]
    return {
        node.source: f"{node.source or 'The function'} needs {_title(node.operation)} "
        "computed on the host, so each call waits for the GPU and copies arrays both ways"
        for node in nodes
        if _has_elements(node) and not _routine(node)
        if not isinstance(node.operation, Contract) and not _warns_itself(node.operation)
    }


def _title(operation: Operation) -> str:
    return operation.name if isinstance(operation, Callback) else type(operation).__name__


def _warns_itself(operation: Operation) -> bool:
    """A callback to the user's code does. One to a solver of SciPy's does not."""
    return isinstance(operation, Untraced) or (
        isinstance(operation, Callback) and operation.on_device
    )


def warn_of_host_trips(program: Program) -> None:
    for source, note in list(host_trips(program).items())[:1]:
        remedy = "If it takes much of the time, compute it another way, or pass NumPy arrays."
        file, line = source[:2] if source else ("<unknown>", 0)
        warnings.warn_explicit(f"{note}.\n{remedy}", PerformanceWarning, file, line)


def _module(name: str) -> Any:
    return sys.modules.get(name) or importlib.import_module(name)


def _has_elements(node: Node) -> bool:
    return all(value.size for value in node.inputs)


def _routine(node: Node) -> Callable[..., Arrays] | None:
    operation = node.operation
    if isinstance(operation, Eig) and not _has_geev():
        return None
    if isinstance(operation, Eigh) and operation.vectors and operation.driver != "evd":
        return None  # cuSOLVER lacks SciPy's other drivers, which choose other signs
    return _ROUTINES.get(type(operation)) if _has_elements(node) else None


def _has_geev() -> bool:
    """cuSOLVER has had it since CUDA 12.6. With no CuPy or no cuSOLVER, a recent one is assumed."""
    try:
        return "cupy" not in sys.modules or _module("cupyx.cusolver").check_availability("geev")
    except ImportError:
        return True


def _argsort(operation: Argsort, x: Any) -> Arrays:
    return [_module("cupy").argsort(x, axis=-1)]  # always stable


def _fourier(operation: Fourier, x: Any) -> Arrays:
    kind, length, axis = operation.kind, operation.length, operation.axis
    if kind == "irfft":
        # NumPy ignores the imaginary parts that no real signal has. cuFFT need not.
        x = x.copy()
        for k in (0,) if length % 2 else (0, length // 2):
            x.imag[(slice(None),) * axis + (k,)] = 0
    return [getattr(_module("cupy").fft, kind)(x, length, axis, operation.norm)]


def _solve_triangular(operation: TriangularSolve, a: Any, b: Any) -> Arrays:
    solve, trans = _module("cupyx.scipy.linalg").solve_triangular, "C" if operation.adjoint else "N"
    return [solve(a, b, trans=trans, lower=operation.lower, unit_diagonal=operation.unit)]


def _cholesky_pullback(operation: CholeskyPullback, factor: Any, cotangent: Any) -> Arrays:
    cupy, solve = _module("cupy"), TriangularSolve(lower=True, adjoint=True)

    def adjoint(x: Any) -> Any:
        return x.swapaxes(-1, -2).conj()

    def lower_half(x: Any) -> Any:
        return (cupy.tril(x) + cupy.tril(x, -1)) / 2

    half = lower_half(cupy.matmul(adjoint(cupy.tril(factor)), cupy.tril(cotangent)))
    (left,) = _solve_triangular(solve, factor, half + adjoint(half))
    return [lower_half(*_solve_triangular(solve, factor, adjoint(left)))]


def _reporting(name: str, *arguments: Any, **keywords: Any) -> Any:
    """Call a function of `cupy.linalg`, which by default would not tell of a failure."""
    with _module("cupyx").errstate(linalg="raise"):
        return getattr(_module("cupy").linalg, name)(*arguments, **keywords)


def _cholesky(operation: Cholesky, a: Any) -> Arrays:
    return _reporting("cholesky", a), 0


def _eigh(operation: Eigh, a: Any) -> Arrays:
    side = "L" if operation.lower else "U"
    if operation.vectors:
        return *_reporting("eigh", a, side), 1
    return _reporting("eigvalsh", a, side), 1


def _eig(operation: Eig, a: Any) -> Arrays:
    """One matrix at a time, since of a stack CuPy reports only a failure of the last."""
    found = [_module("cupy").empty(*part) for part in operation.parts(ArrayType(a.shape, a.dtype))]
    for k in np.ndindex(a.shape[:-2]):
        parts = _reporting("eig", a[k]) if operation.vectors else [_reporting("eigvals", a[k])]
        for whole, part in zip(found, parts, strict=True):
            whole[k] = part
    return *found, 1


def _svd(operation: SVD, a: Any) -> Arrays:
    if not _module("cupy").isfinite(a).all():
        raise np.linalg.LinAlgError  # NumPy's does not converge, and cuSOLVER's may not say so
    if operation.mode == "values":
        return _reporting("svd", a, compute_uv=False), 1
    return *_reporting("svd", a, full_matrices=operation.mode == "full"), 1


def _qr(operation: QR, a: Any) -> Arrays:
    return _module("cupy").linalg.qr(a, "complete" if operation.complete else "reduced")


_ROUTINES: dict[type[Operation], Callable[..., Arrays]] = {
    Argsort: _argsort,
    Fourier: _fourier,
    TriangularSolve: _solve_triangular,
    Cholesky: _cholesky,
    CholeskyPullback: _cholesky_pullback,
    LU: lambda operation, a: eliminate(a),
    Eig: _eig,
    QR: _qr,
    Eigh: _eigh,
    SVD: _svd,
}
