"""Traces one call: a function and its arguments go in, a graph and a script come out.

Nothing of the user's has changed when `record` returns, but for the random generators drawn from.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tracejit.errors import TraceError
from tracejit.ir import Graph, Node, Source
from tracejit.ops.sites import site_finder
from tracejit.ops.traps import Delivery
from tracejit.tracing.capture.inputs import Input, Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role, Script
from tracejit.tracing.control.lists.stand_in import TracedList
from tracejit.tracing.control.loops.groups import Groups
from tracejit.tracing.control.loops.swaps import without_outdated
from tracejit.tracing.control.loops.unrolled import longest_unrolled
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.control.rewriting.source import rewritten_code
from tracejit.tracing.core.handlers import Decided, Trial, current_trial, users_handlers
from tracejit.tracing.core.hints import Hints
from tracejit.tracing.core.limits import DEEP_RECURSION, MAX_RETRACES
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.scopes import close
from tracejit.tracing.core.stacks import site_on_stack
from tracejit.tracing.core.state import Retrace, Trace
from tracejit.tracing.core.tracebacks import show_users_frames
from tracejit.tracing.effects import draws
from tracejit.tracing.effects.draw_log import DrawLog
from tracejit.tracing.effects.draws import Generators
from tracejit.tracing.effects.results import Results
from tracejit.tracing.libraries.calls import LibraryCalls
from tracejit.tracing.routing.error_state import ErrorState
from tracejit.tracing.routing.exceptions import prepare_to_leave
from tracejit.tracing.routing.library_calls import Router
from tracejit.tracing.routing.mirrors import Mirrors
from tracejit.transforms.traps import without_traps

Transform = Callable[..., Any]


class Call(NamedTuple):
    """`transform(function, *args, **kwargs)`. `static` holds positions and keywords.

    `names` are those of the positional parameters. With `method`, the first argument is the object
    that `function` is bound to. With `follows_caller`, the caller's `np.errstate` and warnings
    filters apply, and the script guards them. Unless it `packs_arguments`, each number among them
    is an input of its own, however many there are.
    """

    function: Any
    transform: Transform
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    names: Sequence[str] = ()
    static: Collection[int | str] = ()
    method: bool = False
    follows_caller: bool = False
    packs_arguments: bool = True

    def label(self, key: int | str) -> str:
        """What messages call the argument at this position or keyword."""
        if isinstance(key, str):
            return key
        return self.names[key] if key < len(self.names) else f"arg{key}"

    def inline(self) -> Any:
        """Make the call inside the trace in progress, for a caller that is not itself traced."""
        capture = Capture.current()
        return _apply(self, capture, list(self.args), self.kwargs)


@dataclass
class Recording:
    """
    static        The arguments that it is specialised to, by label.
    pinned        The captured constants that it is specialised to.
    guards        The lines that asked for a traced value, each with a digest of the answers.
    notes         Remarks for `explain`.
    error         What the function raised. The script then holds its effects up to that point.
    is_eager      Whether checks were tried while tracing.
    failed_check  A node that raised then, or called a handler. The graph is for this call only.
    needs_eager   Whether a failed check must be traced again: for a handler, or for effects.
    on_device     Whether its results are to be CuPy's arrays.
    hints         What the next trace of the function should start with.
    trials        The errors of checks that a handler inside a subgraph may be meant for.
    unrolled      A long loop that was traced pass by pass, and why.
    """

    graph: Graph
    script: Script
    inputs: list[Input]
    static: dict[str, Any]
    pinned: dict[str, Any]
    guards: dict[Source | None, int]
    notes: list[str]
    error: Exception | SystemExit | None
    is_eager: bool
    failed_check: Node | None
    needs_eager: bool
    generators: DrawLog | None
    on_device: bool
    hints: Hints
    trials: list[Trial]
    unrolled: tuple[Source, str] | None

    def rewind(self) -> None:
        """Take back the random draws, when the call is not to be finished."""
        draws.rewind(self.generators)


def record(call: Call, hints: Hints, eager: bool = False) -> Recording:
    try:
        recording = _record_until_settled(call, replace(hints, eager=eager))
        if recording.trials:
            recording.rewind()
            hints = replace(recording.hints, eager=True)
            for trial in {trial.site.frames: trial for trial in recording.trials}.values():
                copy_context().run(_require_uncaught, trial, call, hints)
            recording = _record_until_settled(call, hints)
        return recording
    except TraceError as error:
        show_users_frames(error)
        raise
    except RecursionError as error:
        error.add_note(DEEP_RECURSION)
        raise


def dry_trace(call: Call, hints: Hints) -> Recording:
    """`record` for a call that is not going to run. It raises what the function raises."""
    recording = record(call, hints)
    recording.rewind()
    if recording.error:
        show_users_frames(recording.error)
        raise recording.error
    return recording


def _require_uncaught(trial: Trial, call: Call, hints: Hints) -> None:
    current_trial.set(trial)
    with suppress(Decided, TraceError):
        _record_until_settled(call, hints).rewind()
    if not trial.has_escaped:
        handler = users_handlers(trial.site)[-1]
        refuse(
            f"handles {type(trial.error).__name__} inside vmap, a compiled loop, cond or a custom"
            " rule, where a handler cannot run",
            f"The error was: {trial.error}. Test for the condition with np.where or tracejit.cond,"
            " or catch the error outside.",
            Source(handler.file, handler.line),
        )


def _record_until_settled(call: Call, hints: Hints) -> Recording:
    """A trace that learns something that it needed from the start is begun again."""
    for count in range(2 * MAX_RETRACES):
        if count == MAX_RETRACES:
            reason = f"the function had to be traced {MAX_RETRACES} times"
            hints = replace(hints, unmerged={**hints.unmerged, None: reason})
        trace = Trace(hints)
        capture = Mirrors(trace, functools.partial(rewritten_code, merge=hints.merge))
        generators = Generators(trace)
        Inputs(capture, call.packs_arguments), Results(capture), Router(capture)
        Merger(trace, TracedList)
        ErrorState(capture, call.follows_caller)
        trace.contents.delivery = Delivery() if hints.eager else None
        try:
            return trace.run(functools.partial(_record_or_suspect, capture, call))
        except BaseException as error:
            draws.rewind(generators.saved())
            if not isinstance(error, Retrace):
                raise
        hints = trace.hints
    refuse(
        f"calls a function that had to be traced {2 * MAX_RETRACES} times, which is the limit, "
        f"and last because {hints.reasons[-1]}",
        "Compile parts of it separately, or write its branches with np.where.",
    )


def _record_or_suspect(capture: Capture, call: Call) -> Recording:
    try:
        return _record(capture, call)
    except (Exception, SystemExit):
        if not Merger.current().is_suspect:
            raise
    capture.trace.retrace("an error came up while branches were merged", suspects_merging=True)


def _record(capture: Capture, call: Call) -> Recording:
    trace, result, error = capture.trace, None, None
    site_finder.set(site_on_stack)
    args, kwargs = _mirror_arguments(capture, call)
    try:
        result = _apply(call, capture, args, kwargs)
    except (Exception, SystemExit) as raised:
        error = raised
    if trace.is_abandoned:
        raise Retrace
    if (overflow := trace.contents.overflow) and overflow is not error:
        raise overflow
    if isinstance(error, Exception):
        Merger.of(trace).blame(error)
    Merger.of(trace).finish()
    if trace.refusals:
        raise trace.refusals[0]
    if error:
        if Merger.of(trace).is_suspect or isinstance(error, TraceError | RecursionError):
            raise error
        trace.try_checks()
        prepare_to_leave(trace, error)
    if trace.formatted and (capture.is_export(eval) or capture.is_export(exec)):
        refuse(
            "makes a string from a traced number, and runs strings as code, which could lose the"
            " number's derivative",
            "Give `eval` the number as a variable.",
            trace.builder.source,
        )
    trace.learn(constants=capture.constants, changing=frozenset(capture.changing))
    if trace.hints.suspects_merging and not error:
        reason = "later code needs its results to be plain Python values"
        trace.learn(unmerged={**trace.hints.unmerged, None: reason})
    trace.notes += [f"Traced again because {reason}" for reason in trace.hints.reasons]
    trace.notes += [
        f"{site or 'Each branch'} is guarded and not merged: {reason}"
        for site, reason in trace.hints.unmerged.items()
    ]
    ErrorState.of(trace).finish()
    Results.of(trace).finish(result, Merger.of(trace).aliases.restore)
    Groups.finish(trace)
    LibraryCalls.of(trace).finish()
    graph, strays = close(trace.builder, Results.of(trace).outputs)
    graph = without_outdated(graph, Merger.of(trace))
    if strays:
        refuse("uses a traced value from another call", "Pass the real value as an argument.")
    errors, reported = ErrorState.of(trace), trace.contents.reported
    has_effects = Results.of(trace).has_effects or bool(Generators.of(trace).states)
    return Recording(
        without_traps(graph) if reported else graph,
        capture.script,
        Inputs.of(trace).all,
        capture.static,
        {**capture.pinned, "np.geterr()": errors.callers} if errors.callers else capture.pinned,
        trace.answers,
        trace.notes,
        error,
        trace.hints.eager,
        trace.failed_check or reported,
        capture.has_handler or has_effects or errors.is_observed,
        Generators.of(trace).saved(),
        Inputs.of(trace).on_device,
        trace.hints.for_next_call(),
        trace.contents.trials,
        longest_unrolled(trace),
    )


def _apply(call: Call, capture: Capture, args: list[Any], kwargs: dict[str, Any]) -> Any:
    function = capture.mirror(call.function, capture.script.fixed(call.function))
    if call.method:
        function = function.__get__(args.pop(0))
    return call.transform(function, *args, **kwargs)


def _mirror_arguments(capture: Capture, call: Call) -> tuple[list[Any], dict[str, Any]]:
    script = capture.script

    def mirror(item: Any, code: str, key: int | str) -> Any:
        role = Role.STATIC if key in call.static else Role.ARGUMENT
        if call.method and key == 0:
            role = Role.CAPTURED
        return capture.mirror(item, Place(code, call.label(key), role))

    codes = script.unpack("args", call.args)
    args = list(map(mirror, call.args, codes, range(len(codes))))
    if not call.kwargs:
        script.require("not kwargs")
        return args, {}
    script.require(f"[*kwargs] == {script.constant(list(call.kwargs))}")
    codes = script.unpack("kwargs.values()", call.kwargs.values())
    return args, dict(
        zip(call.kwargs, map(mirror, call.kwargs.values(), codes, call.kwargs), strict=True)
    )
