"""One compiled trace of a function, as generated Python: the whole of a warm call.

The generated function unpacks the arguments, checks the guards, runs the step and builds the
result. Until the step has run, it does nothing that it cannot undo.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tracejit.dispatch.lowering import Steps
from tracejit.runtime.executable import Executable, readable
from tracejit.tracing.core.state import GuardMiss
from tracejit.tracing.effects.commits import Conflict, in_turn
from tracejit.tracing.effects.draw_log import DrawLog, open_log, replaying, rewind
from tracejit.tracing.recording import Recording
from tracejit.transforms.autodiff.zeros import NanInDerivative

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
                try:
                    results = run({inputs})
                except NanInDerivative:
                    results = rerun({inputs})
            except Exception as error:
                failure = error.with_traceback(None)
            else:
                if results is not None:
                    hits += 1
                    [{outputs}] = results
                    try:
{after}
                    except Conflict:
                        hits -= 1
                        return missed(args, kwargs, Miss(run, Conflict()), {log})
                failure = None
        return missed(args, kwargs, Miss(run, failure, needs_eager), {log})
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

    def __init__(self, recording: Recording, steps: Steps, missed: Callable[..., Any]) -> None:
        script, inputs = recording.script, []
        for item in recording.inputs:
            if readable(item.original) is item.original:
                inputs.append(item.place.code)
            else:
                script.require_type(item.place, item.original)
                inputs.append(script.call(readable, item.place.code))
        draws = bool(recording.generators)
        source = _TEMPLATE.format(
            start=f"log = {script.call(open_log)}" if draws else "",
            before=_block(script.before, 3),
            inputs=", ".join(inputs),
            outputs=_outputs(recording),
            after=_block(["if log.spare: log.settle()"] * draws + script.after, 6),
            log="log" if draws else "None",
        )
        names = {**steps._asdict(), "hits": 0, "needs_eager": recording.needs_eager}
        names |= {"Miss": Miss, "NanInDerivative": NanInDerivative}
        self.run, self._names = steps.run, _execute(source, script.constants, **names)
        make = self._names.pop("make")  # or it would form a cycle with its globals
        self.entry, self.attempt = make(partial(until_done, missed)), make(_give_up)

    @property
    def hits(self) -> int:
        return self._names["hits"]


def conclude(recording: Recording, results: Sequence[Any]) -> Any:
    """Finish the call that was traced, whose inputs were read then, given the graph's results."""
    script = recording.script
    source = f"def finish({_outputs(recording)}):\n{_block(script.after, 1)}"
    if log := recording.generators:
        log.settle()
    try:
        return _execute(source, script.constants, **script.variables).pop("finish")(*results)
    except Conflict:
        rewind(log)
        raise


def until_done(
    missed: Callable[..., Any], args: Any, kwargs: Any, miss: Miss, log: DrawLog | None = None
) -> Any:
    """`missed(args, kwargs, miss)`, whose attempts share their draws and outlast conflicts."""
    with replaying():
        rewind(log)
        try:
            return missed(args, kwargs, miss)
        except Conflict:
            pass
        return in_turn(lambda: missed(args, kwargs, Miss()))


def _give_up(args: Any, kwargs: Any, miss: Miss, log: DrawLog | None) -> Miss:
    rewind(log)
    return miss


def _execute(source: str, constants: dict[str, Any], **names: Any) -> dict[str, Any]:
    namespace = {**constants, **names, "Conflict": Conflict, "__name__": __name__}
    exec(compile(source, "<tracejit call>", "exec"), namespace)
    return namespace


def _outputs(recording: Recording) -> str:
    return ", ".join(f"r{k}" for k in range(len(recording.graph.outputs)))


def _block(lines: Sequence[str], depth: int) -> str:
    return "\n".join("    " * depth + line for line in lines)
