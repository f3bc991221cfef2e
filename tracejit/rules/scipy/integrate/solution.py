"""What `solve_ivp` gives. A field whose length depends on the run is guarded when it is read."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.control import scan
from tracejit.ops.elementwise import Term
from tracejit.rules.scipy.integrate.stepping import Solved, Status
from tracejit.rules.scipy.solving import Message
from tracejit.tracing.array import ArrayTracer, Flavour, call, static, wrap
from tracejit.tracing.array.layout import unknown_strides
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import current_trace

_MESSAGES: dict[int, str] = {
    Status.FAILED: "Required step size is less than spacing between numbers.",
    Status.GOING: "The solver successfully reached the end of the integration interval.",
    Status.AT_EVENT: "A termination event occurred.",
}
# Gives the time and the state of an event, with their derivatives, from its number and those two.
Moving = Callable[[Value, Value, Value], tuple[Value, Value]]


def _likely(count: Value, usual: int | None) -> int:
    """The count, under a guard. Finding out what it is takes a solve while tracing."""
    if usual is not None and current_trace().presume(Term(count).equals(usual).value):
        return usual
    return int(static(wrap(count, Flavour.PYTHON)))


class Solution:
    """`first` and `last` are each a time and a state. `times` is `t_eval`."""

    def __init__(
        self,
        solved: Solved,
        first: tuple[Value, Value],
        last: tuple[Value, Value],
        times: Any,
        sol: Callable[[Any], Any] | None,
    ) -> None:
        self._solved, self._times, self.sol = solved, times, sol
        self._ends = [call(np.stack, list(map(wrap, x)), -1) for x in zip(first, last, strict=True)]
        rows = ops.slice_axis(solved.states, 0, 0, solved.states.shape[0] - 1)
        # SciPy's is in Fortran order only if one of its own steps holds two of the times.
        self._columns = ArrayTracer(ops.transpose(rows, (1, 0)), unknown_strides(2))
        self.status = wrap(solved.status, Flavour.PYTHON)
        self.success = self.status >= 0
        self.message = Message(_MESSAGES.__getitem__, solved.status)
        self.t_events: Any = None
        self.y_events: Any = None
        self._is_cut_short = False

    def add_events(self, limits: Any, moving: Moving) -> None:
        self.t_events, self.y_events = (_Events(self._solved, limits, moving, k) for k in (0, 1))
        self._is_cut_short = bool(np.isfinite(limits).any())

    def _count(self) -> int:
        reached = ops.apply("minimum", self._solved.reached, len(self._times))
        return _likely(reached, None if self._is_cut_short else len(self._times))

    @property
    def t(self) -> Any:
        return Ends(self._ends[0]) if self._times is None else self._times[: self._count()]

    @property
    def y(self) -> Any:
        if self._times is None:
            return Ends(self._ends[1])
        count = self._count()
        return self._columns if count == len(self._times) else self._columns[:, :count]

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("nfev", "njev", "nlu"):
            refuse(f"reads {name}, which would differ from SciPy's", "Do without it.")
        raise AttributeError(name)


class _Events:
    """A list with an array for each event: of its times, or if `part` is 1, of its states."""

    def __init__(self, solved: Solved, limits: Any, moving: Moving, part: int) -> None:
        self._log, self._limits, self._moving, self._part = solved.log, limits, moving, part

    def __len__(self) -> int:
        return len(self._limits)

    def __getitem__(self, k: Any) -> Any:
        assert self._log
        k = range(len(self))[static(k)]
        if isinstance(k, range):
            return [self[j] for j in k]
        which, is_sole_end = ops.constant(k), np.isfinite(self._limits).sum() == 1
        happened, *rows = (ops.gather(x, [0], [which]) for x in self._log)
        limit = self._limits[k]
        count = _likely(happened, int(limit) if is_sole_end and np.isfinite(limit) else None)
        if count > rows[0].size:
            refuse(
                f"reads an event that happened over {rows[0].size:,} times",
                "Solve over shorter spans, or make the event terminal.",
            )
        if not count:
            return call(np.zeros, 0)
        rows = [ops.slice_axis(x, 0, 0, count) for x in rows]
        found = scan(lambda _, row: ([], self._moving(which, *row)), [], rows, count)[1]
        return ArrayTracer(found[self._part])


class Ends:
    """An array with a last axis of the solver's own steps, of which only the ends are defined."""

    def __init__(self, ends: Any) -> None:
        self._ends = ends

    def __getitem__(self, key: Any) -> Any:
        key = static(key if isinstance(key, tuple) else (key,))
        if len(key) < self._ends.ndim and isinstance(key[0], int | slice):
            return Ends(self._ends[key])
        if not isinstance(key[-1], int) or key[-1] not in (0, -1) or len(key) != self._ends.ndim:
            self._refuse()
        return self._ends[key]

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        refuse(
            "reads a solution at the steps that solve_ivp chose, which would differ from SciPy's",
            "Pass t_eval, or read only the last step, as in `solution.y[:, -1]`.",
        )

    __getattr__ = __array__ = __array_function__ = __array_ufunc__ = __len__ = __iter__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = __neg__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = _refuse
