"""What `explain` shows of a compiled call: its graph, its kernels and the memory that it takes."""

from dataclasses import dataclass

from tracejit.dispatch.cache import Cache
from tracejit.dispatch.collector import collector_paused
from tracejit.dispatch.long_loops import compiling_long_loops
from tracejit.dispatch.lowering import lower
from tracejit.dispatch.stacked import stacked_form, stacking_for
from tracejit.ir import format_graph
from tracejit.runtime import backends
from tracejit.runtime.executable import Context, layout_of, readable
from tracejit.tracing.recording import Call, dry_trace
from tracejit.transforms.autodiff.control import long_logs
from tracejit.transforms.autodiff.zeros import NanInDerivative


@dataclass(frozen=True, repr=False)
class Report:
    """
    graph          The simplified graph, as text.
    kernels        One entry for each loop nest or library call.
    source         The generated code.
    scratch_bytes  All memory of a call beyond its arguments and results.
    notes          Why fusion stopped, why a loop stayed unrolled, and which lines are guarded.
    """

    graph: str
    kernels: list[str]
    source: str
    scratch_bytes: int
    notes: list[str]

    def __repr__(self) -> str:
        sections = [self.graph, "\n".join([self._summary, *self.kernels]), "\n".join(self.notes)]
        return "\n\n".join(filter(None, sections))

    def _repr_html_(self) -> str:
        """For Jupyter. The graph and the code may be thousands of lines, so they start folded."""
        from html import escape

        sections = [
            (self._summary, "\n".join(self.kernels), " open"),
            ("Notes", "\n".join(self.notes), " open"),
            ("Graph", self.graph, ""),
            ("Generated code", self.source, ""),
        ]
        return "".join(
            f"<details{state}><summary>{title}</summary><pre>{escape(text)}</pre></details>"
            for title, text, state in sections
            if text
        )

    @property
    def _summary(self) -> str:
        count = len(self.kernels)
        return f"{count} kernel{'s' * (count != 1)}, {self.scratch_bytes:,} bytes of scratch"


@collector_paused()
def explain(call: Call, cache: Cache) -> Report:
    with stacking_for(cache.backend):
        with compiling_long_loops(cache.backend), long_logs(cache.allows_long_logs(call)):
            recording = dry_trace(call, cache.policy.hints)
        lowered = lower(recording)
    graph, again = lowered.quick, lowered.rerun
    labels = [item.place.label for item in recording.inputs]
    context = Context(labels, (NanInDerivative, lambda: again().quick) if again else None)
    layouts = [layout_of(readable(item.original)) for item in recording.inputs]
    stacked = stacked_form(cache.backend, graph, layouts, recording.on_device)
    compiled = (stacked[0].graph, stacked[1]) if stacked else (graph, layouts)
    description = backends.describe(cache.backend, *compiled, recording.on_device, context)
    guards = [
        f"{source} needs a traced value: a call where it differs is traced again"
        for source in recording.guards
    ]
    return Report(
        format_graph(graph, labels),
        list(description.kernels),
        description.source,
        description.scratch_bytes,
        [*dict.fromkeys([*recording.notes, *guards]), *description.notes],
    )
