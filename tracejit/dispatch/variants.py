"""One compiled trace of a function, as generated Python: the whole of a warm call.

The generated function unpacks the arguments, checks the guards, runs the step and builds the
result. Until the step has run, it does nothing that it cannot undo.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracejit.runtime.executable import Executable, readable
from tracejit.tracing.core.state import GuardMiss
from tracejit.tracing.effects.draws import rewind
from tracejit.tracing.recording import Recording

_TEMPLATE = """
def make(missed):
    def call(*args, **kwargs):
        global hits
        {start}
        try:
{before}
        except Exception:
            failure = None
        else:
            try:
                results = run({inputs})
            except Exception as error:
                failure = error.with_traceback(None)
            else:
                if results is not None:
                    hits += 1
                    [{outputs}] = results
{after}
                failure = None
        {undo}
        return missed(args, kwargs, Miss(run, failure, needs_eager))
    return call
"""


class Miss(NamedTuple):
    """The variant with the step `run` does not fit a call. `failure` is what the step raised."""

    run: Executable | None = None
    failure: Exception | None = None
    needs_eager: bool = False

    @property
    def is_error(self) -> bool:
        return self.failure is not None and not isinstance(self.failure, GuardMiss)

    @property
    def is_final(self) -> bool:
        """Whether the failure is all that the function would have done: raise."""
        return self.is_error and not self.needs_eager


class Variant:
    """Called by `entry`, which hands a miss to `missed`, or by `attempt`, which returns it."""

    def __init__(self, recording: Recording, run: Executable, missed: Callable[..., Any]) -> None:
        script, inputs = recording.script, []
        for item in recording.inputs:
            if readable(item.original) is item.original:
                inputs.append(item.place.code)
            else:
                script.require_type(item.place, item.original)
                inputs.append(script.call(readable, item.place.code))
        source = _TEMPLATE.format(
            start="saved = []" if recording.generators else "",
            before=_block(script.before, 3),
            inputs=", ".join(inputs),
            outputs=_outputs(recording),
            after=_block(script.after, 5),
            undo=script.call(rewind, "saved") if recording.generators else "",
        )
        names = {"run": run, "hits": 0, "Miss": Miss, "needs_eager": recording.needs_eager}
        self.run, self._names = run, _execute(source, script.constants, **names)
        make = self._names.pop("make")  # or it would form a cycle with its globals
        self.entry, self.attempt = make(missed), make(lambda args, kwargs, miss: miss)

    @property
    def hits(self) -> int:
        return self._names["hits"]


def conclude(recording: Recording, results: Sequence[Any]) -> Any:
    """Finish the call that was traced, whose inputs were read then, given the graph's results."""
    script = recording.script
    source = f"def finish({_outputs(recording)}):\n{_block(script.after, 1)}"
    return _execute(source, script.constants, **script.variables).pop("finish")(*results)


def _execute(source: str, constants: dict[str, Any], **names: Any) -> dict[str, Any]:
    namespace = {**constants, **names, "__name__": __name__}
    exec(compile(source, "<tracejit call>", "exec"), namespace)
    return namespace


def _outputs(recording: Recording) -> str:
    return ", ".join(f"r{k}" for k in range(len(recording.graph.outputs)))


def _block(lines: Sequence[str], depth: int) -> str:
    return "\n".join("    " * depth + line for line in lines)
