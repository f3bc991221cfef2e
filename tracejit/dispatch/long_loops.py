"""Compiles the long loops that the interpreter meets, while tracing and in calls that it runs.

One `if not np.isfinite(total)` behind a million passes would otherwise take minutes to guard.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context

import numpy as np

from tracejit.dispatch.families import Families
from tracejit.dispatch.inner_steps import load_alone
from tracejit.ir import ArrayType, Operation, build_graph, emit
from tracejit.ops import interpreter
from tracejit.ops.control import Scan, While
from tracejit.ops.primitive import Array
from tracejit.runtime.executable import Executable, Layout, layout_of, readable
from tracejit.transforms.loops.work import LONG, work, work_of
from tracejit.transforms.traps import MayTrap


@contextmanager
def compiling_long_loops(
    backend: str | None = None, families: Families | None = None
) -> Iterator[None]:
    """Unless the user has asked for the interpreter. Loops of other lengths share `families`."""
    token = interpreter.short_cut.set(None if backend == "numpy" else _Runner(families))
    try:
        yield
    finally:
        interpreter.short_cut.reset(token)


class _Runner:
    def __init__(self, families: Families | None) -> None:
        self._families = families
        self._steps: dict[tuple[Operation, tuple[Layout, ...]], Executable] = {}

    def __call__(self, operation: Operation, operands: Sequence[Array]) -> Sequence[Array] | None:
        if isinstance(operation, While):
            return self._finish_while(operation, operands)
        size = work_of(operation)
        if isinstance(operation, Scan) and not operation.is_exact:
            size = int(operands[0]) * work(operation.body)
        return self._compiled(operation, operands) if size > LONG else None

    def _finish_while(self, loop: While, operands: Sequence[Array]) -> Sequence[Array] | None:
        """Only running it tells whether it is long."""
        count = len(loop.body.outputs)
        state, invariants = operands[:count], operands[count:]
        for _ in range(LONG // max(work(loop.body), 1)):
            if state[0]:
                state = interpreter.interpret(loop.body, [*state[1:], *invariants])
        if not state[0]:
            return state[1:]
        rest = [*state, *invariants]
        return self._compiled(loop, rest) or loop.evaluate(*rest)

    def _compiled(self, operation: Operation, operands: Sequence[Array]) -> Sequence[Array] | None:
        inputs = [readable(np.asarray(x)) for x in operands]
        key = operation, tuple(map(layout_of, inputs))
        if key not in self._steps:
            self._steps[key] = Context().run(_load, *key, self._families)
        with suppress(MayTrap):  # only the interpreter has NumPy's own floating-point errors
            return self._steps[key](*inputs)
        return None


def _load(operation: Operation, layouts: Sequence[Layout], families: Families | None) -> Executable:
    types = [ArrayType(x.shape, x.dtype) for x in layouts]
    graph = build_graph(lambda *inputs: emit(operation, *inputs), types)
    return load_alone(graph, layouts, is_rerun=True, families=families)
