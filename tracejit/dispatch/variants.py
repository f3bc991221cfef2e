"""One compiled trace of a function, as generated Python: the whole of a warm call.

The generated function unpacks the arguments, checks the guards, runs the step and builds the
result. Until the step has run, it does nothing that it cannot undo.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence, Set
from functools import lru_cache, partial
from types import CodeType
from typing import Any, NamedTuple

from tracejit.dispatch.lowering import Steps
from tracejit.dispatch.script_constants import differing_numbers, is_plain
from tracejit.dispatch.shapes import Key, StepsByShape
from tracejit.runtime.executable import readable
from tracejit.tracing.core.state import GuardMiss
from tracejit.tracing.effects.commits import Conflict, in_turn
from tracejit.tracing.effects.draw_log import DrawLog, open_log, replaying, rewind
from tracejit.tracing.recording import Recording
from tracejit.transforms.autodiff.zeros import NanInDerivative
from tracejit.transforms.traps import MayTrap

_TEMPLATE = """
def make(missed, answers=()):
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
                except GaveUp:
                    results = {rerun}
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
                        return missed(args, kwargs, Miss(step, Conflict()), {log})
                failure = None
        return missed(args, kwargs, Miss(step, failure, needs_eager, answers), {log})
    return call
"""
Answers = tuple[str, ...]
_NAME = re.compile(r"\b[kv]\d+\b")


class Miss(NamedTuple):
    """The variant with the step `run` does not fit a call. `failure` is what the step raised.

    `answers` are the texts of the guards' misses that led a `SharedVariant` to that step.
    """

    run: object = None
    failure: Exception | None = None
    needs_eager: bool = False
    answers: Answers = ()

    @property
    def is_error(self) -> bool:
        return self.failure is not None and not isinstance(self.failure, GuardMiss)

    @property
    def is_final(self) -> bool:
        """Whether the failure is all that the function would have done: raise."""
        return self.is_error and not self.needs_eager


class _Text(NamedTuple):
    """All that a variant's source is made from."""

    before: list[str]
    inputs: list[str]
    outputs: str
    after: list[str]
    draws: bool
    needs_eager: bool

    @classmethod
    def of(cls, recording: Recording) -> _Text:
        script, inputs = recording.script, []
        for item in recording.inputs:
            if readable(item.original) is item.original:
                inputs.append(item.place.code)
            else:
                script.require_type(item.place, item.original)
                inputs.append(script.call(readable, item.place.code))
        draws, outputs = bool(recording.generators), _outputs(recording)
        return cls(script.before, inputs, outputs, script.after, draws, recording.needs_eager)


class Variant:
    """Called by `entry`, which hands a miss to `missed`, or by `attempt`, which returns it."""

    def __init__(self, recording: Recording, steps: Steps, missed: Callable[..., Any]) -> None:
        text = _Text.of(recording)
        names = {"run": steps.run, "rerun": steps.rerun, "GaveUp": NanInDerivative}
        self.run: object = steps.run
        self._define(
            text, f"rerun({', '.join(text.inputs)})", recording.script.constants | names, missed
        )

    @property
    def hits(self) -> int:
        return self._names["hits"]

    @property
    def size(self) -> int:
        """How many traces it stands for."""
        return 1

    def search(self, args: Any, kwargs: Any, earlier: Miss) -> tuple[Any, Callable[..., Any]]:
        """A result or a `Miss`, and the entry for such calls. `earlier` is not tried again."""
        is_tried = earlier.run is self.run and not earlier.answers
        return earlier if is_tried else self.attempt(*args, **kwargs), self.entry

    def withdraw(self, steps: Steps) -> bool:
        """Forget these steps, if it has them. Returns whether that leaves it with none."""
        return self.run is steps.run

    def _define(
        self, text: _Text, rerun: str, constants: dict[str, Any], missed: Callable[..., Any]
    ) -> None:
        source = _TEMPLATE.format(
            start="log = open_log()" if text.draws else "",
            before=_block(text.before, 3),
            inputs=", ".join(text.inputs),
            rerun=rerun,
            outputs=text.outputs,
            after=_block(["if log.spare: log.settle()"] * text.draws + text.after, 6),
            log="log" if text.draws else "None",
        )
        names = {"step": self.run, "hits": 0, "needs_eager": text.needs_eager}
        self._names = _execute(_compiled(source), constants, Miss=Miss, open_log=open_log, **names)
        self._make = self._names.pop("make")  # or it would form a cycle with its globals
        self._missed = partial(until_done, missed)
        self.entry, self.attempt = self._make(self._missed), self._make(_give_up)


