"""A matrix without its small singular values: what a pseudo-inverse with a cutoff inverts.

The kept part `t` and the rest `r` stay orthogonal: `adjoint(t) @ r` and `r @ adjoint(t)` are
zero. With `p` for the pseudo-inverse of `t`, a change `da` then changes `t` by the solution of

    d = da + adjoint(p) @ adjoint(d) @ r + r @ adjoint(d) @ adjoint(p)

apart from a block that `p` does not see. That divides only by gaps between a value that is kept and
one that is not, so repeated values do no harm, at any order.
"""

from dataclasses import dataclass

from tracejit.ir import Value, emit
from tracejit.ops.control import cond
from tracejit.ops.elementwise import Term, call
from tracejit.ops.linalg.matrices import (
    adjoint,
    anywhere,
    as_column,
    as_row,
    over_last,
    product,
    transposed,
)
from tracejit.ops.linalg.pseudo_inverse import Inverse, PseudoInverse, at_full_rank
from tracejit.ops.linalg.singular import SVD
from tracejit.ops.primitive import Flags, Tangents, Values, accumulate
from tracejit.ops.reductions import sum_to_shape
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.surrogates import Surrogate


def truncated_inverse(a: Term, kept: Term) -> Inverse:
    """Inverts the singular values of `a` that are `kept`."""
    kept, full = as_row(kept), at_full_rank(call("stop_gradient", a))

    def mixed() -> Values:
        u, s, vh = _decomposed(a)
        u, v = where(kept, u, 0), where(kept, adjoint(vh), 0)
        inverse = product(v * (1 / where(kept, s, 1)).astype(a.dtype), adjoint(u))
        pairs = (full.inverse, inverse), (full.left, u), (full.right, v)
        return [where(_is_full(kept), x, y).value for x, y in pairs]

    plain = [x.value for x in (full.inverse, full.left, full.right)]
    inverse, *bases = cond(anywhere(~kept), mixed, lambda: plain)
    return _inverse_of(Truncated()(a.value, a.value, kept.value, inverse, *bases), inverse, *bases)


def _inverse_of(matrix: Value, inverse: Value, *bases: Value) -> Inverse:
    return Inverse(*map(Term, (PseudoInverse()(inverse, matrix, *bases), matrix, *bases)))


def _decomposed(a: Term) -> tuple[Term, Term, Term]:
    u, s, vh, _ = map(Term, emit(SVD("reduced"), call("stop_gradient", a).value))
    return u, as_row(s), vh


def _is_full(kept: Term) -> Term:
    return as_column(over_last("bitwise_and", kept))


@dataclass(frozen=True)
class Truncated(Surrogate):
    """Takes `(a, a, kept, inverse, left, right)`. Only its tangent is that of the truncation."""

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        if not tangents[0]:
            return None
        a, kept, parts = Term(arguments[0]), Term(arguments[1]), _inverse_of(result, *arguments[2:])
        rest = where(_is_full(kept), 0, parts.residual(a))
        return _solve(tangents[0], parts.inverse.value, rest.value, a.value, kept.value)


@dataclass(frozen=True)
class Coupled(Surrogate):
    """Takes `(d, da, p, r, a, kept)` of the equation above, whose operator is self-adjoint."""

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        (change, dp, dr), (p, r) = tangents[:3], arguments[1:3]
        for inverse, rest in ((dp, r), (p, dr)):
            if inverse and rest:
                change = accumulate(change, _coupling(Term(result), Term(inverse), Term(rest)))
        return _solve(change, *arguments[1:]) if change else None

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        assert cotangents[0]
        factors = [want and k in (2, 3) for k, want in enumerate(wanted)]
        results = list(super().vjp(inputs, outputs, cotangents, factors))
        if wanted[1]:
            results[1] = sum_to_shape(_solve(cotangents[0], *inputs[2:]), inputs[1].shape)
        return results


def _coupling(d: Term, p: Term, r: Term) -> Value:
    """Grouped so that no product is square in the long axis."""
    if d.value.shape[-2] < d.value.shape[-1]:
        return adjoint(Term(_coupling(adjoint(d), adjoint(p), adjoint(r)))).value
    return (product(adjoint(p), product(adjoint(d), r)) + product(r, adjoint(product(p, d)))).value


def _solve(da: Value, p: Value, r: Value, a: Value, kept: Value) -> Value:
    """Between the singular vectors, the equation joins each element only to its mirror image."""
    given, mask = call("stop_gradient", Term(da)), Term(kept)

    def coupled() -> Values:
        u, s, vh = _decomposed(Term(a))
        ratio = where(mask & ~transposed(mask), transposed(s) / s, 0)
        ratio = (ratio + transposed(ratio)).astype(da.dtype)
        core = product(adjoint(u), given, adjoint(vh))
        extra = ratio * (ratio * core + adjoint(core)) / (1 - ratio * ratio)
        return [(given + product(u, extra, vh)).value]

    (d,) = cond(anywhere(~mask), coupled, lambda: [given.value])
    return Coupled()(d, da, p, r, a, kept)
