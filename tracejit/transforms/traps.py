"""Puts in the place of each `Trap` a check that fails wherever the trap might have gone off.

The check fuses with the work that it watches. It errs on the safe side: when it fails, the graph
with the traps decides. For `np.log(x)` under `invalid="raise"`:

    y = log(x); trap(x, y, x)    becomes    y = log(x); check(all(~isnan(y) | isnan(x)))
"""

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Graph, Node, Operation, Value, emit, rewrite
from tracejit.ops.checks import Check
from tracejit.ops.contraction import Contract
from tracejit.ops.elementwise import Convert, Map, Term, call
from tracejit.ops.indexing import Concatenate, Gather, Scatter, Update
from tracejit.ops.reductions import Cumulative, Reduce
from tracejit.ops.traps import Trap, Watch
from tracejit.transforms.storage import VIEWS

_EXACT = frozenset(
    {"ceil", "clip", "complex", "conjugate", "copysign", "fabs", "floor", "fmax", "fmin", "held"}
    | {"heaviside", "imag", "maximum", "minimum", "negative", "positive", "real", "rint"}
    | {"stop_gradient", "trunc", "where"}
)
# The ufuncs of scipy.special report to SciPy's own error state, and never to NumPy's.
_SPECIAL = frozenset(
    {"beta", "betainc", "betaln", "digamma", "entr", "erf", "erfc", "erfcinv", "erfcx", "erfinv"}
    | {"expit", "gamma", "gammainc", "gammaincc", "gammaln", "log_expit", "log_ndtr", "logit"}
    | {"ndtr", "ndtri", "rel_entr", "rgamma", "xlog1py", "xlogy", "zeta"}
    | {"betaincc", "pseudo_huber"}
)
_NEVER_UNDERFLOW = frozenset(
    {"absolute", "add", "arccos", "arccosh", "fmod", "log", "log10", "log2", "remainder", "sign"}
    | {"floor_divide", "sqrt", "subtract"}
)
_DIVISIONS = frozenset({"floor_divide", "fmod", "reciprocal", "remainder", "truncate_divide"})
_SCALAR_OVERFLOWS = frozenset({"absolute", "add", "multiply", "negative", "subtract"})
_MESSAGE = (
    "They may be a floating-point error that np.errstate or a warnings filter asks for, and only"
    " NumPy can tell. Test the result with np.isfinite in place of catching the error."
)


class MayTrap(TraceError):
    """Reaches the user only from code that has no way back to NumPy, as that of `to_numba`."""


def watch_of(node: Node, scalar_operator: bool) -> Watch | None:
    """None if the node has no floating-point errors. Ints overflow only in scalar operators."""
    step = node.operation
    if not node.inputs or not node.outputs or not node.outputs[0].size:
        return None
    given, made = node.inputs[-1].dtype, node.outputs[0].dtype
    if isinstance(step, Convert):
        is_lossy = given.kind in "fc" and made.kind != "b" and not np.can_cast(given, made)
        return Watch(step, 1) if is_lossy else None
    if isinstance(step, Map) and made.kind in "iu":
        may_fail = step.name in _DIVISIONS or (scalar_operator and step.name in _SCALAR_OVERFLOWS)
        return Watch(step, len(node.inputs)) if may_fail else None
    if made.kind not in "fc" or isinstance(step, (*VIEWS, Concatenate, Gather)):
        return None
    if isinstance(step, Map):
        return (
            None if step.name in _EXACT or step.name in _SPECIAL else Watch(step, len(node.inputs))
        )
    if isinstance(step, Reduce | Cumulative | Update | Scatter):
        if step.combine == "add" and made.kind == "f":
            return Watch(step, 1 + isinstance(step, Update | Scatter))
        return None if step.combine in (None, "maximum", "minimum") else Watch(step, 0)
    return Watch(step, len(node.inputs)) if isinstance(step, Contract) else Watch(None, 0)


def traps_as_checks(graph: Graph) -> Graph:
    return rewrite(graph, _as_check)


def without_traps(graph: Graph) -> Graph:
    return rewrite(graph, lambda operation, _: [] if isinstance(operation, Trap) else None)


