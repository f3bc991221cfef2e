"""A linear system as polynomials, as roots and as matrices, and from continuous time to discrete.

SciPy drops a numerator's leading zeros. Here a traced one stays, since it has a derivative, until
the numerator is handed to the user.
"""

from typing import Any

import numpy as np
from scipy import linalg, signal

from tracejit.errors import TraceError
from tracejit.rules.scipy.objects import when_traced
from tracejit.rules.scipy.special.ufuncs import entry, with_derivative_of
from tracejit.tracing.array import as_array, call
from tracejit.tracing.array.coercion import require
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.libraries.calls import LibraryCalls

_NEGLIGIBLE = 1e-14  # a leading coefficient of a numerator that SciPy drops
_BLENDS = {"bilinear": 0.5, "tustin": 0.5, "euler": 0.0, "forward_diff": 0.0, "backward_diff": 1.0}


def _polynomial(given: Any) -> Any:
    """Without the leading zeros that no argument reaches."""
    calls = LibraryCalls.current()
    items = given if isinstance(given, list | tuple) else call(np.atleast_1d, given)
    if (whole := as_array(items)).ndim > 1 and len(whole) == 1:
        return _polynomial(items[0])
    start = 0
    while whole.ndim == 1 and start < len(whole) - 1:
        if calls.varies(items[start]) or items[start] != 0:
            break
        start += 1
    return whole[start:]


def monic(num: Any, den: Any) -> tuple[Any, Any]:
    num, den = _polynomial(num), _polynomial(den)
    if den.ndim != 1 or num.ndim > 2:
        raise ValueError("The denominator must be rank-1, and the numerator rank-1 or rank-2.")
    message = "A denominator's traced leading coefficient is 0, which changes the system's order."
    require(den[0] != 0, message, TraceError)
    return num / den[0], den / den[0]


def shown(num: Any) -> Any:
    """The numerator as SciPy would give it."""
    if num.shape[-1] > 1:
        message = (
            "A numerator's traced leading coefficient is 0, which SciPy drops along with its"
            " derivative. Use the system's responses, or the coefficients that it was made from."
        )
        require(~(abs(num[..., 0]) <= _NEGLIGIBLE).all(), message, TraceError)
    return num


def expanded(roots: Any) -> Any:
    """The monic polynomial with these roots."""
    found = call(np.ones, 1, np.promote_types(roots.dtype, float))
    for root in roots:
        found = np.pad(found, (0, 1)) - root * np.pad(found, (1, 0))
    return found


def _real_if_paired(roots: Any) -> Any:
    roots = call(np.atleast_1d, roots)
    if roots.dtype.kind != "c":
        return expanded(roots)
    held = entry("stop_gradient")(roots)
    own, mirrored = ((held[:, None] == x).sum(0) for x in (held, held.conj()))
    return expanded(roots).real if (own == mirrored).all() else expanded(roots)


def _characteristic(a: Any) -> Any:
    """Eigenvalues give the most digits. Berkowitz's sums have derivatives where those meet."""
    found = call(np.ones, 1, np.promote_types(a.dtype, float))
    for k in range(len(a)):
        terms, column = [1.0, -a[k, k]], a[:k, k]
        for _ in range(k):
            terms.append(-a[k, :k] @ column)
            column = a[:k, :k] @ column
        found = np.convolve(as_array(terms), found)[: k + 2]
    if len(a) < 3:
        return found
    value = expanded(call(linalg.eigvals, entry("stop_gradient")(a.astype(found.dtype))))
    return with_derivative_of(value if a.dtype.kind == "c" else value.real, found)


def _is_zero(item: Any) -> bool:
    return not LibraryCalls.current().varies(item) and not np.any(item)


def matrices(A: Any = None, B: Any = None, C: Any = None, D: Any = None) -> tuple[Any, ...]:
    a, b, c, d = (call(np.atleast_2d, np.zeros((0, 0)) if m is None else m) for m in (A, B, C, D))
    n, inputs, outputs = len(a) or len(b) or c.shape[1], b.shape[1] or d.shape[1], len(c) or len(d)
    shapes = (n, n), (n, inputs), (outputs, n), (outputs, inputs)
    found = tuple(
        m if m.size else call(np.zeros, s) for m, s in zip((a, b, c, d), shapes, strict=True)
    )
    if tuple(m.shape for m in found) != shapes:
        raise ValueError(f"A, B, C and D must have the shapes {shapes}")
    return found


