"""One compiled trace of a function, as generated Python: the whole of a warm call.

The generated function unpacks the arguments, checks the guards, runs the step and builds the result.
It does nothing that cannot be undone until the step has run.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracejit.runtime.executable import Executable, readable
from tracejit.tracing.capture.draws import rewind
from tracejit.tracing.recording import Recording

Missed = Callable[[tuple[Any, ...], dict[str, Any], Exception | None], Any]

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
        return missed(args, kwargs, failure)
    return call
"""


class Miss(NamedTuple):
    """A variant does not fit a call. `failure` is what its step raised, if it got that far."""

    failure: Exception | None


class Variant:
    """`attempt(*args, **kwargs)` gives a result or a `Miss`. It holds no argument."""

    def __init__(self, recording: Recording, run: Executable, missed: Missed) -> None:
        script = recording.script
        self.needs_eager = recording.needs_eager
        self._namespace = {
            **script.constants,
            "run": run,
            "readable": readable,
            "rewind": rewind,
            "hits": 0,
            "__name__": __name__,
        }
        conversions = [
            x.place.code for x in recording.inputs if readable(x.original) is not x.original
        ]
        kinds = [
            f"if type({code}) is not kinds[{k}]: raise LookupError"
            for k, code in enumerate(conversions)
        ]
        self._namespace["kinds"] = [type(script.variables[code]) for code in conversions]
        codes = [x.place.code for x in recording.inputs]
        source = _TEMPLATE.format(
            start="saved = []" if recording.generators else "",
            before=_block([*script.before, *kinds], 3),
            inputs=", ".join(
                f"readable({code})" if code in conversions else code for code in codes
            ),
            outputs=_outputs(recording),
            after=_block(script.after, 5),
            undo="rewind(saved)" if recording.generators else "",
        )
        exec(compile(source, "<tracejit>", "exec"), self._namespace)
        make: Any = self._namespace["make"]
        self.entry = make(missed)
        self.attempt = make(lambda args, kwargs, failure: Miss(failure))

    @property
    def hits(self) -> int:
        return self._namespace["hits"]


def conclude(recording: Recording, results: Sequence[Any]) -> Any:
    """Finish the call that was traced, whose inputs were read then, given the graph's results."""
    script = recording.script
    namespace = {**script.constants, **script.variables, "__name__": __name__}
    source = f"def finish({_outputs(recording)}):\n{_block(script.after, 1)}"
    exec(compile(source, "<tracejit>", "exec"), namespace)
    return namespace.pop("finish")(*results)


def _outputs(recording: Recording) -> str:
    return ", ".join(f"r{k}" for k in range(len(recording.graph.outputs)))


def _block(lines: Sequence[str], depth: int) -> str:
    return "\n".join("    " * depth + line for line in lines)
