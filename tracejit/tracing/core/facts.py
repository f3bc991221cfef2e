"""What an analysis of a subgraph may take for granted about its operands, under guards."""

from collections.abc import Sequence

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.primitive import Array
from tracejit.tracing.core.refusal import attempt
from tracejit.tracing.core.state import Dependence, current_trace

_DENSE_SHARE = 0.25  # of nonzeros, above which their places are not worth a guard


class GuardedFacts:
    """Indices and the zeros of captured arrays count as structure. Nothing that a float argument
    decides does, since each new value would compile again."""

    def __init__(self, operands: Sequence[Value | None]) -> None:
        self._operands, self._trace = operands, current_trace()

    def contents(self, position: int) -> Array | None:
        x = self._operands[position]
        if x is None or not self._is_steady(x):
            return None
        if x.dtype.kind in "fc" and self._trace.dependence(x) is not Dependence.CONSTANT:
            return None
        return self._trace.concrete(x)

    def nonzero(self, position: int) -> Array | None:
        x = self._operands[position]
        if x is None or not self._is_steady(x):
            return None
        is_sparse = (self._trace.peek(x) != 0).sum() <= _DENSE_SHARE * x.size
        return self._trace.concrete(ops.convert(x, bool)) if is_sparse else None

    def _is_steady(self, x: Value) -> bool:
        trace = self._trace
        for y in [x, *trace.contents.inputs_behind(x)]:
            if y.dtype.kind in "fc" and trace.dependence(y) is Dependence.ARGUMENT:
                return False
        return attempt(lambda: trace.peek(x) is not None, lambda _: False)
