"""What `explain` shows of a compiled call: its graph, its kernels and the memory that it takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tracejit.api.cache import Cache, lower
from tracejit.errors import TraceError
from tracejit.ir import format_graph
from tracejit.runtime import backends
from tracejit.runtime.executable import layout_of, readable
from tracejit.tracing.recording import Call, record
from tracejit.tracing.refusal import users_part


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
    notes: Sequence[str] = field(default_factory=list)

    def __repr__(self) -> str:
        count = len(self.kernels)
        summary = f"{count} kernel{'s' * (count != 1)}, {self.scratch_bytes:,} bytes of scratch"
        sections = [
            self.graph,
            "\n".join([summary, *map(str, self.kernels)]),
            "\n".join(self.notes),
        ]
        return "\n\n".join(filter(None, sections))


def explain(call: Call, cache: Cache) -> Report:
    try:
        recording = record(call, cache.churn.hints)
    except TraceError as error:
        raise error.with_traceback(users_part(error.__traceback__)) from error.__cause__
    recording.rewind()
    if recording.error:
        raise recording.error
    graph = lower(recording)
    layouts = [layout_of(readable(item.original)) for item in recording.inputs]
    description = backends.describe(cache.backend, graph, layouts, recording.on_device)
    guards = [
        f"{source} needs a traced value: a call where it differs is traced again"
        for source in recording.guards
    ]
    return Report(
        format_graph(graph, [item.place.label for item in recording.inputs]),
        list(description.kernels),
        description.source,
        description.scratch_bytes,
        [*dict.fromkeys([*recording.notes, *guards]), *description.notes],
    )
