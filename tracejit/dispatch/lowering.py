"""From a recording to a step, with the slower steps that stand behind it.

A step gives up where it may have met a floating-point error that the user asked for, and where a
derivative holds a NaN. The call then starts again, in the interpreter or with structural zeros.
"""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tracejit.dispatch.collector import collector_paused
from tracejit.dispatch.families import Families, Shared
from tracejit.dispatch.progress import showing_progress
from tracejit.dispatch.stacked import load_stacked
from tracejit.ir import Graph
from tracejit.ops.traps import Trap
from tracejit.runtime import backends
from tracejit.runtime.executable import Executable, Layout
from tracejit.tracing.control.sizes import guard_sizes
from tracejit.tracing.core.limits import require_compilable
from tracejit.tracing.recording import Recording
from tracejit.transforms.autodiff.zeros import NanInDerivative, Settled
from tracejit.transforms.batching import rows_loop_apart
from tracejit.transforms.pipeline import finish, is_prepared, prepare_to_finish
from tracejit.transforms.subgraphs import contains
from tracejit.transforms.traps import MayTrap, traps_as_checks, without_traps

Partition = Callable[[Graph], Graph]


class Steps(NamedTuple):
    """`rerun` is for a call where `run` raises `NanInDerivative`. Its first call compiles it.

    If `run` starts with general code, `shared` holds that code and the step that it was bound to.
    """

    run: Executable
    rerun: Executable
    shared: tuple[Shared, Executable] | None = None

    def complete(self, *inputs: Any) -> Any:
        try:
            return self.run(*inputs)
        except NanInDerivative:
            return self.rerun(*inputs)


class Lowered(NamedTuple):
    """
    exact  The graph with its traps.
    quick  The same to compile. They are one if it has none.
    rerun  Gives the graphs with structural zeros, if it holds a derivative.
    """

    exact: Graph
    quick: Graph
    on_device: bool
    rerun: Callable[[], "Lowered"] | None

    def compile(
        self, backend: str | None, layouts: Sequence[Layout], families: Families | None = None
    ) -> Steps:
        run, shared = load_stacked(backend, self.quick, layouts, self.on_device), None
        if not run and families and (shared := families.share(self.quick, layouts, self.on_device)):
            run = shared.executable()
        run = run or backends.load(backend, self.quick, layouts, self.on_device)
        bound = (shared, run) if shared else None
        if self.quick is not self.exact:
            run = _with_fallback(run, backends.load("numpy", self.exact, layouts, False))
        rerun = _on_demand(self.rerun, lambda x: x.compile(backend, layouts, families))
        return Steps(run, rerun, bound)

    def interpret(self, layouts: Sequence[Layout]) -> Steps:
        run = backends.load("numpy", self.exact, layouts, self.on_device)
        return Steps(run, _on_demand(self.rerun, lambda x: x.interpret(layouts)))


def lower(recording: Recording, partition: Partition | None = None) -> Lowered:
    """A transform's `partition` splits the lowered graph, as over the chunks of Dask."""
    graph, inputs = recording.graph, recording.inputs
    if not is_prepared(graph):
        graph = guard_sizes(graph, [x.value for x in inputs], inputs, recording.hints)
    context = copy_context()
    context.run(rows_loop_apart.set, partition is not None)
    arrays = [type(x.original) is np.ndarray for x in inputs]
    graph, notes = context.run(prepare_to_finish, graph, arrays)
    recording.notes += notes
    on_device = recording.on_device
    if on_device and contains(graph, Trap):  # CuPy has no floating-point errors
        graph = without_traps(graph)

    def finished(is_rerun: bool) -> Lowered:
        exact = quick = context.copy().run(finish, graph, is_rerun)
        if contains(graph, Trap):
            quick = context.copy().run(finish, traps_as_checks(graph), is_rerun)
        if not is_rerun:
            require_compilable(quick)
        if partition:
            exact = quick = partition(quick)
        return Lowered(exact, quick, on_device, None)

    return finished(False)._replace(
        rerun=(lambda: finished(True)) if contains(graph, Settled) else None
    )


def _on_demand(rerun: Callable[[], Lowered] | None, load: Callable[[Lowered], Steps]) -> Executable:
    @cache
    def loaded() -> Executable:
        assert rerun
        progress = showing_progress(None, "compiling a derivative that met a NaN")
        with collector_paused(), np.errstate(all="ignore"), progress:
            return load(rerun()).run

    def run(*inputs: Any) -> Any:
        try:
            return loaded()(*inputs)
        except Exception as error:
            error.__context__ = None  # the first attempt is no part of its story
            raise

    return run


def _with_fallback(quick: Executable, exact: Executable) -> Executable:
    def run(*inputs: Any) -> Any:
        try:
            return quick(*inputs)
        except MayTrap:
            pass
        return exact(*inputs)

    return run
