"""The pullback of a decomposition, which gives each gap its quotient, its limit or an error."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Node, emit, replay
from tracejit.ops.control import cond
from tracejit.ops.elementwise import Term, call
from tracejit.ops.linalg.eigen import Spectral
from tracejit.ops.linalg.gaps import Divide, Gap, Quotients, largest, quotient
from tracejit.ops.linalg.matrices import anywhere, over_last
from tracejit.ops.primitive import BOOL, Flags, Primitive, Tangents, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.transforms.autodiff.repeated_values.limit import Limit, refuse_where
from tracejit.transforms.autodiff.repeated_values.path import Path
from tracejit.transforms.autodiff.reverse import Pullback, accumulate_each, vjp_rule

_REPEATED = 32 * 2.0**-52  # of the largest value: LAPACK's rounding alone opens such a gap
_NOISE = 8  # rounding errors of its terms: what a numerator is expected to be off by
_LEFT_OVER = 1e-4  # of its terms: what a numerator may keep at a repeated value, and still vanish
_STEEP = 1e3  # times a typical quotient: one beyond this is a pole, not a kink

_NO_DERIVATIVE = (
    "differentiates the vectors of a repeated eigenvalue, or of a repeated or zero singular value. "
    "The result depends on which basis LAPACK chose for them, or tracejit cannot tell that it does "
    "not. Use only the vectors of simple values, or use solve, pinv, expm, sqrtm or logm."
)


@vjp_rule.register
def _spectral_vjp(
    primitive: Spectral, node: Node, inputs: Values, wanted: Flags
) -> tuple[Values, Pullback]:
    outputs = replay(node, inputs)

    def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
        rule: Primitive = primitive
        if inputs[0].size and any(primitive.vectors_among(cotangents)):
            rule = _Dividing(primitive, _Limits(primitive, outputs, cotangents).divide)
        return accumulate_each(totals, rule.vjp(inputs, outputs, cotangents, wanted))

    return outputs, pullback


@dataclass(frozen=True)
class _Dividing(Primitive):
    """The forward rule of a decomposition with another division, for `vjp` to transpose."""

    decomposition: Spectral
    divide: Divide

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        assert tangents[0]
        return self.decomposition.tangents(inputs[0], outputs, Term(tangents[0]), self.divide)


@dataclass(frozen=True)
class _Transposed(Primitive):
    """A linear map that keeps types, known only by its transpose. It never reaches a graph."""

    pull: Callable[[Tangents], Tangents]

    def infer(self, *types: ArrayType) -> tuple[ArrayType, ...]:
        return types

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        return self.pull(cotangents)


class _Limits:
    """The transposed divisions of one decomposition, whose results have these cotangents."""

    def __init__(self, primitive: Spectral, outputs: Values, cotangents: Tangents) -> None:
        self._primitive, self._outputs, self._cotangents = primitive, outputs, cotangents
        self._values = Term(primitive.values_among(outputs))

    def divide(self, values: Term, numerators: Quotients) -> Quotients:
        division = _Transposed(partial(self._pull, list(numerators)))
        results = emit(division, *[x.value for x in numerators.values()])
        return dict(zip(numerators, map(Term, results), strict=True))

    def _pull(self, gaps: list[Gap], cotangents: Tangents) -> Tangents:
        numerators = {gap: Term(x) for gap, x in zip(gaps, cotangents, strict=True) if x}
        path = Path(self._primitive, self._outputs, self._cotangents, numerators)
        values = self._values
        divisors = {gap: gap.between(values).conjugate() for gap in numerators}
        narrow = {
            gap: gap.applies(x) & (abs(divisors[gap]) <= path.width * largest(values))
            for gap, x in numerators.items()
        }

        def examine() -> Values:
            limits, sizes = path.limits(narrow), self._column_sizes()
            verdicts = [
                self._judge(gap, x, limits[gap], narrow[gap], sizes, path)
                for gap, x in numerators.items()
            ]
            return [x.value for verdict in verdicts for x in verdict]

        def nothing() -> Values:
            dtypes = [(x, dtype) for x in numerators.values() for dtype in (x.dtype, *[BOOL] * 3)]
            return [ops.full(x.value.shape, 0, dtype) for x, dtype in dtypes]

        any_narrow = reduce(or_, [Term(anywhere(mask)) for mask in narrow.values()])
        found, results = map(Term, cond(any_narrow.value, examine, nothing)), {}
        for gap, numerator in numerators.items():
            limit, settled, used, failed = (next(found) for _ in range(4))
            refuse_where(failed, _NO_DERIVATIVE)
            limit = Term(Limit()(limit.value, limit.value, used.value, values.value))
            plain = quotient(numerator, divisors[gap], gap.applies(numerator) & ~settled)
            results[gap] = where(settled, limit, plain).value
        return [results.get(gap) for gap in gaps]

    def _column_sizes(self) -> Term:
        """For each value, the mean size of an element in the cotangents of its vectors."""
        count, total = self._values.value.shape[-1], abs(self._values).like(0)
        for rows in self._primitive.vectors_as_rows(self._cotangents):
            sizes = (over_last("add", abs(rows)) / rows.value.shape[-1]).value
            total = total + Term(ops.slice_axis(sizes, sizes.ndim - 1, 0, count))
        return total

    def _judge(
        self, gap: Gap, numerator: Term, limit: Term, narrow: Term, sizes: Term, path: Path
    ) -> tuple[Term, Term, Term, Term]:
        """The limit, where it replaces the quotient, where a further derivative must not pass, and
        where there is no answer.
        """
        values, terms = self._values, gap.added(sizes)
        divisor, top = gap.between(values).conjugate(), largest(values)
        # Vectors that get no cotangent, of values that get the same one, are taken to be unused.
        # Not so if they all leave: a function that vanishes there, as log does at 1, gives none.
        of_values = self._primitive.values_among(self._cotangents)
        unused = terms.equals(0) & (not path.vectors_leave)
        if of_values:
            unevenness = abs(gap.between(Term(of_values)))
            unused = unused & (unevenness <= _LEFT_OVER * largest(Term(of_values)))
        limit = where(unused & ~call("isfinite", limit), 0, limit)
        known = call("isfinite", limit)
        # The numerator is a sum of such terms, and it feels the rounding of the values too.
        terms = terms + where(known, abs(limit), 0) * gap.added(abs(values))
        foretold = limit * divisor.astype(limit.dtype)
        rest = abs(numerator - foretold)
        repeated = narrow & (abs(divisor) <= _REPEATED * top)
        cancelled = narrow & (abs(numerator) < path.precision**0.5 * terms)
        # The limit holds at a gap of zero, so a quotient that is above the noise is better. The
        # noise may be louder than its estimate, but then it outweighs what the limit foretells.
        noise = _NOISE * path.precision * terms
        drowned = (abs(foretold) <= rest) & (rest <= path.precision ** (2 / 3) * terms)
        vanishes = repeated & (rest <= _LEFT_OVER * terms)
        settled = vanishes | (cancelled & ((rest <= noise) | drowned))
        bounded = abs(numerator) * top < _STEEP * abs(divisor) * largest(sizes)
        failed = ~settled & ((cancelled & ~known) | (repeated & ~bounded))
        # A cotangent that is not finite is passed on as NaN: it is no fault of the gap.
        spoilt = narrow & ~call("isfinite", numerator)
        blurred = narrow & (abs(numerator) < path.width * terms)  # fit for one derivative, not two
        used = blurred | (settled & ((terms > 0) | path.reads_values))
        limit = where(spoilt, np.nan * numerator, limit)
        return limit, settled | spoilt, used & ~spoilt, failed & ~spoilt