def _as_check(trap: Operation, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
    if not isinstance(trap, Trap):
        return None
    kinds, start = {kind for kind, _ in trap.settings.modes}, trap.operands
    found: list[Term] = []
    for watch in trap.watches:
        values = inputs[start : start + 1 + watch.operands + watch.is_masked]
        start += len(values)
        is_elementwise = isinstance(watch.step, Map | Convert)
        terms = _aligned(values, trap.batches) if is_elementwise else list(map(Term, values))
        signs = list(_signs(watch.step, kinds, *terms[: 1 + watch.operands]))
        if signs and is_elementwise:
            signs = [_any(signs) & terms[-1] if watch.is_masked else _any(signs)]
        found += map(_anywhere, signs)
    if found:
        emit(Check(MayTrap, _MESSAGE, site=trap.site), (~_any(found)).value)
    return []


def _aligned(values: Sequence[Value], batches: int) -> list[Term]:
    """So that they broadcast as their rows do."""
    rank = max(x.ndim for x in values)
    shapes = [x.shape[:batches] + (1,) * (rank - x.ndim) + x.shape[batches:] for x in values]
    return [Term(ops.reshape(x, shape)) for x, shape in zip(values, shapes, strict=True)]


def _signs(step: Operation | None, kinds: set[str], out: Term, *operands: Term) -> Iterator[Term]:
    """Masks, of which one holds somewhere if the step had an error of these kinds."""
    if out.dtype.kind in "iu":
        yield _integer_sign(step, out, operands)
        return
    is_real = all(x.dtype.kind == "f" for x in (out, *operands))
    name = step.name if isinstance(step, Map) else ""
    if name.startswith("logaddexp"):  # of the exponential of the difference, which does not show
        gap = abs(operands[0] - operands[1])
        yield call("isnan", out)
        if "over" in kinds:
            yield call("isinf", gap) & ~_any(call("isinf", x) for x in operands)
        if "under" in kinds:
            yield (gap > -math.log(_tiny(out)) - 1) & call("isfinite", gap)
    elif is_real and isinstance(step, Map | Convert):
        if "invalid" in kinds:
            yield call("isnan", out) & ~_any(call("isnan", x) for x in operands)
        if not kinds.isdisjoint({"divide", "over"}):
            yield call("isinf", out) & ~_any(~call("isfinite", x) for x in operands)
        if "under" in kinds and name not in _NEVER_UNDERFLOW:
            is_exact = _any(x.equals(0) | call("isinf", x) for x in operands)
            yield (abs(out) <= _tiny(out)) & ~is_exact
    elif is_real and getattr(step, "combine", None) == "add":
        yield _sum_sign(out, operands)
    else:
        yield ~call("isfinite", out)
        if "under" in kinds and getattr(step, "combine", name) not in ("add", "subtract"):
            yield from _near_underflow(step, out, operands)


def _sum_sign(out: Term, terms: Sequence[Term]) -> Term:
    """A NaN, or infinities of one sign, pass through a sum with no error."""
    large = float(np.finfo(out.dtype).max) / (2 * max(1, sum(x.value.size for x in terms)))
    may_overflow = _any(_anywhere((abs(x) > large) & call("isfinite", x)) for x in terms)
    has_infinity = _any(_anywhere(call("isinf", x)) for x in terms)
    has_nan = _anywhere(call("isnan", out))
    return (may_overflow & _anywhere(~call("isfinite", out))) | (has_infinity & has_nan)


def _near_underflow(step: Operation | None, out: Term, operands: Sequence[Term]) -> Iterator[Term]:
    """A product may vanish inside a step, and leave its result an ordinary number."""
    for x in (out, *operands):
        for part in (call("real", x), call("imag", x)) if x.dtype.kind == "c" else (x,):
            if part.dtype.kind == "f":
                yield (abs(part) < math.sqrt(_tiny(out))) & part.differs(0)
    if isinstance(step, Reduce | Cumulative):
        yield out.equals(0)
    elif isinstance(step, Map):
        yield out.equals(0) & ~_any(x.equals(0) for x in operands)


def _integer_sign(step: Operation | None, out: Term, operands: Sequence[Term]) -> Term:
    limits = np.iinfo(out.dtype)
    if isinstance(step, Map) and step.name in _DIVISIONS:
        by_zero = operands[-1].equals(0)
        return by_zero | operands[0].equals(int(limits.min)) if limits.min else by_zero
    wide = [x.astype(np.float64) for x in operands]
    exact = call(step.name, *wide) if isinstance(step, Map) else wide[0]
    inside = 1 - 2.0**-40  # for the rounding of that estimate
    return ~((exact > limits.min * inside - 0.5) & (exact < limits.max * inside + 0.5))


def _tiny(x: Term) -> float:
    return float(np.finfo(x.dtype).tiny)


def _any(masks: Iterable[Term]) -> Term:
    return functools.reduce(operator.or_, masks)


def _anywhere(mask: Term) -> Term:
    return Term(ops.reduce("bitwise_or", mask.value, range(mask.value.ndim)))