class SharedVariant(Variant):
    """One script for many lengths. It looks up a step, and its `varying` constants, by shape.

    A length may also be a number that is guarded, such as the count of a mask. The first step then
    misses with the number that it found, and that leads to the next.

    An entry is used only by the script that was traced with it, and its step checks every input.
    So the choice of the shapes to look up by decides how soon it is found, and nothing else.
    """

    def __init__(
        self, recording: Recording, steps: Steps, missed: Callable[..., Any], varying: Set[str]
    ) -> None:
        assert steps.shared
        text = self._text = _Text.of(recording)
        self._constants, self._varying = recording.script.constants, sorted(varying)
        self.run = self._table = StepsByShape()
        # The size of a draw is such a constant, and is needed before all inputs are there.
        lines = text.before
        place = next((k for k, x in enumerate(lines) if varying & {*_NAME.findall(x)}), len(lines))
        while place < len(lines) and lines[place].startswith((" ", "el", "except", "finally")):
            place -= 1
        known = {name for line in lines[:place] for name in _NAME.findall(line)}
        self._inputs = steps.shared[0].code.varying
        self._keyed = [k for k in self._inputs if recording.inputs[k].place.code in known]
        shapes = "".join(f"{recording.inputs[k].place.code}.shape, " for k in self._keyed)
        lookup = f"[{', '.join(['run', *self._varying])}] = step[(key := ({shapes}) + answers)]"
        text = text._replace(before=[*lines[:place], lookup, *lines[place:]])
        names = self._constants | {"GaveUp": (NanInDerivative, MayTrap)}
        self._define(text, "step.unshare(key)", names, missed)
        self._add(recording, steps, ())

    @property
    def size(self) -> int:
        return self._table.count

    @classmethod
    def serving(
        cls,
        recording: Recording,
        steps: Steps,
        missed: Callable[..., Any],
        known: Mapping[Variant, Answers],
    ) -> Variant:
        """One of the `known` variants, with these steps added to it, or else a new one.

        Each comes with the answers at which its search for this call ended.
        """
        if not steps.shared:
            return Variant(recording, steps, missed)
        text, constants, varying = _Text.of(recording), recording.script.constants, set[str]()
        alike = [x for x in known if isinstance(x, cls) and x._text == text]
        if any(x._table.is_unshared(x._key(recording) + known[x]) for x in alike):
            return Variant(recording, steps, missed)
        for variant in alike:
            names = differing_numbers(variant._constants, recording.script)
            if names is None or variant._inputs != steps.shared[0].code.varying:
                continue
            if variant._table.knows(variant._key(recording) + known[variant]):
                continue
            if not all(is_plain(constants[name]) for name in variant._varying):
                continue
            if names.issubset(variant._varying):
                variant._add(recording, steps, known[variant])
                return variant
            varying.update(names, variant._varying)
        return cls(recording, steps, missed, varying)

    def search(self, args: Any, kwargs: Any, earlier: Miss) -> tuple[Any, Callable[..., Any]]:
        (outcome, entry), answers = super().search(args, kwargs, earlier), Answers()
        while (
            type(outcome) is Miss
            and isinstance(outcome.failure, GuardMiss)
            and outcome.failure.has_value
        ):
            answers += (str(outcome.failure),)
            outcome = self._make(_give_up, answers)(*args, **kwargs)
        return outcome, self._make(self._missed, answers) if answers else entry

    def withdraw(self, steps: Steps) -> bool:
        if steps.shared:
            self._table.remove(steps.shared[1])
        return not self.size

    def _key(self, recording: Recording) -> Key:
        return tuple([recording.inputs[k].value.shape for k in self._keyed])

    def _add(self, recording: Recording, steps: Steps, answers: Answers) -> None:
        assert steps.shared
        constants = [recording.script.constants[name] for name in self._varying]
        self._table.add(self._key(recording) + answers, *steps.shared, constants)


def conclude(recording: Recording, results: Sequence[Any]) -> Any:
    """Finish the call that was traced, whose inputs were read then, given the graph's results."""
    script = recording.script
    source = f"def finish({_outputs(recording)}):\n{_block(script.after, 1)}"
    if log := recording.generators:
        log.settle()
    try:
        return _execute(_compiled_once(source), script.constants, **script.variables).pop("finish")(
            *results
        )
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


def _execute(code: CodeType, constants: dict[str, Any], **names: Any) -> dict[str, Any]:
    namespace = {**constants, **names, "Conflict": Conflict, "__name__": __name__}
    exec(code, namespace)
    return namespace


def _compiled(source: str) -> CodeType:
    return compile(source, "<tracejit call>", "exec")


_compiled_once = lru_cache(maxsize=8)(_compiled)  # each new length ends its first call alike


def _outputs(recording: Recording) -> str:
    return ", ".join(f"r{k}" for k in range(len(recording.graph.outputs)))


def _block(lines: Sequence[str], depth: int) -> str:
    return "\n".join("    " * depth + line for line in lines)