@when_traced(signal.tf2ss)
def tf2ss(num: Any, den: Any) -> tuple[Any, ...]:
    num, den = monic(num, den)
    rows, n = np.atleast_2d(num), len(den) - 1
    excess = max(rows.shape[1] - n - 1, 0)
    require(abs(rows[:, :excess]) <= _NEGLIGIBLE, "Improper transfer function.")
    d = rows[:, excess, None] if rows.shape[1] > n else call(np.zeros, (len(rows), 1), rows.dtype)
    rows = np.pad(rows[:, excess:], [(0, 0), (n + 1 - rows.shape[1] + excess, 0)])
    if not n:
        return call(np.zeros, (1, 1)), call(np.zeros, (1, 1)), call(np.zeros, d.shape), d
    a = np.concatenate([-den[None, 1:], np.eye(n - 1, n)])
    return a, as_array(np.eye(n, 1)), rows[:, 1:] - d * den[1:], d


@when_traced(signal.ss2tf)
def ss2tf(A: Any, B: Any, C: Any, D: Any, input: Any = 0) -> tuple[Any, Any]:
    a, b, c, d = matrices(A, B, C, D)
    if input >= d.shape[1]:
        raise ValueError("System does not have the input specified.")
    den = _characteristic(a)
    closed = [_characteristic(a - np.outer(b[:, input], row)) for row in c]
    return np.stack(closed) + (d[:, input, None] - 1) * den, den


def polynomials_of(a: Any, b: Any, c: Any, d: Any, input: Any = 0) -> tuple[Any, Any]:
    """`ss2tf`, less a leading zero that is there whatever the arguments are."""
    num, den = ss2tf(a, b, c, d, input)
    return num[:, 1:] if len(den) > 1 and _is_zero(d) else num, den


@when_traced(signal.zpk2tf)
def zpk2tf(z: Any, p: Any, k: Any) -> tuple[Any, Any]:
    if as_array(z).ndim > 1:
        refuse("gives a traced system several rows of zeros", "Convert one output at a time.")
    return k * _real_if_paired(z), _real_if_paired(p)


@when_traced(signal.tf2zpk)
def tf2zpk(b: Any, a: Any) -> tuple[Any, Any, Any]:
    num, den = monic(b, a)
    return call(np.roots, shown(num) / num[0]), call(np.roots, den), num[0]


@when_traced(signal.zpk2ss)
def zpk2ss(z: Any, p: Any, k: Any) -> tuple[Any, ...]:
    return tf2ss(*zpk2tf(z, p, k))


@when_traced(signal.ss2zpk)
def ss2zpk(A: Any, B: Any, C: Any, D: Any, input: Any = 0) -> tuple[Any, Any, Any]:
    return tf2zpk(*polynomials_of(A, B, C, D, input))


def holds(a: Any, b: Any, dt: Any, with_ramp: bool) -> tuple[Any, Any, Any]:
    """What a step of time does with the state, with a constant input, and with a unit ramp."""
    n, inputs = b.shape
    size = n + inputs * (1 + with_ramp)
    top = np.pad(np.hstack([a, b]) * dt, [(0, 0), (0, size - n - inputs)])
    whole = call(linalg.expm, np.concatenate([top, np.eye(size - n, size, n + inputs)]))
    return whole[:n, :n], whole[:n, n : n + inputs], whole[:n, n + inputs :]


def discretised(system: Any, dt: Any, method: Any, alpha: Any) -> Any:
    a, b, c, d = map(as_array, system)
    if method == "zoh":
        return *holds(a, b, dt, False)[:2], c, d
    if method == "foh":
        step, level, ramp = holds(a, b, dt, True)
        return step, level - ramp + step @ ramp, c, d + c @ ramp
    if method == "impulse":
        require(abs(d) <= 1e-8, "Impulse method is only applicable to strictly proper systems")
        step = call(linalg.expm, a * dt)
        return step, step @ b * dt, c, c @ b * dt
    alpha = alpha if method == "gbt" else _BLENDS.get(method)
    if alpha is None:
        raise ValueError(f"Unknown transformation method '{method}', or 'gbt' with no alpha")
    require((alpha >= 0) & (alpha <= 1), "Alpha parameter must be within the interval [0,1]")
    back = np.eye(len(a)) - alpha * dt * a
    step, level = np.linalg.solve(back, back + dt * a), np.linalg.solve(back, dt * b)
    through = d if _is_zero(alpha) else d + alpha * (c @ level)
    return step, level, np.linalg.solve(back.T, c.T).T, through
