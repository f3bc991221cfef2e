"""The pullback of a decomposition, which gives each gap its quotient, its limit or an error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Node, emit, replay
from tracejit.ops.elementwise import Term, call
from tracejit.ops.linalg.eigen import Spectral
from tracejit.ops.linalg.gaps import Divide, Gap, Quotients, largest, quotient
from tracejit.ops.linalg.matrices import as_row, over_last
from tracejit.ops.linalg.singular import SVD
from tracejit.ops.primitive import Flags, Primitive, Tangents, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.transforms.autodiff.repeated_values.crowding import Survey
from tracejit.transforms.autodiff.repeated_values.limit import OmittedLimit, refuse_where
from tracejit.transforms.autodiff.repeated_values.null_space import require_span_alone
from tracejit.transforms.autodiff.repeated_values.parting import Rates
from tracejit.transforms.autodiff.reverse import Pullback, accumulate_each, vjp_rule

_REPEATED = 32 * 2.0**-52  # of the largest value: LAPACK's rounding alone opens such a gap
_WIDE = 1e6  # rounding errors of the largest value: over such a gap, a quotient keeps six digits
_NOISE = 8  # rounding errors of its terms: what a numerator is expected to be off by
_LEFT_OVER = 1e-4  # of its terms: what a numerator may keep at a repeated value, and still vanish
_STEEP = 1e3  # times a typical quotient: one beyond this is a pole, not a kink
_RESTLESS = 1e3  # times its size: how fast a numerator may change while its gap does not

_NO_DERIVATIVE = (
    "differentiates the vectors of a repeated eigenvalue, or of a repeated or zero singular value. "
    "The result depends on which basis LAPACK chose for them, or tracejit cannot tell that it does "
    "not. Use only the vectors of simple values, or use solve, pinv, expm, sqrtm or logm."
)


class Method(Enum):
    """What the pullback does where a gap is too narrow for a quotient."""

    REFUSE = auto()
    PLAIN = auto()  # leaves an `OmittedLimit`
    TRANSPOSED = auto()  # the same, for a pullback that is to be transposed
    LIMITS = auto()  # asks for `Rates`


@dataclass
class Dividing:
    """The method of one tape, at any depth of loops, and whether a decomposition has used it."""

    method: Method
    survey: Survey
    is_used: bool = False

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Dividing | None] = ContextVar("tracejit_division", default=None)


@vjp_rule.register
def _spectral_vjp(
    primitive: Spectral, node: Node, inputs: Values, wanted: Flags
) -> tuple[Values, Pullback]:
    outputs = replay(node, inputs)

    def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
        rule: Primitive = primitive
        if inputs[0].size and any(primitive.vectors_among(cotangents)):
            dividing = _current.get() or Dividing(Method.REFUSE, Survey())
            dividing.is_used, method, survey = True, dividing.method, dividing.survey
            if isinstance(primitive, SVD) and primitive.has_arbitrary_basis(inputs[0]):
                require_span_alone(outputs, cotangents, survey.precision)
            division = _Division(primitive, outputs, cotangents, method, survey)
            rule = _WithDivision(primitive, division.divide)
        return accumulate_each(totals, rule.vjp(inputs, outputs, cotangents, wanted))

    return outputs, pullback


@dataclass(frozen=True)
class _WithDivision(Primitive):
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


class _Division:
    """The transposed divisions of one decomposition, whose results have these cotangents."""

    def __init__(
        self,
        primitive: Spectral,
        outputs: Values,
        cotangents: Tangents,
        method: Method,
        survey: Survey,
    ) -> None:
        self._primitive, self._cotangents = primitive, cotangents
        self._method, self._survey = method, survey
        self._values = Term(primitive.values_among(outputs))

    def divide(self, values: Term, numerators: Quotients) -> Quotients:
        division = _Transposed(partial(self._pull, list(numerators)))
        results = emit(division, *[x.value for x in numerators.values()])
        return dict(zip(numerators, map(Term, results), strict=True))

    def _pull(self, gaps: list[Gap], cotangents: Tangents) -> Tangents:
        sizes, values, results = self._column_sizes(), self._values, []
        stand_in = self._limit if self._method is Method.LIMITS else self._omitted
        for gap, cotangent in zip(gaps, cotangents, strict=True):
            if not cotangent:
                results.append(cotangent)
                continue
            numerator, divisor = Term(cotangent), gap.between(values).conjugate()
            narrow = gap.applies(numerator) & (abs(divisor) <= self._survey.width * largest(values))
            # A cotangent that is not finite is passed on as NaN: it is no fault of the gap.
            finite = call("isfinite", numerator)
            limit, settled = stand_in(gap, numerator, narrow & finite, sizes)
            divisor = where(narrow & ~finite, np.nan, divisor)
            plain = quotient(numerator, divisor, gap.applies(numerator) & ~settled)
            results.append(where(settled, limit, plain).value)
        return results

    def _column_sizes(self) -> Term:
        """For each value, the mean size of an element in the cotangents of its vectors."""
        count, total = self._values.value.shape[-1], abs(self._values).like(0)
        for rows in self._primitive.vectors_as_rows(self._cotangents):
            sizes = over_last("add", abs(call("stop_gradient", rows))) / rows.value.shape[-1]
            total = total + Term(ops.slice_axis(sizes.value, sizes.value.ndim - 1, 0, count))
        return total

    def _omitted(self, gap: Gap, numerator: Term, narrow: Term, sizes: Term) -> tuple[Term, Term]:
        """Zeros, and where they replace a quotient that may be fit for no further derivative."""
        values, terms, width = self._values, gap.added(sizes), self._survey.width
        distance, unused = abs(gap.between(values)), terms.equals(0)
        blurred = (abs(numerator) < width * terms) | (distance <= _REPEATED * largest(values))
        matters = blurred & ~unused
        if self._survey.reads_values:  # a function of them may vanish here, as log does at 1
            matters = blurred | (distance <= width * gap.added(abs(values)))
        matters = narrow & matters
        if self._method is Method.REFUSE:
            refuse_where(matters, _NO_DERIVATIVE)
        omitted = OmittedLimit(transposed=self._method is Method.TRANSPOSED)
        zeros = Term(omitted.of(matters.value, numerator.value, as_row(values).value))
        return zeros, matters | (narrow & unused)

    def _limit(self, gap: Gap, numerator: Term, narrow: Term, sizes: Term) -> tuple[Term, Term]:
        """The limit, and where it replaces the quotient. Raises where neither is right."""

        def found(trial: bool) -> tuple[Term, Term]:
            rates, change = map(Term, emit(Rates(trial), self._values.value, numerator.value))
            return quotient(change, gap.between(rates), narrow), abs(gap.between(rates))

        (limit, _), (second, speed) = found(trial=False), found(trial=True)
        values, numerator = call("stop_gradient", self._values), call("stop_gradient", numerator)
        precision, terms = self._survey.precision, gap.added(sizes)
        divisor, top = gap.between(values).conjugate(), largest(values)
        slack = (_RESTLESS * abs(numerator) + precision ** (2 / 3) * largest(sizes)) / speed
        known = call("isfinite", limit)
        known = known & (abs(second - limit) <= precision ** (1 / 3) * abs(limit) + slack)
        # The numerator is a sum of such terms, and it feels the rounding of the values too.
        slope = call("fmax", abs(limit), abs(second))
        terms = terms + where(call("isfinite", slope), slope, 0) * gap.added(abs(values))
        foretold = limit * divisor.astype(limit.dtype)
        rest = abs(numerator - foretold)
        repeated = narrow & (abs(divisor) <= _REPEATED * top)
        cancelled = narrow & (abs(numerator) < precision**0.5 * terms)
        # The limit holds at a gap of zero, so a quotient that is above the noise is better. The
        # noise may be louder than its estimate, but then it outweighs what the limit foretells.
        noise = _NOISE * precision * terms
        drowned = (abs(foretold) <= rest) & (rest <= precision ** (2 / 3) * terms)
        vanishes = repeated & (rest <= _LEFT_OVER * terms)
        settled = vanishes | (cancelled & ((rest <= noise) | drowned))
        bounded = abs(numerator) * top < _STEEP * abs(divisor) * largest(sizes)
        blind = (settled | cancelled) & ~known
        is_wide = abs(divisor) > _WIDE * precision * top
        refuse_where((blind & ~is_wide) | (repeated & ~settled & ~bounded), _NO_DERIVATIVE)
        return limit, settled & ~blind
