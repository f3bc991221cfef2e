"""Linear algebra on square matrices whose size is known only at run time.

The padding of such a matrix is made an identity, and that of a right-hand side is zero:

    [[a, 0],  @  [x,  =  [b,        so the solution, the inverse and the Cholesky factor have
     [0, I]]      0]      0]        those of `a` in their corner, and the determinant is its own.
"""

import functools
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.prefixes import prefix
from tracejit.tracing.array.lengths import Length, Padded, are_equal, as_value, mismatch, resized
from tracejit.tracing.array.masks import lengths_of, padded, restricted
from tracejit.tracing.array.registry import RULES, Rule
from tracejit.tracing.array.tracer import ArrayTracer

# How many operands each takes: a matrix, and perhaps a right-hand side.
_OPERANDS = {
    **dict.fromkeys(("cho_factor", "cholesky", "det", "inv", "slogdet"), 1),
    **dict.fromkeys(("cho_solve", "solve", "solve_triangular"), 2),
}
_HARMLESS_OPTIONS = {"assume_a", "check_finite", "lower", "trans", "unit_diagonal", "upper"}
_BORDERED: set[Any] = set()


def border_matrices() -> None:
    """Make the rules of those functions of NumPy and SciPy take run-time sizes."""
    for function in RULES.keys() - _BORDERED:
        module = getattr(function, "__module__", None) or ""
        name = getattr(function, "__name__", "")
        if name in _OPERANDS and module.startswith(("numpy.linalg", "scipy.linalg")):
            error = np.linalg.LinAlgError if module.startswith("numpy") else ValueError
            RULES[function] = _bordered(RULES[function], name, error)
            _BORDERED.add(function)


def _bordered(composite: Rule, name: str, not_square: type[Exception]) -> Rule:
    @functools.wraps(composite)
    def bordered(*args: Any, **options: Any) -> Any:
        is_pair = name == "cho_solve" and bool(args) and type(args[0]) is tuple and bool(args[0])
        arrays = (args[0][0], *args[1:]) if is_pair else args
        is_plain = len(args) == _OPERANDS[name] and options.keys() <= _HARMLESS_OPTIONS
        if not (is_plain and any(map(lengths_of, arrays)) and _is_one_system(*arrays)):
            return composite(*args, **options)
        matrix, n = _square(padded(arrays[0]), not_square)
        a: Any = ArrayTracer(matrix.value, arrays[0].layout)
        a, others, lengths = (a, *args[0][1:]) if is_pair else a, [], matrix.lengths
        if len(arrays) > 1:
            value, lengths = _right_side(padded(arrays[1]), matrix, n)
            others.append(ArrayTracer(value, arrays[1].layout))
        result = composite(a, *others, **options)
        if name == "cho_factor":
            return restricted(result[0], lengths), result[1]
        return result if name in ("det", "slogdet") else restricted(result, lengths)

    return bordered


def _is_one_system(a: Any, b: Any = None) -> bool:
    is_side = b is None or (isinstance(b, ArrayTracer) and b.ndim in (1, 2))
    return isinstance(a, ArrayTracer) and a.ndim == 2 and is_side


def _square(a: Padded, error: type[Exception]) -> tuple[Padded, Length]:
    """The matrix with its border, and its size."""
    n = _agreed(a.length(0), a.length(1), "expected a square matrix, not", [a], error)
    bound = min(a.value.shape) if isinstance(n, Value) else n
    value = resized(resized(a.value, 0, bound), 1, bound)
    if isinstance(n, int):
        return Padded(value, {}), n
    rows, columns = ops.iota(bound, 1), ops.iota(bound)
    is_inside = ops.apply("less", ops.apply("maximum", rows, columns), n)
    unit = ops.convert(ops.apply("equal", rows, columns), value.dtype)
    return Padded(ops.apply("where", is_inside, value, unit), {0: n, 1: n}), n


def _right_side(b: Padded, matrix: Padded, n: Length) -> Padded:
    _agreed(n, b.length(0), "mismatched shapes in a linear system:", [matrix, b], ValueError)
    lengths = {axis: m for axis, m in {**b.lengths, 0: n}.items() if isinstance(m, Value)}
    return Padded(prefix(resized(b.value, 0, matrix.value.shape[0]), lengths), lengths)


def _agreed(
    m: Length, n: Length, cause: str, parts: list[Padded], error: type[Exception]
) -> Length:
    if not are_equal(m, n):
        mismatch(cause, parts, error).unless(ops.apply("equal", as_value(m), as_value(n)))
    return n if isinstance(n, int) else m
